// The input is a template, which is rendered with one conversation.

#include "coordinator/text/jinja/template.h"

#include <algorithm>

#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/json_text.h"
#include "tests/fuzz/targets/target.h"

namespace lockstep::fuzz {
namespace {

// Only the client's text has this, so each one in the output must be marked as the client's.
constexpr std::string_view kTracer = "☃";

constexpr jinja::Limits kLimits{.steps = 20'000, .memory_bytes = 1 << 20, .text_bytes = 1 << 14};

const jinja::Variables& variables() {
  static const auto messages =
      parse_json(R"([{"role":"system","content":" Be ☃ brief.\n"},)"
                 R"({"role":"user","content":[{"type":"text","text":"é<☃>ß"}]},)"
                 R"({"role":"assistant","content":null,"tool_calls":[{"function":{"name":"f☃",)"
                 R"("arguments":{"☃":[1,-2.5e-7,true],"n":18446744073709551615}}}]}])");
  static const auto text = parse_json(R"("a☃ {} %s,b\r\n İ")");
  static const auto number = parse_json("-9223372036854775808");
  static const jinja::Variables all{
      {"messages", messages.get()}, {"s", text.get()}, {"n", number.get()}};
  return all;
}

void check_ranges(const jinja::Rendering& rendering) {
  size_t end = 0;
  for (const ByteRange range : rendering.foreign) {
    LS_CHECK(end <= range.begin && range.begin <= range.end && range.end <= rendering.text.size());
    LS_CHECK(is_utf8(rendering.text.substr(range.begin, range.end - range.begin)));
    end = range.end;
  }
}

void check_tracers(const jinja::Rendering& rendering) {
  const std::string& text = rendering.text;
  for (size_t at = text.find(kTracer); at != std::string::npos; at = text.find(kTracer, at + 1)) {
    LS_CHECK(std::ranges::any_of(
        rendering.foreign, [&](ByteRange range) { return range.begin <= at && at < range.end; }));
  }
}

bool may_spell_tracer(std::string_view source) {
  return std::ranges::any_of(split_words("☃ 2603 9731"), [&](std::string_view spelling) {
    return source.find(spelling) != std::string::npos;
  });
}

bool run(std::string_view source) {
  const auto compiled = jinja::Template::parse(source);
  if (refused(compiled)) return false;
  const auto first = compiled->render(variables(), {}, kLimits);
  const auto second = compiled->render(variables(), {}, kLimits);
  LS_CHECK(first.has_value() == second.has_value());
  if (!first) {
    LS_CHECK(first.error().code == ErrorCode::kInvalid && first.error() == second.error());
    return false;
  }
  LS_CHECK(first->text == second->text && first->foreign == second->foreign);
  LS_CHECK(first->text.size() <= kLimits.text_bytes && is_utf8(first->text));
  check_ranges(*first);
  if (!may_spell_tracer(source)) check_tracers(*first);
  return true;
}

std::vector<std::string> seeds() {
  return {
      ("{%- for m in messages if m.role != 'tool' -%}\n<{{ m['role'] }}>{{ m.content | default('', "
       "true) }}{% if loop.last %}{% break %}{% elif loop.index0 %}{{ loop.previtem }}{% else %},"
       "{% endif %}{% else %}none{% endfor %}{# note #}"),
      ("{% set ns = namespace(a=[], b=1) %}{% for k, v in messages[0].items() %}"
       "{% set ns.a = ns.a + [(k, v)] %}{% endfor %}{{ ns.a[::-1] }}{{ dict(x=s) }}"),
      ("{% macro f(x, y=2) %}{{ x ~ y }}{{ f(x, y - 1) if y }}{% endmacro %}{{ f(s) }}"
       "{% set t %}{{ s }}{% endset %}{% filter upper %}{{ t }}{% endfilter %}"),
      ("{% macro g() %}{{ caller(s) }}{% endmacro %}{% call(x) g() %}{{ x }}{% endcall %}"
       "{% raw %}{{{% endraw %}{% with a = 1 %}{{ a }}{% endwith %}"),
      "{{ messages | tojson(indent=2, sort_keys=true) }}{{ s | tojson(ensure_ascii=true) }}",
      "{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content') | join(s) }}",
      "{{ s.split(',', 1)[-1].strip().replace('b', s) }}{{ s[1:-1:2] }}{{ s.center(20, '*') }}",
      "{{ s | trim | title | indent(2) | truncate(9) }}{{ s | list | sort | unique | list }}",
      "{{ '%s %5.2f %d' % (s, 1.5, 3) }}{{ '{0} {a}'.format(s, a=n) }}{{ s * 2 }}",
      "{{ 7 // 2 % 3 ** 2 - 1.5e3 / 4 }}{{ n + 1 }}{{ 2.55 | round(1) }}{{ '12' | int(0, 16) }}",
      "{{ range(1, 9, 3) | batch(2) | list }}{{ n is odd or s is not string and 1 < 2 <= 3 }}",
      "{{ strftime_now('%d %b %Y') }}{{ {'a': none, 1: '\\u00e9\\n'}.get('a', s) }}",
  };
}

}  // namespace

const Target kTemplate{
    "template", run, seeds,
    "{{ }} {% %} {%- -%} {# #} | ~ ** // [::-1] messages s n loop none true and or not in is if "
    "else for endfor set macro recursive continue generation endgeneration raise_exception range "
    "namespace dict 9223372036854775807 1e308 -1 0 |abs |batch |capitalize |center |count |default "
    "|dictsort |escape |first |float |format |indent |int |items |join |last |length |list |lower "
    "|map |max |min |reject |rejectattr |replace |reverse |round |safe |select |sort |string |sum "
    "|title |tojson |trim |truncate |unique |upper |wordcount append count cycle endswith extend "
    "find format index insert isalpha isdigit items keys ljust lstrip partition pop removeprefix "
    "rfind rjust rsplit splitlines startswith update values zfill defined divisibleby iterable "
    "mapping sameas sequence"};

}  // namespace lockstep::fuzz
