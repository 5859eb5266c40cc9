"""Runs a benchmark's module on the CPU, with a folder's programs first on the path."""

import json
import os
import subprocess
import sys

from bench.server import MODELS


def run(module, folder, *flags):
    figures = folder / "figures.json"
    result = subprocess.run(
        [sys.executable, "-m", module, "--device=cpu", "--seconds=3000", "--json", figures, *flags],
        capture_output=True,
        text=True,
        cwd=MODELS.parent.parent,
        env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"},
    )
    print(result.stdout, result.stderr)
    return result.returncode, json.loads(figures.read_text())
