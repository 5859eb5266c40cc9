"""What the tests of the packages share."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve().parent
GLIBC = re.compile(r"lib(anl|c|dl|m|mvec|pthread|resolv|rt|util)\.so")


def run(*command):
    """With nothing of the environment that could point at the checkout."""
    clean = {"PATH": os.environ["PATH"], "no_proxy": "*"}
    return subprocess.run(command, capture_output=True, text=True, env=clean)


def output_of(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def built_with_cuda():
    cache = (BUILD / "CMakeCache.txt").read_text()
    return bool(re.search(r"(?im)^LOCKSTEP_CUDA:BOOL=(ON|1|TRUE|YES)$", cache))
