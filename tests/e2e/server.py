"""Runs `lockstep serve` for a test, and talks to it over HTTP."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import requests

START_SECONDS = 300
REQUEST_SECONDS = 600
LISTENING = re.compile(r'listening http=(\S+) grpc=(\S+) cluster=([^\s"]+)')

# Small, so that many servers can share one GPU. A test's own flags replace these.
DEFAULT_FLAGS = {
    "--port": 0,
    "--grpc-port": 0,
    "--cluster-port": 0,
    "--kv-cache-memory-bytes": 128 << 20,
    "--served-model-name": "model",
}


def lockstep_binary():
    return Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve() / "lockstep"


def status_at(grpc, *flags):
    """What `lockstep status --json` prints."""
    words = [lockstep_binary(), "status", "--json", "--address", grpc, *flags]
    return json.loads(subprocess.check_output(words))


def chunks_of(response):
    """Yields the chunks of a streamed completion."""
    with response:
        assert response.status_code == 200, response.text
        for line in response.iter_lines(chunk_size=None):
            if line.startswith(b"data: {"):
                yield json.loads(line.removeprefix(b"data: "))


class Server:
    """A ready server, stopped by `stop()` or at the end of a `with` block.

    `http`, `grpc` and `cluster` are HOST:PORT. Flags are separate words: "--max-num-seqs", 4.
    """

    def __init__(self, model, *flags, device="cpu"):
        flags = [str(flag) for flag in flags]
        for name, value in {**DEFAULT_FLAGS, "--device": device}.items():
            if name not in flags:
                flags += [name, str(value)]
        self.name = flags[flags.index("--served-model-name") + 1]
        self._log = tempfile.NamedTemporaryFile("ab", prefix="lockstep-", suffix=".log")
        self.process = subprocess.Popen(
            [lockstep_binary(), "serve", model, *flags],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        try:
            self.http, self.grpc, self.cluster = self._await(self._addresses, "listen")
            self.url = f"http://{self.http}"
            self._await(lambda: self.get("/health").status_code == 200, "become ready")
        except BaseException:
            self.stop()
            raise

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.log())
        self.stop()

    def stop(self):
        """Returns the exit status. Stopping twice does no harm."""
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
        if not self._log.closed:
            self._last_log = self.log()
            self._log.close()
        return self.process.wait()

    def log(self):
        if self._log.closed:
            return self._last_log
        return Path(self._log.name).read_text(errors="replace")

    def get(self, path, **options):
        return self._request("GET", path, **options)

    def post(self, path, body, **options):
        return self._request("POST", path, json=body, **options)

    def complete(self, prompt, **fields):
        """The body of a completion that must succeed."""
        return self._answer("/v1/completions", prompt=prompt, **fields)

    def chat(self, messages, **fields):
        """The same for chat. A string stands for one message from the user."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._answer("/v1/chat/completions", messages=messages, **fields)

    def stream(self, body):
        return chunks_of(self.post("/v1/completions", body | {"stream": True}, stream=True))

    def status(self):
        return status_at(self.grpc)

    def weight_bytes(self):
        """Of the first worker, to the two decimals of its log."""
        size, unit = re.search(r"(\S+) (.)iB of weights", self.log()).groups()
        return float(size) * 1024 ** " KMG".index(unit)

    def metrics(self):
        """Each series by its name and labels, as /metrics spells them."""
        lines = self.get("/metrics").text.splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {series: float(value) for series, value in pairs}

    def series(self):
        """Their names and labels, once the workers' own, which lag a little, show them serving."""
        deadline = time.monotonic() + REQUEST_SECONDS
        while True:
            now = self.metrics()
            serving = sum(
                v for name, v in now.items() if name.startswith("lockstep_worker_serving")
            )
            if serving == now["lockstep_workers"] - now["lockstep_workers_spare"]:
                return set(now)
            assert time.monotonic() < deadline, f"only {serving} workers say that they serve"
            time.sleep(0.01)

    def metric(self, name):
        """The sum of a metric over its labels."""
        values = [v for series, v in self.metrics().items() if series.split("{")[0] == name]
        assert values, f"/metrics has no {name}"
        return sum(values)

    def await_metric(self, name, wanted, seconds=REQUEST_SECONDS):
        deadline = time.monotonic() + seconds
        while not wanted(value := self.metric(name)):
            assert time.monotonic() < deadline, f"{name} stays at {value}"
            time.sleep(0.01)

    def await_idle(self):
        for gauge in ["requests_open", "sequences_running", "sequences_waiting", "kv_pages_in_use"]:
            self.await_metric(f"lockstep_{gauge}", lambda value: value == 0)

    def _request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # a proxy of the environment cannot reach this host's ports
            options.setdefault("timeout", REQUEST_SECONDS)
            return session.request(method, self.url + path, **options)

    def _answer(self, path, **fields):
        response = self.post(path, {"model": self.name, **fields})
        assert response.status_code == 200, f"{response.text}\n{self.log()}"
        return response.json()

    def _addresses(self):
        match = LISTENING.search(self.log().rpartition("\n")[0])
        return match and match.groups()

    def _await(self, probe, goal):
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if found := probe():
                    return found
            except requests.ConnectionError:
                pass  # it is exiting, and its log says why
            time.sleep(0.02)
        raise RuntimeError(f"the server did not {goal} (exit {self.process.poll()}):\n{self.log()}")
