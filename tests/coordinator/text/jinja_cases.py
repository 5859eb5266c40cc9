"""Small templates that between them use every construct. Jinja supplies the expected results."""

VARIABLES = {
    "text": "  Grüße, wörld!\n\tΟΔΟΣ 😀 it's ",
    "odd": "a\x00\x1f\x7f\x85\xa0\xad\u2028\ue000\U0001f600\\\"'\r\n\b\f</>&",
    "numbers": [3, 1, 2, 1],
    "reals": [1.0, -0.0, 0.1, 1e15, 1e16, 1.5e300, 1e-4, 1e-5, 5e-324, 123456.789e3, 1 / 3],
    "extremes": [-(2**63), 2**63 - 1, 2**64 - 1],
    "words": ["pear", "Apple", "fig", "apple"],
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}, "tags": ["x"]},
        {"name": "Al", "age": 30, "pet": {"kind": "dog"}, "tags": ["y"], "admin": True},
        {"name": "Cy", "age": 4, "pet": {"kind": "cat"}, "tags": ["z"], "admin": None},
    ],
    "schema": {"z": "é<", "a": 1.0, "items": {"type": "string"}, "pop": 1, "e": [], "o": {}},
    "wide": {f"k{i}": i for i in range(40)},
    "tree": [{"v": 1, "sub": [{"v": 2, "sub": [{"v": 3}]}, {"v": 4}]}, {"v": 5}],
    "nothing": None,
}


def printed(lines):
    """A template for each line. Its expressions are printed as a list, which shows their types."""
    return ["{{ [" + line + "] }}" for line in lines.strip().splitlines()]


LITERALS = printed(r"""
1, 1_000, 0x1F, 0o17, 0b101, 1.5, 1e3, 2.5E-3, 1_0.0_1, true, True, false, False, none, None
'a' "b" 'c', '\n\t\\\'\"\a\0\101\x41\xe9\u20ac\U0001f600', '\q', '\é', '}}', '%}', "{{"
[], [1,], (), (1,), (1, 'a'), (1), {}, {'a': {'b': [numbers]},}, {1: 2, 1.0: 3, true: 4, (1, 2): 5}
text, odd, "it's", 'say "hi"', reals, extremes, schema, nothing, missing
reals|tojson, reals|join(' '), reals[5] * reals[5], reals[5] * reals[5] * 0, 'nan'|float|tojson
""")

OPERATORS = printed(r"""
1 + 2 * 3, 7 / 2, 6 / 3, 7 // 2, -7 // 2, 7 // -2, 7 % -2, -7 % 2, 7.5 // 2, -7.5 % 2, 1 // 0.1
2 ** 10, 2 ** -1, 2 ** 3 ** 2, 2.0 ** 2, -numbers[0], +true, - -1, true + true, 1 - 0.5, 0 ** 0
'a' + 'b', 'ab' * 2, 2 * 'ab', 'a' * -1, [1] + numbers, (1,) + (2,), [0] * 3, [] * 9
1 ~ 'a' ~ none ~ missing ~ [1.0], 2 * 3 ~ 4, 'a' + 'b'|upper, -1|abs, not 1 == 2
1 == 1.0, 1 == true, '1' == 1, [1] == (1,), none == missing, missing == absent, 1 != 2
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, wide == dict(wide), schema.keys() == schema.keys()
1 < 2 < 3, 3 > 2 > 2, 'a' < 'é', [1, 2] <= [1, 3], (1,) >= (1, 0), extremes[2] > extremes[1]
'ö' in text, '' in '', 1 in numbers, 'z' in schema, 9 not in numbers, 1 in missing, 2 in range(3)
0 or 'a', 1 and 'b', '' and 1, missing or none, not missing, not [], not {}, not 0.0
1 if numbers else 2, 1 if false, 1 if false else 2 if false else 3, (1 if false)|string
'%s-%d %5.2f|%-4s|%03d %+d %x %r %% %e %g' % ('a', 2.9, 3.14159, 'é', -7, 1, 255, 'q', 1.5, 1e-7)
'%s' % numbers, '%(z)s %(a)s' % schema, '%s and %s'|format(1, none), '%(k).2s'|format(k='abc')
""")

