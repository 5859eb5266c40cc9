"""GGUF files mean to us what they mean to the gguf package, and damaged ones are refused."""

import json
import struct

import gguf
import numpy as np
import pytest
from checkpoint_probe import error_of, facts_of, output_of, probe, spec_of
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from gguf_cases import TYPES, Model, assert_same_values, narrow, refusal

QUERY = "blk.0.attn_q.weight"


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_dequantisation_equals_the_gguf_packages(tmp_path, kind):
    model = Model(tmp_path, types=[kind], keys={".block_count": 1}, num_hidden_layers=1)
    assert_same_values(*model.write(), model)


@pytest.mark.parametrize(
    ("architecture", "keys", "config"),
    [
        ("llama", {}, {"attention_bias": True, "mlp_bias": True}),
        ("qwen2", {}, {"tie_word_embeddings": True}),
        ("qwen3", {".attention.key_length": 128}, {"head_dim": 128}),
    ],
)
def test_a_mix_of_types_is_the_model_of_its_config(tmp_path, architecture, keys, config):
    model = Model(tmp_path, architecture, TYPES, keys, **config)
    (path,) = model.write()
    assert_same_values(path, model)
    types = {own: model.tensors[model.names[own]][1].name.lower() for own in model.twin["types"]}
    assert spec_of(path) == {**model.twin, "types": types, "eos_ids": []}


def scaling(kind, **fields):
    return {f".rope.scaling.{key}": value for key, value in {"type": kind, **fields}.items()}


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
YARN_KEYS = scaling("yarn", factor=4.0, original_context_length=2048)
TRIPLED = {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}


@pytest.mark.parametrize(
    ("keys", "config"),
    [
        ({".rope.freq_base": 5e5, ".rope.dimension_count": 8}, {"rope_theta": 5e5}),
        ({".attention.head_count_kv": None}, {"num_key_value_heads": 4}),
        ({".attention.head_count_kv": [2, 2], "other.lists": [[1], [2, 3]]}, {}),
        (scaling("none", factor=3.0), {}),
        (scaling("linear", factor=0.0), {}),
        (scaling("linear", factor=3.0), TRIPLED),
        ({".rope.scale_linear": 3.0}, TRIPLED),
        (YARN_KEYS, {"rope_scaling": YARN}),
        (
            YARN_KEYS | scaling("yarn", yarn_attn_factor=1.5, yarn_beta_fast=2.0),
            {"rope_scaling": {**YARN, "attention_factor": 1.5, "beta_fast": 2.0}},
        ),
        ({".attention.sliding_window": 7}, {"model_type": "mistral", "sliding_window": 7}),
    ],
)
def test_keys_mean_what_the_config_does(tmp_path, keys, config):
    model = narrow(tmp_path, types=[Type.BF16], keys=keys, **config)
    assert spec_of(*model.write()) == {**model.twin, "eos_ids": []}


@pytest.mark.parametrize(
    ("pattern", "windows"), [(None, [0, 0]), (2, [7, 0]), (0, [7, 7]), ([False, True], [0, 7])]
)
def test_a_qwen_slides_where_its_pattern_says(tmp_path, pattern, windows):
    keys = {".attention.sliding_window": 7, ".attention.sliding_window_pattern": pattern}
    assert spec_of(*narrow(tmp_path, "qwen2", keys=keys).write())["windows"] == windows


def test_llama3_factors_divide_the_frequencies(tmp_path):
    model = narrow(tmp_path)
    factors = np.array([1, 1, 2.5, 8], np.float32)
    model.tensors["rope_freqs.weight"] = factors, Type.F32
    (path,) = model.write()
    expected = np.float32(model.twin["frequencies"]) / factors
    np.testing.assert_array_equal(np.float32(spec_of(path)["frequencies"]), expected)
    assert_same_values(path, model)


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ({"model": "none"}, []),
        ({"model": "llama"}, [2]),
        ({"model": "llama", "eos_token_id": 5, "eot_token_id": 3, "eom_token_id": 99}, [3, 5]),
        ({"eos_token_id": 0, "tokens": ["a", "<|im_start|>", "<|im_end|>"]}, [0, 2]),
    ],
)
def test_what_ends_generation(tmp_path, keys, ids):
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    assert spec_of(*narrow(tmp_path, keys=keys).write())["eos_ids"] == ids


