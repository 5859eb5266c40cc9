"""The chat formats that the server has built in, against prompts written out here."""

import hashlib
import json

import pytest
from chat_cases import TOOLS
from chat_renderers import ours

START, END = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, ASSISTANT = "<｜User｜>", "<｜Assistant｜>"


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(id, name, **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


QUESTION = said("user", "Q")
CHAT = [said("system", "S"), QUESTION, said("assistant", "A", reasoning_content="R"), QUESTION]
CALLS = [call("1", "forecast", city='"12"\n', hours=[9, "é"], wet=True), call("2", "clock")]
CALLING = [QUESTION, said("assistant", "A", reasoning_content="R", tool_calls=CALLS)]
RESULTS = [said("tool", "rain", tool_call_id="1"), said("tool", "noon", tool_call_id="2")]
INVOCATIONS = """
<｜DSML｜invoke name="forecast">
<｜DSML｜parameter name="city" string="true">"12"
</｜DSML｜parameter>
<｜DSML｜parameter name="hours" string="false">[9, "é"]</｜DSML｜parameter>
<｜DSML｜parameter name="wet" string="false">true</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="clock">

</｜DSML｜invoke>
"""

both = pytest.mark.parametrize("name", ["deepseek_v4", "deepseek_v32"])


def answer(name, messages, tools=None, **variables):
    case = {"built_in": name, "messages": messages, "tools": tools, "variables": variables}
    return ours([case | {"add_generation_prompt": True, "trace": True}])[0]


def prompt(name, messages, tools=None, **variables):
    return answer(name, messages, tools, **variables)["text"]


@both
@pytest.mark.parametrize("thinking", [False, True])
def test_earlier_reasoning_is_dropped(name, thinking):
    earlier = f"{START}S{USER}Q{ASSISTANT}</think>A{END}{USER}Q{ASSISTANT}"
    assert prompt(name, CHAT, thinking=thinking) == earlier + (
        "<think>" if thinking else "</think>"
    )


@pytest.mark.parametrize("settings", [{"tools": TOOLS}, {"drop_thinking": False}])
def test_v4_keeps_all_reasoning_with_tools_or_when_asked(settings):
    assert f"{ASSISTANT}<think>R</think>A{END}" in prompt("deepseek_v4", CHAT, **settings)
    assert f"{ASSISTANT}</think>A{END}" in prompt("deepseek_v4", CHAT, thinking=False, **settings)


@pytest.mark.parametrize(
    ("name", "variables", "thinks"),
    [
        ("deepseek_v4", {}, True),
        ("deepseek_v4", {"enable_thinking": None}, True),
        ("deepseek_v4", {"enable_thinking": False, "reasoning_effort": "high"}, False),
        ("deepseek_v4", {"reasoning_effort": "none"}, False),
        ("deepseek_v4", {"thinking_mode": "chat", "thinking": True}, False),
        ("deepseek_v32", {}, False),
        ("deepseek_v32", {"reasoning_effort": "low"}, True),
        ("deepseek_v32", {"thinking": False, "enable_thinking": True}, True),
    ],
)
def test_what_turns_thinking_on(name, variables, thinks):
    assert prompt(name, [QUESTION], **variables).endswith("<think>" if thinks else "</think>")


@pytest.mark.parametrize(
    ("name", "effort", "begins"),
    [
        ("deepseek_v4", "high", "S"),
        ("deepseek_v4", "xhigh", "Reasoning Effort: Absolute maximum"),
        ("deepseek_v4", "max", "Reasoning Effort: Absolute maximum"),
        ("deepseek_v4_0731", "medium", "S"),
        ("deepseek_v4_0731", "high", "Reasoning Effort: Absolute maximum"),
        ("deepseek_v4_0731", "max", "Reasoning Effort: Beyond maximum"),
    ],
)
def test_effort_goes_before_the_system_message(name, effort, begins):
    assert prompt(name, CHAT, reasoning_effort=effort).startswith(START + begins)
    assert prompt(name, CHAT, reasoning_effort=effort, thinking=False).startswith(START + "S")


def test_v4_puts_results_in_a_users_turn_in_the_order_of_their_calls():
    assert prompt("deepseek_v4", [*CALLING, *RESULTS[::-1], QUESTION], drop_thinking=False) == (
        f"{START}{USER}Q{ASSISTANT}<think>R</think>A\n\n"
        f"<｜DSML｜tool_calls>{INVOCATIONS}</｜DSML｜tool_calls>{END}"
        f"{USER}<tool_result>rain</tool_result>\n\n<tool_result>noon</tool_result>\n\nQ"
        f"{ASSISTANT}<think>"
    )


def test_v32_reasons_on_after_results():
    assert prompt("deepseek_v32", CALLING + RESULTS, thinking=True) == (
        f"{START}{USER}Q{ASSISTANT}<think>R</think>A\n\n"
        f"<｜DSML｜function_calls>{INVOCATIONS}</｜DSML｜function_calls>{END}\n\n"
        "<function_results>\n<result>rain</result>\n<result>noon</result>\n</function_results>\n\n"
        "<think>"
    )


@both
def test_tools_follow_the_system_message(name):
    text = prompt(name, CHAT, TOOLS)
    assert text.startswith(f"{START}S\n\n## Tools\n\n")
    assert f"\n{json.dumps(TOOLS[0]['function'], ensure_ascii=False)}\n" in text


def test_v4s_instructions_are_those_that_it_was_trained_on():
    text = prompt("deepseek_v4", CHAT, TOOLS, reasoning_effort="max")
    # Of what DeepSeek's encoding_dsv4.py makes of the same conversation.
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "0bdc7259763b2ac7"


@both
def test_the_calls_that_it_writes_are_parsed(name):
    reply = prompt(name, CALLING).split(ASSISTANT)[1].removesuffix(END)
    [parsed] = ours([{"built_in": name, "tools": TOOLS, "reply": reply}])
    calls = [each | {"arguments": json.loads(each["arguments"])} for each in parsed["calls"]]
    assert calls == [each["function"] for each in CALLS]


@both
def test_only_the_clients_text_is_the_clients(name):
    tool = {"type": "function", "function": {"name": "T"}}
    traced = answer(name, [CHAT[0], *CALLING, *RESULTS], [tool], thinking=True)
    text = traced["text"].encode()
    client = "".join(text[begin:end].decode() for begin, end in traced["client"])
    assert "｜" not in client and "think>" not in client
    assert all(
        own in client for own in ["S", "T", "QRA", "forecast", '"12"\n', "é", "rain", "noon"]
    )


@both
def test_an_answer_can_be_continued(name):
    case = {"built_in": name, "messages": CHAT[:3], "variables": {"thinking": True}}
    [continued] = ours([case | {"continue_final_message": True}])
    assert continued["text"].endswith(f"{ASSISTANT}<think>R</think>A")


@both
def test_what_the_format_lacks_is_refused(name):
    assert "messages[1] has a role" in answer(name, [QUESTION, said("critic", "C")])["error"]
    assert "thinking_mode must be" in answer(name, CHAT, thinking_mode="enabled")["error"]


@both
def test_a_long_conversation_stays_within_the_limits_of_the_interpreter(name):
    calls = [call(str(i), "clock") for i in range(5000)]
    results = [said("tool", "noon", tool_call_id=each["id"]) for each in reversed(calls)]
    messages = [*CHAT[1:3] * 2000, QUESTION, said("assistant", "", tool_calls=calls), *results]
    assert prompt(name, messages).count("noon") == len(calls)
