"""Starts `lockstep serve`, and measures it with `lockstep bench`."""

import json
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.programs import built_program, last_lines, output_of

MODELS = Path(__file__).parent / "models"
START_SECONDS = 600
DRAIN_SECONDS = 10
LISTENING = re.compile(r"listening http=(\S+) grpc=(\S+) ")
SERVING = re.compile(r"serves replica .*: (\S+) (.)iB of weights, (\S+) (.)iB of cache")
CONTEXT = re.compile(r"serves replica .* a context of (\d+) tokens")


@dataclass(frozen=True)
class Server:
    http: str
    grpc: str
    began: float  # time.monotonic(), before the process was made
    log: Path
    timeout: float  # of each command

    def bench(self, **flags: int) -> dict[str, Any]:
        """The figures of `lockstep bench`; `input_len=8` stands for `--input-len 8`."""
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        figures = self._ask("bench", *words)
        if self.status()["failovers"]:
            raise SystemExit(f"a worker was lost:\n{last_lines(self._log_text())}")
        return figures

    def status(self) -> dict[str, Any]:
        return self._ask("status")

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = json.loads(fetch(self.http, path, body, self.timeout))
        except urllib.error.HTTPError as error:
            raise SystemExit(f"{path} gave {error.code}: {error.read().decode()}") from None
        return answer

    def counters(self) -> Counter[str]:
        """Each series of /metrics that counts, by its name and labels."""
        lines = fetch(self.http, "/metrics").splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if re.match(r"\w+_total\b", line))
        return Counter({series: int(float(value)) for series, value in pairs})

    def weight_and_cache_bytes(self) -> tuple[float, float]:
        """Of the first worker, to the two decimals of its log."""
        found = SERVING.search(self._log_text())
        if not found:
            raise SystemExit("the server's log does not give its weights and cache")
        weights, cache = (float(found[i]) * 1024 ** " KMGT".index(found[i + 1]) for i in (1, 3))
        return weights, cache

    def context(self) -> int:
        """The longest that the first worker serves."""
        found = CONTEXT.search(self._log_text())
        if not found:
            raise SystemExit("the server's log does not give its context")
        return int(found[1])

    def _log_text(self) -> str:
        return self.log.read_text(errors="replace")

    def _ask(self, command: str, *flags: str) -> dict[str, Any]:
        words = [command, "--json", "--address", self.grpc, *flags]
        try:
            output = output_of(built_program("lockstep"), *words, timeout=self.timeout)
        except SystemExit as failure:
            raise SystemExit(f"{failure}\n{last_lines(self._log_text())}") from None
        answer: dict[str, Any] = json.loads(output)
        return answer


def fetch(http: str, path: str, body: object = None, timeout: float = 5) -> str:
    """With a body, it posts that as JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"http://{http}{path}", data, {"Content-Type": "application/json"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=timeout) as response:
        return str(response.read().decode())


def is_ready(http: str) -> bool:
    try:
        fetch(http, "/health")
    except OSError:
        return False
    return True


def await_ready(process: subprocess.Popen[bytes], log: Path, deadline: float) -> tuple[str, str]:
    """Returns the HTTP and gRPC addresses."""
    while process.poll() is None and time.monotonic() < deadline:
        ports = LISTENING.search(log.read_text(errors="replace"))
        if ports and is_ready(ports[1]):
            return ports[1], ports[2]
        time.sleep(0.02)
    raise SystemExit(f"the server did not become ready:\n{log.read_text(errors='replace')}")


@contextmanager
def serve(
    model: Path, *flags: str, load_format: str = "dummy", timeout: float = START_SECONDS
) -> Iterator[Server]:
    """A ready server on free ports of this host."""
    command = [str(built_program("lockstep")), "serve", str(model), "--load-format", load_format]
    command += ["--port", "0", "--grpc-port", "0", "--cluster-port", "0", *flags]
    began = time.monotonic()
    with (
        tempfile.NamedTemporaryFile(prefix="lockstep-", suffix=".log") as file,
        subprocess.Popen(command, stdout=file, stderr=file) as process,
    ):
        log = Path(file.name)
        try:
            yield Server(*await_ready(process, log, began + timeout), began, log, timeout)
        finally:
            process.terminate()
            try:
                process.wait(DRAIN_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
