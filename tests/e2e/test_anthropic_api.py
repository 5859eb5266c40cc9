"""Anthropic's Messages API, through the anthropic client."""

import json
import random
import re
import socket

import anthropic
import pydantic
import pytest
from odd_requests import spoiled
from reciting_model import write_reciting_model
from server import Server

KEY = "sesame"
TEMPLATE = """\
{% if tools %}<|start|>system
Write each call in <tool_call>, and think in <think>: {{ tools | tojson }}<|end|>
{% endif %}{% for message in messages %}<|start|>{{ message.role }} {{ message.reasoning }}
{{ message.tool_calls | default([]) | tojson }} {{ message.tool_call_id }}
{{ message.content }}<|end|>
{% endfor %}{% if add_generation_prompt %}<|start|>assistant
{{ reasoning_effort }} {{ enable_thinking }}{% endif %}{% if cue %}<cue {{ cue }}>{% endif %}"""

CALLS = [("weather", {"city": "東京", "days": 3}), ("clock", {"zone": 'a "b"\n'})]
WRITTEN = [
    f"<tool_call>\n{json.dumps({'name': n, 'arguments': a})}\n</tool_call>" for n, a in CALLS
]
SCRIPTS = {
    "thinks": ["<think>\nA greeting, naïve.\n</think>\n\nGood day to you!"],
    "calls": ["<think>\nI must ask.\n</think>\n\nOne moment.\n" + "\n".join(WRITTEN)],
    "remarks": [f"{WRITTEN[0]}\nAnd the time too.\n{WRITTEN[1]}"],
    "breaks off": ['<tool_call>\n{"name": "clock", "arguments": {"zone": "Eur'],
}


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": f"Tells the {name}.", "input_schema": schema}


# Few values fit, so a model that babbles soon comes to the end of a forced call.
TOOLS = [tool("weather", city={"enum": ["東京", "Oslo"]}), tool("clock", zone={"type": "boolean"})]
HELLO = [{"role": "user", "content": "hello"}]
THINKING = {"type": "enabled", "budget_tokens": 1024}
EVENTS = re.compile(
    r"message_start (ping )*(content_block_start (content_block_delta |ping )+content_block_stop )*"
    r"message_delta message_stop "
)


