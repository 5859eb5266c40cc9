"""The gRPC port of a real server, learnt by reflection, and the commands that are its clients."""

import json
import os
import pty
import socket
import tty
import unicodedata
from contextlib import closing
from http.client import HTTPConnection

import grpc
import pytest
from grpc_calls import KEY, SERVICE, caller, over_http, reflect, run
from grpc_health.v1 import health_pb2, health_pb2_grpc
from server import Server, status_at

Code = grpc.StatusCode
ENDLESS = {"text": "hi", "options": {"max_tokens": 2000, "n": 32, "ignore_eos": True}}


@pytest.fixture(scope="module")
def server(bare_model, device):
    flags = ["--load-format", "dummy", "--api-key", KEY]
    with Server(bare_model, *flags, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


@pytest.fixture(scope="module")
def call(channel):
    return caller(channel)


def test_health_needs_no_key(channel):
    for name in ["", SERVICE]:
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=name)
        )
        assert reply.status == reply.SERVING


def test_health_follows_a_drain(serve, bare_model):
    server = serve(bare_model, "--load-format", "dummy")
    with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        changes = health.Watch(health_pb2.HealthCheckRequest(), timeout=120)
        assert next(changes).status == health_pb2.HealthCheckResponse.SERVING
        call = caller(channel)
        stream = call("Generate", **ENDLESS)
        next(stream)
        server.process.terminate()
        assert next(changes).status == health_pb2.HealthCheckResponse.NOT_SERVING
        with pytest.raises(grpc.RpcError) as failure:
            next(call("Generate", text="hi"))
        assert failure.value.code() == Code.UNAVAILABLE
        stream.cancel()
        assert server.process.wait(60) == 0


@pytest.fixture
def ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6 loopback")


def test_the_ipv6_wildcard_takes_both_families(start, bare_model, ipv6):
    flags = ["--host", "::", "--cluster-host", "127.0.0.1", "--api-key", KEY]
    flags += ["--port=0", "--grpc-port=0", "--cluster-port=0"]
    addresses = start("coordinator", bare_model, *flags).addresses()
    http_port, grpc_port = (addresses[name].rpartition(":")[2] for name in ("http", "grpc"))
    for host in ["127.0.0.1", "[::1]"]:
        with closing(HTTPConnection(f"{host}:{http_port}", timeout=60)) as connection:
            connection.request("GET", "/livez")
            assert connection.getresponse().status == 200
        assert status_at(f"{host}:{grpc_port}", "--api-key", KEY)["workers"] == []


def test_no_plain_request_can_pass_for_a_compressed_one(channel):
    """The server knows deflate by its first byte, which is also the tag of a number in field 15."""
    pool = reflect(channel)
    for service in [SERVICE, "lockstep.v1.Cluster", "inference.GRPCInferenceService"]:
        for method in pool.FindServiceByName(service).methods:
            assert 15 not in method.input_type.fields_by_number, method.name


def test_every_port_listens_on_ipv6(serve, bare_model, ipv6):
    server = serve(bare_model, "--load-format", "dummy", "--host", "::1", "--cluster-host", "::1")
    assert all(port.startswith("[::1]:") for port in (server.http, server.grpc, server.cluster))
    answer = server.chat("hello", max_tokens=4, seed=3)["choices"][0]["message"]["content"]
    printed = run(server, "chat", "hello", "--max-tokens", 4, "--seed", 3).stdout
    assert printed.decode() == f"{answer}\n"


def test_generate_equals_http(server, call):
    options = {"max_tokens": 30, "n": 2, "logprobs": 2, "top_k": 50, "ignore_eos": True}
    messages = list(call("Generate", text="The ferry", echo=True, options=options))
    fields = {"seed": messages[0].seed, "echo": True, "return_token_ids": True, **options}
    reply = over_http(server, "completions", prompt="The ferry", **fields)
    assert messages[0].system_fingerprint == reply["system_fingerprint"]
    assert [m.HasField("usage") for m in messages] == [False] * (len(messages) - 1) + [True]
    assert messages[-1].usage.completion_tokens == 60
    for choice in reply["choices"]:
        own = [m for m in messages if m.index == choice["index"]]
        spans = [span for m in own for span in (m.prompt, m.output)]
        assert [bool(m.finish_reason) for m in own] == [False] * (len(own) - 1) + [True]
        assert "".join(span.text for span in spans) == choice["text"]
        ids = [token for span in spans for token in span.token_ids]
        assert ids == choice["prompt_token_ids"] + choice["token_ids"]
        scores = [s.logprob if s.HasField("logprob") else None for x in spans for s in x.scores]
        assert scores == choice["logprobs"]["token_logprobs"]