ACCESS = printed(r"""
numbers[0], numbers[-1], numbers[9], numbers[-9]
numbers.0, [[1, 2]].0.1, numbers['a'], numbers[true]
numbers[1:], numbers[:-1], numbers[::-1], numbers[3:0:-2], numbers[5:], numbers[-9:9], numbers[2:1]
text[4], text[-7], text[99], text[-99], text[2:7], text[-8:], text[::-1], text[1::3], text[9:2:-2]
''[0], ''[-1], 'é'[-1], 'é'[-2], 'é'[1], ''[::-1], (1, 2, 3)[1:], range(9)[-2], range(9)[2:4]|list
schema.z, schema['z'], schema.q, schema['items']
schema.items is callable, schema.pop, schema['pop']
nothing.a, nothing[0], text.role, text['role'], schema[[1]], wide.k39, wide.k40, numbers.append
""")

METHODS = printed(r"""
text.strip(), text.lstrip(), text.rstrip()
text.strip(" Gs'"), '\x1c\xa0a\u2003'.strip(), 'a'.strip('')
text.split(), text.split(none, 1), text.rsplit(none, 1)
text.split(' '), text.split('ö', 1), ''.split()
'a,b,,c'.rsplit(',', 2), 'aaa'.rsplit('aa')
'a b c'.split(maxsplit=1), ''.split(','), ' a '.split(none, 0)
odd.splitlines(), odd.splitlines(true), 'a\n\nb\n'.splitlines()
'a=b=c'.partition('='), 'a'.rpartition('=')
'abc'.startswith('ab'), 'abc'.startswith(('x', 'a'))
'abc'.endswith('b', 0, 2), 'abc'.startswith('', 4)
'abc'.removeprefix('a'), 'abc'.removesuffix('bc'), 'abc'.removesuffix('x'), 'a=b=c'.rpartition('=')
text.find('w'), text.find('x'), text.rfind(' ')
text.index('ö'), text.rindex('ß'), text.find(' ', 3, -1)
text.count(' '), 'aaaa'.count('aa'), 'é'.count('')
'ab'.find('', 2), 'ab'.find('', 3), 'ab'.rfind('')
text.replace('ö', 'oe'), 'aaa'.replace('a', 'b', 2), 'éa'.replace('', '-'), ''.replace('', '-')
text.upper(), text.lower(), text.title()
'hELLO wORLD'.capitalize(), 'İ ǆ ﬁ'.lower(), 'ǆ ﬁ ß'.title()
'é'.ljust(3), 'é'.rjust(3, '*'), 'é'.center(4, '*'), 'ab'.center(5), '-5'.zfill(4), ', '.join(words)
' '.isspace(), ''.isspace(), 'aé'.isalpha(), 'a1'.isalnum(), '12'.isdigit(), '1.'.isdecimal()
'a1'.islower(), '1'.islower(), 'Aa'.isupper(), 'É'.isupper(), text['strip'](), text.strip is defined
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format('a', none), '{k!r:>6}|{:*^5}'.format('é', k='v')
'{:.2f} {:03d} {:+} {:x} {:5} {:5}|'.format(2.675, 7, 1.5, 255, 1, 'a'), '<{}>'.format(numbers)
schema.get('z'), schema.get('q'), schema.get('q', 1), schema.keys(), schema.values(), schema.items()
schema.copy(), numbers.count(1), numbers.index(2), numbers.copy(), (1, 2).index(2)
""")

