"""Keys, TLS, limits and time-outs on the clients' ports, and what must stay out of logs."""

import json
import select
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from processes import wait_until
from server import Server, lockstep_binary

PATIENCE = 120
FREE_PORTS = ("--port=0", "--grpc-port=0", "--cluster-port=0")
DUMMY = ("--load-format=dummy", "--kv-cache-memory-bytes=16M", "--device=cpu")
KEYS = ["first,key", "second", "from a file"]
KEYED = {"Authorization": f"Bearer {KEYS[0]}"}
ORIGIN = "https://app.example"
CANARY = "canary7531"
# It quotes the client in a refusal, and in a failure of its own.
TEMPLATE = (
    "{% if messages[0].role == 'system' %}{{ raise_exception(messages[0].content) }}{% endif %}"
    "{% if messages | length > 1 %}{{ messages[0][messages[1].content].field }}{% endif %}"
    "{{ messages[0].content }}{{ tools | tojson }}<tool_call>"
)


@pytest.fixture(scope="module")
def server(bare_model, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text(f"# the other team\r\n{KEYS[2]}\r\n")
    flags = ["--load-format", "dummy", "--api-key", *KEYS[:2], "--api-key-file", keys]
    flags += ["--allowed-origins", json.dumps([ORIGIN]), "--receive-timeout", 2]
    with Server(bare_model, *flags, "--chat-template", TEMPLATE, "--log-level", "debug") as server:
        yield server


@pytest.fixture
def connect():
    """connect(address, first_bytes) is a socket, until the test ends."""

    def open_socket(address, data=b""):
        host, port = address.rsplit(":", 1)
        connection = stack.enter_context(socket.create_connection((host, int(port)), PATIENCE))
        connection.sendall(data)
        return connection

    with ExitStack() as stack:
        yield open_socket


def head(path, length, extra=""):
    lines = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {KEYS[0]}\r\nContent-Length: {length}"
    return f"{lines}\r\n{extra}\r\n".encode()


def reply_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def has_news(connection, seconds=0):
    return bool(select.select([connection], [], [], seconds)[0])


def test_any_key_admits_by_either_header(server):
    def status(**headers):
        return server.get("/v1/models", headers=headers).status_code

    for key in KEYS:
        assert status(Authorization=f"Bearer {key}") == status(**{"x-api-key": key}) == 200
        words = [lockstep_binary(), "status", "--address", server.grpc, "--api-key", key]
        subprocess.run(words, check=True, capture_output=True)
    for key in ["first", "secon", "seconds", "# the other team", ""]:
        assert status(Authorization=f"Bearer {key}".strip()) == status(**{"x-api-key": key}) == 401
    assert status(Authorization="Bearer unused", **{"x-api-key": KEYS[1]}) == 200


def test_only_a_listed_origin_may_read_replies(server):
    asking = {"Access-Control-Request-Method": "POST"}
    preflight = server._request("OPTIONS", "/v1/messages", headers=asking | {"Origin": ORIGIN})
    assert preflight.ok and "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    refused = server.get("/v1/models", headers={"Origin": ORIGIN})
    body = {"prompt": "a", "stream": True}
    streamed = server.post("/v1/completions", body, headers=KEYED | {"Origin": ORIGIN})
    assert (refused.status_code, streamed.status_code) == (401, 200)
    for response in (preflight, refused, streamed):
        assert response.headers["Access-Control-Allow-Origin"] == ORIGIN
    for method in ("OPTIONS", "GET"):
        other = server._request(method, "/livez", headers=asking | {"Origin": f"{ORIGIN}.org"})
        assert "Access-Control-Allow-Origin" not in other.headers


def test_a_trickle_ends_and_a_steady_body_does_not(server, connect):
    chunked = head("/v1/completions", 0).replace(
        b"Content-Length: 0", b"Transfer-Encoding: chunked"
    )
    beginnings = [b"GET /livez HTTP/1.1\r\nName: ", head("/v1/messages", 9999), chunked + b"1;"]
    slow = [connect(server.http, beginning) for beginning in beginnings]
    pieces, piece = 40, b" " * (32 << 10)
    body = b'{"prompt": "a", "max_tokens": 1}'
    steady = connect(server.http, head("/v1/completions", len(body) + pieces * len(piece)) + body)
    for turn in range(10 * PATIENCE):
        waiting = [connection for connection in slow if not has_news(connection)]
        if not waiting and turn >= pieces:
            break
        for connection in waiting:
            connection.sendall(b"a")
        if turn < pieces:
            steady.sendall(piece)
        time.sleep(0.1)
    assert not waiting
    replies = [reply_on(connection) for connection in slow]
    assert [status for status, _ in replies] == [408] * 3
    assert json.loads(replies[1][1])["error"]["type"] == "timeout_error"
    assert reply_on(steady)[0] == 200


def test_past_the_limit_only_probes_are_answered(start, bare_model, connect):
    coordinator = start("coordinator", bare_model, *FREE_PORTS, "--max-connections", 3)
    address = coordinator.addresses()["http"]
    probe, request = b"GET /livez HTTP/1.1\r\n\r\n", head("/v1/completions", 2) + b"{}"
    admitted = [connect(address, probe) for _ in range(3)]
    assert [reply_on(connection)[0] for connection in admitted] == [200] * 3
    silent = [connect(address) for _ in range(200)]
    status, body = reply_on(connect(address, request))
    assert status == 429 and b"3 connections" in body
    assert reply_on(connect(address, probe))[0] == 200
    assert has_news(silent[0]) and not has_news(silent[-1])
    admitted[0].sendall(request)
    assert reply_on(admitted[0])[0] != 429
    admitted[1].close()
    wait_until(lambda: reply_on(connect(address, request))[0] != 429, coordinator.log)


def test_the_limit_on_connections_fits_that_on_descriptors(start, bare_model):
    words = ["--nofile=1024", lockstep_binary(), "coordinator", bare_model, *FREE_PORTS]
    assert start(*words, binary="prlimit").logged(r"lowered --max-connections to (\d+)") == "320"
    refused = start(*words, "--max-connections=321", binary="prlimit")
    assert refused.exit_code() == 1 and "allows 320" in refused.log()


def test_the_largest_half_sent_bodies_make_way(start, bare_model, connect):
    coordinator = start("coordinator", bare_model, *FREE_PORTS)
    address = coordinator.addresses()["http"]
    small = connect(address, head("/v1/completions", 2) + b"{")
    most = b" " * (30 << 20)
    large = [connect(address, head("/v1/completions", 32 << 20) + most) for _ in range(12)]
    wait_until(lambda: sum(map(has_news, large)) >= 8, coordinator.log)
    assert [reply_on(connection)[0] for connection in large if has_news(connection)] == [429] * 8
    small.sendall(b"}")
    assert reply_on(small)[0] != 429
    status = Path(f"/proc/{coordinator.popen.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 300 << 10


def test_no_text_of_a_client_reaches_logs_or_metrics(server, connect):
    series = server.series()
    user = [{"role": "user", "content": CANARY}]
    usual = {"prompt": CANARY, "messages": user, "max_tokens": 2, "user": CANARY}
    schema = {"type": "object", "properties": {CANARY: {"$ref": f"#/{CANARY}"}}}
    odd = {"type": "string", "pattern": f"^{CANARY}(?=a)", "format": CANARY, "not": CANARY}
    changes = [
        {"stream": True, "stop": CANARY, "cache_salt": CANARY},
        {"model": CANARY},
        {"temperature": CANARY},
        {"logit_bias": {CANARY: 1}},
        {"prompt": CANARY * 9999, "messages": [{"role": "user", "content": CANARY * 9999}]},
        {"messages": [{"role": "system", "content": CANARY}]},
        {"messages": [*user, {"role": "assistant", "content": CANARY}]},
        {"messages": [{"role": CANARY, "content": [{"type": CANARY}]}]},
        {"tool_choice": {"type": "function", "function": {"name": CANARY}}},
        *({"structured_outputs": {"json": value}} for value in (schema, odd, {"type": CANARY})),
        *({"structured_outputs": {kind: f"({CANARY}"}} for kind in ("regex", "grammar")),
        {"structured_outputs": {"choice": [CANARY]}},
    ]
    headers = KEYED | {"User-Agent": CANARY, "Origin": CANARY, "X-Request-Id": CANARY}
    replies = [
        server.post(f"{path}?{CANARY}", usual | change, headers=headers)
        for path in ["/v1/completions", "/v1/chat/completions", "/v1/messages", "/tokenize"]
        for change in changes
    ]
    assert {reply.status_code for reply in replies} == {200, 400, 404}
    assert any(CANARY in reply.text for reply in replies if not reply.ok)
    assert not any(CANARY in str(reply.headers) for reply in replies)

    text = CANARY.encode()
    for data, status in [
        (text + b"\r\n\r\n", 400),
        (b"%s /%s HTTP/1.1\r\n\r\n" % (text, text), 404),
        (b"GET /v1/models HTTP/1.1\r\nAuthorization: Bearer %s\r\n\r\n" % text, 401),
        (head("/v1/completions", len(text)) + text, 400),
        (head("/v1/completions", 1 << 30) + text, 413),
        (head("/v1/completions", 0, f"Name: {CANARY * 9999}\r\n"), 431),
    ]:
        assert reply_on(connect(server.http, data))[0] == status
    endless = json.dumps({"prompt": CANARY, "max_tokens": 2000, "n": 32, "stream": True}).encode()
    with connect(server.http, head("/v1/completions", len(endless)) + endless) as leaving:
        assert leaving.recv(12) == b"HTTP/1.1 200"

    with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        metadata = [("authorization", KEYED["Authorization"]), (CANARY, CANARY)]
        # The second message has a first field that is not UTF-8.
        for method in ["Generate", "Tokenize", CANARY]:
            for message in [text, b"\x0a\x0b" + text + b"\xff"]:
                call = channel.unary_stream(f"/lockstep.v1.Inference/{method}")
                with pytest.raises(grpc.RpcError):
                    list(call(message, metadata=metadata, timeout=PATIENCE))
    server.await_idle()
    assert server.series() == series
    assert "ready: serving" in server.log()
    assert not any(secret in server.log() for secret in [CANARY, KEYS[0], KEYS[2]])


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A folder with NAME.pem and NAME.key for three self-signed identities, and bad files."""
    folder = tmp_path_factory.mktemp("pem")

    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)

    for name in ["server", "client", "stranger"]:
        openssl(
            f"req -x509 -nodes -subj /CN={name} -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
            f"-addext subjectAltName=IP:127.0.0.1 -out {name}.pem -keyout {name}.key"
        )
    openssl("pkey -in server.key -aes128 -passout pass:secret -out locked.key")
    lines = (folder / "server.pem").read_text().splitlines(keepends=True)
    (folder / "damaged.pem").write_text("".join(lines[:2] + lines[4:]))
    shutil.copy(folder / "server.key", folder / "key.pem")
    return folder


def ssl_flags(pem, *names):
    flags = ["--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs"]
    return [f"{flag}={pem / name}" for flag, name in zip(flags, names, strict=False) if name]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["server.pem"], "--ssl-certfile and --ssl-keyfile must be given together"),
        (["", "", "client.pem"], "--ssl-ca-certs needs --ssl-certfile"),
        (["absent.pem", "server.key"], "absent.pem does not exist"),
        (["key.pem", "server.key"], "key.pem holds no CERTIFICATE"),
        (["damaged.pem", "server.key"], "--ssl-certfile: certificate 1 is damaged"),
        (["server.pem", "client.key"], "--ssl-keyfile is not the key of"),
        (["server.pem", "locked.key"], "--ssl-keyfile has a passphrase"),
        (["server.pem", "server.key", "damaged.pem"], "--ssl-ca-certs: certificate 1 is damaged"),
    ],
)
def test_a_bad_tls_file_is_named(start, bare_model, pem, names, message):
    process = start("coordinator", bare_model, *FREE_PORTS, *ssl_flags(pem, *names))
    assert process.exit_code() == 1 and message in process.log().splitlines()[-1]


def https(address, pem, identity=None, newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.create_default_context(cafile=pem / "server.pem")
    context.maximum_version = newest
    if identity:
        context.load_cert_chain(pem / f"{identity}.pem", pem / f"{identity}.key")
    return HTTPSConnection(address, timeout=PATIENCE, context=context)


def fetch(connection, path="/livez", body=None):
    connection.request("POST" if body else "GET", path, body and json.dumps(body))
    response = connection.getresponse()
    assert response.status == 200
    return response.read()


def check_grpc(address, pem, identity=None):
    files = ["server.pem", *([f"{identity}.key", f"{identity}.pem"] if identity else [])]
    credentials = grpc.ssl_channel_credentials(*((pem / name).read_bytes() for name in files))
    with grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE)


def test_both_ports_speak_tls(start, bare_model, pem, connect):
    flags = [*FREE_PORTS, *DUMMY, *ssl_flags(pem, "server.pem", "server.key")]
    process = start("serve", bare_model, *flags, "--receive-timeout=2")
    process.logged("ready: serving .* at https://")
    address = process.addresses()["http"]
    unfinished = [connect(address), connect(address, b"\x16\x03\x01\x02\x00\x01")]
    check_grpc(process.addresses()["grpc"], pem)
    # Both the request and the replies take many records.
    body = {"prompt": "a", "max_tokens": 200, "logprobs": 20, "seed": 1, "ignore_eos": True}
    body["unknown"] = "x" * 300_000
    for newest in [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]:
        connection = https(address, pem, newest=newest)
        whole = json.loads(fetch(connection, "/v1/completions", body))["choices"][0]["text"]
        events = fetch(connection, "/v1/completions", body | {"stream": True}).split(b"data: ")
        assert "".join(json.loads(event)["choices"][0]["text"] for event in events[1:-1]) == whole
        # A body that ends with the connection is whole only if TLS says that it has ended.
        connection.sock.suppress_ragged_eofs = False
        connection.sock.sendall(b"GET /livez HTTP/1.0\r\n\r\n")
        assert connection.sock.makefile("rb").read().endswith(b'"alive"}')
        connection.close()
    assert not connect(address, b"GET /livez HTTP/1.1\r\n\r\n").recv(99).startswith(b"HTTP")
    assert [connection.recv(1) for connection in unfinished] == [b"", b""]


def test_an_authority_admits_only_its_clients(start, bare_model, pem):
    flags = ssl_flags(pem, "server.pem", "server.key", "client.pem")
    addresses = start("coordinator", bare_model, *FREE_PORTS, *flags).addresses()
    for identity in [None, "stranger"]:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            fetch(https(addresses["http"], pem, identity))
        with pytest.raises(grpc.RpcError):
            check_grpc(addresses["grpc"], pem, identity)
    assert b"alive" in fetch(https(addresses["http"], pem, "client"))
    check_grpc(addresses["grpc"], pem, "client")


def test_a_yaml_file_gives_flags_and_names_what_we_lack(start, bare_model, tmp_path):
    config = tmp_path / "flags.yaml"
    lines = [f"model: {bare_model}", "port: 0", "grpc_port: 0", "cluster-port: 0"]
    config.write_text("\n".join(lines))
    process = start("coordinator", "--config", config, env={"LOCKSTEP_API_KEY": "one\ntwo\n"})
    for key, admitted in [("one", True), ("two", True), ("three", False)]:
        response = process.request(
            "GET", "/v1/models", headers={"x-api-key": key, "Origin": ORIGIN}
        )
        assert (response.status_code != 401) == admitted
        assert "Access-Control-Allow-Origin" not in response.headers

    config.write_text(f"coordinator: {process.addresses()['cluster']}\ndevice: cpu\nthreads: 1\n")
    start("worker", "--config", config).logged("joined the coordinator")
    config.write_text("\n".join([*lines, "compilation_config:", "  mode: 3"]))
    for words, message in [
        (["--config", config], "flags.yaml:5: 'compilation_config' is not a setting"),
        ([bare_model, "-tp", 2], "use --tensor-parallel-size"),
        ([bare_model, "--lora-modules", "a=b"], "'--lora-modules'"),
    ]:
        refused = start("serve", *words)
        assert refused.exit_code() == 2
        assert message in refused.log() and "a flag of vLLM" in refused.log()


def test_an_idle_connection_outlasts_a_proxys_90_seconds(after_idling):
    assert after_idling.result() == [200, 200]
