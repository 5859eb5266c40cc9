"""The single-GPU benchmark's arithmetic and files, and small runs of it."""

import json
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest
import tiny_models
from expert_models import QWEN3_MOE

from bench import chart
from bench.card import Card
from bench.ceilings import Work
from bench.random_gguf import write_random_gguf
from bench.routing import Routing
from bench.server import MODELS
from bench.shape import MAIN_TYPES, Shape
from bench.targets import EXPERT_TARGETS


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


def run_benchmark(config, device, *flags):
    figures = config / "figures.json"
    command = [sys.executable, "-m", "bench.single_gpu", "--model", config, "--device", device]
    command += ["--json", figures, "--kv-cache-memory-bytes", "128M", *flags]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=600, cwd=MODELS.parent.parent
    )
    return result, json.loads(figures.read_text())


def test_a_run_outlives_a_failed_step_and_can_be_drawn(config, device):
    flags = ("--rows", "decode-q4_k_m", "start", "--llama-cpp", config)
    result, report = run_benchmark(config, device, *flags)
    assert result.returncode == 1, result.stdout + result.stderr
    assert report["failures"] == {"finding llama.cpp": f"there is no llama-bench at {config}"}
    decode, start = report["rows"].values()
    assert decode["ours"] > 0 and decode["ceiling"] > 0 and start["ours"] > 0
    assert decode["floor_holds"] is None, "its floor is a multiple of the missing peer"
    assert decode["target"]["work"] in ElementTree.fromstring(chart.draw(report)).itertext()


def test_ceilings_count_only_the_experts_that_are_read():
    shape = Shape.read(MODELS / "qwen3-30b-a3b")
    values = sum(weight.rows * weight.columns for weight in shape.matrices("bf16"))
    assert values + sum(shape.norms().values()) == 30_532_122_624
    always, expert = 48 * (9216 + 128) * 2048 + 151_936 * 2048, 48 * 3 * 768 * 2048
    card, work = Card("", bytes_per_second=3e12, flops_per_second=7e14), Work(shape, "bf16")
    assert work.decode_rate(card, 1, 512, 8) == 3e12 / (2 * (always + 8 * expert) + 512 * 98_304)
    assert work.block_weights + work.head_weights == always + 8 * expert


def test_routing_is_measured_without_the_steps_that_hold_prompts():
    shape = Shape.read(MODELS / "qwen3-30b-a3b")

    def routing(used):
        grown = Counter({"lockstep_steps_total": 110})
        for layer in range(48):
            grown[f'lockstep_expert_reads_total{{layer="{layer}"}}'] = 10 * 128 + 100 * used
            for expert in range(128):
                series = f'lockstep_expert_tokens_total{{layer="{layer}",expert="{expert}"}}'
                grown[series] = 500 * (expert < used)
        return Routing.of(grown, shape, batch=64, timed_steps=100)

    assert (routing(124).reads, routing(32).evenness) == (124, pytest.approx(0.25))
    assert routing(124).is_spread() and not routing(100).is_spread()


# How many of a tiny model's streams share a step is a matter of timing, and so is how many experts
# it reads, unless each token takes them all. So that row is tested only where each does.
@pytest.mark.parametrize("experts", [2, 8])
def test_a_mixture_of_experts_has_rows_of_its_own(tmp_path, device, experts):
    sizes = {"hidden_size": 64, "moe_intermediate_size": 64, "max_position_embeddings": 2304}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    routing = {"num_experts": experts, "num_experts_per_tok": 2}
    tiny_models.write_config(tmp_path, tiny_models.Recipe(QWEN3_MOE | sizes | heads | routing))
    names = [name for name in EXPERT_TARGETS if experts == 2 or name != "streams-bf16"]
    result, report = run_benchmark(tmp_path, device, *([] if experts == 2 else ["--rows", *names]))
    assert result.returncode == 0, result.stdout + result.stderr
    rows = report["rows"]
    assert rows.keys() == set(names)
    assert all(row["ours"] > 0 and row["ceiling"] > 0 for row in rows.values())
    assert "read 2.0 experts" in rows["decode-q8_0"]["note"]
    drawn = set(ElementTree.fromstring(chart.draw(report)).itertext())
    assert {EXPERT_TARGETS[name].work for name in names} <= drawn
