"""`--speculative ngram` changes no answer, on any API, and says what it drafted.

The model has dummy weights, and a window on its upper layers.
"""

import json
import subprocess

import pytest
import tiny_models
from killed_streams import Pace, streams_through_a_kill, undisturbed_streams
from seeded_requests import (
    LENGTH_LIMIT,
    LIMITS,
    NO_CACHE,
    SCORES,
    answers,
    cached_tokens,
    random_prompts,
    tight_cache_bytes,
)
from server import Server, chunks_of, lockstep_binary

pytestmark = pytest.mark.xdist_group("speculation")

DUMMY = ("--load-format", "dummy", "--max-num-seqs", 8)
NGRAM = ("--speculative", "ngram")
MOST_DRAFTS = 7
DRAFTED = "lockstep_drafted_tokens_total"
ACCEPTED = "lockstep_accepted_drafts_total"
RUNS = "lockstep_draft_runs_total"

PROMPTS = random_prompts([5, 20, 47, 60])
COMMON = {"max_tokens": 80, "seed": 3, "ignore_eos": True, "return_token_ids": True}
# Long runs of one letter, which another breaks: drafts are accepted, and then one is not.
RUNS_OF_A = {"logit_bias": {"67": 32, "68": 30}}
PENALTIES = {"repetition_penalty": 1.01, "frequency_penalty": 0.02, "presence_penalty": -0.3}
REQUESTS = {
    "greedy": COMMON | {"temperature": 0},
    "sampled": COMMON | SCORES | {"temperature": 0.02},
    "biased": COMMON | SCORES | RUNS_OF_A,
    "penalised": COMMON | SCORES | RUNS_OF_A | PENALTIES,
    "shaped": COMMON | SCORES | RUNS_OF_A | {"structured_outputs": {"regex": "([ab]{11}-)+"}},
}


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windowed")
    tiny_models.write_config(folder, tiny_models.RECIPES["qwen2-mixed-windows"])
    tiny_models.write_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def plain(windowed, device):
    with Server(windowed, *DUMMY, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def drafting(windowed, device):
    with Server(windowed, *DUMMY, *NGRAM, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def expected(plain):
    return {name: answers(plain, PROMPTS, fields) for name, fields in REQUESTS.items()}


def counted(server, work):
    """What `work` returns, and how many drafts it made the server accept and reject."""
    server.await_idle()
    before = server.metrics()
    result = work()
    server.await_idle()
    drafted, accepted = (server.metric(name) - before[name] for name in (DRAFTED, ACCEPTED))
    return result, accepted, drafted - accepted


def alone(server, fields):
    return [answers(server, prompt, fields)[0] for prompt in PROMPTS]


@pytest.mark.parametrize("name", REQUESTS)
def test_alone_and_in_a_batch(drafting, expected, name):
    got, accepted, rejected = counted(drafting, lambda: alone(drafting, REQUESTS[name]))
    assert got == expected[name]
    assert accepted > 0 and rejected > 0
    assert answers(drafting, PROMPTS, REQUESTS[name]) == expected[name]


def test_pages_of_accepted_drafts_serve_a_later_prompt(plain, drafting):
    fields = REQUESTS["biased"]
    prompt = [9, 8, 7]
    ((output, _),) = answers(drafting, prompt, fields)
    ours, theirs = (server.complete(prompt + output, **fields) for server in (drafting, plain))
    assert cached_tokens(ours["usage"]) == 80
    assert ours["choices"] == theirs["choices"]


def test_in_small_chunks_and_after_preemption(windowed, expected, serve, device):
    cache = ("--kv-cache-memory-bytes", tight_cache_bytes(windowed, device), NO_CACHE)
    small = ("--max-num-batched-tokens", 11, "--num-speculative-tokens", 15)
    server = serve(windowed, *DUMMY[:2], *LIMITS, *NGRAM, *cache, *small)
    assert max(map(len, PROMPTS)) + COMMON["max_tokens"] <= LENGTH_LIMIT
    for name, fields in REQUESTS.items():
        assert answers(server, PROMPTS * 2, fields) == expected[name] * 2, name
    server.await_idle()
    assert server.metric("lockstep_preemptions_total") > 0
    assert 0 < server.metric(ACCEPTED) < server.metric(DRAFTED)


def test_on_two_ranks(windowed, expected, serve):
    server = serve(windowed, *DUMMY, *NGRAM, "--tensor-parallel-size", 2)
    for name, fields in REQUESTS.items():
        assert answers(server, PROMPTS[2], fields) == expected[name][2:3], name
    server.await_idle()
    assert 0 < server.metric(ACCEPTED) < server.metric(DRAFTED)


# With a slow model and one draft a step, the streams last until the kill.
def test_streams_and_totals_outlive_a_worker(slow_model, serve):
    server = serve(slow_model, *DUMMY, *NGRAM, "--num-speculative-tokens", 1)
    fields = RUNS_OF_A | {"top_p": 1, "presence_penalty": 0.1}
    _, earlier, _ = counted(
        server, lambda: server.complete("a" * 40, max_tokens=30, seed=1, **fields)
    )
    assert earlier > 0

    streams = streams_through_a_kill(server, 0, Pace(tokens_a_step=2, before=12), **fields)
    assert streams == undisturbed_streams(serve(slow_model, *DUMMY), len(streams[0]), **fields)
    server.await_idle()
    (replica,) = server.status()["replicas"]
    assert server.metric(ACCEPTED) >= earlier + int(replica["accepted_drafts"])


def streamed(server, route, body):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    body = {"model": "model"} | body | options
    *chunks, last = chunks_of(server.post(f"/v1/{route}", body, stream=True))
    return [chunk["choices"][0] for chunk in chunks], last["usage"]["completion_tokens"]


# Only the coordinator sees these, so a step may bring tokens from beyond them.
@pytest.mark.parametrize("stop", ["a" * 12, "a" * 13, "aaaaaaaab"])
def test_a_stop_string_ends_a_stream_in_the_midst_of_a_step(plain, drafting, stop):
    body = REQUESTS["biased"] | {"prompt": "a" * 40, "stop": stop, "max_tokens": 400}
    (whole,) = plain.complete(**body)["choices"]
    assert whole["finish_reason"] == "stop"

    (pieces, tokens), accepted, _ = counted(
        drafting, lambda: streamed(drafting, "completions", body)
    )
    assert accepted > 0
    assert "".join(piece["text"] for piece in pieces) == whole["text"]
    assert [id for piece in pieces for id in piece["token_ids"]] == whole["token_ids"]
    for key, values in whole["logprobs"].items():
        assert [value for piece in pieces for value in piece["logprobs"][key]] == values
    assert (tokens, pieces[-1]["finish_reason"]) == (len(whole["token_ids"]), "stop")


GREEDY = {"max_tokens": 150, "temperature": 0}
HELLO = [{"role": "user", "content": "hello"}]


def over_chat(server):
    body = GREEDY | {"messages": HELLO, "logprobs": True, "top_logprobs": 2}
    pieces, tokens = streamed(server, "chat/completions", body)
    scores = [s for piece in pieces for s in (piece.get("logprobs") or {}).get("content", [])]
    return "".join(piece["delta"].get("content") or "" for piece in pieces), scores, tokens


def over_messages(server):
    body = GREEDY | {"model": "model", "messages": HELLO, "stream": True}
    events = list(chunks_of(server.post("/v1/messages", body, stream=True)))
    text = "".join(e["delta"]["text"] for e in events if e["type"] == "content_block_delta")
    return text, events[-2]["delta"], events[-2]["usage"]["output_tokens"]


def over_grpc(server):
    pytest.importorskip("grpc_reflection")
    from grpc_calls import caller, open_channel

    with open_channel(server) as channel:
        messages = list(caller(channel)("Generate", text="hello", options=GREEDY | {"logprobs": 1}))
    spans = [message.output for message in messages]
    scored = [
        (id, score.logprob, offset)
        for span in spans
        for id, score, offset in zip(span.token_ids, span.scores, span.text_offsets, strict=True)
    ]
    return "".join(span.text for span in spans), scored, messages[-1].usage.completion_tokens


def over_kserve(server):
    triton = pytest.importorskip("tritonclient.grpc")
    from grpc_calls import DIRECT
    from test_kserve import raw, texts

    results = []
    with triton.InferenceServerClient(server.grpc, channel_args=DIRECT) as client:
        client.start_stream(lambda result, error: results.append(result or error))
        inputs = raw(text_input="hello", sampling_parameters=json.dumps(GREEDY), stream=True)
        client.async_stream_infer("model", inputs)
        client.stop_stream()
    return "".join(texts(result)[0] for result in results)


@pytest.mark.parametrize("ask", [over_chat, over_messages, over_grpc, over_kserve])
def test_every_api_streams_the_same(plain, drafting, ask):
    got, accepted, _ = counted(drafting, lambda: ask(drafting))
    assert got == ask(plain)
    assert accepted > 0


def test_metrics_account_for_every_token(plain, drafting):
    drafting.await_idle()
    before = drafting.metrics()
    answer = drafting.complete("a" * 40, **REQUESTS["biased"])
    drafting.await_idle()
    now = drafting.metrics()
    added = {name: now[name] - before[name] for name in before}
    tokens = answer["usage"]["completion_tokens"]
    assert added["lockstep_generation_tokens_total"] == tokens == COMMON["max_tokens"]
    assert added["lockstep_steps_total"] + added[ACCEPTED] == tokens
    assert added["lockstep_inter_token_latency_seconds_count"] == tokens - 1
    assert 0 < added[RUNS] < added[DRAFTED] <= MOST_DRAFTS * added[RUNS]
    assert now["lockstep_draft_acceptance_ratio"] == pytest.approx(now[ACCEPTED] / now[DRAFTED])

    assert plain.complete("a")["system_fingerprint"] == answer["system_fingerprint"]
    for name in (RUNS, DRAFTED, ACCEPTED, "lockstep_draft_acceptance_ratio"):
        assert plain.metric(name) == 0


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--speculative eagle", 2, "expected off, ngram or mtp"),
        ("--num-speculative-tokens 3", 2, "needs --speculative"),
        ("--num-speculative-tokens 0 --speculative ngram", 2, "1 to 15"),
        ("--num-speculative-tokens 16 --speculative ngram", 2, "1 to 15"),
        ("--num-speculative-tokens 2 --speculative mtp", 2, "mtp drafts 1 token"),
        ("--speculative mtp", 1, "needs a multi-token-prediction layer"),
    ],
)
@pytest.mark.parametrize(
    "command",
    ["coordinator --port=0 --grpc-port=0 --cluster-port=0", "verify", "plan --hardware=H100"],
)
def test_what_cannot_be_done_is_refused(windowed, command, flags, status, words):
    line = [lockstep_binary(), *command.split(), windowed, *flags.split()]
    result = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert result.returncode == status
    assert words in result.stderr
