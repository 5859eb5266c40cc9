"""Network namespaces on one bridge, standing for hosts. The machine's own network is untouched."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager

CLONE_NEWNET = 0x40000000
HUB_ADDRESS = "10.0.0.1"


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True, text=True)


def enter(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns failed")


class Network:
    """A hub with the bridge, and `hosts` joined to it by veth pairs."""

    def __init__(self, stack: ExitStack, count):
        self.hub, *self.hosts = (f"lockstep-{os.getpid()}-{i}" for i in range(count + 1))
        for name in (self.hub, *self.hosts):
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
            ip("-n", name, "link", "set", "lo", "up")
        ip("-n", self.hub, "link", "add", "name", "switch", "up", "type", "bridge")
        ip("-n", self.hub, "address", "add", f"{HUB_ADDRESS}/24", "dev", "switch")
        for i, host in enumerate(self.hosts):
            pair = ("type", "veth", "peer", "name", "eth0", "netns", host)
            ip("-n", self.hub, "link", "add", "name", f"port{i}", "master", "switch", "up", *pair)
            ip("-n", host, "address", "add", f"10.0.0.{i + 2}/24", "dev", "eth0")
            ip("-n", host, "link", "set", "eth0", "up")

    def set_link(self, index, state):
        """Takes a host's port of the bridge "down", which drops its packets silently, or "up"."""
        ip("-n", self.hub, "link", "set", f"port{index}", state)

    @contextmanager
    def at_hub(self):
        """The sockets and processes that this thread makes meanwhile belong to the hub."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.hub}") as hub:
            enter(hub)
            try:
                yield
            finally:
                enter(home)
