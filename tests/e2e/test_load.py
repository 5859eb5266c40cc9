"""A real server under more work than it has room for, from clients that leave or stop reading."""

import asyncio
import json
import random
import re
import resource
import socket
from pathlib import Path

import pytest

PATIENCE = 300
# Far more work than a test waits for.
ENDLESS = {"prompt": [5, 6], "max_tokens": 2000, "ignore_eos": True}


@pytest.fixture
def serve_dummy(serve, bare_model):
    return lambda *flags: serve(bare_model, "--load-format", "dummy", *flags)


async def send(server, body, receive_buffer=None):
    """Opens a connection with a request on it. HTTP/1.0 keeps the reply free of framing."""
    host, port = server.http.rsplit(":", 1)
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.connect((host, int(port)))
    reader, writer = await asyncio.open_connection(sock=connection)
    data = json.dumps(body).encode()
    writer.write(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(data) + data)
    return reader, writer


async def answer(server, body):
    """The choices of a reply that must succeed: its own, or those of all its chunks."""
    reader, writer = await send(server, body)
    head, _, text = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    assert head.startswith(b"HTTP/1.1 200"), text
    if not body.get("stream"):
        return json.loads(text)["choices"]
    *events, done = re.findall(rb"data: (.*)\n\n", text)
    assert done == b"[DONE]"
    return [choice for event in events for choice in json.loads(event)["choices"]]


def run(work):
    return asyncio.run(asyncio.wait_for(work, PATIENCE))


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def mixed_requests(rng, count):
    prefixes = [[rng.randrange(3, 400) for _ in range(40)] for _ in range(4)]
    for seed in range(count):
        own = [rng.randrange(3, 400) for _ in range(rng.randint(1, 20))]
        yield {
            "prompt": rng.choice(prefixes)[: rng.randrange(41)] + own,
            "max_tokens": rng.randint(1, 24),
            "n": rng.choice([1, 1, 1, 2]),
            "stream": rng.random() < 0.5,
            "echo": rng.random() < 0.1,
            "logprobs": rng.choice([None, None, 2]),
            "stop": rng.choice([None, None, "e"]),
            "seed": seed,
            "return_token_ids": True,
        }


def test_mixed_requests_on_a_tiny_cache_with_many_cancelled(serve_dummy):
    server = serve_dummy("--kv-cache-memory-bytes", "256K", "--max-model-len", 96)
    rng = random.Random(0)
    kinds = list(mixed_requests(rng, 250))

    async def tokens_of(body):
        parts = sorted(await answer(server, body), key=lambda part: part["index"])
        assert sum(bool(part["finish_reason"]) for part in parts) == body["n"]
        return [(part["index"], token) for part in parts for token in part["token_ids"]]

    async def client(jobs, alone):
        for kind, leaves, delay in jobs:
            if not leaves:
                assert await tokens_of(kinds[kind]) == alone[kind]
                continue
            reader, writer = await send(server, {**kinds[kind], "max_tokens": 36, "stop": None})
            await (reader.read(1) if kinds[kind]["stream"] and kind % 2 else asyncio.sleep(delay))
            writer.close()

    async def load():
        alone = [await tokens_of(body) for body in kinds]
        jobs = iter([(i % len(kinds), rng.random() < 0.3, rng.random() / 5) for i in range(5000)])
        await asyncio.gather(*(client(jobs, alone) for _ in range(100)))

    run(load())
    server.await_idle()
    outcomes = server.metrics()
    assert outcomes["lockstep_preemptions_total"] > 0
    assert outcomes['lockstep_requests_total{outcome="cancelled"}'] > 0
    assert outcomes['lockstep_requests_total{outcome="failed"}'] == 0


def test_fifty_full_length_prompts_are_scored_at_once(serve_dummy):
    length = 1024
    server = serve_dummy("--max-model-len", length)

    async def scores(first):
        body = {"prompt": [first] + [7] * (length - 1), "max_tokens": 0}
        (choice,) = await answer(server, {**body, "echo": True, "logprobs": 20})
        return len(choice["logprobs"]["token_logprobs"])

    async def load():
        return await asyncio.gather(*map(scores, range(50)))

    before = peak_memory(server)
    assert run(load()) == [length] * 50
    assert peak_memory(server) - before < 256 << 20


def test_a_full_queue_refuses_while_a_thousand_streams_stay_open(serve_dummy):
    queued, on_replica = 998, 2
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = serve_dummy("--max-num-seqs", 1, "--max-queued-requests", queued)

    async def load():
        # Many more than fit, since the first ones may end meanwhile.
        streams = [await send(server, {**ENDLESS, "stream": True}) for _ in range(1100)]
        for line in asyncio.as_completed([reader.readline() for reader, _ in streams]):
            if b"429" in await line:
                break
        assert server.get("/health").status_code == 200
        waiting = server.metric("lockstep_sequences_waiting")
        assert 900 < waiting <= queued + on_replica
        for _, writer in streams:
            writer.close()

    run(load())
    server.await_idle()
    assert server.complete([1], max_tokens=1)["choices"]


def test_a_client_that_stops_reading_delays_nobody(serve_dummy):
    server = serve_dummy()
    large = {**ENDLESS, "prompt": [5] * 500, "max_tokens": 50, "n": 32}
    large.update(stream=True, echo=True, logprobs=20, return_tokens_as_token_ids=True)

    async def load():
        reader, writer = await send(server, large, receive_buffer=4096)
        server.await_metric("lockstep_generation_tokens_total", lambda value: value == 32 * 50)
        assert server.complete([1], max_tokens=5, ignore_eos=True)["usage"]["total_tokens"] == 6
        assert server.metric("lockstep_requests_open") == 1
        text = await reader.read()
        writer.close()
        return text

    assert run(load()).count(b'"finish_reason":"length"') == 32
