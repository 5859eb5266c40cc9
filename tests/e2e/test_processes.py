"""Coordinators and workers as real processes: joining, dying, draining and refusing.

None of this depends on the device, so the workers use the CPU.
"""

import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import bits_of, is_running, wait_until
from server import Server

FREE_PORTS = ("--port", 0, "--grpc-port", 0, "--cluster-port", 0)
SMALL = ("--kv-cache-memory-bytes", "32M", "--max-model-len", 1024, "--served-model-name", "model")
DUMMY = ("--load-format", "dummy")
LONG = {
    "model": "model",
    "prompt": list(range(3, 40)),
    "max_tokens": 600,
    "seed": 5,
    "ignore_eos": True,
    "logprobs": 1,
    "return_token_ids": True,
}
SHORT = LONG | {"max_tokens": 8}
REPLAYED = "will continue on another replica"


@pytest.fixture(scope="module")
def expected(slow_model):
    with Server(slow_model, *SMALL, *DUMMY) as server:
        pairs = bits_of([server.post("/v1/completions", LONG).json()])
    assert len(pairs) == LONG["max_tokens"]
    return pairs


@pytest.fixture
def serve_slow(start, slow_model):
    def start_ready(*flags, **options):
        words = ("serve", slow_model, "--device", "cpu", *FREE_PORTS, *SMALL, *DUMMY, *flags)
        process = start(*words, **options)
        process.logged("ready: serving")
        return process

    return start_ready


@pytest.fixture
def coordinator(start, slow_model):
    return lambda *flags: start("coordinator", slow_model, *FREE_PORTS, *SMALL, *DUMMY, *flags)


@pytest.fixture
def worker(start):
    def start_worker(address, *flags, **options):
        return start("worker", "--coordinator", address, "--device", "cpu", *flags, **options)

    return start_worker


def address_of(held):
    return "{}:{}".format(*held.getsockname())


def test_a_worker_waits_for_its_coordinator_and_outlasts_it(
    coordinator, worker, held_socket, expected
):
    lone = worker(address_of(held_socket))
    lone.logged("waiting for the coordinator")
    first = coordinator("--cluster-port", held_socket.getsockname()[1])
    first.logged("ready: serving")
    abandoned = first.stream(LONG)
    next(abandoned)
    first.signal(signal.SIGKILL)
    first.exit_code()

    second = coordinator(*first.same_ports())
    second.logged("ready: serving")
    assert bits_of(second.stream(SHORT)) == expected[:8]
    assert lone.log().count(": loading ") == 1
    second.signal(signal.SIGTERM)
    assert second.exit_code() == 0

    third = coordinator(*first.same_ports(), "--max-num-seqs", 3)
    third.logged("ready: serving")
    assert bits_of(third.stream(SHORT)) == expected[:8]
    assert lone.log().count(": loading ") == 2


@pytest.mark.parametrize("replicas", [1, 2], ids=["spare", "second-replica"])
def test_a_stream_continues_when_its_worker_is_killed(coordinator, worker, expected, replicas):
    head = coordinator("--data-parallel-size", replicas)
    first = worker(head.addresses()["cluster"])
    head.serving_worker()
    worker(head.addresses()["cluster"])
    head.logged("joined with", 2)
    head.serving_worker(replicas)
    stream = head.stream(LONG)
    begun = next(stream)
    first.signal(signal.SIGKILL)
    assert bits_of([begun, *stream]) == expected
    head.logged(REPLAYED)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_serve_replaces_a_worker_mid_stream(serve_slow, expected, number):
    server = serve_slow("--heartbeat-timeout", 3)
    stream = server.stream(LONG)
    begun = next(stream)
    os.kill(server.serving_worker(), number)
    assert bits_of([begun, *stream]) == expected
    server.logged(REPLAYED)
    assert not is_running(server.serving_worker(1)) and is_running(server.serving_worker(2))


def test_serve_replaces_a_spare(serve_slow):
    server = serve_slow("--device", "cpu,cpu")
    joined = r"\(pid (\d+) on \S+\) joined"
    (spare,) = {int(server.logged(joined, nth)) for nth in (1, 2)} - {server.serving_worker()}
    os.kill(spare, signal.SIGKILL)
    server.logged(joined, 3)
    assert server.health().status_code == 200


def test_a_new_request_waits_for_the_next_worker(coordinator, worker, expected):
    head = coordinator()
    first = worker(head.addresses()["cluster"])
    head.logged("ready: serving")
    first.signal(signal.SIGKILL)
    head.logged("no replica is serving")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(lambda: bits_of(head.stream(SHORT)))
        wait_until(lambda: answer.done() or head.status()["queued_requests"] == 1, head.log)
        assert head.health().status_code == 503
        worker(head.addresses()["cluster"])
        assert answer.result() == expected[:8]


def test_a_stream_fails_when_no_worker_comes(coordinator, worker):
    head = coordinator("--failover-timeout", 0.2)
    assert head.health().status_code == 503
    only = worker(head.addresses()["cluster"])
    head.logged("ready: serving")
    stream = head.stream(LONG)
    next(stream)
    only.signal(signal.SIGKILL)
    assert "a worker was lost" in list(stream)[-1]["error"]["message"]
    assert head.health().status_code == 503 and "waiting for workers" in head.health().text


