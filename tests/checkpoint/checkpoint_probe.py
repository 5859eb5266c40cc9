"""Runs the checkpoint_probe program."""

import json
import os
import subprocess
from pathlib import Path


def binary(name):
    return Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve() / name


def probe(*words, **options):
    command = [binary("checkpoint_probe"), *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def error_of(result):
    assert result.returncode == 1, f"exit status {result.returncode}: {result.stderr}"
    return result.stderr


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1))


def spec_of(folder, *words):
    return json.loads(output_of(probe("spec", folder, *words)))


def facts_of(model, *words):
    return json.loads(output_of(probe("facts", model, *words)))


def values_of(model, *words):
    return {name: data for name, (_, data) in tensors_of(model, "values", *words).items()}


def tensors_of(model, form="values", *words):
    """Each tensor's type, and its bytes as stored ("weights") or in float32 ("values")."""
    lines = map(str.split, output_of(probe(form, model, *words)).splitlines())
    return {name: (dtype, bytes.fromhex(digits)) for name, dtype, digits in lines}
