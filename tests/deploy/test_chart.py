"""What the chart renders, and what it refuses."""

import base64
import json
import re

import pytest
import yaml
from chart import (
    CELL,
    CHART,
    COMPONENT,
    ROOT,
    VALUES,
    container_of,
    flags_of,
    helm,
    port_of,
    render,
    run_helm,
    selects,
    values_of,
)
from prometheus_server import ALERTS, DASHBOARD, promtool

EVERY_PORT = {8000, 8001, 8002, 40000}  # ours, and one such as ranks choose


@pytest.mark.parametrize("name", [None, *VALUES])
def test_lint_passes(name):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, *values_of(name) if name else [])


def test_the_chart_has_the_version_of_the_project():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert f"lockstep VERSION {chart['appVersion']} " in (ROOT / "CMakeLists.txt").read_text()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("cpu", "image=", "image is required"),
        ("cpu", "model=", "model is required"),
        ("cpu", "model=./folder", "must be a Hugging Face id"),
        ("cpu", "model=/models/a", "storage.models names no volume"),
        ("cpu", "worker.pods=2", "'worker' not allowed"),
        ("cpu", "workers.rdma.resource=a", "'resource' not allowed"),
        ("cpu", "flags.max-model-length=1", "'max-model-length' not allowed"),
        ("cpu", "flags.api-key=secret", "'api-key' not allowed"),
        ("cpu", "flags.quantization=awq", "q8_0"),
        ("cpu", "cells=0", "cells"),
        ("cpu", "workers.maxEvicted=0", "maxEvicted"),
        ("cpu", "storage.cache.claimName=a", "claimName"),
        ("cpu", "expertParallelSize=3", "the larger must be a multiple of the smaller"),
        ("cpu", "workers.perPod=3", "a divisor or a multiple of that, not 3"),
        ("cpu", "flags.transport=nccl", "needs GPUs"),
        ("cpu", "env[0].name=HF_TOKEN,env[0].value=secret", "put it in a Secret"),
        ("cpu", "podLabels.lockstep/cell=a", "by which the chart selects"),
        ("cpu", "autoscaling.enabled=true", "needs monitoring.serviceMonitor"),
        ("one-node", "workers.sharedMemory=64Mi", "NCCL needs 1Gi"),
        ("one-node", r"workers.resources.limits.nvidia\.com/gpu=8", "perPod sets the number"),
        ("two-nodes", "workers.pods=1", "it needs 2 pods, and workers.pods is 1"),
        ("two-nodes", "tensorParallelSize=256", "at most 128 workers"),
        ("two-nodes", "flags.transport=peer", "workers of one pod"),
        ("everything", "autoscaling.maxPods=7", "must be multiples"),
        ("everything", "autoscaling.maxPods=4", "must be above workers.pods"),
        ("everything", "requireApiKey=false", "requireApiKey is false"),
    ],
)
def test_typos_and_impossible_layouts_are_refused(name, settings, message):
    result = run_helm("template", "demo", CHART, *values_of(name, settings))
    assert result.returncode != 0
    assert message in result.stderr


def identities(pods):
    return [(pod["metadata"]["labels"].get(CELL), container_of(pod)["name"]) for pod in pods]


def test_selectors_and_ports_agree_with_the_pods():
    manifests, cells = render("everything"), ["demo-lockstep-0", "demo-lockstep-1"]
    for kind in ["Deployment", "Service", "NetworkPolicy", "PodDisruptionBudget"]:
        assert manifests.all(kind)
        for each in manifests.all(kind):
            pods = manifests.pods(each["spec"].get("selector") or each["spec"]["podSelector"])
            name, labels = each["metadata"]["name"], each["metadata"]["labels"]
            component = "worker" if name.endswith("worker") else "coordinator"
            own_cells = [labels[CELL]] if CELL in labels else cells
            assert identities(pods) == [(cell, component) for cell in own_cells], name
            for port in each["spec"].get("ports", []):
                assert {port_of(pod, port["targetPort"]) for pod in pods} == {port["port"]}

    for component, names in {
        "coordinator": ["http", "grpc", "cluster"],
        "worker": ["http"],
    }.items():
        pod = manifests.pod(component)
        for name in names:
            flag = "port" if name == "http" else f"{name}-port"
            assert int(flags_of(pod)[flag]) == port_of(pod, name)


