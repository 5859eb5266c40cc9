"""Tool calls, reasoning, formats and a model's own defaults, through the openai client."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import grpc_calls
import httpx
import jsonschema
import openai
import pydantic
import pytest
from google.protobuf.message_factory import GetMessageClass
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.pagination import SyncPage
from reciting_model import write_reciting_model
from server import Server

OPENAPI = Path(__file__).resolve().parents[3] / "shared" / "openai-openapi" / "openapi.json"

TEMPLATE = """\
{% if tools %}<|start|>system
Write each call in <tool_call>, and think in <think>: {{ tools | tojson }}<|end|>
{% endif %}{% for message in messages %}<|start|>{{ message | tojson }}<|end|>
{% endfor %}<|start|>assistant {{ reasoning_effort }} {{ enable_thinking }}
{% if cue %}<cue {{ cue }}>{% endif %}"""
DEFAULTS = {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0.02, "repetition_penalty": 1.1}
NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}

CALLS = [("weather", {"city": "東京", "days": 3}), ("clock", {"zone": 'a "b"\n'})]
WRITTEN = "\n".join(
    f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n"
    "</tool_call>"
    for name, arguments in CALLS
)
CUTTINGS = ["calls", "again", "once more"]  # the same text in different tokens
SCRIPTS = {
    "thinks": ["<think>", "\nA greeting, naïve.\n", "</think>", "\n\nGood day to you!"],
    "only calls": ['<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'],
    "breaks off": ['<tool_call>\n{"name": "clock", "arguments": {"zone": "Eur'],
} | {name: [f"<think>\nI must ask.\n</think>\n\nOne moment.\n{WRITTEN}"] for name in CUTTINGS}


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


# Few values fit, so a model that babbles soon comes to the end of a forced call.
TOOLS = [
    tool("weather", city={"enum": ["東京", "Oslo"]}, days={"enum": [1, 3]}),
    tool("clock", zone={"type": "boolean"}),
]
BRACES = {"93": 100, "95": 100}  # the tokens "{" and "}"
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciting_model(folder, SCRIPTS, TEMPLATE, special=["<think>", "</think>"])
    (folder / "generation_config.json").write_text(json.dumps(DEFAULTS))
    return folder


@pytest.fixture(scope="module")
def server(reciter, device):
    with Server(reciter, "--enable-auto-tool-choice", device=device) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    direct = httpx.Client(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", http_client=direct) as client:
        yield client


def body_of(cue=None, **fields):
    usual = {"model": "model", "messages": HELLO, "seed": 1, "max_tokens": 400}
    return usual | {"chat_template_kwargs": {"cue": cue}} | fields


def essence(choice):
    message = choice.message
    reasoning = message.model_extra.get("reasoning")
    assert message.model_extra.get("reasoning_content") == reasoning
    calls = [
        (c.id, c.type, c.function.name, c.function.arguments) for c in message.tool_calls or []
    ]
    return message.role, reasoning, message.content, calls, choice.finish_reason


def ask(client, cue=None, **fields):
    """The only choice, once the package's accumulator has rebuilt the same from a stream."""
    body = body_of(cue, **fields)

    def create(stream):
        return client.chat.completions.create(model="", messages=[], stream=stream, extra_body=body)

    state = ChatCompletionStreamState()
    for chunk in create(True):
        state.handle_chunk(chunk)
    (whole,), (rebuilt,) = create(False).choices, state.current_completion_snapshot.choices
    assert essence(rebuilt) == essence(whole)
    return whole


def calls_of(choice):
    return [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]


def prompt_of(server, **fields):
    tokens = server.post("/tokenize", body_of(**fields)).json()["tokens"]
    return server.post("/detokenize", {"tokens": tokens}).json()["prompt"]


def test_reasoning_is_returned_apart_from_content(client):
    choice = ask(client, "thinks")
    assert choice.message.reasoning.strip() == "A greeting, naïve."
    assert (choice.message.content, choice.finish_reason) == ("Good day to you!", "stop")
    cut = ask(client, "thinks", max_tokens=3)
    assert (cut.message.content, cut.finish_reason) == (None, "length") and cut.message.reasoning


