"""The Compose files, as Compose reads them. No engine runs: the commands are local processes."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from chart import ROOT
from prometheus_server import program, promtool

FILES = [ROOT / "deploy" / name for name in ["compose.yaml", "compose.cuda.yaml"]]


def read_config(files, **variables):
    words = [program("docker-compose"), "--env-file=/dev/null", *(f"--file={f}" for f in files)]
    words += ["config", "--format=json"]
    return subprocess.run(words, env=variables, capture_output=True, text=True)


def services_of(files, **variables):
    result = read_config(files, LOCKSTEP_CLUSTER_TOKEN="token", **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def bound_files(service):
    volumes = service.get("volumes", [])
    return {each["target"]: Path(each["source"]) for each in volumes if each["type"] == "bind"}


@pytest.mark.parametrize(("files", "device"), [(FILES[:1], "cpu"), (FILES, "cuda")])
def test_files_exist_and_only_loopback_ports_are_published(files, device):
    services = services_of(files)
    build = services["coordinator"]["build"]
    dockerfile = Path(build["context"], build["dockerfile"])
    assert dockerfile.is_file() and dockerfile.suffix == f".{device}"
    assert services["worker"]["image"] == services["coordinator"]["image"]
    assert all(path.is_file() for each in services.values() for path in bound_files(each).values())
    ports = [port for each in services.values() for port in each.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert sorted(port["target"] for port in ports) == [3000, 8000, 8001, 9090]
    assert int(services["worker"]["shm_size"]) >= 1 << 30


def test_the_cluster_token_has_no_default():
    result = read_config(FILES[:1])
    assert result.returncode != 0
    assert "LOCKSTEP_CLUSTER_TOKEN" in result.stderr


def test_the_services_answer_where_prometheus_scrapes(node, checkpoint, tmp_path):
    services = services_of(FILES[:1], MODEL=str(checkpoint), WORKERS="2", LOCKSTEP_API_KEY="key")
    started = {}
    for name in ["coordinator", "worker"]:
        hosts = {f"{host}:8002": f"{each.address}:8002" for host, each in started.items()}
        # Hiding any GPU stands for the CPU image, which has no CUDA.
        variables = services[name]["environment"] | {"CUDA_VISIBLE_DEVICES": ""}
        started[name] = node.run(["lockstep", *services[name]["command"]], variables, hosts)

    for target, source in bound_files(services["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).name)
    result = promtool("check", "config", tmp_path / "prometheus.yml")
    assert result.returncode == 0, result.stdout + result.stderr
    (job,) = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    ports = dict(target.split(":") for target in job["static_configs"][0]["targets"])
    for name, container in started.items():
        container.await_status(200, ports[name], "/health")
        assert "lockstep_" in container.request("GET", ports[name], "/metrics").text

    body = {"model": str(checkpoint), "prompt": "The ferry", "max_tokens": 4, "ignore_eos": True}
    port = services["coordinator"]["ports"][0]["target"]
    answer = started["coordinator"].request(
        "POST", port, "/v1/completions", json=body, headers={"Authorization": "Bearer key"}
    )
    assert answer.json()["usage"]["completion_tokens"] == 4