FILTERS = printed(r"""
schema|tojson, odd|tojson, odd|tojson(ensure_ascii=true)
extremes|tojson, nothing|tojson, (1, true)|tojson
schema|tojson(indent=2), people|tojson(indent='\t', sort_keys=true), numbers|tojson(indent=0)
schema|tojson(separators=(',', ':'))
{1: 1, none: 2, 1.5: 3, false: 4}|tojson, [1e999, -1e999]|tojson
text|trim, text|trim(' G'), nothing|trim, missing|trim, numbers|string, missing|string, 1.0|string
missing|default('d'), nothing|default('d'), ''|d('d', true)
missing|default, 0|default(1, boolean=true)
text|upper, text|lower, 'aB'|capitalize, "it's a-b (c) éA"|title, 'a'|center(4), nothing|upper
odd|e, odd|e|escape, '<'|safe + '<', '<' + '<'|safe
'<'|safe ~ '<', ' < '|safe|trim + '"', 1|safe|string
text|replace('ö', 1), 'aaa'|replace('a', 'b', 1)
text|wordcount, text|length, missing|length, wide|count
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true)
'a\r\n\nb'|indent('>', blank=true), ''|indent(first=true)
text|truncate(15), text|truncate(15, true), text|truncate(12, end='…', leeway=0), 'abc'|truncate(3)
'12'|int, ' -1_0 '|int, '1.9'|int, 'x'|int, 'x'|int(7)
'ff'|int(base=16), '0x1f'|int(0, 16), -2.9|int
true|int, none|int, []|int, '1e3'|float, '+.5'|float
'x'|float, 2|float, 'inf'|float, ''|int, -1.5|abs
2.5|round, 2.675|round(2), 2.1|round(0, 'ceil'), -2.15|round(1, 'floor'), 3|round, 1250|round(-2)
'aé'|list, schema|list, missing|list, range(5, 0, -2)|list, schema|items|list, missing|items|list
numbers|first, numbers|last, []|first, []|last, 'éa'|first, 'aé'|last, schema|first, schema|last
numbers|reverse|list, text|reverse, numbers|select|reverse, numbers|join, people|join(', ', 'name')
people|map(attribute='pet.kind')|list, people|map(attribute='tags.0')|list, words|map('upper')|list
people|map(attribute='admin', default=0)|list
words|map('replace', 'p', 'P')|list, none|map('e')|list
numbers|select('odd')|list, numbers|reject('gt', 1)|list, [0, 1, '']|select|list, none|select|list
people|selectattr('admin')|list, people|rejectattr('age', 'equalto', 30)|map(attribute='name')|list
people|selectattr('admin', 'undefined')|list, people|selectattr('name', 'in', ['Al'])|first
'truthy' if []|select else 'falsy', numbers|select('==', 1)|list|length, 2 in numbers|map('abs')
words|sort, words|sort(true), words|sort(case_sensitive=true), people|sort(attribute='age,name')
{'b': 1, 'A': 2}|dictsort, {'b': 1, 'a': 2}|dictsort(by='value', reverse=true), wide|dictsort|last
words|unique|list, words|unique(true)|list
people|unique(attribute='age')|list, range(30)|unique|sum
numbers|min, words|max, people|max(attribute='age')
[]|min, people|sum('age', 1), [[1], [2]]|sum(start=[])
numbers|batch(3)|list, numbers|batch(3, 0)|list
range(*[1, 3])|list, dict(**schema), dict([(1, 2)], a=3)
namespace({'a': 1}, b=2), strftime_now('%d %b %Y|%B %-d|%A %H:%M:%S.%f%z%Z %j %% é %')
""")