@pytest.mark.parametrize("cue", CUTTINGS)
def test_streamed_calls_rebuild_to_the_unstreamed_ones(client, cue):
    choice = ask(client, cue, tools=TOOLS)
    assert (calls_of(choice), choice.finish_reason) == (CALLS, "tool_calls")
    assert choice.message.reasoning.strip() == "I must ask."
    assert choice.message.content.strip() == "One moment."


def test_a_call_cut_short_ends_with_length(client, server):
    tokens = server.chat(**body_of("only calls", tools=TOOLS))["usage"]["completion_tokens"]
    whole = ask(client, "only calls", tools=TOOLS)
    assert (whole.message.content, calls_of(whole)) == (None, [("clock", {})])
    for most in range(1, tokens):
        cut = server.chat(**body_of("only calls", tools=TOOLS, max_tokens=most))
        assert cut["choices"][0]["finish_reason"] == "length"
    for fields in [{"cue": "breaks off"}, {"cue": "calls", "stop": "days"}]:
        broken = ask(client, tools=TOOLS, **fields)
        assert broken.finish_reason == "length" and len(broken.message.tool_calls) == 1


def test_tool_choice_none_and_no_parallel_calls(client):
    unread = ask(client, "calls", tools=TOOLS, tool_choice="none")
    assert unread.message.tool_calls is None and unread.message.content.endswith(WRITTEN)
    assert calls_of(ask(client, "calls", tools=TOOLS, parallel_tool_calls=False)) == CALLS[:1]


@pytest.mark.parametrize("name", [None, "weather", "clock"])
def test_a_forced_call_fits_its_schema(client, name):
    forced = {"type": "function", "function": {"name": name}} if name else "required"
    choice = ask(client, "thinks", tools=TOOLS, tool_choice=forced, parallel_tool_calls=False)
    ((called, arguments),) = calls_of(choice)
    assert choice.finish_reason == "tool_calls" and name in (None, called)
    assert choice.message.reasoning.strip() == "A greeting, naïve."
    (schema,) = [t["function"]["parameters"] for t in TOOLS if t["function"]["name"] == called]
    jsonschema.validate(arguments, schema)


def test_call_ids_repeat_with_the_request_and_never_within_a_conversation(client, server):
    messages, ids = list(HELLO), []
    for _ in range(3):
        message = ask(client, "calls", tools=TOOLS, messages=messages).message
        messages.append(message.model_dump())
        for call in message.tool_calls:
            ids.append(call.id)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "done"})
    second = server.chat(**body_of("calls", tools=TOOLS, n=2))["choices"][1]
    reseeded = server.chat(**body_of("calls", tools=TOOLS, seed=2))["choices"][0]
    ids += [call["id"] for choice in (second, reseeded) for call in choice["message"]["tool_calls"]]
    assert len(set(ids)) == 10


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_tools_reasoning_and_effort_reach_the_template(server, field):
    messages = [{"role": "assistant", "content": "a", field: "why"}]
    with_nulls = [{**t, "function": {**t["function"], "strict": None}} for t in TOOLS]
    prompt = prompt_of(server, messages=messages, tools=with_nulls, reasoning_effort="high")
    seen = {"role": "assistant", "content": "a", "reasoning": "why", "reasoning_content": "why"}
    assert json.dumps(TOOLS, ensure_ascii=False) in prompt and json.dumps(seen) in prompt
    assert prompt.endswith("assistant high \n")
    assert prompt_of(server, reasoning_effort="none").endswith("assistant none False\n")


