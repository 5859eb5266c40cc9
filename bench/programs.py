"""Finds and runs the programs that a benchmark measures with."""

import os
import subprocess
from pathlib import Path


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