@pytest.fixture(scope="module")
def server(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciting_model(folder, SCRIPTS, TEMPLATE)
    (folder / "generation_config.json").write_text('{"max_new_tokens": 3}')
    with Server(folder, "--api-key", KEY, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    options = {"base_url": server.url, "api_key": KEY, "max_retries": 0, "timeout": 120}
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(**options, http_client=direct) as client:
        yield client


def arguments(cue=None, extra=None, **fields):
    usual = {"model": "model", "messages": HELLO, "max_tokens": 400}
    extra = {"seed": 1, "chat_template_kwargs": {"cue": cue}} | (extra or {})
    return usual | {"extra_body": extra} | fields


def post(server, body, path="/v1/messages"):
    return server.post(path, body, headers={"x-api-key": KEY})


def raw_body(cue=None, **fields):
    body = arguments(cue, **fields)
    extra = body.pop("extra_body")
    return body | extra


def blocks_of(message):
    fields = {"type", "text", "thinking", "signature", "id", "name", "input"}
    return [block.model_dump(include=fields) for block in message.content]


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def essence(message):
    counts = prompt_tokens(message.usage), message.usage.output_tokens
    return blocks_of(message), message.stop_reason, message.stop_sequence, counts


def streamed(client, cue=None, **fields):
    with client.messages.stream(**arguments(cue, **fields)) as stream:
        return stream.get_final_message()


def ask(client, cue=None, **fields):
    """The message, once the package has rebuilt the same from a stream."""
    whole = client.messages.create(**arguments(cue, **fields))
    anthropic.types.Message.model_validate(whole.to_dict())
    assert essence(streamed(client, cue, **fields)) == essence(whole)
    return whole


def calls_of(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


def text_blocks(*texts):
    return [{"type": "text", "text": t, "cache_control": {"type": "ephemeral"}} for t in texts]


def test_it_gives_the_tokens_of_the_same_openai_request(server, client):
    use = {"type": "tool_use", "id": "call_1", "name": "weather", "input": {"z": "é<", "a": 1.0}}
    thought = {"type": "thinking", "thinking": "I must ask.", "signature": "any"}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": text_blocks("Rain", "9")}
    ours = {
        "system": text_blocks("Be brief.", "Be kind."),
        "messages": [
            *HELLO,
            {"role": "user", "content": text_blocks("there")},
            {"role": "assistant", "content": [thought, *text_blocks("Wait."), use]},
            {"role": "user", "content": [result, *text_blocks("So?")]},
        ],
        "tools": TOOLS,
        "thinking": THINKING,
        "output_config": {"effort": "low"},
    }
    function = {"name": "weather", "arguments": json.dumps(use["input"])}
    call = {"id": "call_1", "type": "function", "function": function}
    functions = [
        {"name": t["name"], "description": t["description"], "parameters": t["input_schema"]}
        for t in TOOLS
    ]
    theirs = {
        "messages": [
            {"role": "system", "content": "Be brief.\nBe kind."},
            {"role": "user", "content": "hello\nthere"},
            {"role": "assistant", "content": "Wait.", "reasoning": "I must ask."}
            | {"tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Rain\n9"},
            {"role": "user", "content": "So?"},
        ],
        "tools": [{"type": "function", "function": function} for function in functions],
        "chat_template_kwargs": {"enable_thinking": True},
        "reasoning_effort": "low",
    }
    sampling = {"seed": 7, "temperature": 0.8, "top_k": 50, "top_p": 0.9, "ignore_eos": True}
    reference = post(server, theirs | sampling | {"max_tokens": 60}, "/v1/chat/completions").json()
    message = ask(client, extra=sampling, max_tokens=60, metadata={"user_id": "u"}, **ours)
    assert message.content[0].text == reference["choices"][0]["message"]["content"]
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 60)
    assert prompt_tokens(message.usage) == reference["usage"]["prompt_tokens"]
    # The cache is matched by ids, so all whole pages of the two prompts are the same.
    assert message.usage.input_tokens <= 64 < message.usage.cache_read_input_tokens
    for messages in (client.messages, client.beta.messages):
        count = messages.count_tokens(model="model", **ours)
        assert count.input_tokens == prompt_tokens(message.usage)


def test_a_last_assistant_turn_is_continued(server, client):
    messages = [*HELLO, {"role": "assistant", "content": "The ferry"}]
    body = {"messages": messages, "continue_final_message": True, "seed": 1, "max_tokens": 20}
    reference = post(server, body, "/v1/chat/completions").json()
    message = ask(client, messages=messages, max_tokens=20)
    assert message.content[0].text == reference["choices"][0]["message"]["content"]
    assert prompt_tokens(message.usage) == reference["usage"]["prompt_tokens"]
    blank = ask(client, messages=[*HELLO, {"role": "assistant", "content": ""}], max_tokens=20)
    assert essence(blank) == essence(ask(client, max_tokens=20))


def test_thinking_is_shown_only_when_asked_for(client):
    thought, answer = ask(client, "thinks", thinking=THINKING).content
    assert (thought.thinking.strip(), answer.text) == ("A greeting, naïve.", "Good day to you!")
    assert thought.signature
    message = ask(client, "thinks")
    assert [block.text for block in message.content] == ["Good day to you!"]
    assert message.stop_reason == "end_turn"
    assert blocks_of(client.beta.messages.create(**arguments("thinks"))) == blocks_of(message)


def test_stop_reasons(client):
    stopped = ask(client, "thinks", stop_sequences=["never", " to"])
    assert essence(stopped)[:3] == ([{"type": "text", "text": "Good day"}], "stop_sequence", " to")
    long = [{"role": "user", "content": "~" * 1980}]
    full = ask(client, extra={"ignore_eos": True}, messages=long, max_tokens=32000)
    assert full.stop_reason == "model_context_window_exceeded"
    assert prompt_tokens(full.usage) + full.usage.output_tokens == 2048
    cut = ask(client, "breaks off", tools=TOOLS)
    assert (calls_of(cut), cut.stop_reason) == ([("clock", {})], "max_tokens")


def test_max_tokens_is_neither_lowered_by_the_model_nor_raised_by_min_tokens(server, client):
    unbounded = post(server, {"messages": HELLO, "ignore_eos": True}, "/v1/chat/completions")
    assert unbounded.json()["usage"]["completion_tokens"] == 3
    message = ask(client, extra={"ignore_eos": True}, max_tokens=9)
    assert (message.usage.output_tokens, message.stop_reason) == (9, "max_tokens")
    assert post(server, raw_body(extra={"min_tokens": 10}, max_tokens=9)).status_code == 400


def test_calls_are_blocks_that_can_be_sent_back(client):
    message = ask(client, "calls", tools=TOOLS, thinking=THINKING)
    assert [block.type for block in message.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert (calls_of(message), message.stop_reason) == (CALLS, "tool_use")
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": "no", "is_error": True}
        for block in message.content[2:]
    ]
    turns = [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": results},
    ]
    assert ask(client, "thinks", tools=TOOLS, messages=HELLO + turns).stop_reason == "end_turn"

    remarks = streamed(client, "remarks", tools=TOOLS)
    assert calls_of(remarks) == CALLS
    texts = [block.text for block in remarks.content if block.type == "text"]
    assert "".join(texts).strip() == "And the time too."


def test_tool_choice(client):
    def choose(cue=None, **choice):
        return calls_of(ask(client, cue, tools=TOOLS, tool_choice=choice))

    assert choose("calls", type="none") == []
    assert choose("calls", type="auto") == CALLS
    assert choose("calls", type="auto", disable_parallel_tool_use=True) == CALLS[:1]
    assert len(choose(type="any", disable_parallel_tool_use=True)) == 1
    ((name, given),) = choose(type="tool", name="clock", disable_parallel_tool_use=True)
    assert name == "clock" and isinstance(given["zone"], bool)


def test_structured_output_parses(client):
    class Verdict(pydantic.BaseModel):
        late: bool

    message = client.messages.parse(**arguments(), output_format=Verdict)
    assert isinstance(message.parsed_output, Verdict) and message.stop_reason == "end_turn"


@pytest.mark.parametrize("thinking", [THINKING, None])
def test_the_sequence_of_events(server, thinking):
    response = post(server, raw_body("calls", tools=TOOLS, thinking=thinking, stream=True))
    assert response.headers["Content-Type"].startswith("text/event-stream")
    pairs = re.findall(r"event: (\w+)\ndata: (.*)\n\n", response.text)
    assert "".join(f"event: {name}\ndata: {data}\n\n" for name, data in pairs) == response.text
    events = [json.loads(data) for _, data in pairs]
    assert [event["type"] for event in events] == [name for name, _ in pairs]
    assert EVENTS.fullmatch("".join(f"{name} " for name, _ in pairs))
    checker, index = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent), -1
    for event in events:
        index += event["type"] == "content_block_start"
        assert event.get("index", index) == index
        if event["type"] != "ping":
            checker.validate_python(event)
    assert index == (3 if thinking else 2)


def says(*blocks, role="user"):
    return {"messages": [{"role": role, "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (says({"type": "image", "source": {}}), 'content[0] has the type "image"'),
        (says({"type": "document", "source": {}}), '"document"'),
        (
            says({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}),
            "image",
        ),
        (says({"type": "server_tool_use"}, role="assistant"), '"server_tool_use"'),
        (says({"type": "tool_use", "id": "a", "name": "b", "input": {}}, role="assistant"), "must"),
        (says({"type": "text", "text": 1}), "content[0].text must be a string"),
        (says({"text": "a"}), "content[0].type is required"),
        (says(role="tool"), "role must be"),
        (says(role="assistant"), "messages must not be empty"),
        ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, '"web_search_20250305"'),
        ({"tools": [{"name": "s"}]}, "tools[0].input_schema is required"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "absent"}}, "not among"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"system": 1}, "system must be"),
        ({"messages": []}, "messages must not be empty"),
        ({"max_tokens": None}, "max_tokens is required"),
        ({"max_tokens": 0}, "max_tokens must be at least 1"),
        ({"n": 2}, "n is not supported"),
    ],
)
def test_refusals_name_the_cause(server, change, message):
    response = post(server, raw_body(stream=True) | change)
    assert response.status_code == 400
    error = anthropic.types.ErrorResponse.model_validate(response.json()).error
    assert error.type == "invalid_request_error" and message in error.message