KINDS = (
    "[missing, none, true, false, 0, extremes[2], 1.5, 'a', [1], (1,), {}, schema.keys(),"
    " range(2), []|select, namespace(), range, 'a'|safe]"
)
KIND_TESTS = (
    "defined undefined none boolean true false integer float number string mapping sequence"
    " iterable callable escaped"
)
TESTS = [
    "{% for v in " + KINDS + " %}{{ v is " + test + " }} {% endfor %}"
    for test in KIND_TESTS.split()
] + printed(r"""
3 is odd, 3 is even, 9 is divisibleby 3, 9 is not divisibleby(2), 'a' is lower, 'a' is upper
1 is eq 1, 1 is ne 1, 1 is lt 2, 1 is le 0, 1 is ge 1, 1 is greaterthan 0, 1 is lessthan 0
1 is in numbers, none is sameas none, 0 is sameas false, schema is sameas schema, 'e' is filter
'odd' is test, 'nope' is test, not missing is defined, missing is defined or 1, 1 is number|string
""")

STATEMENTS = [
    "{% for n in range(4) %}{% if n == 0 %}a{% elif n == 1 %}b{% elif n == 2: %}c"
    "{% else %}d{% endif %}{% endfor %}",
    "{% for w in words %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth, loop.cycle('a', 'b'),"
    " loop.changed(w|length), loop['index'], loop|length] }}{% endfor %}",
    "{% for n in numbers if n < 3 %}{{ n, loop.last, loop.length, loop.index }}{% endfor %}",
    "{% for n in numbers if n > 9 %}a{% else %}b{% endfor %}{% for n in missing %}a{% endfor %}",
    "{% for n in numbers %}{% break %}{% else %}else{% endfor %}",
    "{% for n in numbers %}{% for m in [] %}{% else %}{{ loop.index }}{% continue %}{% endfor %}"
    "x{% endfor %}",
    "{% for n in range(9) %}{% if n is odd %}{% continue %}{% endif %}{% if n > 5 %}{% break %}"
    "{% endif %}{{ n }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for n in numbers if not ns.done %}{{ n }}"
    "{% set ns.done = n == 1 %}{% endfor %}",
    "{% for k, v in schema.items() %}{{ k }}={{ v }};{% endfor %}{% for c in 'aé' %}{{ c }}."
    "{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% for a in 1, 2 %}{% set outer = loop %}{% for b in 'xy' if loop.first %}"
    "{{ outer.index }}{{ loop.index }}{% endfor %}{% endfor %}",
    "{% for t in tree recursive %}{{ t.v }}@{{ loop.depth0 }}({{ loop(t.sub) }}){% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = x + n %}{{ x }} {% endfor %}{{ x }}"
    "{{ n }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set a, b = 1, 2 %}{{ b, a }}",
    "{% set numbers = numbers[1:] %}{{ numbers }}{% set range = 3 %}{{ range }}",
    "{% set g = numbers|select %}{{ g|first }}{{ 1 in g }}{{ g|list }}{{ g|list }}",
    "{% set a = text + 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{% set d = '3' + a %}"
    "{{ a, b, c, d, '4' + a, a[:-1] + '5', b }}",
    "{% set a = numbers + [5] %}{% set b = a + [a] %}{{ a + [7], b, [0] + a, [9] + a }}",
    "{% set x %} a{{ 1 }}{% set y = 2 %} {% endset %}[{{ x }}{{ y }}]"
    "{% set z | trim | upper %} b {% endset %}{{ z }}",
    "{% set ns = namespace() %}{% set ns.a %}x{% endset %}{{ ns.a, ns['a'], ns.b }}",
    "{% filter upper|replace('A', '-') %}a{% filter trim %} b {% endfilter %}{% endfilter %}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a, b }}{% endwith %}{{ a, b }}",
    "{% generation %}a{% set x = 1 %}{% endgeneration %}{{ x }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=1, a=2) }}"
    "{{ m() }}{{ m(1, 2, 3)|length }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}{{ m(*'ab', **wide) }}",
    "{% macro f(n) %}{{ n * f(n - 1)|int if n else 1 }}{% endmacro %}{{ f(20) }}",
    "{% macro m() %}{{ x }}{{ n }}{{ later() }}{% set x = 9 %}{% endmacro %}{% set x = 1 %}"
    "{% macro later() %}L{% endmacro %}{% for n in [5] %}{% set x = 2 %}{{ m() }}{% endfor %}"
    "{{ x }}",
    "{% for n in numbers %}{% macro m() %}{{ n }}{% endmacro %}{{ m() }}{% endfor %}",
    "{% macro m(t) %}<{{ t }}{{ caller(1) }}>{% endmacro %}{% set y = 2 %}"
    "{% call(x) m('a') %}{{ x + y }}{% endcall %}",
    "{% if false %}{{ 1|nope }}{{ 1 is nope }}{% endif %}{{ 1|nope if false else 2 }}",
    "{% set größe = 1 %}{{ größe }}{ } {a} }} %} #} {",
    "a\r\nb\rc\n\n",
    "{{ 'a\r\nb\\\nc' }}",
    "",
]