def located(name):
    return output_of(probe("locate", name, "weights")).strip()


def test_how_the_bytes_are_laid_out_does_not_matter(tmp_path):
    model = narrow(tmp_path, types=[Type.Q8_0, Type.Q5_1, Type.F16])
    (whole,) = model.write()
    (aligned,) = model.write("aligned.gguf", alignment=4096)
    (tmp_path / "blob").write_bytes(b"GGUF\2" + whole.read_bytes()[5:] + b"trailing")
    parts = model.write("split.gguf", split_max_tensors=8, small_first_shard=True)
    assert len(parts) == 4 and {located(part) for part in parts} == {str(parts[0])}
    for path in [aligned, tmp_path / "blob", parts[0]]:
        assert_same_values(located(path), model)
        assert facts_of(path) == facts_of(whole)
    model.tensors[QUERY][0][0, 0] += 1
    assert facts_of(*model.write("changed.gguf")) != facts_of(whole)


def test_a_folder_gives_its_only_model_or_a_tagged_one(tmp_path):
    model = narrow(tmp_path)
    first, *_ = model.write("m-Q4_K_M.gguf", split_max_tensors=8)
    for other in ["mmproj-F16.gguf", "._m.gguf", "config.json"]:
        (tmp_path / other).touch()
    assert located(tmp_path) == str(first)
    (second,) = model.write("m.Q8_0.gguf")
    assert "one of :Q4_K_M :Q8_0" in error_of(probe("locate", tmp_path, "config"))
    assert located(f"{tmp_path}:q8_0") == str(second)
    (tmp_path / "model.safetensors").touch()
    assert located(tmp_path) == str(tmp_path)


def test_wrong_parts_are_named(tmp_path):
    first, second, third = narrow(tmp_path).write(split_max_tensors=8)
    (tmp_path / "renamed.gguf").write_bytes(second.read_bytes())
    assert "must end in -00002-of-00003.gguf" in refusal(tmp_path / "renamed.gguf")
    second.write_bytes(third.read_bytes())
    assert f"{second} is part 3 of 3" in refusal(first)
    second.unlink()
    assert f"{second} does not exist" in refusal(first)
    first.unlink()
    assert f"{first} does not exist" in error_of(probe("locate", third, "config"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"general.type": "adapter"}, "is 'adapter', so it is not a model"),
        ({"general.alignment": 24}, "general.alignment is 24, not a power of two"),
        ({".block_count": None}, "llama.block_count is missing"),
        ({".block_count": "2"}, "llama.block_count must be an integer, not a string"),
        ({".block_count": 2**30}, "llama.block_count must be from 1 to 1024"),
        ({".block_count": 1}, "has tensor blk.1.attn_k.weight (and 8 more)"),
        ({".block_count": 3}, "lacks tensor blk.2.attn_norm.weight (and 8 more)"),
        ({".feed_forward_length": 64}, "has shape [32, 32], but its metadata implies [64, 32]"),
        ({".feed_forward_length": [32, 64]}, "feed_forward_length differs by layer"),
        ({".attention.head_count_kv": 3}, "does not divide the 4 attention heads"),
        ({".attention.key_length": 7}, "key_length is 7; it must be even"),
        ({".attention.causal": False}, "only causal attention"),
        ({".rope.dimension_count": 4}, "rope.dimension_count is 4"),
        ({".rope.freq_base": float("nan")}, "rope.freq_base must be from"),
        ({".expert_count": 8}, "llama.expert_used_count is missing"),
        (scaling("longrope"), "rope.scaling.type is 'longrope'"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, keys, message):
    assert message in refusal(*narrow(tmp_path, keys=keys).write())