def test_the_package_parses_a_reply_into_its_schema(client):
    class Verdict(pydantic.BaseModel):
        sound: bool
        empty: None

    reply = client.chat.completions.parse(
        model="model", messages=HELLO, response_format=Verdict, extra_body=body_of("thinks")
    )
    assert isinstance(reply.choices[0].message.parsed, Verdict)
    assert reply.choices[0].message.reasoning.strip() == "A greeting, naïve."


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"structured_outputs": {"choice": ["oui", "né"]}}, "oui|né"),
        ({"structured_outputs": {"regex": "[a-f]{3}-[0-9]"}}, "[a-f]{3}-[0-9]"),
        ({"structured_outputs": {"grammar": 'root ::= "x" ("y" | "z")'}}, "x[yz]"),
        ({"structured_outputs": {"json": '{"type": "boolean"}'}}, "true|false"),
        ({"guided_json": {"enum": [12, 7]}}, "12|7"),
        ({"guided_choice": ["up", "down"], "ignore_eos": True}, "up|down"),
        ({"response_format": {"type": "json_object"}, "logit_bias": BRACES}, r"\{\}"),
    ],
)
def test_formats_hold_in_chat_and_completions(client, server, fields, pattern):
    choice = ask(client, "thinks", **fields)
    assert re.fullmatch(pattern, choice.message.content) and choice.finish_reason == "stop"
    for choice in server.complete(["one", "two"], n=2, seed=1, max_tokens=40, **fields)["choices"]:
        assert re.fullmatch(pattern, choice["text"]) and choice["finish_reason"] == "stop"


def test_min_tokens_holds_as_far_as_a_format_allows(server):
    for least, letters in [(0, 1), (5, 5), (12, 9)]:
        reply = server.complete("one", guided_regex="q{1,9}", min_tokens=least, logit_bias={2: 100})
        assert reply["choices"][0]["text"] == "q" * letters


def test_a_format_that_a_stop_string_cuts_does_not_count_as_finished(server):
    (choice,) = server.complete("one", guided_choice=["[1, 2]"], stop=",")["choices"]
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == ("[1", "length", ",")


def test_the_models_defaults_and_the_flags_that_change_them(server, serve, reciter):
    def babble(server, **fields):
        return server.complete("one", seed=1, max_tokens=40, ignore_eos=True, **fields)

    def ends(server):
        typed = body_of(messages=[{"role": "user", "content": "<|end|>"}])
        return server.post("/tokenize", typed).json()["tokens"].count(2)

    parsers = ["--tool-call-parser", "none", "--reasoning-parser", "none"]
    plain = serve(reciter, "--generation-config", "vllm", "--special-tokens-in-content", *parsers)
    assert babble(server)["choices"] == babble(plain, **DEFAULTS)["choices"]
    assert babble(plain)["choices"] == babble(server, **NEUTRAL)["choices"]
    assert babble(plain)["choices"] != babble(server)["choices"]
    assert babble(plain)["system_fingerprint"] != babble(server)["system_fingerprint"]
    assert " ".join(f"{name}={value}" for name, value in DEFAULTS.items()) in server.log()
    assert (ends(server), ends(plain)) == (1, 2)
    (unparsed,) = plain.chat(**body_of("calls", tools=TOOLS))["choices"]
    assert unparsed["message"]["content"] == SCRIPTS["calls"][0]


def test_the_bench_command_does_not_inherit_the_models_defaults(server):
    seen, service = [], grpc_calls.SERVICE
    with grpc_calls.open_channel(server) as channel, ThreadPoolExecutor(2) as pool:

        def generate(request, _):
            seen.append(request)
            return channel.unary_stream(f"/{service}/Generate")(request)

        def model_info(request, _):
            return channel.unary_unary(f"/{service}/ModelInfo")(request)

        methods = {
            "Generate": grpc.unary_stream_rpc_method_handler(generate),
            "ModelInfo": grpc.unary_unary_rpc_method_handler(model_info),
        }
        relay = grpc.server(pool, [grpc.method_handlers_generic_handler(service, methods)])
        through = SimpleNamespace(grpc=f"127.0.0.1:{relay.add_insecure_port('127.0.0.1:0')}")
        relay.start()
        bench = grpc_calls.run(through, "bench", "--input-len=4", "--output-len=2", "--requests=1")
        relay.stop(None).wait()
        kind = grpc_calls.reflect(channel).FindMessageTypeByName("lockstep.v1.GenerateRequest")
    assert bench.returncode == 0, bench.stderr
    options = GetMessageClass(kind).FromString(seen[0]).options
    sent = {field.name: value for field, value in options.ListFields()}
    assert sent.items() >= (NEUTRAL | {"temperature": 0}).items()


