"""Starts containers' commands as local processes, doing what a kubelet would for a pod.

Each gets a loopback address of its own in place of 0.0.0.0, so ports stay as they were rendered.
Mount paths become folders, and the names of Services become their pods' addresses.
"""

import base64
import itertools
import os
import random
import re
from dataclasses import dataclass

import requests
from chart import container_of, port_of, selects
from processes import Process, wait_until
from server import REQUEST_SECONDS, lockstep_binary


def expand(word, variables):
    """Kubernetes's rule: $$ is $, and $(NAME) is the variable's value if there is one."""

    def value(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", value, word)


def service_links(services):
    """The variables that a pod gets for the Services of its namespace."""
    variables = {}
    for service in services:
        if service["spec"].get("clusterIP") == "None":
            continue
        name, address = service["metadata"]["name"].upper().replace("-", "_"), "127.0.0.1"
        ports = {port["name"].upper(): port["port"] for port in service["spec"]["ports"]}
        first = next(iter(ports.values()))
        variables[f"{name}_SERVICE_HOST"] = address
        variables[f"{name}_SERVICE_PORT"] = str(first)
        variables[f"{name}_PORT"] = f"tcp://{address}:{first}"
        for label, port in ports.items():
            variables[f"{name}_SERVICE_PORT_{label}"] = str(port)
            variables[f"{name}_PORT_{port}_TCP"] = f"tcp://{address}:{port}"
    return variables


@dataclass
class LocalContainer:
    process: Process
    address: str
    pod: dict | None = None

    def request(self, method, port, path, scheme="http", **options):
        with requests.Session() as session:
            session.trust_env = False
            url = f"{scheme}://{self.address}:{port}{path}"
            return session.request(method, url, timeout=REQUEST_SECONDS, **options)

    def await_status(self, status, port, path, **options):
        def probe():
            assert self.process.popen.poll() is None, self.process.log()
            try:
                return self.request("GET", port, path, **options).status_code == status
            except requests.ConnectionError:
                return False

        wait_until(probe, lambda: f"{path} never gave {status}:\n{self.process.log()}")

    def await_probe(self, kind, status=200):
        """As a kubelet does, it sends no key and trusts any certificate."""
        get = container_of(self.pod)[f"{kind}Probe"]["httpGet"]
        port = port_of(self.pod, get["port"])
        self.await_status(status, port, get["path"], scheme=get["scheme"].lower(), verify=False)


class LocalNode:
    def __init__(self, folder):
        self.folder, self.containers = folder, []
        self.secrets = {}  # name: {key: text}
        self.claims = {}  # name: folder
        self.network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        self.addresses = (f"{self.network}.{host}" for host in itertools.count(2))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for container in self.containers:
            container.process.popen.kill()
            container.process.popen.wait()
            print(container.process.log())

    def run(self, command, variables, places):
        """With only those variables. `places` says what stands for each path and host."""
        address = next(self.addresses)
        places = places | {"0.0.0.0": address}
        place = re.compile(rf"(?<![^=])({'|'.join(map(re.escape, places))})(?![^:/])")

        def moved(text):
            return place.sub(lambda match: str(places[match[1]]), text)

        words = [f"PATH={lockstep_binary().parent}:{os.defpath}"]
        words += [f"{name}={moved(value)}" for name, value in variables.items()]
        words += map(moved, command)
        process = Process(self.folder / f"{address}.log", "-i", *words, binary="env")
        self.containers.append(LocalContainer(process, address))
        return self.containers[-1]

    def run_pod(self, manifests, pod, hosts=None):
        container = container_of(pod)
        for secret in manifests.all("Secret"):
            data = {key: base64.b64decode(text).decode() for key, text in secret["data"].items()}
            self.secrets.setdefault(secret["metadata"]["name"], data)
        # The chart turns these off, but they must do no harm where they are on.
        variables = service_links(manifests.all("Service"))
        for variable in container["env"]:
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                variables[variable["name"]] = self.secrets[reference["name"]][reference["key"]]
            elif "value" in variable:
                variables[variable["name"]] = expand(variable["value"], variables)
        command = [expand(word, variables) for word in container["command"] + container["args"]]

        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"] or []}
        mounts = container["volumeMounts"] or []
        places = {each["mountPath"]: self._mount(volumes[each["name"]]) for each in mounts}
        for service in manifests.all("Service"):
            if running := self.behind(service):
                places["{name}.{namespace}.svc".format(**service["metadata"])] = running[0].address
        started = self.run(command, variables, places | (hosts or {}))
        started.pod = pod
        return started

    def behind(self, service):
        selector = service["spec"]["selector"]
        pods = [each for each in self.containers if each.process.popen.poll() is None]
        return [each for each in pods if selects(selector, each.pod["metadata"]["labels"])]

    def _mount(self, volume):
        if claim := volume.get("persistentVolumeClaim"):
            return self.claims[claim["claimName"]]
        folder = self.folder / f"{len(self.containers)}-{volume['name']}"
        folder.mkdir()
        if "emptyDir" not in volume:
            secret = self.secrets[volume["secret"]["secretName"]]
            for item in volume["secret"]["items"]:
                (folder / item["path"]).write_text(secret[item["key"]])
        return folder
