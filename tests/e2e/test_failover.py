"""Replicas of two ranks lose workers mid-stream, and the client sees nothing but a pause.

Every stream is compared, tokens and logprobs, with that of an undisturbed server of one rank. On a
GPU all workers share one card, and each test runs over every transport.
"""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from namespaces import HUB_ADDRESS, Network
from processes import bits_of, frozen_thread, is_running, wait_until
from server import Server, lockstep_binary

MODEL_FLAGS = (
    *("--load-format", "dummy", "--kv-cache-memory-bytes", "32M", "--max-model-len", 1024),
    *("--max-num-seqs", 8, "--max-num-batched-tokens", 256, "--served-model-name", "model"),
)
FREE_PORTS = ("--port", 0, "--grpc-port", 0, "--cluster-port", 0)
REQUEST = {
    "model": "model",
    "prompt": list(range(3, 40)),
    "max_tokens": 300,
    "seed": 11,
    "ignore_eos": True,
    "logprobs": 1,
    "return_token_ids": True,
}
LOADING = ": loading "
LEADER, FOLLOWER = 0, 1


def pytest_generate_tests(metafunc):
    if "transport" in metafunc.fixturenames:
        on_gpu = metafunc.config.getoption("--device") == "cuda"
        metafunc.parametrize(
            "transport", ["nccl", "ucx", "peer", "peer-bounce"] if on_gpu else ["ucx"]
        )


@pytest.fixture(scope="module")
def expected(slow_model, device):
    with Server(slow_model, *MODEL_FLAGS, device=device) as server:
        pairs = bits_of([server.post("/v1/completions", REQUEST).json()])
    assert len(pairs) == REQUEST["max_tokens"]
    return pairs


@pytest.fixture
def head(start, slow_model, transport):
    """head(command, *flags) starts `serve` or `coordinator` with replicas of two ranks."""
    layout = ("--tensor-parallel-size", 2, "--transport", transport, "--heartbeat-timeout", 3)
    return lambda command, *flags: start(
        command, slow_model, *FREE_PORTS, *MODEL_FLAGS, *layout, *flags
    )


@pytest.fixture
def worker_words(device):
    pinned = "cuda:0" if device == "cuda" else device
    return lambda address: ("worker", "--coordinator", address, "--device", pinned, "--threads", 1)


@pytest.fixture
def cluster(head, start, worker_words):
    """cluster(workers, replicas, *flags) is a settled coordinator, and its workers by pid."""

    def start_cluster(workers, replicas=1, *flags):
        coordinator = head("coordinator", "--data-parallel-size", replicas, *flags)
        words = worker_words(coordinator.addresses()["cluster"])
        started = [start(*words) for _ in range(workers)]
        settle(coordinator, workers, replicas)
        return coordinator, {worker.popen.pid: worker for worker in started}

    return start_cluster


def settle(coordinator, workers, replicas=1):
    """The status, once that many workers have joined and that many replicas serve."""

    def probe():
        status = coordinator.status()
        serving = [replica for replica in status["replicas"] if replica["phase"] == "serving"]
        return (len(status["workers"]), len(serving)) == (workers, replicas) and status

    return wait_until(probe, coordinator.log)


def pid_of(status, rank, replica=0):
    (pid,) = (
        w["pid"] for w in status["workers"] if (w.get("replica"), w.get("rank")) == (replica, rank)
    )
    return pid


def stream_through(coordinator, fault):
    """The bits of a stream that `fault()` strikes after its first token and before its last."""
    replays = coordinator.status()["replays"]
    stream = coordinator.stream(REQUEST)
    begun = next(stream)
    fault()
    bits = bits_of([begun, *stream])
    assert coordinator.status()["replays"] == replays + 1, "the fault missed the stream"
    return bits


def blamed(coordinator):
    return int(coordinator.logged(r"\(pid (\d+) on \S+\) as rank \d of replica \d was"))


