"""The replies of DeepSeek V4 and MiniMax-M3, through OpenAI's API, Anthropic's and gRPC."""

import json
from dataclasses import dataclass

import grpc_calls
import jsonschema
import pytest
from reciting_model import write_reciting_model
from server import Server, chunks_of

REASONING, CONTENT = "I must ask.", "One moment."
CALLS = [("weather", {"city": "12", "days": [{"hour": 3}]}), ("clock", {"zone": 'é "b"\n'})]


def schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


# Few values fit, so a model that babbles soon comes to the end of a forced call.
DAYS = {"type": "array", "items": schema(hour={"enum": [1, 3]}), "minItems": 1, "maxItems": 2}
SCHEMAS = {
    "weather": schema(city={"enum": ["12", "東京"]}, days=DAYS),
    "clock": schema(zone={"enum": ['é "b"\n']}),
}
HELLO = [{"role": "user", "content": "hello"}]
SAMPLING = {"seed": 1, "max_tokens": 600}

DSML = """

<｜DSML｜tool_calls>
<｜DSML｜invoke name="weather">
<｜DSML｜parameter name="city" string="true">12</｜DSML｜parameter>
<｜DSML｜parameter name="days" string="false">[{"hour": 3}]</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="clock">
<｜DSML｜parameter name="zone" string="true">é "b"
</｜DSML｜parameter>
</｜DSML｜invoke>
</｜DSML｜tool_calls>"""
ELEMENTS = """<tool_call>
<invoke name="weather"><city>12</city><days><item><hour>3</hour></item></days></invoke>
<invoke name="clock"><zone>é "b"
</zone></invoke>
</tool_call>""".replace("<", "]<]minimax[>[<")

# It has the markers and the switch of MiniMax's own.
MINIMAX_TEMPLATE = """\
{% if tools %}Call with ]<]minimax[>[<tool_call>: {{ tools | tojson }}{% endif %}
{% for message in messages %}<|start|>{{ message.content }}<|end|>{% endfor %}
{{ {'enabled': '<mm:think>', 'disabled': '</mm:think>'}.get(thinking_mode, '<cue adaptive>') }}"""


@dataclass
class Family:
    template: str  # the value of --chat-template
    think: str
    calls: str
    markup: str  # the token that calls are made of


