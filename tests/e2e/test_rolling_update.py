"""An upgrade from one build to another under load, as Kubernetes would carry it out."""

import json
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
from grpc_calls import caller, open_channel
from processes import bits_of, wait_until
from rollout import Deployment, Forwarder, HeadlessService, Service

DELAY = 4
ENDPOINT_LAG = 0.5
# With one sequence a step, some requests always wait in the coordinator's queue.
FLAGS = (
    *("--port", 0, "--grpc-port", 0, "--load-format", "dummy", "--max-num-seqs", 1),
    *("--kv-cache-memory-bytes", "32M", "--max-model-len", 1024, "--drain-delay", DELAY),
)
WORKER = ("--device", "cpu", "--threads", 1, "--drain-delay", DELAY)
BODY = {"prompt": [5, 6, 7], "max_tokens": 12, "seed": 5, "ignore_eos": True, "stream": True}
BODY |= {"logprobs": 1, "return_token_ids": True}


def send(connection, **fields):
    connection.request("POST", "/v1/completions", json.dumps(BODY | fields))
    return connection.getresponse()


def chunks_in(response):
    text = response.read().decode()
    assert response.status == 200 and text.endswith("data: [DONE]\n\n"), text
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


def has_ended(connection):
    """What client libraries check before they use a kept connection."""
    return not connection.sock or bool(select.select([connection.sock], [], [], 0)[0])


def ask_over_http(service, stop, answers):
    """Keeps each connection for as long as it can, and never retries."""
    while not stop.is_set():
        with closing(HTTPConnection(*service.pick("http"), timeout=300)) as connection:
            connection.connect()
            while not stop.is_set() and not has_ended(connection):
                chunks = chunks_in(send(connection))
                answers.append((chunks[0]["system_fingerprint"], tuple(bits_of(chunks))))


def ask_over_grpc(service, stop, answers):
    with closing(Forwarder(lambda: service.pick("grpc"))) as port, open_channel(port) as channel:
        call = caller(channel)
        while not stop.is_set():
            messages = list(call("Generate", text="hi", options={"max_tokens": 12}))
            answers.append(max(message.system_fingerprint for message in messages))


@pytest.mark.parametrize(
    ("processes_of_pod", "strategy", "coordinator_min_ready"),
    [
        # The workers stop first, and their coordinator outlasts them.
        pytest.param(1, {"surge": 2, "unavailable": 0}, DELAY + 2, id="one-replica-over-two-pods"),
        pytest.param(2, {"surge": 0, "unavailable": 1, "nodes": 2}, 1, id="two-and-no-spare-node"),
    ],
)
def test_an_upgrade_loses_no_request(
    start, slow_model, other_build, tmp_path, processes_of_pod, strategy, coordinator_min_ready
):
    binaries = {"old": None, "new": other_build}
    headless = HeadlessService(tmp_path)

    def cluster_port():
        pods = coordinators.pods
        return pods[0].process.addresses()["cluster"].rpartition(":")[2] if pods else 0

    def create_coordinator(version):
        address = f"127.0.0.{2 + len(coordinators.pods)}"
        flags = ("--host", address, "--cluster-port", cluster_port(), "--cluster-token", version)
        flags += ("--tensor-parallel-size", 2, "--data-parallel-size", "auto")
        process = start("coordinator", slow_model, *FLAGS, *flags, binary=binaries[version])
        process.addresses()
        headless.add(address)
        return process

    def create_worker(version):
        flags = ("--coordinator", f"{headless.name}:{cluster_port()}", "--cluster-token", version)
        flags += ("--count", processes_of_pod)
        options = {"binary": binaries[version], "launcher": headless.launcher}
        return start("worker", *WORKER, *flags, **options)

    coordinators = Deployment(create_coordinator, 1, surge=1, unavailable=0, min_ready=1)
    workers = Deployment(create_worker, 2, **strategy, min_ready=2 * ENDPOINT_LAG)
    service = Service(coordinators, ENDPOINT_LAG)
    clients, over_http, over_grpc = [], [], []

    def roll_until(version, also=lambda: True):
        def step():
            coordinators.reconcile(version)
            workers.reconcile(version)
            service.update()
            for client in clients:
                assert not client.done(), client.result()
            time.sleep(0.05)
            return coordinators.rolled_out(version) and workers.rolled_out(version) and also()

        wait_until(step, lambda: f"the rollout of {version} has stalled")

    roll_until("old")
    stop = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        try:
            clients += [pool.submit(ask_over_http, service, stop, over_http) for _ in range(3)]
            clients.append(pool.submit(ask_over_grpc, service, stop, over_grpc))
            roll_until("old", lambda: over_http and over_grpc)
            coordinators.min_ready = coordinator_min_ready
            roll_until("new")
            before = len(over_http), len(over_grpc)
            roll_until("new", lambda: len(over_http) > before[0] and len(over_grpc) > before[1])
        finally:
            stop.set()
    for client in clients:
        client.result()

    fingerprints, bits = map(set, zip(*over_http, strict=True))
    assert len(fingerprints) == 2 and len(bits) == 1
    assert set(over_grpc) == fingerprints
    for pod in coordinators.pods + workers.pods:
        assert pod.version == "new" or pod.process.exit_code() == 0
    for pod in coordinators.pods:
        assert "will continue on another replica" not in pod.process.log()


def test_a_delay_serves_stragglers_and_ends_their_connections(start, slow_model):
    head = start("coordinator", slow_model, *FLAGS, "--cluster-port", 0, "--heartbeat-timeout", 300)
    worker = start("worker", "--coordinator", head.addresses()["cluster"], *WORKER)
    head.logged("ready: serving")
    idle, busy, late = (HTTPConnection(head.http_address(), timeout=300) for _ in range(3))
    for connection in (idle, late):
        chunks_in(send(connection))
    long_answer = send(busy, max_tokens=300)
    worker.signal(signal.SIGSTOP)  # holds that stream open past the delay
    assert not any(map(has_ended, (idle, late)))

    head.signal(signal.SIGTERM)
    head.logged("draining")
    wait_until(lambda: head.health().headers["Connection"] == "close", head.log)
    assert head.health().status_code == 503
    late.request("POST", "/v1/completions", json.dumps(BODY))
    wait_until(lambda: has_ended(idle), head.log)
    worker.signal(signal.SIGCONT)

    late_answer = late.getresponse()
    assert late_answer.headers["Connection"] == "close"
    assert len(bits_of(chunks_in(late_answer))) == BODY["max_tokens"]
    assert len(bits_of(chunks_in(long_answer))) == 300 and has_ended(busy)
    assert head.exit_code() == 0
