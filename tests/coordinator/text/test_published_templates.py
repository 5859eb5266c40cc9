"""The templates that models publish, from the trl package and a folder beside the project."""

import json
import re
from importlib import metadata
from pathlib import Path

import chat_cases
import pytest
from chat_cases import CALL, QUESTION, RESULT, TOOLS
from chat_renderers import ours, theirs

SHARED = Path(__file__).resolve().parents[4] / "shared" / "templates"
FAMILIES = re.compile(
    r"(meta-)?llama|(unsloth-)?mistral|qwen|deepseek|glm|smollm2|dots|nous|minimax-m3", re.I
)
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
# What the families' special tokens begin with.
SPECIAL = re.compile("<\\||<\uff5c|</?s>|\\[/?(INST|TOOL|ARGS|AVAILABLE)")
# What shows that a template writes calls in a syntax that we parse.
SYNTAXES = re.compile(
    '<tool_call>|TOOL_CALLS|tool\u2581calls\u2581begin|(function|tool)_calls>|"parameters": '
)


def published():
    try:
        packaged = Path(metadata.distribution("trl").locate_file("trl/chat_templates"))
    except metadata.PackageNotFoundError:
        packaged = None
    for folder, reason in [(packaged, "trl is not installed"), (SHARED, f"{SHARED} is absent")]:
        files = sorted(folder.glob("*.jinja")) if folder else []
        if not files:
            yield pytest.param(None, marks=pytest.mark.skip(reason=reason))
        for file in files:
            if FAMILIES.match(file.name) and not file.stem.endswith("_training"):
                yield pytest.param(file.read_text(), id=file.stem)


every_template = pytest.mark.parametrize("template", list(published()))

REASONED = {"role": "assistant", "content": "Yes.", "reasoning_content": "Look.\n"}
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
CONVERSATIONS = [
    *chat_cases.CONVERSATIONS,
    [QUESTION, REASONED, {"role": "user", "content": "And now?"}],
    [QUESTION, CALLING | {"reasoning_content": "Ask."}, RESULT],
]
SETTINGS = [
    {"add_generation_prompt": True},
    {"add_generation_prompt": True, "tools": TOOLS},
    {"add_generation_prompt": True, "variables": {"enable_thinking": False, "thinking": False}},
    {"tools": TOOLS, "variables": {"enable_thinking": True, "thinking": True}},
    {"continue_final_message": True},
]


def render_all(template, cases):
    cases = [case | {"special_tokens": TOKENS} for case in cases]
    return cases, ours([cases[0] | {"template": template}, *cases[1:]])


def with_text_arguments(value):
    if isinstance(value, list):
        return [with_text_arguments(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: json.dumps(item, ensure_ascii=False, separators=(",", ":"))
        if key == "arguments"
        else with_text_arguments(item)
        for key, item in value.items()
    }


@every_template
def test_the_text_is_that_of_transformers(template):
    cases = [{"messages": turns} | setting for turns in CONVERSATIONS for setting in SETTINGS]
    rendered = 0
    for case, answer in zip(*render_all(template, cases), strict=True):
        expected = theirs(case | {"template": template})
        if "error" in expected:
            expected = theirs(with_text_arguments(case) | {"template": template})
        assert answer.get("text") == expected.get("text"), (case, answer, expected)
        rendered += "text" in expected
    assert rendered >= 5


def signed(value, key=None):
    """Ends each free text with a sign that no template holds."""
    if isinstance(value, list):
        return [signed(item) for item in value]
    if isinstance(value, dict):
        return {name: signed(item, name) for name, item in value.items()}
    free = key in ("content", "text", "reasoning_content", "name", "description", "city")
    return value + "\u2603" if free and isinstance(value, str) else value


@every_template
def test_clients_text_is_told_from_the_templates(template):
    cases = [signed({"messages": turns, "tools": TOOLS, "trace": True}) for turns in CONVERSATIONS]
    answers = [answer for answer in render_all(template, cases)[1] if "text" in answer]
    assert answers
    for answer in answers:
        text = answer["text"].encode()
        client = "\0".join(text[begin:end].decode() for begin, end in answer["client"])
        assert client.count("\u2603") == answer["text"].count("\u2603")
        assert not SPECIAL.search(client)


def call_writers():
    for case in published():
        [template] = case.values
        if template is None or ("tool_calls" in template and SYNTAXES.search(template)):
            yield case


@pytest.mark.parametrize("template", list(call_writers()))
def test_a_call_that_the_template_writes_is_parsed(template):
    arguments = {"city": "12", "hours": [9, 10], "margin": 0.5}
    call = CALL | {"function": {"name": "forecast", "arguments": arguments}}
    # DeepSeek R1's first templates write calls only beside null content, and others fail on that.
    turns = [CALLING | {"content": content, "tool_calls": [call]} for content in ("", None)]
    question = {"role": "user", "content": "\u2603"}
    answers = render_all(template, [{"messages": [question, t], "tools": TOOLS} for t in turns])[1]
    replies = [answer.get("text", "").split("\u2603")[-1] for answer in answers]
    reply = next(text for text in replies if "forecast" in text).split("<|end_header_id|>")[-1]
    [parsed] = ours([{"template": template, "tools": TOOLS, "reply": reply}])
    calls = [(each["name"], json.loads(each["arguments"])) for each in parsed["calls"]]
    assert calls == [("forecast", arguments)], reply
