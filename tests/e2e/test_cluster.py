"""Forming, refusing, watching and securing a cluster. None of it depends on the device."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from processes import is_running, wait_until

FLAGS = (
    *("--port", 0, "--grpc-port", 0, "--cluster-port", 0),
    *("--load-format", "dummy", "--kv-cache-memory-bytes", "8M"),
)
TWO_RANKS = ("--tensor-parallel-size", 2)


@pytest.fixture
def worker(start):
    def start_worker(head, *flags):
        address = head.addresses()["cluster"]
        return start("worker", "--coordinator", address, "--device", "cpu", "--threads", 1, *flags)

    return start_worker


@pytest.fixture
def own_model(bare_model, tmp_path):
    return shutil.copytree(bare_model, tmp_path / "model")


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def test_status_shows_the_cluster_to_those_with_the_key(start, bare_model):
    flags = ("--device", "cpu", "--spare-workers", 1, "--api-key", "key")
    server = start("serve", bare_model, *FLAGS, *TWO_RANKS, *flags)
    server.logged("ready: serving")
    server.logged("joined with", 3)
    # A replica may be ready before it first reports.
    wait_until(lambda: server.status("--api-key", "key")["replicas"][0]["kv_pages"], server.log)
    status = server.status("--api-key", "key")
    (replica,) = status["replicas"]
    assert (replica["phase"], replica["transport"], replica["epoch"]) == ("serving", "ucx", 1)
    workers = {w["id"]: w for w in status["workers"]}
    assert [workers[id]["rank"] for id in replica["workers"]] == [0, 1]
    assert sorted(w["state"] for w in workers.values()) == ["serving", "serving", "spare"]
    assert replica["kv_pages"] > 0 and status["ready"]

    words = ("status", "--address", server.addresses()["grpc"])
    table = start(*words, "--api-key", "key")
    assert table.exit_code() == 0 and "1 of 1 serving, 2 rank(s)" in table.log()
    stranger = start(*words)
    assert stranger.exit_code() == 1 and "--api-key" in stranger.log()


def test_serve_exits_when_no_replica_can_fit(start, own_model):
    change_config(own_model, hidden_size=4096, intermediate_size=1 << 20, num_hidden_layers=500)
    server = start("serve", own_model, *FLAGS, *TWO_RANKS, "--device", "cpu")
    assert server.exit_code() == 1
    assert "no replica fits: " in server.log().splitlines()[-1]


def test_more_ranks_than_the_model_splits_into_are_refused(start, bare_model):
    head = start("coordinator", bare_model, *FLAGS, "--tensor-parallel-size", 200)
    assert head.exit_code() == 1 and "--tensor-parallel-size 200: " in head.log().splitlines()[-1]


def test_serve_exits_when_its_first_replica_cannot_form(start, bare_model):
    flags = ("--device", "cpu", "--transport", "nccl")
    server = start("serve", bare_model, *FLAGS, *TWO_RANKS, *flags)
    assert server.exit_code() == 1 and "nccl" in server.log().splitlines()[-1]


def test_a_timeout_names_the_absent_rank_and_the_phase(start, worker, bare_model):
    flags = ("--load-timeout", 3, "--heartbeat-timeout", 300)
    head = start("coordinator", bare_model, *FLAGS, *TWO_RANKS, *flags)
    absent = worker(head)
    head.logged("waiting for workers: a replica needs 2")
    assert "needs 2 free workers" in head.status()["shortfall"]
    absent.signal(signal.SIGSTOP)
    worker(head)
    waited_for = head.logged("was still loading weights after 3 s .*waiting for (.*)")
    assert f"rank 0, worker 1 (pid {absent.popen.pid} " in waited_for


def test_a_changed_checkpoint_is_refused(start, worker, own_model):
    head = start("coordinator", own_model, *FLAGS, "--data-parallel-size", 2)
    worker(head)
    head.logged("ready: serving")
    change_config(own_model, rope_theta=777.0)
    late = worker(head)
    assert late.exit_code() == 1 and "its checkpoint" in late.log()
    assert head.health().status_code == 200


def test_serve_goes_on_without_a_worker_that_cannot_be_replaced(start, own_model):
    server = start("serve", own_model, *FLAGS, "--device", "cpu", "--data-parallel-size", 2)
    first, second = server.serving_worker(1), server.serving_worker(2)
    change_config(own_model, rope_theta=777.0)
    os.kill(first, signal.SIGKILL)
    server.logged("serving without it")
    body = {"prompt": [5], "max_tokens": 1}
    assert server.request("POST", "/v1/completions", json=body).status_code == 200

    os.kill(second, signal.SIGKILL)
    assert server.exit_code() == 1 and "its checkpoint" in server.log().splitlines()[-1]


def test_an_idle_rank_that_makes_no_progress_is_named_and_replaced(start, bare_model):
    flags = ("--device", "cpu", "--step-timeout", 3, "--heartbeat-timeout", 300)
    server = start("serve", bare_model, *FLAGS, *TWO_RANKS, *flags)
    follower = server.serving_worker(2)
    os.kill(follower, signal.SIGSTOP)
    server.logged(rf"\(pid {follower} on \S+\) as rank 1 of replica 0 has hung")
    server.serving_worker(4)
    wait_until(lambda: not is_running(follower), server.log)


@pytest.fixture
def identity(tmp_path):
    """identity(name) is the flags of a new self-signed certificate for loopback, and its path."""

    def make(name, host="IP:127.0.0.1"):
        certificate, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        words = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-days", "2"]
        words += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        words += ["-addext", f"subjectAltName={host}", "-out", certificate, "-keyout", key]
        subprocess.run(words, check=True, capture_output=True)
        return ("--cluster-tls-cert", certificate, "--cluster-tls-key", key), certificate

    return make


def test_tls_admits_only_workers_that_both_ends_trust(start, worker, bare_model, identity):
    (as_head, head_pem), (as_member, member_pem) = identity("head"), identity("member")
    as_stranger, stranger_pem = identity("stranger")
    flags = (*as_head, "--cluster-tls-ca", member_pem, "--device", "cpu")
    head = start("serve", bare_model, *FLAGS, *flags)
    head.logged("ready: serving")
    outsiders = [
        worker(head),
        worker(head, "--cluster-tls-ca", head_pem),
        worker(head, "--cluster-tls-ca", head_pem, *as_stranger),
        worker(head, "--cluster-tls-ca", stranger_pem, *as_member),
    ]
    for outsider in outsiders:
        outsider.logged("waiting for the coordinator")
    worker(head, "--cluster-tls-ca", head_pem, *as_member).logged("joined the coordinator")
    assert len(head.status()["workers"]) == 2


def test_tls_checks_the_name_and_not_the_address_behind_it(start, worker, bare_model, identity):
    as_head, head_pem = identity("head", "DNS:localhost")
    head = start("coordinator", bare_model, *FLAGS, *as_head)
    worker(head, "--cluster-tls-ca", head_pem).logged("waiting for the coordinator")
    by_name = head.addresses()["cluster"].replace("127.0.0.1", "localhost")
    worker(head, "--cluster-tls-ca", head_pem, "--coordinator", by_name, "--count", 1)
    head.logged("ready: serving")
    assert len(head.status()["workers"]) == 1


def test_wrong_tls_files_are_named(start, bare_model, identity):
    (flags, certificate), (other_flags, _) = identity("one"), identity("other")
    cases = [
        (flags[:2], "must be given together"),
        (("--cluster-tls-ca", certificate), "needs --cluster-tls-cert"),
        ((*flags[:3], certificate), "holds no PRIVATE KEY"),
        ((*flags[:2], *other_flags[2:]), "is not the key of"),
    ]
    for words, message in cases:
        head = start("coordinator", bare_model, *FLAGS, *words)
        assert head.exit_code() == 1 and message in head.log()