def test_no_value_of_any_field_ends_the_server(server):
    use = {"type": "tool_use", "id": "1", "name": "clock", "input": {"zone": True}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": text_blocks("9")}
    turns = [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "so"}, use]},
        {"role": "user", "content": [result | {"is_error": True}, *text_blocks("So?")]},
    ]
    output = {"type": "json_schema", "schema": TOOLS[1]["input_schema"]}
    sound = {
        "system": text_blocks("Be brief."),
        "messages": HELLO + turns,
        "tools": TOOLS[1:],
        "tool_choice": {"type": "tool", "name": "clock", "disable_parallel_tool_use": True},
        "thinking": THINKING,
        "output_config": {"effort": "low", "format": output},
        "stop_sequences": ["x"],
        "chat_template_kwargs": {"cue": "calls"},
        "stream": True,
    }
    rng, statuses = random.Random(6), []
    for name in [*sound, "messages"] * 12:
        body = sound | {"max_tokens": 2, name: spoiled(sound[name], rng)}
        response = post(server, body, rng.choice(["/v1/messages", "/v1/messages/count_tokens"]))
        statuses.append(response.status_code)
        assert response.ok or response.json()["error"]["type"] == "invalid_request_error", body
    assert set(statuses) == {200, 400} and server.metric("lockstep_failovers_total") == 0


def test_errors_reach_the_client_as_its_own(server, client):
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        client.with_options(api_key="wrong").messages.create(**arguments())
    assert refusal.value.body["error"]["type"] == "authentication_error"
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        client.messages.count_tokens(model="other", messages=HELLO)
    with pytest.raises(anthropic.NotFoundError, match="no route"):
        client.messages.batches.list()
    host, port = server.http.rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n")
        assert b"request_too_large" in connection.makefile("rb").read()