def test_workers_find_the_coordinator_of_their_own_cell_before_it_is_ready():
    manifests = render("everything")
    workers = manifests.pods({COMPONENT: "worker"})
    for worker in workers:
        name, port = flags_of(worker)["coordinator"].split(".serving.svc:")
        service = manifests.named("Service", name)["spec"]
        assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
        (coordinator,) = manifests.pods(service["selector"])
        assert flags_of(coordinator)["cluster-port"] == port
        assert flags_of(coordinator)["cluster-name"] == flags_of(worker)["cluster-name"]
    assert len({flags_of(worker)["cluster-name"] for worker in workers}) == 2


def open_ports(manifests, source, target):
    """Those of the pod `target` that the policies open to a pod with the labels `source`."""
    ports = set()
    for policy in manifests.all("NetworkPolicy"):
        if not selects(policy["spec"]["podSelector"], target["metadata"]["labels"]):
            continue
        for rule in policy["spec"]["ingress"]:
            peers = rule.get("from")
            if not peers or any(selects(peer["podSelector"], source) for peer in peers):
                ports |= {each["port"] for each in rule.get("ports", [])} or EVERY_PORT
    return ports


def test_only_a_cell_s_own_workers_reach_its_cluster_and_data_ports():
    manifests = render("everything")
    coordinator, worker = manifests.pod("coordinator"), manifests.pod("worker")
    own, foreign = (pod["metadata"]["labels"] for pod in manifests.pods({COMPONENT: "worker"}))
    other_release = render("everything", release="other").pod("worker")["metadata"]["labels"]
    for source, to_coordinator, to_worker in [
        (own, {8002}, EVERY_PORT),
        (foreign, set(), set()),
        (other_release, set(), set()),
        ({"role": "stranger"}, set(), set()),
        ({"role": "client"}, {8000, 8001}, {8000}),
        (manifests.pod("test")["metadata"]["labels"], {8000, 8001}, {8000}),
    ]:
        assert open_ports(manifests, source, coordinator) == to_coordinator, source
        assert open_ports(manifests, source, worker) == to_worker, source

    default = render("cpu")
    assert open_ports(default, {}, default.pod("coordinator")) == {8000, 8001}
    assert open_ports(default, {}, default.pod("worker")) == {8000}


@pytest.mark.parametrize("name", VALUES)
def test_workers_get_more_than_the_default_shared_memory(name):
    pod = render(name).pod("worker")
    mounts = {each["mountPath"]: each["name"] for each in container_of(pod)["volumeMounts"]}
    (volume,) = (each for each in pod["spec"]["volumes"] if each["name"] == mounts["/dev/shm"])
    assert volume["emptyDir"]["medium"] == "Memory"
    assert int(volume["emptyDir"]["sizeLimit"].removesuffix("Gi")) >= 1


def test_a_pod_has_a_gpu_for_each_worker_and_its_rdma_devices():
    pod = render("everything").pod("worker")
    limits = {"nvidia.com/gpu": 4, "rdma/hca_shared_devices_a": 1, "memory": "256Gi"}
    assert container_of(pod)["resources"]["limits"] == limits
    assert flags_of(pod)["count"] == "4"
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "first-rail,second-rail"
    assert [each["key"] for each in pod["spec"]["tolerations"]] == ["reserved", "nvidia.com/gpu"]
    assert "nvidia.com/gpu" not in json.dumps(render("cpu").objects)


def test_secrets_stay_in_secrets():
    manifests = render("cpu")
    values = [value for each in manifests.all("Secret") for value in each["data"].values()]
    assert len(set(values)) == 2
    others = json.dumps([each for each in manifests.objects if each["kind"] != "Secret"])
    for value in values:
        assert value not in others and base64.b64decode(value).decode() not in others
    assert render("everything").all("Secret") == []
    assert not re.search("own-keys|certificate", json.dumps(render("everything").pod("worker")))


def cluster_name(*settings):
    manifests = render("everything", *settings)
    (name,) = {flags_of(manifests.pod(each))["cluster-name"] for each in ["coordinator", "worker"]}
    return name


@pytest.mark.parametrize(
    "setting",
    ["image=b:2", "flags.max-num-seqs=8", "workers.sharedMemory=2Gi", "podAnnotations.again=a"],
)
def test_a_change_to_either_pod_rolls_both(setting):
    assert cluster_name(setting) != cluster_name()


def test_scaling_rolls_nothing():
    scaled = render("everything", "workers.pods=6,cells=3,workers.surge=false")
    for component in ["coordinator", "worker"]:
        assert scaled.pod(component) == render("everything").pod(component)


