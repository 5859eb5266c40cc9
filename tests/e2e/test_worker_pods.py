"""Workers as Kubernetes runs them: probes, several processes under one parent, and scaling."""

import json
import os
import re
import shutil
import signal

import pytest
from processes import bits_of, is_running, wait_until, with_mounts

FLAGS = (
    *("--port", 0, "--grpc-port", 0, "--cluster-port", 0),
    *("--load-format", "dummy", "--kv-cache-memory-bytes", "32M", "--max-model-len", 1024),
)
AUTO = ("--data-parallel-size", "auto")
BODY = {"prompt": [5], "max_tokens": 300, "seed": 1, "ignore_eos": True}
BODY |= {"logprobs": 1, "return_token_ids": True}
ALONE_OR_COUNTED = pytest.mark.parametrize("count", [(), ("--count", 2)], ids=["alone", "count"])


@pytest.fixture
def worker(start):
    def start_worker(head, *flags, **options):
        address = head.addresses()["cluster"]
        return start("worker", "--coordinator", address, "--device", "cpu", *flags, **options)

    return start_worker


def await_replicas(head, count):
    def probe():
        status = head.status()
        return [r["phase"] for r in status["replicas"]] == ["serving"] * count and status

    return wait_until(probe, head.log)


def labelled_workers(process):
    return set(re.findall(r'[{,]worker="(\d+)"', process.request("GET", "/metrics").text))


def test_replicas_follow_the_workers(start, worker, bare_model):
    head = start("coordinator", bare_model, *FLAGS, *AUTO, "--tensor-parallel-size", 2)
    first = worker(head)
    assert first.await_phase("waiting for a replica") == 503
    worker(head)
    assert first.await_phase("serving") == 200
    third = worker(head)
    assert third.await_phase("spare") == 200
    fourth = worker(head)
    assert await_replicas(head, 2)["data_parallel_size"] == 2

    since = len(head.log())
    fourth.signal(signal.SIGTERM)
    assert fourth.exit_code() == 0 and third.await_phase("spare") == 200
    status = await_replicas(head, 1)
    assert (status["data_parallel_size"], status["failovers"], status["shortfall"]) == (1, 0, "")
    assert not re.search("warning|waiting", head.log()[since:])

    head.signal(signal.SIGKILL)
    assert first.await_phase("looking for a coordinator") == 503


def test_serve_makes_a_replica_of_each_device_and_speaks_for_its_workers(start, bare_model):
    flags = ("--device", "cpu,cpu", "--cluster-name", "a name", "--log-format", "json")
    server = start("serve", bare_model, *FLAGS, *AUTO, *flags, "--vllm-metrics")
    server.logged("serves replica", 2)
    lines = [json.loads(line) for line in server.log().rpartition("\n")[0].splitlines()]
    assert sum("joined the coordinator" in str(line) for line in lines) == 2
    wait_until(lambda: labelled_workers(server) == {"0", "1"}, server.log)
    assert "vllm:num_requests_waiting" in server.request("GET", "/metrics").text


@ALONE_OR_COUNTED
def test_a_slow_load_is_alive_and_not_ready(
    start, worker, bare_model, held_socket, tmp_path, count
):
    """The coordinator has the model in its cache. The workers' hub never answers."""
    repository, commit = tmp_path / "full" / "models--owner--name", "a" * 40
    shutil.copytree(bare_model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    held_socket.listen()
    hub = {"HF_ENDPOINT": "http://{}:{}".format(*held_socket.getsockname()), "no_proxy": "*"}
    hub |= {"HF_HOME": str(tmp_path), "HF_TOKEN": ""}
    cached = hub | {"HF_HUB_CACHE": str(tmp_path / "full"), "HF_HUB_OFFLINE": "1"}
    head = start("coordinator", "owner/name", *FLAGS, *AUTO, "--api-key", "key", env=cached)
    empty = hub | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "0"}
    loading = worker(head, *count, env=empty)
    for process in (head, loading):
        assert process.await_phase("loading weights") == 503
        assert process.request("GET", "/livez").status_code == 200
        assert "# TYPE lockstep_" in process.request("GET", "/metrics").text
    assert loading.request("GET", "/v1/models").status_code == 404
    assert loading.request("POST", "/health", data="x").status_code == 405
    loading.signal(signal.SIGTERM)
    assert loading.exit_code() == 0


@ALONE_OR_COUNTED
def test_sigterm_to_every_process_fails_readiness_and_finishes_streams(
    start, worker, slow_model, count
):
    """Kubernetes also gives each pod variables for a Service that is called lockstep."""
    names = ["PORT", "PORT_8000_TCP", "SERVICE_HOST", "COORDINATOR", "WORKER_PORT", "CLUSTER_NAME"]
    env = {f"LOCKSTEP_{name}": "tcp://coordinator.invalid:8000" for name in names}
    ranks = ("--tensor-parallel-size", 2) if count else ()
    head = start("coordinator", slow_model, *FLAGS, *ranks, "--heartbeat-timeout", 300, env=env)
    pod = worker(head, *count, env=env)
    head.logged("ready: serving")
    leader = head.serving_worker()
    stream = head.stream(BODY)
    begun = next(stream)
    head.signal(signal.SIGSTOP)  # keeps the worker from being dismissed
    pod.signal(signal.SIGTERM)
    if count:
        os.kill(leader, signal.SIGTERM)  # as systemd would
    assert pod.await_phase("draining") == 503
    assert pod.request("GET", "/livez").status_code == 200
    head.signal(signal.SIGTERM)
    head.signal(signal.SIGCONT)
    assert len(bits_of([begun, *stream])) == BODY["max_tokens"]
    assert head.exit_code() == pod.exit_code() == 0


def test_a_parent_replaces_its_workers_and_takes_them_along(start, worker, bare_model):
    head = start("coordinator", bare_model, *FLAGS, *AUTO, "--heartbeat-timeout", 3)
    pod = worker(head, "--count", 2)
    killed, stopped = head.serving_worker(1), head.serving_worker(2)
    assert pod.await_phase("serving") == 200 and labelled_workers(pod) == {"0", "1"}
    os.kill(killed, signal.SIGKILL)
    os.kill(stopped, signal.SIGSTOP)
    successors = [head.serving_worker(3), head.serving_worker(4)]
    assert not is_running(stopped) and pod.await_phase("serving") == 200
    pod.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, successors)), pod.log)


def test_a_parent_exits_when_its_workers_cannot_load(start, worker, bare_model):
    head = start("coordinator", bare_model, *FLAGS, *AUTO, "--load-format", "auto")
    pod = worker(head, "--count", 2)
    assert pod.exit_code() == 1 and "safetensors" in pod.log()


def test_a_taken_port_is_named(start, worker, bare_model):
    head = start("coordinator", bare_model, *FLAGS)
    second = worker(head, "--port", head.http_address().rpartition(":")[2])
    assert second.exit_code() == 1 and "--port" in second.log()


@pytest.mark.parametrize(("size", "warns"), [("64m", True), ("1g", False)])
def test_several_gpus_with_little_shared_memory_get_a_warning(start, held_socket, size, warns):
    launcher = with_mounts(["-t", "tmpfs", "-o", f"size={size}", "tmpfs", "/dev/shm"])
    nobody = "{}:{}".format(*held_socket.getsockname())
    flags = ("--coordinator", nobody, "--count", 2, "--device", "cuda:99")
    pod = start("worker", *flags, launcher=launcher)
    assert pod.exit_code() == 1
    assert bool(re.search(r"warning .*/dev/shm has only 64\S* MiB .*NCCL", pod.log())) == warns