def test_other_architectures_and_types_are_refused_by_name(tmp_path):
    model = narrow(tmp_path)
    for kind in set(Type) - set(TYPES):
        model.tensors[QUERY] = np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind
        assert f"tensor {QUERY} has type {kind.name};" in refusal(*model.write())
    for architecture in ["gemma3", "deepseek2", "glm-dsa"]:
        model.architecture = architecture
        assert f"general.architecture is '{architecture}'" in refusal(*model.write())


def test_a_cut_or_big_endian_file_is_refused(tmp_path):
    model = narrow(tmp_path)
    (path,) = model.write()
    spec, contents = spec_of(path), path.read_bytes()
    for size in [*range(4, 1500, 67), len(contents) - 1]:
        path.write_bytes(contents[:size])
        assert "truncated" in refusal(path)
    assert spec_of(path) == spec  # which is all that dummy weights need
    assert "big-endian" in refusal(*model.write(endianess=gguf.GGUFEndian.BIG))


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def start(tensors, keys, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def with_value(form, *fields):
    return start(0, 1) + text("key") + struct.pack(f"<{form}", *fields)


def with_tensors(*tensors):
    header = start(len(tensors), 1) + text("general.architecture") + b"\x08\0\0\0" + text("llama")
    for name, shape, kind, offset in tensors:
        header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
    return header


DAMAGED_FILES = [
    (b"", "not a GGUF file"),
    (b"<!DOCTYPE html>", "not a GGUF file"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    (start(0, 0, version=1), "GGUF version 1"),
    (start(2**63, 0), "the number of tensors is 9223372036854775808; the limit"),
    (start(0, 2**40), "the number of keys is"),
    (start(0, 2) + 2 * (text("key") + bytes(5)), "has key twice"),
    (with_value("I", 13), "key: GGUF has no value type 13"),
    (with_value("IQ", Value.STRING, 2**62), "key: the length of a string is"),
    (with_value("IIQ", Value.ARRAY, Value.STRING, 2**40), "key: the length of a list is"),
    (with_value("IIQ", Value.ARRAY, Value.STRING, 2**24), "key: the file is truncated"),
    (with_value("I" + "IQ" * 20, Value.ARRAY, *[Value.ARRAY, 1] * 20), "nested over 8 deep"),
    (with_tensors(), "llama.embedding_length is missing"),
    (with_tensors(("x", [1] * 5, 0, 0)), "x has 5 dimensions"),
    (with_tensors(("x", [2**40, 2**40], 0, 0)), "x is too large"),
    (with_tensors(("x", [8], 99, 0)), "x has type 99"),
    (with_tensors(("x", [33, 2], Type.Q8_0, 0)), "not a matrix of whole blocks"),
    (with_tensors(("x", [8], 0, 4)), "x is not aligned to 32 bytes"),
    (with_tensors(("x", [8], 0, 2**64 - 32)), "x: its offset is"),
    (with_tensors(("x", [9], 0, 0), ("y", [8], 0, 32)), "y overlaps x"),
    (with_tensors(("x", [8], 0, 0), ("x", [8], 0, 32)), "x is there twice"),
]


@pytest.mark.parametrize(("contents", "message"), DAMAGED_FILES, ids=[m for _, m in DAMAGED_FILES])
def test_a_damaged_header_is_named(tmp_path, contents, message):
    (tmp_path / "model.gguf").write_bytes(contents)
    assert message in refusal(tmp_path / "model.gguf")


def test_only_floats_are_quantised_on_load(tmp_path):
    def types(path, target):
        return json.loads(output_of(probe("spec", path, target)))["types"]

    keys = {".feed_forward_length": 48}
    (floats,) = narrow(tmp_path, keys=keys, intermediate_size=48).write()
    for name, kind in types(floats, "q8_0").items():
        assert kind == ("f16" if "down_proj" in name else "q8_0")
    for name, kind in types(floats, "fp8").items():
        assert kind == ("fp8" if "layers" in name else "f16")
    (quantised,) = narrow(tmp_path, types=[Type.Q8_0, Type.F16]).write()
    assert types(quantised, "q8_0") == spec_of(quantised)["types"]
    assert "is already q8_0" in error_of(probe("spec", quantised, "fp8"))
