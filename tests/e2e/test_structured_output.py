"""A model with random weights, at temperature 1, writes only what its format allows.

Such a model knows no JSON, so all that is valid here is the grammar's doing. A bias towards closing
characters lets it finish.
"""

import datetime
import json
import os
import re
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import httpx
import jsonschema
import openai
import pydantic
import pytest
from server import Server
from tokenizers import Tokenizer

pytestmark = pytest.mark.xdist_group("structured_output")

FLAGS = ("--load-format", "dummy", "--max-model-len", 2048, "--tool-call-parser", "hermes")
MESSAGES = [{"role": "user", "content": "When will we arrive?"}]


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


TEXT = {"type": "string"}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
SCHEMAS = {
    "anything": {},
    "strict": record(name=TEXT, age={"type": ["integer", "null"]}, ok={"type": "boolean"}),
    "lengths": record(a=TEXT | {"minLength": 3}, b=TEXT | {"minLength": 2, "maxLength": 40}),
    "patterns": record(
        a=TEXT | {"pattern": r'^\S{1,9} "\\[^a]{2,9}.*$'},
        b=TEXT | {"pattern": "^[a-z][a-z0-9-]*$", "minLength": 3, "maxLength": 9},
        c=TEXT | {"pattern": ZOD_EMAIL, "format": "email"},
    ),
    "formats": record(
        **{name: TEXT | {"format": name} for name in ["date", "ipv4", "ipv6", "uuid"]}
    ),
    "numbers": record(
        a={"type": "number", "exclusiveMinimum": -1.5, "maximum": 2.25},
        b={"type": "integer", "minimum": -(2**53 - 1), "maximum": 2**53 - 1},
        c={"type": "integer", "multipleOf": 7},
        d={"type": "number"},
    ),
    "values": {"enum": ['a"\\\n\0é😀', 1.5, None, {"a": [1]}]},
    "arrays": record(
        a={"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 4},
        b={"type": "array", "prefixItems": [TEXT, {"const": 1}], "items": False},
    ),
    "maps": {
        "type": "object",
        "patternProperties": {"^x[0-9]$": {"type": "boolean"}},
        "additionalProperties": False,
        "minProperties": 1,
    },
    "recursion": record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    "all of": {
        "allOf": [
            {"properties": {"a": {"type": "integer", "minimum": 0}}, "required": ["a"]},
            {"properties": {"a": {"maximum": 5}, "b": TEXT}},
        ]
    },
}
AMBIGUOUS = f"root ::= ({' | '.join(f'private{i}' for i in range(30))})*\n" + "".join(
    f'private{i} ::= root root . "{i}"?\n' for i in range(30)
)
PARAMETERS = {
    "weather": record(city=TEXT, days={"type": "integer", "minimum": 1, "maximum": 7}),
    "convert": record(unit={"enum": ["m", "ft"]}, values={"items": {"type": "number"}}),
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": parameters}}
    for name, parameters in PARAMETERS.items()
]


def with_schema(schema):
    wanted = {"name": "answer", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": wanted}}


def client_of(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key="unused",
        max_retries=0,
        http_client=httpx.Client(trust_env=False, timeout=600),
    )


def validate(text, schema):
    value = json.loads(text)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # fails on a lone surrogate
    jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())


@pytest.fixture(scope="module")
def server(bare_model, device):
    with Server(bare_model, *FLAGS, device=device) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)


@pytest.fixture(scope="module")
def common(bare_model):
    """The fields of every request."""
    tokenizer = Tokenizer.from_file(str(bare_model / "tokenizer.json"))
    bias = {str(tokenizer.token_to_id(c)): 3 for c in ['"', "]", "}", "@", ".", "\\", "<|end|>"]}
    fields = {"model": "model", "messages": MESSAGES, "temperature": 1, "seed": 5}
    return fields | {"max_tokens": 1500, "logit_bias": bias}


def finished_texts(client, common, **fields):
    choices = client.chat.completions.create(**common, n=6, **fields).choices
    assert [choice.finish_reason for choice in choices] == ["stop"] * 6
    return [choice.message.content for choice in choices]


@pytest.mark.parametrize("name", SCHEMAS)
def test_output_validates(client, common, name):
    texts = finished_texts(client, common, **with_schema(SCHEMAS[name]))
    assert len(set(texts)) > 1
    for text in texts:
        validate(text, SCHEMAS[name])


def test_json_object(client, common):
    for text in finished_texts(client, common, response_format={"type": "json_object"}):
        validate(text, {"type": "object"})


