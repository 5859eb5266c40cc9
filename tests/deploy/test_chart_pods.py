"""The rendered pods' commands, run by the real binary."""

import json
import re
import signal
import subprocess
import threading

import mock_hub
import pytest
from chart import CHART, COMPONENT, EXAMPLES, ROOT, VALUES, container_of, flags_of, port_of, render
from control_plane import write_certificate
from processes import wait_until
from server import lockstep_binary

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")

CONFIGS = ROOT / "bench" / "models"
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "ignore_eos": True}


def lockstep(*words):
    result = subprocess.run([lockstep_binary(), *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def flags_taken_by(command):
    return set(re.findall(r"^ +(?:-\w,)?--([\w-]+)", lockstep(command, "--help"), re.MULTILINE))


@pytest.fixture
def hub(checkpoint, monkeypatch):
    """Has the tiny model under the id of the CPU example's."""
    monkeypatch.setattr(
        mock_hub, "REPOSITORY", container_of(render("cpu").pod("coordinator"))["args"][0]
    )
    started = mock_hub.MockHub()
    started.publish({path.name: path.read_bytes() for path in checkpoint.iterdir()})
    yield started
    started.stop()


def own_secrets(node, folder):
    """Those that the examples and everything.yaml name. Returns the certificate."""
    names = ",".join(f"IP:{node.network}.{host}" for host in range(2, 10))
    certificate, key = write_certificate(folder, names)
    tls = {"tls.crt": certificate, "ca.crt": certificate, "tls.key": key}
    node.secrets |= {
        "hub": {"hf-token": "hub-secret\n"},
        "own-keys": {"api-keys": "# for rotation\r\n\r\n first \r\nsecond\r\n"},
        "own-token": {"cluster-token": "cluster-secret\n"},
        "certificate": {name: path.read_text() for name, path in tls.items()},
    }
    return certificate


def start_cell(node, manifests, index=0):
    coordinator = node.run_pod(manifests, manifests.pods({COMPONENT: "coordinator"})[index])
    workers = manifests.deployments("worker")[index]["spec"]
    pods = [node.run_pod(manifests, workers["template"]) for _ in range(workers["replicas"])]
    return coordinator, pods


def ask(node, manifests, method, path, **options):
    """Through the clients' Service."""
    (service,) = (each for each in manifests.all("Service") if "clusterIP" not in each["spec"])
    (port,) = (each["targetPort"] for each in service["spec"]["ports"] if each["name"] == "http")
    target = node.behind(service)[0]
    return target.request(method, port_of(target.pod, port), path, **options)


def test_the_cpu_example_downloads_serves_and_drains(node, hub, tmp_path):
    own_secrets(node, tmp_path)
    settings = f"env[0].name=HF_ENDPOINT,env[0].value={hub.url},secrets.hubToken=hub"
    # With this name, Kubernetes's variables for the Service begin as Lockstep's own do.
    manifests = render("cpu", settings, release="lockstep")
    downloading, finish = threading.Event(), threading.Event()

    def hold_weights(request, answer):
        if request.origin == "storage":
            downloading.set()
            finish.wait(300)
        return answer

    hub.intercept = hold_weights
    coordinator, workers = start_cell(node, manifests)
    pods = [coordinator, *workers]
    try:
        for pod in pods:
            pod.await_probe("startup")
        wait_until(downloading.is_set, coordinator.process.log)
        for pod in pods:
            pod.await_probe("liveness")
            pod.await_probe("readiness", 503)
    finally:
        finish.set()
    for pod in pods:
        pod.await_probe("readiness")
        assert "lockstep_" in pod.request("GET", port_of(pod.pod, "http"), "/metrics").text
    assert {each.headers["Authorization"] for each in hub.requests if each.origin == "hub"} == {
        "Bearer hub-secret"
    }
    assert len(list(tmp_path.glob("*-cache/huggingface/hub/*/snapshots/*/*.safetensors"))) == 2

    key = node.secrets["lockstep-api-keys"]["api-keys"]
    body = CHAT | {"model": mock_hub.REPOSITORY}
    assert ask(node, manifests, "POST", "/v1/chat/completions", json=body).status_code == 401
    headers = {"Authorization": f"Bearer {key}"}
    answer = ask(node, manifests, "POST", "/v1/chat/completions", json=body, headers=headers)
    assert answer.json()["usage"]["completion_tokens"] == 8
    wait_until(
        lambda: "\nlockstep_replicas_ready 2\n" in ask(node, manifests, "GET", "/metrics").text,
        coordinator.process.log,
    )
    assert node.run_pod(manifests, manifests.pod("test")).process.exit_code() == 0

    coordinator.process.signal(signal.SIGTERM)
    coordinator.await_probe("readiness", 503)
    coordinator.process.signal(signal.SIGSTOP)  # or it would let an idle pod go before its probe
    for pod in workers:
        pod.process.signal(signal.SIGTERM)
        pod.await_probe("readiness", 503)
    coordinator.process.signal(signal.SIGCONT)
    for pod in pods:
        assert pod.process.exit_code() == 0
        assert all(json.loads(line) for line in pod.process.log().splitlines())
        for secret in [key, node.secrets["lockstep-cluster-token"]["cluster-token"], "hub-secret"]:
            assert secret not in pod.process.log()


def test_two_cells_serve_a_volume_over_tls_and_either_is_enough(node, checkpoint, tmp_path):
    certificate = own_secrets(node, tmp_path)
    (tmp_path / "cache").mkdir()
    node.claims = {"models": checkpoint, "cache": tmp_path / "cache"}
    manifests = render(
        "everything",
        "model=/models,tensorParallelSize=1,expertParallelSize=1,autoscaling.enabled=false",
        "workers.device=cpu,workers.pods=1,workers.perPod=1",
        "flags.max-model-len=256,flags.kv-cache-memory-bytes=16M",
    )
    cells = [start_cell(node, manifests, index) for index in range(2)]
    answers = []
    for coordinator, (worker,) in cells:
        for pod in [coordinator, worker]:
            pod.await_probe("liveness")
            pod.await_probe("readiness")
        assert node.run_pod(manifests, manifests.pod("test")).process.exit_code() == 0
        answer = ask(
            node,
            manifests,
            "POST",
            "/v1/chat/completions",
            json=CHAT | {"model": "costs $(HF_TOKEN) or $$5", "seed": 1},
            headers={"Authorization": "Bearer second"},
            scheme="https",
            verify=certificate,
        )
        assert answer.status_code == 200, answer.text
        answers.append(answer.json()["choices"])
        coordinator.process.popen.kill()
        coordinator.process.exit_code()
        worker.await_probe("readiness", 503)
        worker.await_probe("liveness")
    assert answers[0] == answers[1]


def test_the_chart_s_test_fails_while_no_replica_serves(node, checkpoint):
    node.claims = {"models": checkpoint}
    volume = "model=/models,storage.models.persistentVolumeClaim.claimName=models"
    manifests = render("cpu", volume, "requireApiKey=false")
    node.run_pod(manifests, manifests.pod("coordinator")).await_probe("liveness")
    test = node.run_pod(manifests, manifests.pod("test")).process
    assert test.exit_code() == 1
    assert "bench" in test.log()


@pytest.mark.parametrize("name", [name for name in VALUES if name != "cpu"])
def test_the_binary_takes_the_flags_for_gpus(node, name, tmp_path):
    """A wrong flag exits with 2 before a port opens. What comes later needs a model and GPUs."""
    own_secrets(node, tmp_path)
    node.claims = {"models": tmp_path, "cache": tmp_path}
    manifests = render(name, "env[0].name=HF_HUB_OFFLINE,env[0].value=YES")
    coordinator = node.run_pod(manifests, manifests.pod("coordinator"))
    assert coordinator.process.logged(f"listening http={coordinator.address}:8000")
    host = flags_of(manifests.pod("worker"))["coordinator"].partition(":")[0]
    worker = node.run_pod(manifests, manifests.pod("worker"), {host: coordinator.address})
    assert worker.process.logged(f"at http://{worker.address}:8000")


def test_the_schema_offers_every_flag_that_the_chart_does_not_set():
    schema = json.loads((CHART / "values.schema.json").read_text())
    offered = set(schema["properties"]["flags"]["properties"])
    taken = flags_taken_by("coordinator")
    withheld = {"help", "config", "api-key", "ssl-ca-certs", "enable-expert-parallel"}
    withheld |= {flag for flag in taken if flag.startswith("cluster-")}
    own = set(flags_of(render("everything").pod("coordinator"))) - offered
    assert offered == taken - withheld - own


@pytest.mark.parametrize(
    ("name", "config", "hardware", "replicas"),
    [
        ("cpu", None, "2x2xcpu:2G", 2),
        ("one-node", "llama-3.1-70b", "2x4xH100", 2),
        ("two-nodes", "qwen3-30b-a3b", "2x8xH100", 1),
    ],
)
def test_each_example_s_layout_fits(tmp_path, name, config, hardware, replicas):
    """To the coordinator, each pod is a host."""
    assert len(EXAMPLES) == 3
    shape = {"num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536}
    shape |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
    smol = {"model_type": "llama", "max_position_embeddings": 8192, "torch_dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps(smol | shape | {"tie_word_embeddings": True}))

    manifests = render(name)
    pods = manifests.deployments("worker")[0]["spec"]["replicas"]
    assert hardware.startswith(f"{pods}x{flags_of(manifests.pod('worker'))['count']}x")
    flags = flags_of(manifests.pod("coordinator")) | {"data-parallel-size": replicas}
    words = [f"--{flag}={flags[flag]}" for flag in flags.keys() & flags_taken_by("plan")]
    model = CONFIGS / config if config else tmp_path
    plan = json.loads(lockstep("plan", model, f"--hardware={hardware}", "--json", *words))
    assert len(plan["replicas"]) == replicas
    assert sum(len(replica["ranks"]) for replica in plan["replicas"]) == pods * int(hardware[2])
