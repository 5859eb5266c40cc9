"""The benchmark of Mamba-3, tried out at tiny sizes on the CPU."""

import json
import math
import sys
from unittest import mock

import pytest
import torch
from benchmark_runs import run

from bench.recurrent import TARGETS, find_package, step_bytes
from bench.recurrent_peers import chunked_scan, random_inputs, triton_scan
from bench.server import MODELS

CONFIG = json.loads((MODELS / "mamba3-mimo-1.5b" / "config.json").read_text())
TINY = CONFIG | {"d_model": 64, "d_intermediate": 64, "n_layer": 1, "vocab_size": 512}

# Stands in for mamba_ssm: its layout, and an __init__ that needs what is not there.
PACKAGE = {
    "__init__.py": "import a_compiled_extension",
    "ops/triton/mamba3/mamba3_siso_fwd.py": (
        "class mamba3_siso_fwd_kernel:\n    configs = [0, 1, 2, 3, 4]"
    ),
    "ops/triton/mamba3/mamba3_siso_combined.py": (
        "from mamba_ssm.ops.triton.mamba3.mamba3_siso_fwd import mamba3_siso_fwd_kernel\n"
        "def mamba3_siso_combined(*arguments, chunk_size=64):\n"
        "    return mamba3_siso_fwd_kernel.configs"
    ),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    for name, text in PACKAGE.items():
        file = tmp_path / "mamba_ssm" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return tmp_path


def test_every_row_is_filled(folder):
    flags = ("--model", folder, "--mamba-ssm", folder, "--kv-cache-memory-bytes=4M")
    status, report = run("bench.recurrent", folder, *flags)
    assert (status, report["failures"]) == (0, {})
    assert report["rows"].keys() == TARGETS.keys()
    assert all(row["result"] > 0 for row in report["rows"].values())
    assert report["rows"]["scan-siso"]["target"]["peer"] == "mamba_ssm"


def test_a_peer_that_fails_gives_way_to_the_baseline(folder):
    (folder / "mamba_ssm/ops/triton/mamba3/mamba3_siso_fwd.py").unlink()
    status, report = run("bench.recurrent", folder, "--mamba-ssm", folder, "--rows", "scan-siso")
    assert (status, list(report["failures"])) == (1, ["mamba_ssm"])
    row = report["rows"]["scan-siso"]
    assert row["target"]["peer"] == "eager chunked PyTorch" and row["result"] > 0


def test_the_package_is_found_and_tuned_without_its_init(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    package = folder / "mamba_ssm"
    assert [find_package(given) for given in (None, folder, package)] == [package] * 3
    with pytest.raises(ValueError, match="ops/triton/mamba3"):
        find_package(package / "ops")
    with mock.patch.dict(sys.modules):
        assert triton_scan(package, slice(1, None, 2))() == [1, 3]


def test_the_baseline_is_the_recurrence():
    torch.manual_seed(0)
    sizes = {"tokens": 12, "heads": 2, "head_dim": 3, "state": 8, "angles": 2}
    inputs = random_inputs(sizes, torch.float32)
    got = chunked_scan(inputs, chunk_size=4)
    state, before, theta = torch.zeros(2, 3, 8), torch.zeros(2, 3, 8), torch.zeros(2, 4)
    for t in range(sizes["tokens"]):
        gates = (inputs.dt, inputs.log_decay.exp(), inputs.trap.sigmoid())
        dt, kept, now = (values[0, :, t, None, None] for values in gates)
        theta[:, :2] += math.pi * inputs.angles[0, t].tanh() * dt[:, 0]
        q, k = (
            torch.view_as_real(torch.view_as_complex(row.view(2, 4, 2)) * (1j * theta).exp())
            for row in (inputs.q[0, t] + inputs.q_bias, inputs.k[0, t] + inputs.k_bias)
        )
        v = inputs.v[0, t]
        added = v[:, :, None] * k.view(2, 1, 8)
        state, before = kept * (state + (1 - now) * dt * before) + now * dt * added, added
        y = (state @ q.view(2, 8, 1))[..., 0] + inputs.skip[:, None] * v
        torch.testing.assert_close(got[0, t], y * torch.nn.functional.silu(inputs.z[0, t]))


def test_the_ceiling_counts_the_matrices_and_the_state():
    matrices = 24 * 2048 * (9440 + 4096 + 3 * 3840) + 2048 * 128256
    state = 24 * 64 * (64 * 128 + 4 * 128 + 64 + 32)
    assert step_bytes(CONFIG) == 2 * matrices + 4 * state