def test_a_long_echo_comes_in_pieces(serve, bare_model, tmp_path):
    config = json.loads((bare_model / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 4096}))
    ids = [i % 400 for i in range(2100)]
    address = serve(tmp_path, "--load-format", "dummy").grpc
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        options = {"max_tokens": 0, "logprobs": 1}
        first, last = caller(channel)(
            "Generate", token_ids={"ids": ids}, echo=True, options=options
        )
    assert [*first.prompt.token_ids, *last.prompt.token_ids] == ids
    assert len(first.prompt.scores) + len(last.prompt.scores) == len(ids)
    assert not first.finish_reason and last.finish_reason and last.usage.prompt_tokens == len(ids)


def test_chat_and_the_chat_command_equal_http(server, call):
    turns = [{"role": "user", "content": "hello"}]
    options = {"max_tokens": 8, "seed": 3}

    def answer():
        reply = over_http(server, "chat/completions", messages=turns, **options)
        return reply["choices"][0]["message"]["content"]

    first = answer()
    assert "".join(m.output.text for m in call("Chat", messages=turns, options=options)) == first
    flags = ["--max-tokens", 8, "--seed", 3]
    assert run(server, "chat", "hello", *flags).stdout.decode() == f"{first}\n"
    turns += [{"role": "assistant", "content": first}, {"role": "user", "content": "more"}]
    session = run(
        server, "chat", *flags, input=b"\xef\xbb\xbfhello\r\nmore\n/clear\nhello\n/exit\nx"
    )
    assert session.stdout.decode() == f"{first}\n{answer()}\n{first}\n"


def test_chat_sends_a_terminal_no_controls(server):
    words = ["chat", "hello", "--max-tokens", 300, "--temperature", 100, "--seed", 1]
    answer = run(server, *words).stdout.decode()
    plain = "".join(c for c in answer if c in "\t\n" or unicodedata.category(c) != "Cc")
    screen, terminal = pty.openpty()
    tty.setraw(terminal)
    run(server, *words, stdout=terminal)
    with os.fdopen(screen, "rb") as shown, os.fdopen(terminal):
        assert plain != answer and shown.read(len(plain.encode())).decode() == plain


def test_chat_says_when_the_context_is_full(server):
    assert b"context is full" in run(server, "chat", "~" * 2037, "--seed", 1).stderr


def test_tokenize_and_model_info(server, call):
    reply = over_http(server, "completions", prompt="Café 東京", return_token_ids=True)
    assert call("Tokenize", text="Café 東京").token_ids == reply["choices"][0]["prompt_token_ids"]
    info = call("ModelInfo")
    assert (info.model, info.vocab_size, info.max_model_len) == ("model", 403, 2048)
    assert info.eos_token_ids == [2] and info.has_tokenizer and info.has_chat_template


@pytest.mark.parametrize(
    ("name", "fields", "code"),
    [
        *[(n, {"key": "wrong"}, Code.UNAUTHENTICATED) for n in ["Chat", "Tokenize", "ModelInfo"]],
        ("Generate", {"key": ""}, Code.UNAUTHENTICATED),
        ("Generate", {}, Code.INVALID_ARGUMENT),
        ("Generate", {"token_ids": {"ids": [403]}}, Code.INVALID_ARGUMENT),
        ("Generate", {"text": "a", "options": {"top_p": float("nan")}}, Code.INVALID_ARGUMENT),
        ("Generate", {"text": "a", "options": {"max_tokens": 2**32 - 1}}, Code.INVALID_ARGUMENT),
        ("Generate", {"text": "a", "model": "é" * 9000}, Code.NOT_FOUND),
        ("Generate", {"text": "a" * (33 << 20)}, Code.RESOURCE_EXHAUSTED),
        ("Chat", {"chat_template_kwargs_json": "[1"}, Code.INVALID_ARGUMENT),
    ],
)
def test_status_codes(call, name, fields, code):
    with pytest.raises(grpc.RpcError) as failure:
        next(call(name, **fields))
    assert failure.value.code() == code


@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_a_client_that_leaves_frees_everything(server, call, how):
    completed = 'lockstep_requests_total{outcome="completed"}'
    before = server.metrics()[completed]
    stream = call("Generate", timeout=0.3 if how == "deadline" else 120, **ENDLESS)
    if how == "cancel":
        next(stream)
        stream.cancel()
    with pytest.raises(grpc.RpcError):
        list(stream)
    assert stream.code() == (Code.CANCELLED if how == "cancel" else Code.DEADLINE_EXCEEDED)
    server.await_idle()
    assert server.metrics()[completed] == before


def test_the_bench_command_counts_what_the_server_counts(server):
    before = server.metric("lockstep_generation_tokens_total")
    shape = ["--input-len", 64, "--output-len", 10, "--concurrency", 3, "--requests", 7]
    report = json.loads(run(server, "bench", *shape, "--json").stdout)
    counts = [report[name] for name in ("requests", "prompt_tokens", "output_tokens")]
    assert counts == [7, 448, 70] and report["cached_tokens"] == 0
    assert server.metric("lockstep_generation_tokens_total") - before == (7 + 3) * 10
    assert b"time to first token" in run(server, "bench", *shape).stdout
    refusal = run(server, "bench", "--input-len", 2048)
    assert refusal.returncode != 0 and b"context" in refusal.stderr
