"""Runs Helm on the chart, and reads what it renders."""

import functools
import os
import subprocess
from pathlib import Path

import yaml
from prometheus_server import program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm"
IMAGE = "registry.example/lockstep:1"
EXAMPLES = {path.stem: path for path in sorted((CHART / "examples").glob("*.yaml"))}
VALUES = EXAMPLES | {"everything": Path(__file__).parent / "everything.yaml"}
CELL = "lockstep/cell"
COMPONENT = "app.kubernetes.io/component"


def run_helm(*words, kubeconfig=os.devnull):
    """Knows of no cluster but that of `kubeconfig`, whatever the user has configured."""
    environment = {
        "HOME": "/nonexistent",
        "KUBECONFIG": str(kubeconfig),
        "KUBECACHEDIR": os.devnull,
    }
    command = [program("helm"), *map(str, words)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def helm(*words, **options):
    result = run_helm(*words, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def values_of(name, *settings):
    """Helm's flags for one of VALUES, with each of `settings` as for --set."""
    return ["-f", VALUES[name], f"--set=image={IMAGE}", *(f"--set={each}" for each in settings)]


def selects(selector, labels):
    return selector.get("matchLabels", selector).items() <= labels.items()


def container_of(pod):
    (container,) = pod["spec"]["containers"]
    return container


def flags_of(pod):
    words = container_of(pod)["args"]
    return dict(word[2:].split("=", 1) for word in words if word.startswith("--"))


def port_of(pod, name):
    return {port["name"]: port["containerPort"] for port in container_of(pod)["ports"]}[name]


class Manifests:
    def __init__(self, text):
        self.objects = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def named(self, kind, name):
        (found,) = (each for each in self.all(kind) if each["metadata"]["name"] == name)
        return found

    def deployments(self, component):
        found = self.all("Deployment")
        return [each for each in found if each["metadata"]["labels"][COMPONENT] == component]

    def pods(self, selector=None):
        """The Deployments' templates and the test's pod, as far as they match."""
        pods = [each["spec"]["template"] for each in self.all("Deployment")] + self.all("Pod")
        return [pod for pod in pods if selects(selector or {}, pod["metadata"]["labels"])]

    def pod(self, component):
        """Of the first cell."""
        return self.pods({COMPONENT: component})[0]


@functools.cache
def render(name, *settings, release="demo"):
    return Manifests(helm("template", release, CHART, "-n", "serving", *values_of(name, *settings)))
