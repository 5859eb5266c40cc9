"""Runs any `lockstep` command for a test, without waiting for it to be ready."""

import ctypes
import os
import re
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from server import LISTENING, REQUEST_SECONDS, START_SECONDS, chunks_of, lockstep_binary, status_at


def wait_until(probe, describe):
    deadline = time.monotonic() + START_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.01)
    return found


def is_running(pid):
    """An orphan that nobody has reaped does not count."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


@contextmanager
def frozen_thread(pid, name):
    """Stops one thread of a child, as a debugger would, and kills the child afterwards."""
    seize, interrupt, any_thread = 0x4206, 0x4207, 0x40000000
    tasks = Path(f"/proc/{pid}/task").iterdir()
    (thread,) = (int(task.name) for task in tasks if (task / "comm").read_text() == f"{name}\n")
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(seize, thread, None, None) != 0:
        pytest.skip(f"cannot trace a thread: {os.strerror(ctypes.get_errno())}")
    try:
        assert libc.ptrace(interrupt, thread, None, None) == 0
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(thread, any_thread)[1]):
            pass


def with_mounts(*mounts):
    """A `launcher` under which a process alone sees what `mount` does with each list of words."""
    script = "".join(f"mount {shlex.join(map(str, words))} && " for words in mounts) + 'exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    trial = subprocess.run([*launcher, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"needs a mount namespace: {trial.stderr.strip()}")
    return launcher


def bits_of(chunks):
    pairs = []
    for chunk in chunks:
        assert "error" not in chunk, chunk
        choice = chunk["choices"][0]
        pairs += zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)
    return pairs


class Process:
    def __init__(self, log_path, *words, env=None, binary=None, launcher=()):
        self._log_path = log_path
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("LOCKSTEP_")}
        with log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                [*launcher, binary or lockstep_binary(), *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=inherited | (env or {}),
                start_new_session=True,
            )

    def log(self):
        return self._log_path.read_text(errors="replace")

    def logged(self, pattern, times=1):
        """Waits for `times` matches in whole lines of the log, and returns the last of them."""

        def probe():
            running = self.popen.poll() is None
            matches = re.findall(pattern, self.log().rpartition("\n")[0])
            assert running or len(matches) >= times, f"exited without {pattern}:\n{self.log()}"
            return matches[times - 1 : times]

        return wait_until(probe, lambda: f"no {pattern} in:\n{self.log()}")[0]

    def exit_code(self):
        return self.popen.wait(START_SECONDS)

    def signal(self, number):
        self.popen.send_signal(number)

    def http_address(self):
        return self.logged(r"(?:listening http=|probes and metrics at http://)(\S+)")

    def request(self, method, path, **options):
        session = requests.Session()
        session.trust_env = False
        url = f"http://{self.http_address()}{path}"
        return session.request(method, url, timeout=REQUEST_SECONDS, **options)

    def health(self):
        return self.request("GET", "/health")

    def await_phase(self, phase):
        """The status of the first answer of /health that names it."""

        def probe():
            answer = self.health()
            return answer.json()["phase"] == phase and answer.status_code

        return wait_until(probe, lambda: f"never {phase}:\n{self.log()}")

    # The rest is for `serve` and `coordinator`.

    def addresses(self):
        return dict(zip(("http", "grpc", "cluster"), self.logged(LISTENING), strict=True))

    def same_ports(self):
        flags = ("--port", "--grpc-port", "--cluster-port")
        ports = (address.rpartition(":")[2] for address in self.addresses().values())
        return [word for pair in zip(flags, ports, strict=True) for word in pair]

    def serving_worker(self, nth=1):
        """The pid of the nth worker to have become ready."""
        return int(self.logged(r"\(pid (\d+) on \S+\) serves replica", nth))

    def status(self, *flags):
        return status_at(self.addresses()["grpc"], *flags)

    def stream(self, body):
        """Sends the request when its first chunk is asked for."""
        body = body | {"stream": True}
        yield from chunks_of(self.request("POST", "/v1/completions", json=body, stream=True))