@pytest.mark.parametrize(
    ("wanted", "pattern"),
    [
        ({"regex": r"\d{3}-(é|東京)+"}, r"[0-9]{3}-(é|東京)+"),
        ({"choice": ["yes", "no", 'a "b"']}, 'yes|no|a "b"'),
        ({"grammar": 'root ::= n ("+" n)?\nn ::= [0-9]{1,2}'}, r"\d\d?(\+\d\d?)?"),
    ],
)
def test_vllms_formats(client, common, wanted, pattern):
    for text in finished_texts(client, common, extra_body={"structured_outputs": wanted}):
        assert re.fullmatch(pattern, text)


class Ferry(pydantic.BaseModel):
    kind: Literal["ferry"] = "ferry"
    decks: int = pydantic.Field(gt=0, le=12)


class Raft(pydantic.BaseModel):
    kind: Literal["raft"] = "raft"
    name: str = pydantic.Field(max_length=20, description="What is painted on it")


class Crossing(pydantic.BaseModel):
    id: uuid.UUID
    leaves: datetime.datetime
    boats: list[Annotated[Ferry | Raft, pydantic.Field(discriminator="kind")]]
    fare: float | None
    back: "Crossing | None" = None


def test_pydantic_parses_the_reply(client, common):
    reply = client.chat.completions.parse(**common, n=6, response_format=Crossing)
    assert [type(choice.message.parsed) for choice in reply.choices] == [Crossing] * 6


@pytest.mark.parametrize("name", [None, "convert"])
def test_forced_calls_fit_their_tools(client, common, name):
    wanted = {"type": "function", "function": {"name": name}} if name else "required"
    reply = client.chat.completions.create(**common, n=8, tools=TOOLS, tool_choice=wanted)
    called = set()
    for choice in reply.choices:
        assert choice.finish_reason != "length"
        assert choice.message.tool_calls and not choice.message.content
        for call in choice.message.tool_calls:
            validate(call.function.arguments, PARAMETERS[call.function.name])
            called.add(call.function.name)
    assert called == ({name} if name else set(PARAMETERS))


def test_a_crowd_changes_no_token(client, common):
    def answer(schema):
        fields = with_schema(schema) if schema else {"max_tokens": 100}
        choice = client.chat.completions.create(**common | fields, logprobs=True).choices[0]
        return choice.logprobs.content

    schemas = [*SCHEMAS.values(), None]
    alone = [answer(schema) for schema in schemas]
    with ThreadPoolExecutor(len(schemas)) as pool:
        assert list(pool.map(answer, schemas)) == alone


def test_two_ranks_and_a_killed_worker_change_no_token(serve, slow_model, common, device):
    count = 8 if device == "cuda" else 2  # enough to be under way when the worker dies
    schema = {"type": "array", "items": SCHEMAS["strict"], "minItems": count, "maxItems": count}

    def stream(server, victim=None):
        tokens, text = [], ""
        for chunk in client_of(server).chat.completions.create(
            **common, **with_schema(schema), logprobs=True, stream=True
        ):
            if victim and len(tokens) >= 10:
                os.kill(victim, signal.SIGKILL)
                victim = None
            choice = chunk.choices[0]
            tokens += choice.logprobs.content if choice.logprobs else []
            text += choice.delta.content or ""
        validate(text, schema)
        return tokens

    expected = stream(serve(slow_model, *FLAGS))
    pair = serve(slow_model, *FLAGS, "--tensor-parallel-size", 2)
    assert stream(pair) == expected
    pid = int(re.search(r"\(pid (\d+) on", pair.log())[1])
    assert stream(pair, victim=pid) == expected
    assert pair.metric("lockstep_replays_total") == 1, "the fault missed the stream"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (with_schema(record(private={"type": "array", "uniqueItems": True})), "uniqueItems"),
        (with_schema({"$ref": "private.json"}), "same schema"),
        (with_schema({"$ref": "#"}), "back to itself"),
        (with_schema({"enum": list(range(6000))}), "5000"),
        ({"structured_outputs": {"regex": "(?=private)"}}, "lookahead"),
        ({"structured_outputs": {"grammar": "root ::= private"}}, "not defined"),
        (
            {"structured_outputs": {"grammar": AMBIGUOUS}},
            "costly",
        ),
    ],
)
def test_refusals_name_the_cause_and_stay_out_of_the_log(server, client, common, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.chat.completions.create(**common, extra_body=fields)
    assert "private" not in server.log()
    assert server.get("/health").status_code == 200