FAMILIES = {
    "deepseek_v4": Family("deepseek_v4", "think", DSML, "｜DSML｜"),
    "minimax_m3": Family(MINIMAX_TEMPLATE, "mm:think", ELEMENTS, "]<]minimax[>["),
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return FAMILIES[request.param]


@pytest.fixture(scope="module")
def server(family, tmp_path_factory, device):
    """Its cue is the marker that opens reasoning. After the closing one, it goes on alike."""
    folder, close = tmp_path_factory.mktemp("reciter"), f"</{family.think}>"
    scripts = {"opens": [REASONING, close, CONTENT + family.calls], "markup": []}
    write_reciting_model(folder, scripts | {"adaptive": [f"{close}Good day."]}, "-", [close])
    text = (folder / "tokenizer.json").read_text().replace("<cue opens>", f"<{family.think}>")
    (folder / "tokenizer.json").write_text(text.replace("<cue markup>", family.markup), "utf-8")
    with Server(folder, "--chat-template", family.template, device=device) as server:
        yield server


def joined(pieces):
    """The calls, from pieces that are each a name or else more of the arguments."""
    calls = []
    for name, arguments in pieces:
        calls += [[name, ""]] if name else []
        calls[-1][1] += arguments
    return [(name, json.loads(arguments)) for name, arguments in calls]


def ask_openai(server, thinks, forced, stream):
    tools = [
        {"type": "function", "function": {"name": n, "parameters": s}} for n, s in SCHEMAS.items()
    ]
    body = {"model": "model", "messages": HELLO, "tools": tools, "stream": stream, **SAMPLING}
    body["thinking"] = {"type": "enabled" if thinks else "disabled"}
    if forced:
        named = {"type": "function", "function": {"name": forced}}
        body |= {"tool_choice": "required" if forced == "any" else named}
        body |= {"parallel_tool_calls": False}
    response = server.post("/v1/chat/completions", body, stream=stream)
    choices = [c["choices"][0] for c in (chunks_of(response) if stream else [response.json()])]
    assert choices[-1]["finish_reason"] == "tool_calls"
    parts = [choice["delta" if stream else "message"] for choice in choices]
    functions = [call["function"] for part in parts for call in part.get("tool_calls") or []]
    texts = ["".join(part.get(key) or "" for part in parts) for key in ("reasoning", "content")]
    return *texts, joined((f.get("name"), f.get("arguments", "")) for f in functions)


def ask_anthropic(server, thinks, forced, stream):
    tools = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    body = {"model": "model", "messages": HELLO, "tools": tools, "stream": stream, **SAMPLING}
    if thinks:
        body["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    if forced:
        choice = {"type": "any"} if forced == "any" else {"type": "tool", "name": forced}
        body["tool_choice"] = choice | {"disable_parallel_tool_use": True}
    response = server.post("/v1/messages", body, stream=stream)
    if stream:
        parts = [e.get("content_block") or e.get("delta") or {} for e in chunks_of(response)]
        pieces = [(p.get("name"), p.get("partial_json", "")) for p in parts]
        calls = joined(piece for piece in pieces if any(piece))
    else:
        parts = [*response.json()["content"], response.json()]
        calls = [(part["name"], part["input"]) for part in parts if "input" in part]
    assert [part["stop_reason"] for part in parts if "stop_reason" in part] == ["tool_use"]
    return *("".join(part.get(key, "") for part in parts) for key in ("thinking", "text")), calls


def ask_grpc(server, thinks, forced):
    request = {
        "messages": HELLO,
        "tools": [{"name": n, "parameters_json": json.dumps(s)} for n, s in SCHEMAS.items()],
        "chat_template_kwargs_json": json.dumps({"enable_thinking": thinks}),
    }
    if forced:
        request["tool_choice"] = {"mode": "MODE_REQUIRED"} if forced == "any" else {"name": forced}
        request["parallel_tool_calls"] = False
    with grpc_calls.open_channel(server) as channel:
        parts = list(grpc_calls.caller(channel)("Chat", options=SAMPLING, **request))
    assert parts[-1].finish_reason == 3  # FINISH_REASON_TOOL_CALLS
    calls = joined((call.name, call.arguments_json) for part in parts for call in part.tool_calls)
    return "".join(p.reasoning for p in parts), "".join(p.output.text for p in parts), calls


def ask_every_way(server, thinks, forced=None):
    """Reasoning, content and calls, which every API gives alike, streamed or not."""
    answers = [
        ask(server, thinks, forced, stream)
        for ask in (ask_openai, ask_anthropic)
        for stream in (False, True)
    ]
    assert answers == [ask_grpc(server, thinks, forced)] * len(answers)
    return answers[0]


@pytest.mark.parametrize("thinks", [True, False])
def test_a_reply_is_split_into_reasoning_content_and_calls(server, thinks):
    assert ask_every_way(server, thinks) == (REASONING if thinks else "", CONTENT, CALLS)


@pytest.mark.parametrize(("thinks", "forced"), [(True, "any"), (True, "clock"), (False, "weather")])
def test_a_forced_call_fits_its_schema(server, thinks, forced):
    reasoning, content, [(name, arguments)] = ask_every_way(server, thinks, forced)
    assert (reasoning, content) == (REASONING if thinks else "", "") and forced in ("any", name)
    jsonschema.validate(arguments, SCHEMAS[name])


def test_by_default_deepseek_reasons_and_minimax_chooses(server, family):
    message = server.chat(HELLO, **SAMPLING)["choices"][0]["message"]
    deepseek = family is FAMILIES["deepseek_v4"]
    expected = (REASONING, CONTENT + DSML) if deepseek else (None, "Good day.")
    assert (message.get("reasoning"), message["content"]) == expected


def test_markup_in_a_tools_result_stays_text(server, family):
    def tokens(**body):
        return server.post("/tokenize", body).json()["tokens"]

    [markup] = tokens(prompt=family.markup, add_special_tokens=False)
    typed = tokens(messages=[{"role": "tool", "content": family.calls}])
    assert markup not in typed
    assert family.calls in server.post("/detokenize", {"tokens": typed}).json()["prompt"]
    assert markup in tokens(messages=HELLO, tools=[{"function": {"name": "clock"}}])


def test_an_unknown_kind_of_thinking_is_refused(server):
    body = {"model": "model", "messages": HELLO, "thinking": {"type": "deep"}}
    response = server.post("/v1/chat/completions", body)
    assert response.status_code == 400 and "thinking.type must be" in response.text
