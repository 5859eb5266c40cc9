"""The chart against a real API server and its controllers."""

import pytest
from chart import CHART, COMPONENT, IMAGE, VALUES, Manifests, container_of, helm, values_of
from control_plane import control_plane
from processes import wait_until


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as started:
        started.create("/apis/scheduling.k8s.io/v1/priorityclasses", "serving", value=1)
        started.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
        yield started


class Release:
    """Installed in a new namespace, which enforces the `restricted` level of Pod Security."""

    def __init__(self, plane, namespace, values):
        self.plane, self.namespace = plane, namespace
        self.path = f"/api/v1/namespaces/{namespace}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        plane.create(
            "/api/v1/namespaces", namespace, metadata={"name": namespace, "labels": labels}
        )
        plane.create(f"{self.path}/serviceaccounts", "serving")
        wait_until(lambda: plane.answers(f"{self.path}/serviceaccounts/default"), str)
        self.notes = self.helm("install", "demo", CHART, *values_of(values))

    def helm(self, *words):
        return helm(*words, "-n", self.namespace, kubeconfig=self.plane.kubeconfig)

    def list(self, group, plural):
        return self.plane.items(f"/apis/{group}/v1/namespaces/{self.namespace}/{plural}")

    def secrets(self):
        found = self.plane.items(f"{self.path}/secrets", fieldSelector="type=Opaque")
        return {each["metadata"]["name"]: each["data"] for each in found}

    def templates(self):
        return [each["spec"]["template"] for each in self.list("apps", "deployments")]

    def pods(self, component):
        found = self.plane.items(f"{self.path}/pods", labelSelector=f"{COMPONENT}={component}")
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def try_pod(self, pod):
        body = {"metadata": pod["metadata"] | {"name": "trial"}, "spec": pod["spec"]}
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        return self.plane.request("POST", f"{self.path}/pods", json=body, params=query)

    def report(self, pod, ready):
        """Says of a pod what its kubelet would."""
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        self.plane.patch(f"{self.path}/pods/{pod['metadata']['name']}/status", {"status": status})

    def evict(self, pod):
        name = pod["metadata"]["name"]
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return self.plane.request("POST", f"{self.path}/pods/{name}/eviction", json=body).ok

    def run(self, component, count):
        """Has that many pods ready, and known to their disruption budget."""

        def budget():
            budgets = self.list("policy", "poddisruptionbudgets")
            return next(b["status"] for b in budgets if b["metadata"]["name"].endswith(component))

        wait_until(lambda: len(self.pods(component)) == count, lambda: self.pods(component))
        pods = self.pods(component)
        for pod in pods:
            self.report(pod, True)
        wait_until(lambda: budget()["currentHealthy"] == budget()["expectedPods"] == count, budget)
        return pods


@pytest.mark.parametrize("name", VALUES)
def test_it_installs_and_upgrades_with_restricted_pods(plane, name):
    release = Release(plane, name, name)
    assert f"://demo-lockstep.{name}.svc:8000" in release.notes
    assert ("an upgrade may stop serving" in release.notes) == (name == "two-nodes")
    templates, secrets = release.templates(), release.secrets()
    assert (len(templates), len(secrets)) == ((4, 0) if name == "everything" else (2, 2))

    for pod in templates + Manifests(release.helm("get", "hooks", "demo")).all("Pod"):
        answer = release.try_pod(pod)
        assert answer.status_code == 201, answer.text
        assert container_of(pod)["securityContext"]["readOnlyRootFilesystem"]
        assert pod["spec"]["enableServiceLinks"] is False
    del container_of(pod)["securityContext"]
    assert "violates PodSecurity" in release.try_pod(pod).text

    release.helm("upgrade", "demo", CHART, "--reuse-values", f"--set=image={IMAGE}.1")
    assert {container_of(pod)["image"] for pod in release.templates()} == {f"{IMAGE}.1"}
    assert release.secrets() == secrets


def test_an_upgrade_that_only_scales_restarts_nothing(plane):
    release = Release(plane, "scaled", "cpu")
    templates = release.templates()
    release.run("worker", 2)
    release.helm("upgrade", "demo", CHART, *values_of("cpu", "workers.pods=3"))
    assert release.templates() == templates
    release.run("worker", 3)


def test_a_drain_of_the_only_node_ends(plane):
    release = Release(plane, "drained", "one-node")
    for pod in release.run("worker", 2) + release.run("coordinator", 1):
        wait_until(lambda pod=pod: release.evict(pod), lambda: "the budget never allowed it")


def test_a_drain_spares_the_last_replica_but_not_a_pod_that_is_not_ready(plane):
    release = Release(plane, "guarded", "cpu")
    first, second = release.run("worker", 2)
    assert release.evict(first)
    assert not release.evict(second)
    release.report(second, False)
    assert release.evict(second)