def sockets_of(pid):
    links = (Path(f"/proc/{pid}/fd/{name}") for name in os.listdir(f"/proc/{pid}/fd"))
    return {link.resolve().name for link in links if link.resolve().name.startswith("socket:")}


def test_workers_die_with_serve_and_the_ports_are_free_at_once(serve_slow, expected):
    server = serve_slow("--data-parallel-size", 2)
    pids = [server.serving_worker(1), server.serving_worker(2)]
    os.kill(pids[1], signal.SIGSTOP)
    assert sockets_of(pids[1]) and not sockets_of(pids[1]) & sockets_of(server.popen.pid)
    open_stream = server.stream(LONG)
    next(open_stream)
    server.signal(signal.SIGKILL)
    server.exit_code()
    again = serve_slow(*server.same_ports())
    wait_until(lambda: not any(map(is_running, pids)), lambda: f"one of {pids} still runs")
    assert bits_of(again.stream(SHORT)) == expected[:8]
    assert again.log().count("listening http=") == 1


@pytest.mark.parametrize("sender", ["kill", "terminal", "service-manager"])
def test_a_signal_drains(serve_slow, expected, sender):
    server = serve_slow()
    pid = server.serving_worker()
    stream = server.stream(LONG)
    begun = next(stream)
    os.kill(pid, signal.SIGSTOP)  # holds the stream open
    if sender == "terminal":
        os.killpg(server.popen.pid, signal.SIGINT)
    else:
        server.signal(signal.SIGTERM)
    if sender == "service-manager":
        os.kill(pid, signal.SIGTERM)
    server.logged("draining")
    assert server.health().status_code == 503
    assert server.request("POST", "/v1/completions", json=SHORT).status_code == 503
    os.kill(pid, signal.SIGCONT)
    assert bits_of([begun, *stream]) == expected
    assert server.exit_code() == 0
    assert not is_running(pid) and REPLAYED not in server.log()


def test_a_second_signal_exits_now(serve_slow):
    server = serve_slow()
    stream = server.stream(LONG)
    next(stream)
    os.kill(server.serving_worker(), signal.SIGSTOP)
    server.signal(signal.SIGTERM)
    server.logged("draining")
    server.signal(signal.SIGINT)
    assert server.exit_code() == 128 + signal.SIGINT


def test_a_worker_drains(coordinator, worker, expected):
    head = coordinator()
    only = worker(head.addresses()["cluster"])
    head.logged("ready: serving")
    stream = head.stream(LONG)
    begun = next(stream)
    only.signal(signal.SIGTERM)
    assert bits_of([begun, *stream]) == expected
    assert only.exit_code() == 0
    assert head.health().status_code == 503 and REPLAYED not in head.log()


def test_a_waiting_worker_exits_on_a_signal(worker, held_socket):
    lone = worker(address_of(held_socket))
    lone.logged("waiting for the coordinator")
    lone.signal(signal.SIGTERM)
    assert lone.exit_code() == 0


def test_ports_are_open_and_signals_work_during_a_download(start, held_socket, tmp_path):
    held_socket.listen()  # a hub that never answers
    env = {
        "HF_ENDPOINT": f"http://{address_of(held_socket)}",
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "",
        "no_proxy": "*",
    }
    server = start("serve", "owner/name", "--device", "cpu", *FREE_PORTS, env=env)
    assert server.request("GET", "/livez").status_code == 200
    assert server.health().status_code == 503
    server.signal(signal.SIGTERM)
    assert server.exit_code() == 0


def test_a_worker_needs_the_token(coordinator, worker):
    head = coordinator("--cluster-token", "sésame\n")  # as from a file
    address = head.addresses()["cluster"]
    for flags in ([], ["--cluster-token", "sésamo"]):
        stranger = worker(address, *flags)
        assert stranger.exit_code() == 1 and "--cluster-token" in stranger.log()
    worker(address, env={"LOCKSTEP_CLUSTER_TOKEN": "sésame\n"})
    head.logged("ready: serving")
    assert "sésam" not in head.log()


def test_an_open_cluster_port_needs_a_token(coordinator, serve_slow):
    head = coordinator("--host", "0.0.0.0")
    assert head.exit_code() == 1 and "--cluster-token" in head.log()
    assert serve_slow("--host", "0.0.0.0").addresses()["cluster"].startswith("127.0.0.1:")


