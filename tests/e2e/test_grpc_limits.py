"""TLS, limits and time-outs of the gRPC port."""

import gzip
import queue
import socket
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest
from grpc_calls import AUTHORIZATION, DIRECT, KEY, SERVICE, caller, open_channel, run
from server import LISTENING, Server

METADATA = list(AUTHORIZATION.items())
CONNECTIONS = 8
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def server(bare_model, device):
    flags = ["--load-format", "dummy", "--api-key", KEY]
    flags += ["--max-connections", CONNECTIONS, "--receive-timeout", 2]
    with Server(bare_model, *flags, device=device) as server:
        yield server


@pytest.fixture
def channel(server):
    with open_channel(server) as channel:
        yield channel


def code_of(call):
    with pytest.raises(grpc.RpcError) as failure:
        call()
    return failure.value.code()


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (b"\x12\x05ab", Code.INVALID_ARGUMENT),
        (b"\x12\x01\xff", Code.INVALID_ARGUMENT),
        (gzip.compress(b"\x12\x01a")[:-4], Code.INVALID_ARGUMENT),
        (b"\x22\x82\x80\x80\x01" + b"\x12\x00" * (2**20 + 1), Code.RESOURCE_EXHAUSTED),
    ],
    ids=["cut short", "not UTF-8", "cut short in gzip", "too many turns"],
)
def test_bytes_that_are_no_request(channel, message, code):
    tokenize = channel.unary_unary(f"/{SERVICE}/Tokenize")
    assert code_of(lambda: tokenize(message, metadata=METADATA)) == code


def test_the_size_limit_holds_after_decompression(channel):
    fields = {"text": "a" * (33 << 20), "compression": grpc.Compression.Gzip}
    assert code_of(lambda: caller(channel)("Tokenize", **fields)) == Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_call_without_a_key_must_be_small(channel, pack):
    ready = channel.unary_unary("/inference.GRPCInferenceService/ModelReady")
    assert ready(pack(b"\x0a\x05model")) == b"\x08\x01"
    long_name = pack(b"\x0a\x80\x80\x04" + b"a" * 2**16)
    assert code_of(lambda: ready(long_name)) == Code.RESOURCE_EXHAUSTED


def test_calls_whose_requests_do_not_come(channel):
    tokenize = channel.stream_unary(f"/{SERVICE}/Tokenize")
    held = queue.Queue()
    assert code_of(lambda: tokenize(iter([]), metadata=METADATA)) == Code.INVALID_ARGUMENT
    assert code_of(lambda: tokenize(iter(held.get, None))) == Code.UNAUTHENTICATED
    assert code_of(lambda: tokenize(iter(held.get, None), metadata=METADATA)) == (
        Code.DEADLINE_EXCEEDED
    )
    for _ in range(2):
        held.put(None)


def test_the_status_service_needs_the_key(channel):
    status = channel.unary_unary("/lockstep.v1.Cluster/Status")
    assert code_of(lambda: status(b"")) == Code.UNAUTHENTICATED
    assert status(b"", metadata=METADATA)


def test_silent_connections_are_bounded_and_then_closed(server):
    host, port = server.grpc.split(":")
    with ExitStack() as stack:

        def connect():
            """The socket, if the server greets it with its settings."""
            peer = stack.enter_context(socket.create_connection((host, int(port)), timeout=60))
            return peer if peer.recv(1) else None

        admitted = [peer for _ in range(CONNECTIONS + 3) if (peer := connect())]
        assert 0 < len(admitted) <= CONNECTIONS
        for peer in admitted:
            while peer.recv(4096):
                pass
        deadline = time.monotonic() + 60
        while not connect():
            assert time.monotonic() < deadline


def identity(folder, name):
    """A self-signed certificate for loopback, and its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    words = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-days", "2"]
    words += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    words += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(words, check=True, capture_output=True)
    return certificate, key


def flags_of(certificate, key):
    return "--ssl-certfile", certificate, "--ssl-keyfile", key


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(start, bare_model, tmp_path, mutual):
    own, known, stranger = (identity(tmp_path, name) for name in ["own", "known", "stranger"])
    flags = ["--load-format", "dummy", "--device", "cpu", "--kv-cache-memory-bytes", 16 << 20]
    flags += ["--port", 0, "--grpc-port", 0, "--cluster-port", 0, "--api-key", KEY, *flags_of(*own)]
    process = start("serve", bare_model, *flags, *(["--ssl-ca-certs", known[0]] if mutual else []))
    process.logged("ready: serving")
    server = SimpleNamespace(grpc=LISTENING.search(process.log())[2])

    trusting = ("--ssl-ca-certs", own[0])
    admitted = (*trusting, *(flags_of(*known) if mutual else ()))
    for words in [["status"], ["chat", "a", "--max-tokens", 2], ["bench", "--output-len", 2]]:
        assert run(server, *words, *admitted).returncode == 0
    refused = [(), ("--ssl",), ("--ssl-ca-certs", stranger[0], *flags_of(*known))]
    refused += [trusting, (*trusting, *flags_of(*stranger))] if mutual else []
    for words in refused:
        assert b"no answer from the gRPC port" in run(server, "status", *words).stderr

    credentials = grpc.ssl_channel_credentials(*(p.read_bytes() for p in (own[0], *known[::-1])))
    with grpc.secure_channel(server.grpc, credentials, DIRECT) as channel:
        assert caller(channel)("ModelInfo").vocab_size == 403