@pytest.mark.parametrize("rescue", ["spare", "second-replica"])
@pytest.mark.parametrize("rank", [LEADER, FOLLOWER], ids=["leader", "follower"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_stream_continues(cluster, expected, number, rank, rescue):
    count, replicas = (3, 1) if rescue == "spare" else (4, 2)
    coordinator, workers = cluster(count, replicas)
    status = coordinator.status()
    # Of idle replicas, the first request goes to the oldest.
    first = min(status["replicas"], key=lambda replica: replica["epoch"])["index"]
    victim, survivor = pid_of(status, rank, first), pid_of(status, 1 - rank, first)

    assert stream_through(coordinator, lambda: os.kill(victim, number)) == expected
    assert blamed(coordinator) == victim
    if number == signal.SIGSTOP:
        os.kill(victim, signal.SIGCONT)
        settle(coordinator, count, replicas)
        assert workers[victim].log().count(LOADING) == 1
    assert is_running(survivor) and workers[survivor].log().count(LOADING) == 1


def test_plain_greedy_streams_continue(cluster):
    """Ranks then exchange token ids, which an aborted exchange leaves undefined."""
    coordinator, _ = cluster(3)
    status = coordinator.status()
    body = REQUEST | {"prompt": [[3, 4, 5], [6, 7]], "temperature": 0, "logprobs": None}

    def ids_of(chunks):
        ids = [[], []]
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            ids[choice["index"]] += choice["token_ids"]
        return ids

    undisturbed = ids_of(coordinator.stream(body))
    assert list(map(len, undisturbed)) == [REQUEST["max_tokens"]] * 2
    stream = coordinator.stream(body)
    begun = next(stream)
    os.kill(pid_of(status, FOLLOWER), signal.SIGKILL)
    assert ids_of([begun, *stream]) == undisturbed
    assert coordinator.status()["replays"] == 2, "the fault missed the streams"
    assert is_running(pid_of(status, LEADER))


def test_a_stream_continues_past_a_hung_rank_that_sends_heartbeats(cluster, expected, device):
    if device != "cpu":
        pytest.skip("ranks that take turns on a GPU can outlast a short --step-timeout")
    coordinator, _ = cluster(3, 1, "--step-timeout", 5, "--heartbeat-timeout", 3)
    victim = pid_of(coordinator.status(), FOLLOWER)
    with ExitStack() as stack:
        bits = stream_through(
            coordinator, lambda: stack.enter_context(frozen_thread(victim, "rank"))
        )
        assert bits == expected
        coordinator.logged(rf"\(pid {victim} on \S+\) as rank 1 of replica 0 has hung")
        wait_until(lambda: not is_running(victim), coordinator.log)


def test_running_waiting_and_abandoned_streams_leave_nothing_behind(cluster, expected):
    coordinator, _ = cluster(3, 1, "--heartbeat-timeout", 300)
    victim = pid_of(coordinator.status(), FOLLOWER)
    abandoned, kept = coordinator.stream(REQUEST), coordinator.stream(REQUEST)
    next(abandoned)
    begun = next(kept)
    os.kill(victim, signal.SIGSTOP)  # holds the streams open until all have begun
    opened = "\nlockstep_requests_open 22\n"
    short = REQUEST | {"max_tokens": 40}
    with ThreadPoolExecutor(20) as pool:  # more than a replica holds
        others = [pool.submit(lambda: bits_of(coordinator.stream(short))) for _ in range(20)]
        wait_until(lambda: opened in coordinator.request("GET", "/metrics").text, coordinator.log)
        os.kill(victim, signal.SIGKILL)
        abandoned.close()
        assert bits_of([begun, *kept]) == expected
        assert all(other.result() == expected[:40] for other in others)
    assert coordinator.status()["replays"] >= 2

    def is_idle():
        (replica,) = coordinator.status()["replicas"]
        return replica["requests"] == replica["running"] == replica["kv_pages_in_use"] == 0

    wait_until(is_idle, coordinator.log)


def test_serve_replaces_ranks_one_after_another(head, device, expected):
    server = head("serve", "--device", "cuda:0" if device == "cuda" else device)
    for rank, number in [(FOLLOWER, signal.SIGKILL), (LEADER, signal.SIGSTOP)]:
        victim = pid_of(settle(server, 2), rank)
        assert stream_through(server, lambda v=victim, n=number: os.kill(v, n)) == expected
        assert not is_running(victim)
    server.signal(signal.SIGTERM)
    assert server.exit_code() == 0


def test_workers_rejoin_a_restarted_coordinator_without_loading(cluster, head, expected):
    first, workers = cluster(5, replicas=2)
    abandoned = first.stream(REQUEST)
    next(abandoned)
    first.signal(signal.SIGKILL)
    first.exit_code()

    second = head("coordinator", "--data-parallel-size", 2, *first.same_ports())
    settle(second, 5, 2)
    assert bits_of(second.stream(REQUEST)) == expected
    assert sorted(worker.log().count(LOADING) for worker in workers.values()) == [0, 1, 1, 1, 1]


def test_a_signal_to_a_follower_drains_its_replica(cluster, expected):
    coordinator, workers = cluster(3)
    leaver = workers[pid_of(coordinator.status(), FOLLOWER)]
    stream = coordinator.stream(REQUEST)
    begun = next(stream)
    leaver.signal(signal.SIGTERM)
    assert bits_of([begun, *stream]) == expected
    assert leaver.exit_code() == 0
    status = settle(coordinator, 2)
    assert (status["failovers"], status["replays"]) == (0, 0)


@pytest.fixture
def network():
    with ExitStack() as stack:
        try:
            made = Network(stack, 3)
        except FileNotFoundError:
            pytest.skip("needs `ip`, from iproute2")
        except subprocess.CalledProcessError as refusal:
            pytest.skip(f"cannot make network namespaces: {refusal.stderr.strip()}")
        with made.at_hub():
            yield made


def test_a_stream_continues_across_a_partition(
    network, head, start, worker_words, transport, expected
):
    if transport.startswith("peer"):
        pytest.skip("peer memory does not cross a network")
    coordinator = head("coordinator", "--cluster-host", HUB_ADDRESS, "--cluster-token", "secret")
    words = (lockstep_binary(), *worker_words(coordinator.addresses()["cluster"]))
    # The namespaces share memory, which would let the ranks' traffic bypass the network.
    env = {"LOCKSTEP_CLUSTER_TOKEN": "secret", "UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0"}
    env |= {"NCCL_SOCKET_IFNAME": "eth0"}
    workers = [start("netns", "exec", host, *words, binary="ip", env=env) for host in network.hosts]
    pids = [worker.popen.pid for worker in workers]

    # The second time, only the worker that was cut off first can take the place.
    for rank in (FOLLOWER, FOLLOWER, LEADER):
        index = pids.index(pid_of(settle(coordinator, 3), rank))
        losses = workers[index].log().count("lost the coordinator")
        assert stream_through(coordinator, lambda i=index: network.set_link(i, "down")) == expected
        workers[index].logged("lost the coordinator", losses + 1)
        network.set_link(index, "up")
    settle(coordinator, 3)
    # Only the last change of rank, from follower to leader, took a second load.
    assert sum(worker.log().count(LOADING) for worker in workers) == 4
