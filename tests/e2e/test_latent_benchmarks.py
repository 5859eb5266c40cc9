"""The benchmarks of latent attention and of speculation, tried out at tiny sizes on the CPU."""

import json
import re

import pytest
import tiny_models
from benchmark_runs import run
from latent_models import GLM

from bench.latent import TARGETS
from bench.long_context import cut_to, layers_that_fit
from bench.server import MODELS

# Stands in for the driver's program, and says that so many MiB are in use.
USED_MIB = 3000
NVIDIA_SMI = f"#!/bin/sh\necho {USED_MIB}\n"


@pytest.fixture
def sparse_model(tmp_path):
    config = GLM | {"num_hidden_layers": 3, "indexer_types": ["full", "shared", "full"]}
    tiny_models.write_config(tmp_path, tiny_models.Recipe(config))
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    return tmp_path


def test_every_row_is_filled(sparse_model, tiny_model):
    flags = ("--model", sparse_model, "--layers=2", "--kv-cache-memory-bytes=32M")
    status, report = run("bench.latent", sparse_model, *flags, "--real-model", tiny_model())
    assert (status, report["failures"], report["layers"]) == (0, {}, 2)
    rows = report["rows"]
    assert rows.keys() == TARGETS.keys()
    assert all(row["result"] > 0 for row in rows.values())
    assert all(row["peer"] > 0 for name, row in rows.items() if name != "workspace")
    assert (USED_MIB - 40) << 20 < rows["workspace"]["ours"] * 1e9 < (USED_MIB - 30) << 20


def test_a_failed_part_costs_only_its_rows(sparse_model, tiny_model):
    flags = ("--model", sparse_model, "--max-model-len=1M", "--real-model", tiny_model())
    status, report = run("bench.latent", sparse_model, *flags, "--rows", "context", "ngram-prose")
    assert (status, list(report["failures"])) == (1, ["serving the sparse model"])
    assert report["rows"]["context"]["ours"] is None
    assert report["rows"]["ngram-prose"]["ours"] > 0


def test_the_real_model_copies_with_few_steps(real_model, tmp_path):
    flags = ("--model", real_model, "--rounds=1", "--max-tokens=32")
    status, report = run("bench.speculation", tmp_path, *flags)
    assert status == 0
    note = report["rows"]["ngram-edit"]["note"]
    tokens, steps, accepted, _ = map(int, re.findall(r"\d+", note))
    assert tokens == 32 and accepted > 16 and steps < 16, note


def test_glm_5_is_cut_to_what_a_card_holds():
    config = json.loads((MODELS / "glm-5" / "config.json").read_text())
    # Three dense layers, and then 9.9 GB each.
    assert [layers_that_fit(config, mib << 20) for mib in (81_559, 143_771)] == [9, 14]
    assert cut_to(config, 9) == config | {"num_hidden_layers": 9}