@pytest.fixture(scope="module")
def replies(server):
    """Every kind of object that the server sends."""
    scored = {"logprobs": True, "top_logprobs": 2, "return_token_ids": True}
    requests = [
        ("chat/completions", body_of("calls", tools=TOOLS, n=2, **scored)),
        ("chat/completions", body_of("only calls", tools=TOOLS)),
        ("chat/completions", body_of("breaks off", tools=TOOLS)),
        ("chat/completions", body_of("thinks", stop="day")),
        ("completions", {"prompt": ["one", "two"], "max_tokens": 3}),
        ("completions", {"prompt": "<cue thinks>", "logprobs": 2, "return_token_ids": True}),
        ("completions", {"prompt": "one two", "echo": True, "logprobs": 1, "max_tokens": 2}),
    ]
    found = [server.get(path).json() for path in ["/v1/models", "/v1/models/model", "/v1/x"]]
    found.append(server.post("/v1/completions", {"n": 0, "stream": True}).json())
    for index, (route, body) in enumerate(requests):
        found.append(server.post(f"/v1/{route}", body).json())
        options = {"include_usage": True, "continuous_usage_stats": index % 2 == 1}
        stream = server.post(f"/v1/{route}", body | {"stream": True, "stream_options": options})
        *events, done, _ = stream.text.split("\n\n")
        assert done == "data: [DONE]"
        found += [json.loads(event.removeprefix("data: ")) for event in events]
    return [without_undeclared_nulls(reply) for reply in found]


def without_undeclared_nulls(reply):
    """OpenAI describes one type for a completion and its chunks, and leaves out three nulls that
    clients expect: an unfinished choice's reason, a chunk's usage, and an echo's first score."""
    if reply.get("object") != "text_completion":
        return reply
    for choice in reply["choices"]:
        choice["finish_reason"] = choice["finish_reason"] or "stop"
        if (scores := choice["logprobs"]) and scores["token_logprobs"][0] is None:
            del scores["token_logprobs"][0], scores["top_logprobs"][0]
    return {key: value for key, value in reply.items() if (key, value) != ("usage", None)}


class ErrorBody(pydantic.BaseModel):
    error: openai.types.ErrorObject


KINDS = {
    "chat.completion": (openai.types.chat.ChatCompletion, "CreateChatCompletionResponse"),
    "chat.completion.chunk": (
        openai.types.chat.ChatCompletionChunk,
        "CreateChatCompletionStreamResponse",
    ),
    "text_completion": (openai.types.Completion, "CreateCompletionResponse"),
    "list": (SyncPage[openai.types.Model], "ListModelsResponse"),
    "model": (openai.types.Model, "Model"),
    None: (ErrorBody, "ErrorResponse"),
}


def test_replies_fit_the_packages_types_strictly(replies):
    assert {reply.get("object") for reply in replies} == KINDS.keys()
    for reply in replies:
        KINDS[reply.get("object")][0].model_validate_json(json.dumps(reply), strict=True)


def test_replies_fit_the_published_schema(replies):
    if not OPENAPI.exists():
        pytest.skip(f"needs openapi.json of github.com/openai/openai-openapi at {OPENAPI}")

    def with_null(schema):
        """The document is OpenAPI 3.1, but in places keeps `nullable` from 3.0."""
        return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema

    components = json.loads(OPENAPI.read_text(), object_hook=with_null)["components"]
    for kind, (_, name) in KINDS.items():
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        validator = jsonschema.Draft202012Validator(schema)
        for reply in replies:
            if reply.get("object") == kind:
                validator.validate(reply)
