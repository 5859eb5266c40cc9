"""Texts on which tokenizers tend to disagree."""

import random

AWKWARD = [
    "",
    " ",
    "Hello world",
    " Hello  world   ",
    "I'm sure they'LL say it's 'done', we'Ve, it'\u017f, don\u2019t",
    "def f(x):\n\tif x >= 10:\n        return {'a': [1, 2]}  # why?\n\n\n",
    "#include <vector>\r\nint main() {\r\n    return 0;\r\n}\r\n\r\n",
    "1 12 123 1234 12345678901234567890  7 3.14159 1,000,000 x86_64 \n 5",
    "\u0663\u0664\u0665\u0666 \u00b2\u00bd \u2167 \uff11\uff12",
    "caf\u00e9 cafe\u0301 A\u030a \u212b q\u0307\u0323 \u0344 \u0958 \u0301a",
    "\ud55c\uad6d\uc5b4 \u1112\u1161\u11ab \uac00\u11a7 \u1100\u1161\u11a7\u11a8",
    "\ufb01 \uff21 \u2460 \ufdfa \u1e9b\u0323",
    "a\u00a0b\u2003\u2003c\u3000d\u2028e\u2029\x85f\u180e\u180e g\u200b\ufeff\x0b\x0c\x1c\x1f h",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002\u3053\u3093\u306b\u3061\u306f\u30ab\u30ca",
    "\u041f\u0440\u0438\u0432\u0435\u0442 \u0645\u0631\u062d\u0628\u0627 \u0928\u092e\u0938\u094d",
    "\U0001f600 \U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f \U0010ffff \ufffd",
    "nul\x00byte \x01\x7f\xad",
    "\u2581already \u2581\u2581 <0x41> \u0120\u010a",
    "camelCaseHTTPServer snake_case a--b---c-d -- https://example.org/a?b=c//\n",
    "line  \nline\t \r\n  \n\n end \n",
]

# Assigned by Unicode 9, on which every library in play agrees.
BLOCKS = [
    (0x0000, 0x007F),
    (0x0080, 0x024F),
    (0x0300, 0x036F),
    (0x0400, 0x04FF),
    (0x0900, 0x097F),
    (0x1100, 0x11FF),
    (0x1E00, 0x1EFF),
    (0x2000, 0x2064),
    (0x3041, 0x3096),
    (0x4E00, 0x4EFF),
    (0xAC00, 0xACFF),
    (0x1F600, 0x1F64F),
]

GAPS = [" ", " ", "  ", "\n", "\r\n", "\t", "\u00a0", "-", "_"]


def random_text(rng: random.Random, markers: list[str]) -> str:
    def fragment() -> str:
        kind = rng.random()
        if kind < 0.15 and markers:
            marker = rng.choice(markers)
            return marker if rng.random() < 0.8 else marker[:-1]
        if kind < 0.45:
            return rng.choice(GAPS)
        if kind < 0.65:
            block = rng.choice(BLOCKS)
            return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 4)))
        text = rng.choice(AWKWARD)
        start = rng.randint(0, len(text))
        return text[start : start + rng.randint(1, 12)]

    return "".join(fragment() for _ in range(rng.randint(1, 12)))


def texts(seed: int, count: int, markers: list[str]) -> list[str]:
    """The awkward texts, text around each marker (an added token), and `count` random ones."""
    rng = random.Random(seed)
    around = ["{0}", "{0}Hello", "{0} Hello", "a{0}{0}\nb", "a \u00a0{0} \t b", " {0} {0} "]
    marked = [form.format(marker) for marker in markers for form in around]
    return AWKWARD + marked + [random_text(rng, markers) for _ in range(count)]