def test_a_worker_of_another_build_or_name_keeps_looking(coordinator, worker, other_build):
    head = coordinator("--cluster-name", "blue", "--cluster-token", "t")
    address = head.addresses()["cluster"]
    ours = head.status()["build"]
    rebuilt = worker(address, "--cluster-name=blue", "--cluster-token=t", binary=other_build)
    assert ours in rebuilt.logged(r"waiting for the coordinator .*it has (.*)\+0{16}")
    renamed = worker(address, "--cluster-name=green", "--cluster-token=t")
    renamed.logged("waiting for the coordinator .*'blue', and this worker has .*'green'")
    outsider = worker(address, "--cluster-name=green", "--cluster-token=u")
    outsider.logged("waiting for the coordinator .*another token")
    assert "blue" not in outsider.log() and head.status()["workers"] == []
    assert head.log().count("turning away") == 2

    head.signal(signal.SIGTERM)
    head.exit_code()
    successor = coordinator(*head.same_ports(), "--cluster-name", "green", "--cluster-token", "t")
    assert successor.serving_worker() == renamed.popen.pid


def test_the_environment_of_a_pod_does_no_harm(serve_slow, held_socket, expected):
    nobody = address_of(held_socket)
    names = ["PORT", "CLUSTER_PORT", "GRPC_PORT", "COORDINATOR_PORT", "PORT_8000_TCP"]
    env = {f"LOCKSTEP_{name}": f"tcp://{nobody}" for name in names}
    env |= dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], f"http://{nobody}")
    server = serve_slow("--cluster-token", "secret", env=env | {"no_proxy": ""})
    assert bits_of(server.stream(SHORT)) == expected[:8]
    assert b"secret" not in Path(f"/proc/{server.serving_worker()}/cmdline").read_bytes()


@pytest.mark.parametrize("flag", ["--port", "--grpc-port", "--cluster-port"])
def test_a_taken_port_is_named_by_its_flag(coordinator, flag):
    taken = coordinator().same_ports()
    second = coordinator(flag, taken[taken.index(flag) + 1])
    assert second.exit_code() == 1 and flag in second.log().splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "expected a command"),
        ("sreve m", "got 'sreve'"),
        ("serve", "needs MODEL"),
        ("serve m --swap-space 4", "does not take '--swap-space'"),
        ("serve m --port 70000", "--port: expected a whole number from 0 to 65535"),
        ("serve m --tensor-parallel-size 0", "--tensor-parallel-size: expected a whole number"),
        ("serve m --transport mpi", "--transport: expected auto, nccl"),
        ("serve m --kv-cache-memory-bytes 4X", "--kv-cache-memory-bytes: expected a size"),
        ("serve m --gpu-memory-utilization 90", "--gpu-memory-utilization: expected a number"),
        ("serve m --device gpu", "expected auto, cpu, cuda or cuda:N"),
        ("serve m --numerics sloppy", "expected exact or fast"),
        ("coordinator m --config absent.json", "absent.json"),
        ("serve m --data-parallel-size 0", "from 1 to 4096 or auto"),
        ("serve m --data-parallel-size auto --spare-workers 1", "--spare-workers: --data-parallel"),
        ("serve m --drain-delay -1", "--drain-delay: expected a number"),
        ("status --log-format xml", "expected text or json"),
        ("worker --cluster-name= --port=-1", "--port: expected a whole number"),
        ("worker --count 0", "--count: expected a whole number"),
        (f"worker --cluster-name {'n' * 254}", "--cluster-name: expected at most 253"),
        ("worker --coordinator nowhere", "expected HOST:PORT"),
    ],
)
def test_bad_flags_exit_with_2(start, words, message):
    process = start(*words.split())
    assert process.exit_code() == 2 and message in process.log()


def test_a_config_file_gives_flags(start, bare_model, tmp_path):
    flags = dict.fromkeys(["port", "grpc_port", "cluster-port"], 0)
    flags |= {"model": str(bare_model), "load-format": "dummy", "max-model-len": 64}
    (tmp_path / "flags.json").write_text(json.dumps(flags | {"kv-cache-memory-bytes": "8M"}))
    server = start("serve", "--config", tmp_path / "flags.json", "--device", "cpu")
    assert server.logged(r"serves replica .* a context of (\d+) tokens") == "64"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "could not load the model: .*safetensors"),
        (
            (*DUMMY, "--max-model-len", 2048, "--kv-cache-memory-bytes", "64K"),
            "could not load the model: .*--max-model-len",
        ),
        ((*DUMMY, "--device", "cuda:99"), "cuda:99 .* before it could serve"),
        ((*DUMMY, "--tokenizer", "./absent"), "--tokenizer: .*absent"),
    ],
    ids=["no-weights", "context", "device", "tokenizer"],
)
def test_serve_exits_with_the_reason_that_it_cannot_load(start, bare_model, flags, message):
    server = start("serve", bare_model, "--device", "cpu", *FREE_PORTS, *flags)
    assert server.exit_code() == 1
    assert re.search(f"error +serve: .*{message}", server.log().splitlines()[-1])


def test_a_bad_tensor_is_named(start, bare_model, tmp_path):
    folder = shutil.copytree(bare_model, tmp_path / "model")
    tensor = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    header = json.dumps({"model.embed_tokens.weight": tensor}).encode()
    (folder / "model.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + bytes(4)
    )
    server = start("serve", folder, "--device", "cpu", *FREE_PORTS)
    assert server.exit_code() == 1
    assert re.search(
        r"could not load the model: .*model\.\S+\.weight", server.log().splitlines()[-1]
    )