@pytest.mark.parametrize(
    ("name", "surge", "unavailable"), [("cpu", "100%", 0), ("one-node", 0, 1), ("two-nodes", 0, 2)]
)
def test_an_upgrade_has_room_for_a_whole_replica_and_time_to_drain(name, surge, unavailable):
    manifests = render(name)
    (workers,) = manifests.deployments("worker")
    rolling = workers["spec"]["strategy"]["rollingUpdate"]
    assert rolling == {"maxSurge": surge, "maxUnavailable": unavailable}
    pods = [manifests.pod("coordinator"), manifests.pod("worker")]
    delays = [int(flags_of(pod)["drain-delay"]) for pod in pods]
    probe = container_of(pods[0])["readinessProbe"]
    assert 2 * probe["periodSeconds"] * probe["failureThreshold"] < delays[0] <= delays[1]
    for pod, delay in zip(pods, delays, strict=True):
        assert pod["spec"]["terminationGracePeriodSeconds"] == delay + 600


def test_long_release_names_stay_valid_and_apart():
    names = [
        {each["metadata"]["name"] for each in render("cpu", "cells=16", release=release).objects}
        for release in ["a" * 53, "a" * 52 + "b"]
    ]
    assert max(map(len, names[0])) == 63
    assert not names[0] & names[1]


def test_monitoring_covers_every_pod_with_the_shipped_rules_and_dashboard():
    manifests, scraped = render("everything"), []
    for monitor in manifests.all("ServiceMonitor"):
        (endpoint,) = monitor["spec"]["endpoints"]
        for service in manifests.all("Service"):
            if selects(monitor["spec"]["selector"], service["metadata"]["labels"]):
                assert monitor["spec"]["jobLabel"] in service["metadata"]["labels"]
                assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
                (pod,) = manifests.pods(service["spec"]["selector"])
                assert (endpoint.get("scheme") == "https") == ("ssl-certfile" in flags_of(pod))
                scraped.append(pod)
    assert sorted(identities(scraped)) == sorted(identities(manifests.pods()[:-1]))
    alerts = manifests.named("PrometheusRule", "demo-lockstep-alerts")
    assert alerts["spec"] == yaml.safe_load(ALERTS.read_text())
    (dashboard,) = manifests.all("ConfigMap")
    assert dashboard["data"]["lockstep.json"] == DASHBOARD.read_text()
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    for each in manifests.all("ServiceMonitor") + manifests.all("PrometheusRule"):
        assert each["metadata"]["labels"]["release"] == "monitoring"


@pytest.mark.parametrize(
    ("settings", "step", "wanted"),
    [("workers.perPod=4", 2, [6, 2]), ("workers.perPod=16", 1, [2, 1])],
)
def test_autoscaling_asks_for_whole_replicas_in_each_cell(tmp_path, settings, step, wanted):
    """A replica has 8 workers and is for 100 sequences. The cells have 201 and 100."""
    manifests = render("everything", settings)
    rules = manifests.named("PrometheusRule", "demo-lockstep-autoscaling")["spec"]
    series, samples = [], []
    scalers = manifests.all("HorizontalPodAutoscaler")
    for scaler, waiting, pods in zip(scalers, [101, 0], wanted, strict=True):
        spec = scaler["spec"]
        assert (
            "replicas" not in manifests.named("Deployment", spec["scaleTargetRef"]["name"])["spec"]
        )
        for direction in spec["behavior"].values():
            assert [policy["value"] for policy in direction["policies"]] == [step]
        (metric,) = (each["object"] for each in spec["metrics"])
        assert metric["target"] == {"type": "AverageValue", "averageValue": "1"}
        service = manifests.named("Service", metric["describedObject"]["name"])["metadata"]
        assert service["labels"][CELL] == scaler["metadata"]["labels"][CELL]
        labels = f'{{namespace="serving", service="{service["name"]}"}}'
        for gauge, value in {"waiting": waiting, "running": 100}.items():
            series.append(
                {"series": f"lockstep_sequences_{gauge}{labels}", "values": f"{value}+0x9"}
            )
        samples.append({"labels": metric["metric"]["name"] + labels, "value": pods})
    check = {"expr": metric["metric"]["name"], "eval_time": "2m", "exp_samples": samples}
    test = {"interval": "15s", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "rules").write_text(json.dumps(rules))
    (tmp_path / "test").write_text(json.dumps({"rule_files": ["rules"], "tests": [test]}))
    result = promtool("test", "rules", tmp_path / "test")
    assert result.returncode == 0, result.stdout + result.stderr
