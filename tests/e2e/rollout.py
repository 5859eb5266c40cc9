"""Enough of Kubernetes to roll local processes: Deployments, probes and Services.

The arithmetic is that of the Deployment controller's RollingUpdate strategy.
"""

import random
import selectors
import signal
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import requests
from processes import Process, with_mounts


@dataclass(eq=False)
class Pod:
    process: Process
    version: str
    ready_since: float | None = None
    stopped_at: float | None = None

    def alive(self):
        return self.process.popen.poll() is None

    def probe(self):
        try:
            ready = self.process.health().status_code == 200
        except requests.ConnectionError:
            ready = False
        self.ready_since = (self.ready_since or time.monotonic()) if ready else None


@dataclass
class Deployment:
    """create(version) starts a pod's process. `nodes` bounds them, terminating ones included."""

    create: object
    replicas: int
    surge: int
    unavailable: int
    min_ready: float
    nodes: int = 100
    pods: list = field(default_factory=list)

    def active(self):
        return [pod for pod in self.pods if pod.stopped_at is None]

    def available(self):
        latest = time.monotonic() - self.min_ready
        return [pod for pod in self.active() if pod.ready_since and pod.ready_since <= latest]

    def rolled_out(self, version):
        running = [pod.version for pod in self.pods if pod.alive()]
        return running == [version] * self.replicas and len(self.available()) == self.replicas

    def reconcile(self, version):
        for pod in self.active():
            assert pod.alive(), f"a pod exited by itself:\n{pod.process.log()}"
            pod.probe()
        old = [pod for pod in self.active() if pod.version != version]
        new = len(self.active()) - len(old)
        wanted = min(self.replicas, self.replicas + self.surge - len(old))
        if new < wanted and sum(pod.alive() for pod in self.pods) < self.nodes:
            self.pods.append(Pod(self.create(version), version))

        available = self.available()
        least = self.replicas - self.unavailable
        removable = len(old) + sum(pod.version == version for pod in available) - least
        for pod in sorted(old, key=available.__contains__)[: max(removable, 0)]:
            pod.stopped_at = time.monotonic()
            pod.process.signal(signal.SIGTERM)


class Service:
    """Picks among the pods that were ready `lag` seconds ago. It never touches a connection."""

    def __init__(self, deployment, lag):
        self._deployment, self._lag = deployment, lag
        self._changes = deque()
        self.endpoints = []

    def update(self):
        now = time.monotonic()
        ready = [pod.process.addresses() for pod in self._deployment.active() if pod.ready_since]
        self._changes.append((now + self._lag, ready))
        while self._changes[0][0] <= now:
            self.endpoints = self._changes.popleft()[1]

    def pick(self, port):
        endpoints = self.endpoints
        assert endpoints, "the Service has no endpoint"
        host, _, number = random.choice(endpoints)[port].rpartition(":")
        return host, int(number)


class HeadlessService:
    """A name that has several addresses for the processes started under `launcher`."""

    name = "coordinators.test"

    def __init__(self, folder):
        self._hosts, sources = folder / "hosts", folder / "nsswitch.conf"
        self._hosts.touch()
        sources.write_text("hosts: files\n")
        self.launcher = with_mounts(
            ["--bind", self._hosts, "/etc/hosts"], ["--bind", sources, "/etc/nsswitch.conf"]
        )

    def add(self, address):
        with self._hosts.open("a") as hosts:
            hosts.write(f"{address} {self.name}\n")


class Forwarder:
    """A port that joins each connection to pick(), for a client that needs one fixed address."""

    def __init__(self, pick):
        self._pick = pick
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.grpc = "{}:{}".format(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._join, args=(client,), daemon=True).start()

    def _join(self, client):
        with suppress(OSError), client, socket.create_connection(self._pick()) as server:
            with selectors.DefaultSelector() as ends:
                ends.register(client, selectors.EVENT_READ, server)
                ends.register(server, selectors.EVENT_READ, client)
                while True:
                    for end, _ in ends.select():
                        if not (data := end.fileobj.recv(65536)):
                            return
                        end.data.sendall(data)
