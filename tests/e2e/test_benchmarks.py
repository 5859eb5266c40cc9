"""The single-GPU benchmark's arithmetic and files, and one small run of it."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest
import tiny_models

from bench import chart
from bench.ceilings import Card, Work
from bench.random_gguf import write_random_gguf
from bench.server import MODELS
from bench.shape import MAIN_TYPES, Shape


@pytest.fixture
def config(tmp_path):
    sizes = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 256}
    tiny_models.write_config(tmp_path, tiny_models.Recipe(sizes))
    return tmp_path


@pytest.mark.parametrize("format", MAIN_TYPES)
def test_random_weights_keep_the_size_of_their_input(config, format, device):
    shape = Shape.read(config)
    write_random_gguf(config / "random.gguf", shape, format, device)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(config / "random.gguf").tensors}
    for weight in shape.matrices(format):
        tensor = tensors.pop(f"{weight.name}.weight")
        assert (tensor.tensor_type, tensor.n_bytes) == (weight.type, weight.bytes)
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        values *= 1 if weight.name == "token_embd" else weight.columns**0.5
        assert abs(values.mean()) < 0.03 and 0.9 < values.std() < 1.1
    assert len(tensors) == 2 * shape.layers + 1
    assert all(np.all(norm.data == 1) for norm in tensors.values())


def test_ceilings_count_each_formats_bytes():
    shape = Shape.read(MODELS / "llama-3.1-8b")
    values = 8_030_261_248 - 65 * 4096 - 128_256 * 4096  # without norms and the embedding
    finer = 128_256 * 4096 + 16 * (1024 + 14336) * 4096
    assert {format: Work(shape, format).weight_bytes for format in MAIN_TYPES} == {
        "bf16": 2 * values,
        "q8_0": values // 32 * 34,
        "q4_k_m": (values - finer) // 256 * 144 + finer // 256 * 210,
    }
    card = Card("", bytes_per_second=3e12, flops_per_second=7e14)
    bf16, q8_0 = Work(shape, "bf16"), Work(shape, "q8_0")
    assert bf16.decode_rate(card, 1, 512) == 3e12 / (2 * values + 512 * 131_072)
    assert bf16.prefill_rate(card, 2048) == q8_0.prefill_rate(card, 2048)


def test_a_run_outlives_a_failed_step_and_can_be_drawn(config, device):
    figures = config / "figures.json"
    command = [sys.executable, "-m", "bench.single_gpu", "--model", config, "--device", device]
    command += ["--rows", "decode-q4_k_m", "start", "--json", figures, "--llama-cpp", config]
    command += ["--kv-cache-memory-bytes", "128M"]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=600, cwd=MODELS.parent.parent
    )
    assert result.returncode == 1, result.stdout + result.stderr
    report = json.loads(figures.read_text())
    assert report["failures"] == {"finding llama.cpp": f"there is no llama-bench at {config}"}
    decode, start = report["rows"].values()
    assert decode["ours"] > 0 and decode["ceiling"] > 0 and start["ours"] > 0
    assert decode["floor_holds"] is None, "its floor is a multiple of the missing peer"
    assert decode["target"]["work"] in ElementTree.fromstring(chart.draw(report)).itertext()
