"""lockstep.v1 against HTTP, option by option; grpcurl; and the examples."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from grpc_calls import KEY, SERVICE, caller, open_channel, over_http, run
from server import Server, lockstep_binary

EXAMPLES = Path(__file__).parents[2] / "examples"
# It shows every field that it is given. A last message of "ponder" leaves the model reasoning.
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ mood }}{{ reasoning_effort }}"
    "{% for m in messages %}<|start|>{{ m.role }}{{ m.name }}{{ m.tool_call_id }}\n"
    "{{ m.reasoning_content }}{% for c in m.tool_calls or [] %}{{ c.id }}{{ c.function.name }}"
    "{{ c.function.arguments | tojson }}{% endfor %}{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n<think>\n"
    "{% if messages[-1].content != 'ponder' %}\n</think>\n\n{% endif %}{% endif %}"
)
DEFAULTS = {"do_sample": True, "temperature": 0.5, "top_k": 3, "repetition_penalty": 1.25}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "東京"]}},
    "required": ["city"],
    "additionalProperties": False,
}
EVERY_OPTION = {
    "max_tokens": 40,
    "min_tokens": 12,
    "temperature": 0.7,
    "top_k": 200,
    "top_p": 0.9,
    "min_p": 0.05,
    "repetition_penalty": 1.3,
    "frequency_penalty": 0.4,
    "presence_penalty": -0.6,
    "logit_bias": {70: 2.5, 71: 2.5, 300: -100.0},
    "seed": 2**63 + 5,
    "n": 2,
    "stop": ["dd"],
    "stop_token_ids": [71],
    "include_stop_str_in_output": True,
    "ignore_eos": True,
    "logprobs": 2,
    "skip_special_tokens": False,
    "add_special_tokens": False,
    "cache_salt": "tenant",
}
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def server(bare_model, device, tmp_path_factory):
    model = shutil.copytree(bare_model, tmp_path_factory.mktemp("tools") / "model")
    (model / "generation_config.json").write_text(json.dumps(DEFAULTS))
    flags = ["--load-format", "dummy", "--api-key", KEY, "--chat-template", TEMPLATE]
    flags += ["--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]
    with Server(model, *flags, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def call(server):
    with open_channel(server) as channel:
        yield caller(channel)


def tokens_of(messages, index=0):
    return [token for m in messages if m.index == index for token in m.output.token_ids]


def text_of(messages, index=0):
    return "".join(m.output.text for m in messages if m.index == index)


def chat_over_http(server, **body):
    return over_http(server, "chat/completions", return_token_ids=True, **body)["choices"][0]


def test_a_batch_with_every_option_equals_http(server, call):
    prompts = [{"text": "The ferry"}, {"token_ids": {"ids": [5, 6, 7]}}]
    messages = list(call("Generate", prompts=prompts, options=EVERY_OPTION))
    fields = {"prompt": ["The ferry", [5, 6, 7]], "return_token_ids": True, **EVERY_OPTION}
    reply = over_http(server, "completions", **fields)
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
    for index, choice in enumerate(reply["choices"]):
        spans = [m.output for m in messages if m.index == index]
        assert tokens_of(messages, index) == choice["token_ids"]
        assert text_of(messages, index) == choice["text"]
        scores = choice["logprobs"]
        assert [s.logprob for span in spans for s in span.scores] == scores["token_logprobs"]
        assert [at for span in spans for at in span.text_offsets] == scores["text_offset"]
    assert messages[0].seed == EVERY_OPTION["seed"]
    assert messages[-1].usage.completion_tokens == reply["usage"]["completion_tokens"]


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": 0},
        {"top_k": 0},
        {"top_p": 0.3},
        {"min_p": 1},
        {"repetition_penalty": 1},
        {"frequency_penalty": -2},
        {"presence_penalty": -2},
        {"logit_bias": {9: 100}},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_option_changes_the_answer_as_over_http(server, call, option):
    """The zeros and ones differ from generation_config.json, so they must not read as unset."""
    plain = {"max_tokens": 60, "seed": 1, "ignore_eos": True}
    tokens = tokens_of(call("Generate", text="The ferry", options=plain | option))
    fields = {"prompt": "The ferry", "return_token_ids": True, **plain, **option}
    assert tokens == over_http(server, "completions", **fields)["choices"][0]["token_ids"]
    assert tokens != tokens_of(call("Generate", text="The ferry", options=plain))


def test_min_tokens_holds_back_the_end(call):
    options = {"logit_bias": {2: 100}, "min_tokens": 5}
    tokens = tokens_of(call("Generate", text="a", options=options))
    assert tokens.index(2) == 5 == len(tokens) - 1


def test_model_info_has_the_defaults(call):
    defaults = call("ModelInfo").defaults
    assert (defaults.temperature, defaults.top_k, defaults.repetition_penalty) == (0.5, 3, 1.25)


def test_each_prompt_of_a_batch_reports_its_own_seed(call):
    options = {"max_tokens": 8, "top_k": 0, "continuous_usage_stats": True}
    messages = list(call("Generate", prompts=[{"text": "a"}] * 2, options=options))
    seeds = {m.index: m.seed for m in messages if m.HasField("seed")}
    assert seeds[0] != seeds[1] and all(m.usage.completion_tokens for m in messages)
    alone = call("Generate", text="a", options=options | {"seed": seeds[1]})
    assert tokens_of(alone) == tokens_of(messages, 1)


def test_salts_keep_prefixes_apart(call):
    def cached(salt):
        options = {"max_tokens": 1, "cache_salt": salt}
        *_, last = call("Generate", token_ids={"ids": range(3, 203)}, options=options)
        return last.usage.cached_tokens > 0

    assert [cached("a"), cached("a"), cached("b")] == [False, True, False]


@pytest.mark.parametrize(
    ("ours", "theirs", "pattern"),
    [
        ({"json_schema": json.dumps(SCHEMA)}, {"json": SCHEMA}, r'{\s*"city"\s*:\s*"\w+"\s*}'),
        ({"json_object": True}, {"json_object": True}, r"(?s){.*"),
        ({"regex": "[a-c]{5}"}, {"regex": "[a-c]{5}"}, "[a-c]{5}"),
        ({"choice": {"texts": ["yes", "no"]}}, {"choice": ["yes", "no"]}, "yes|no"),
        ({"grammar": 'root ::= "ab" | "c"'}, {"grammar": 'root ::= "ab" | "c"'}, "ab|c"),
    ],
)
def test_structured_output_equals_http(server, call, ours, theirs, pattern):
    options = {"max_tokens": 100, "seed": 1}
    messages = list(call("Chat", messages=HELLO, options=options | {"response_format": ours}))
    choice = chat_over_http(server, messages=HELLO, structured_outputs=theirs, **options)
    assert tokens_of(messages) == choice["token_ids"]
    assert re.fullmatch(pattern, text_of(messages))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"name": "weather"}, {"type": "function", "function": {"name": "weather"}}),
        ({"mode": "MODE_REQUIRED"}, "required"),
    ],
)
def test_a_conversation_with_tools_equals_http(server, call, ours, theirs):
    tool = {"name": "weather", "description": "Says the weather"}
    said = {"role": "assistant", "reasoning": "Look it up."}
    result = {"role": "tool", "content": "rain", "tool_call_id": "c1", "name": "weather"}
    arguments = '{"city": "Oslo"}'
    shared = {"parallel_tool_calls": False, "reasoning_effort": "low"}
    options = {"max_tokens": 200, "seed": 1}
    past = {"id": "c1", "name": "weather", "arguments_json": arguments}
    request = {
        "messages": [*HELLO, said | {"tool_calls": [past]}, result],
        "tools": [tool | {"parameters_json": json.dumps(SCHEMA)}],
        "tool_choice": ours,
        "chat_template_kwargs_json": '{"mood": "calm"}',
        **shared,
    }
    past = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    choice = chat_over_http(
        server,
        messages=[*HELLO, said | {"tool_calls": [past]}, result],
        tools=[{"type": "function", "function": tool | {"parameters": SCHEMA}}],
        tool_choice=theirs,
        chat_template_kwargs={"mood": "calm"},
        **shared,
        **options,
    )
    messages = list(call("Chat", options=options, **request))
    pieces = [piece for m in messages for piece in m.tool_calls]
    (made,) = choice["message"]["tool_calls"]
    assert tokens_of(messages) == choice["token_ids"]
    assert [(p.id, p.name) for p in pieces if p.id or p.name] == [(made["id"], "weather")]
    assert "".join(p.arguments_json for p in pieces) == made["function"]["arguments"]
    assert messages[-1].finish_reason == 3  # FINISH_REASON_TOOL_CALLS

    prompt = call("Tokenize", chat=request).token_ids
    assert len(prompt) == messages[-1].usage.prompt_tokens
    text = call("Detokenize", token_ids=prompt).text
    assert f"calmlow<|start|>user\nhello<|end|>\n<|start|>assistant\n{said['reasoning']}" in text
    assert f"c1weather{arguments}<|end|>\n<|start|>toolweatherc1\nrain" in text


def test_a_final_message_is_continued(call):
    request = {"messages": [{"role": "assistant", "content": "So"}], "continue_final_message": True}
    prompt = call("Tokenize", chat=request).token_ids
    assert call("Detokenize", token_ids=prompt, skip_special_tokens=True).text == "assistant\nSo"


def test_reasoning_stays_apart_from_the_answer(server, call):
    turns, options = [{"role": "user", "content": "ponder"}], {"max_tokens": 12, "seed": 1}
    reasoning = chat_over_http(server, messages=turns, **options)["message"]["reasoning"]
    messages = list(call("Chat", messages=turns, options=options))
    assert reasoning and "".join(m.reasoning for m in messages) == reasoning
    assert text_of(messages) == ""
    shown = run(server, "chat", "ponder", "--max-tokens", 12, "--seed", 1)
    assert shown.stdout == b"\n" and shown.stderr.decode().startswith(reasoning)
    assert b"before the model had finished reasoning" in shown.stderr


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("Generate", {"text": "a", "prompts": [{"text": "b"}]}, "only one"),
        ("Generate", {"prompts": [{}]}, "prompt is required"),
        ("Generate", {"prompts": [{"text": "a"}] * 1025}, "limit is 1024"),
        ("Generate", {"text": "a", "options": {"logit_bias": {403: 1}}}, "logit_bias"),
        ("Generate", {"text": "a", "options": {"min_p": float("nan")}}, "min_p"),
        ("Generate", {"text": "a", "options": {"response_format": {"json_schema": "{"}}}, "format"),
        ("Chat", {"messages": HELLO, "tools": [{"name": "f", "parameters_json": "["}]}, "tools"),
        ("Chat", {"messages": HELLO, "tool_choice": {"mode": 9}}, "tool_choice"),
        ("Tokenize", {"text": "a", "chat": {"messages": HELLO}}, "only one"),
        ("Detokenize", {"token_ids": [-1]}, "token_ids"),
    ],
)
def test_a_wrong_request_names_its_cause(call, name, fields, cause):
    with pytest.raises(grpc.RpcError) as failure:
        next(call(name, **fields))
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in failure.value.details()


def run_client(*command):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["LOCKSTEP_API_KEY"] = KEY
    done = subprocess.run(command, capture_output=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_the_examples_print_the_answer(server):
    options = {"max_tokens": 128, "seed": 1}
    answer = chat_over_http(server, messages=HELLO, **options)["message"]["content"] + "\n"
    assert run_client(lockstep_binary().with_name("chat_example"), server.grpc, "hello") == answer
    assert run_client(sys.executable, EXAMPLES / "chat.py", server.grpc, "hello") == answer
    text = over_http(server, "completions", prompt="a", **options)["choices"][0]["text"] + "\n"
    script = EXAMPLES / "triton_stream.py"
    assert run_client(sys.executable, script, server.grpc, "model", "a") == text


def test_grpcurl_lists_describes_and_calls_every_service(server):
    folders = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
    if not (program := shutil.which("grpcurl", path=folders)):
        pytest.skip("needs grpcurl, which `scripts/setup test` installs where it can")

    def grpcurl(*words, body=None):
        flags = ["-H", f"authorization: Bearer {KEY}", "-d", json.dumps(body)]
        return run_client(
            program, "-plaintext", *(flags if body is not None else []), server.grpc, *words
        )

    kserve = "inference.GRPCInferenceService"
    reflection = "grpc.reflection.v1alpha.ServerReflection"
    services = {SERVICE, kserve, "lockstep.v1.Cluster", "grpc.health.v1.Health", reflection}
    assert services <= set(grpcurl("list").split())
    described = grpcurl("describe")
    assert all(f"{name} is a service" in described for name in services)
    assert "min_p = 12" in grpcurl("describe", "lockstep.v1.GenerationOptions")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    assert json.loads(grpcurl("lockstep.v1.Cluster/Status", body={}))["ready"]
    body = {"text": "a", "options": {"max_tokens": 2, "ignore_eos": True}}
    assert "FINISH_REASON_LENGTH" in grpcurl(f"{SERVICE}/Generate", body=body)
    text = {"name": "text_input", "datatype": "BYTES", "contents": {"bytes_contents": ["aGk="]}}
    for method in ["ModelInfer", "ModelStreamInfer"]:
        assert "text_output" in grpcurl(f"{kserve}/{method}", body={"inputs": [text]})
