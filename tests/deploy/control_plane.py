"""etcd, kube-apiserver and a few controllers, on loopback. With no kubelet, pods never start."""

import json
import secrets
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import requests
import yaml
from processes import Process, wait_until
from prometheus_server import program


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def write_certificate(folder, subject_name):
    """One that is its own authority, and its key."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    words = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=test", "-newkey", "rsa:2048"]
    words += ["-addext", f"subjectAltName={subject_name}", "-out", certificate, "-keyout", key]
    subprocess.run(words, check=True, capture_output=True)
    return certificate, key


class ControlPlane:
    def __init__(self, folder, port, certificate):
        self.url, self.token = f"https://127.0.0.1:{port}", secrets.token_hex()
        self.kubeconfig = folder / "kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(certificate)
        self.session.headers["Authorization"] = f"Bearer {self.token}"

    def request(self, method, path, **options):
        return self.session.request(method, self.url + path, timeout=120, **options)

    def call(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.ok, response.text
        return response.json()

    def create(self, path, name, **fields):
        return self.call("POST", path, json={"metadata": {"name": name}} | fields)

    def patch(self, path, body):
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.call("PATCH", path, json=body, headers=headers)

    def items(self, path, **parameters):
        return self.call("GET", path, params=parameters)["items"]

    def answers(self, path):
        try:
            return self.request("GET", path).ok
        except requests.ConnectionError:
            return False


@contextmanager
def control_plane(folder):
    names = ["etcd", "kube-apiserver", "kube-controller-manager"]
    programs = {name: program(name) for name in names}
    client, peer, secure = free_ports(3)
    certificate, key = write_certificate(folder, "IP:127.0.0.1")
    plane = ControlPlane(folder, secure, certificate)
    (folder / "tokens").write_text(f"{plane.token},test,1,system:masters\n")
    started = []

    def start(name, flags):
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        started.append(Process(folder / f"{name}.log", *words, binary=programs[name]))

    def await_path(path):
        def logs():
            return "\n".join(process.log()[-4000:] for process in started)

        def probe():
            assert all(process.popen.poll() is None for process in started), logs()
            return plane.answers(path)

        wait_until(probe, logs)

    try:
        etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        start(
            "etcd",
            {
                "data-dir": folder / "etcd",
                "listen-client-urls": etcd,
                "advertise-client-urls": etcd,
                "listen-peer-urls": peers,
                "initial-advertise-peer-urls": peers,
                "initial-cluster": f"default={peers}",
            },
        )
        start(
            "kube-apiserver",
            {
                "etcd-servers": etcd,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": secure,
                "tls-cert-file": certificate,
                "tls-private-key-file": key,
                "token-auth-file": folder / "tokens",
                "authorization-mode": "RBAC",
                "endpoint-reconciler-type": "none",
                "service-cluster-ip-range": "192.0.2.0/24",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
                "service-account-issuer": plane.url,
            },
        )
        await_path("/readyz")
        start(
            "kube-controller-manager",
            {
                "kubeconfig": plane.kubeconfig,
                "secure-port": 0,
                "leader-elect": "false",
                "controllers": "deployment,replicaset,disruption,serviceaccount",
            },
        )
        for kind in yaml.safe_load_all(
            (Path(__file__).parent / "monitoring_crds.yaml").read_text()
        ):
            plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=kind)
            await_path(f"/apis/monitoring.coreos.com/v1/{kind['spec']['names']['plural']}")
        await_path("/api/v1/namespaces/default/serviceaccounts/default")
        yield plane
    finally:
        for process in reversed(started):
            process.popen.kill()
            process.popen.wait()