# Every pairing of white space and control signs, around every kind of tag.
WHITE_SPACE = [
    f"{before}{tag.replace('<', left).replace('>', right)}{after}"
    for before in ["", " \t", "a ", "a\n  ", "{{ 1 }} ", "{# #}\n ", "\n\xa0"]
    for left in ["", "-", "+"]
    for right in ["", "-", "+"]
    for after in ["\n\n b", " \nb", "\n"]
    for tag in [
        "{%< set x = 1 >%}",
        "{#< note >#}",
        "{{< 1 >}}",
        "{%< raw >%}\n {{ x }} \n {% endraw %}",
        "{% raw %} {% if %}\n {%< endraw >%}",
    ]
    if right != "+" or not tag.startswith(("{{", "{%< raw"))
]

FAILING = [
    "{{ " + expression + " }}"
    for expression in r"""
missing.a; missing[0]; missing(); missing + 1; 'a' + missing; missing < 1; -missing; missing|int
missing|tojson; missing[1:]; nothing[1:]; schema[1:]; numbers[::0]; numbers['a':]; nothing|length
'a' + 1; 'a' + none; [1] + (1,); 'a' - 'b'; 'a' * 1.5; 1 / 0; 1 // 0; 1 % 0; 1 < 'a'; none < none
1 in 'a'; missing in 'a'; 'a' in none; [] in schema; {[]: 1}; numbers(); nothing|list; 1|first
numbers.append(1); numbers.pop(); schema.update({}); schema.pop('z'); text.nope(); nothing.strip()
text.split(''); text.strip(1); text.index('?'); ''.join(numbers); numbers.index(9); text.upper(1)
numbers|select|length; numbers|select|last; numbers|select|tojson; schema.keys()|tojson
1|items|list
numbers|map('nope')|list; numbers|select('nope')|list; [1, 'a']|sort; 1|tojson(nope=1); 1|indent
'%d' % 'a'; '%s %s' % 1; '%s' % (1, 2); '{} {}'.format(1); '{'.format(); range(1.5); range(100001)
range(1, 2, 0); 1|nope; 1 is nope; 1 +; (1; 1); [1; 1 2; 'a; a.; a[1; f(a=1, 2); 1 ? 2; '\x1'; a is
""".strip()
    .replace("\n", "; ")
    .split("; ")
] + [
    "{{ }}",
    "{{ 1",
    "{# a",
    "{% raw %}a",
    "{% nope %}",
    "{% endif %}",
    "{% if 1 %}",
    "{% if 1 %}{% else %}{% else %}{% endif %}",
    "{% for a in [] %}{% endif %}",
    "{% break %}",
    "{% for a in [1] %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for a in none %}{% endfor %}",
    "{% for a in [1] %}{{ loop([]) }}{% endfor %}",
    "{% set a, b = [1] %}",
    "{% set true = 1 %}",
    "{% set schema.z = 1 %}",
    "{% set schema['z'] = 1 %}",
    "{% do numbers.append(1) %}",
    "{% include 'other' %}",
    "{% if true %}{{ 1|nope }}{% endif %}",
    "{% macro m(a=1, b) %}{% endmacro %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}",
]
