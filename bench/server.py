"""Starts `lockstep serve` on random weights, and measures it with `lockstep bench`."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODELS = Path(__file__).parent / "models"
START_SECONDS = 600
LISTENING = re.compile(r"listening http=(\S+) grpc=(\S+) ")


def lockstep_binary() -> Path:
    return Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve() / "lockstep"


@dataclass(frozen=True)
class Server:
    pid: int
    http: str
    grpc: str
    start_seconds: float

    def bench(self, **flags: int) -> dict[str, Any]:
        """The figures of `lockstep bench`; `input_len=8` stands for `--input-len 8`."""
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        command = [str(lockstep_binary()), "bench", "--json", "--address", self.grpc, *words]
        figures: dict[str, Any] = json.loads(subprocess.check_output(command))
        return figures

    def worker_pids(self) -> list[int]:
        children = Path(f"/proc/{self.pid}/task").glob("*/children")
        return [int(pid) for path in children for pid in path.read_text().split()]


def is_ready(http: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://{http}/health", timeout=5).close()
    except OSError:
        return False
    return True


def await_ready(process: subprocess.Popen[bytes], log: Path) -> Server:
    began = time.monotonic()
    while process.poll() is None and time.monotonic() < began + START_SECONDS:
        ports = LISTENING.search(log.read_text(errors="replace"))
        if ports and is_ready(ports[1]):
            return Server(process.pid, ports[1], ports[2], time.monotonic() - began)
        time.sleep(0.05)
    raise SystemExit(f"the server did not become ready:\n{log.read_text(errors='replace')}")


@contextmanager
def serve(model: Path, *flags: str, load_format: str = "dummy") -> Iterator[Server]:
    """A ready server on free ports of this host."""
    command = [str(lockstep_binary()), "serve", str(model), "--load-format", load_format]
    command += ["--port", "0", "--grpc-port", "0", "--cluster-port", "0", *flags]
    with (
        tempfile.NamedTemporaryFile(prefix="lockstep-", suffix=".log") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            yield await_ready(process, Path(log.name))
        finally:
            process.terminate()
