"""Finds and runs the programs that a benchmark measures with."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Deadline:
    at: float  # time.monotonic()

    def seconds_left(self) -> float:
        left = self.at - time.monotonic()
        if left <= 0:
            raise SystemExit("no time was left for it")
        return left


def built_program(name: str) -> Path:
    return Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve() / name


def last_lines(text: str) -> str:
    return "\n".join(text.splitlines()[-12:])


def output_of(
    program: Path | str, *words: object, timeout: float, env: dict[str, str] | None = None
) -> str:
    """`env` adds to the environment. A failure raises SystemExit, with the end of the program's
    standard error."""
    command, name = [str(word) for word in (program, *words)], Path(program).name
    try:
        result = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=os.environ | (env or {}),
        )
    except subprocess.TimeoutExpired:
        raise SystemExit(f"{name} took more than {timeout:g} s") from None
    except OSError as error:
        raise SystemExit(f"cannot run {program}: {error.strerror}") from None
    if result.returncode != 0:
        raise SystemExit(f"{name} exited with {result.returncode}:\n{last_lines(result.stderr)}")
    return result.stdout


def kernel_result(name: str, timeout: float) -> dict[str, Any]:
    """One row of kernel_bench, whose `real_time` is in microseconds."""
    words = [f"--benchmark_filter=^{name}/", "--benchmark_format=json"]
    output = output_of(built_program("kernel_bench"), *words, timeout=timeout)
    results: list[dict[str, Any]] = json.loads(output)["benchmarks"]
    (result,) = results
    if result.get("error_occurred"):
        raise SystemExit(result["error_message"])
    return result
