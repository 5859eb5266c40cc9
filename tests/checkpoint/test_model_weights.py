"""Weights load as they were saved, and a damaged folder is refused by name."""

import json
import struct

import pytest
import torch
from checkpoint_probe import error_of, output_of, probe, write_json
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {
    "vocab_size": 20,
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 6,
}
DTYPE_NAMES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
EMBEDDING, HEAD, NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"
SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def save_model(folder, family="llama", dtype=torch.float32, shard="1GB", **changes):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **changes))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return model


def stored(model):
    return {
        name: [DTYPE_NAMES[value.dtype], value.detach().view(torch.uint8).numpy().tobytes().hex()]
        for name, value in model.named_parameters()
    }


def loaded(folder):
    lines = output_of(probe("weights", folder)).splitlines()
    return {name: rest for name, *rest in map(str.split, lines)}


def change_tensors(folder, change):
    tensors = {name: value.clone() for name, value in load_file(folder / SINGLE).items()}
    change(tensors)
    save_file(tensors, folder / SINGLE, metadata={"format": "pt"})


def refusal(folder):
    return error_of(probe("weights", folder))


@pytest.mark.parametrize(
    ("family", "dtype", "shard"),
    [
        ("llama", torch.float32, "1GB"),
        ("mistral", torch.float16, "1KB"),
        ("qwen2", torch.bfloat16, "1KB"),
        ("qwen3", torch.bfloat16, "1GB"),
    ],
)
def test_every_byte_is_read_through_links(tmp_path, family, dtype, shard):
    model = save_model(tmp_path / "blobs", family, dtype, shard)
    for blob in (tmp_path / "blobs").iterdir():
        (tmp_path / blob.name).symlink_to(f"blobs/{blob.name}")
    save_file({"tok_embeddings.weight": torch.ones(2)}, tmp_path / "consolidated.safetensors")
    assert (tmp_path / INDEX).exists() == (shard == "1KB")
    assert loaded(tmp_path) == stored(model)


@pytest.mark.parametrize(
    ("change", "tied"),
    [
        pytest.param(lambda t: None, True, id="absent"),
        pytest.param(lambda t: t.update({HEAD: t[EMBEDDING].clone()}), True, id="equal"),
        pytest.param(lambda t: t.update({HEAD: t.pop(EMBEDDING)}), True, id="only-head"),
        pytest.param(lambda t: t.update({HEAD: t[EMBEDDING] + 1}), False, id="different"),
    ],
)
def test_a_tied_head_is_treated_as_in_transformers(tmp_path, change, tied):
    save_model(tmp_path, tie_word_embeddings=True)
    change_tensors(tmp_path, change)
    tensors = loaded(tmp_path)
    assert (HEAD not in tensors) == tied
    assert tensors == stored(AutoModelForCausalLM.from_pretrained(tmp_path))


def test_old_rotary_buffers_are_ignored(tmp_path):
    model = save_model(tmp_path)
    buffer = {"model.layers.1.self_attn.rotary_emb.inv_freq": torch.ones(3)}
    change_tensors(tmp_path, lambda tensors: tensors.update(buffer))
    assert loaded(tmp_path) == stored(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop(HEAD), f"lacks tensor {HEAD}"),
        (lambda t: t.update({NORM: torch.ones(1, 8)}), f"{NORM} has shape [1, 8], but config"),
        (lambda t: t.update({NORM: torch.ones(8, dtype=torch.int8)}), f"{NORM}: its type is I8"),
        (lambda t: t.update({"a.bias": torch.ones(0), "b": torch.ones(())}), "a.bias (and 1 more)"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, change, message):
    save_model(tmp_path)
    change_tensors(tmp_path, change)
    assert message in refusal(tmp_path)


def file_of(header, data_bytes=8):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(data_bytes)


def entry(shape, offsets):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


DAMAGED_FILES = [
    (b"", "is truncated"),
    (file_of({"x": entry([2], [0, 8])})[:20], "is truncated"),
    (file_of({"x": entry([2], [0, 8])}, 7), "is truncated"),
    (file_of({"x": entry([2], [0, 8])}, 9), "1 bytes follow"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
    (b"<!DOCTYPE html><html>", "not a safetensors file"),
    (file_of([]), "not a JSON object"),
    (file_of({"x": 3}), "x: it has no dtype"),
    (file_of({"x": entry([-2], [0, 8])}), "x: its shape must be"),
    (file_of({"x": entry([2], [8])}), "x: its data_offsets must be a pair"),
    (file_of({"x": entry([2], [8, 0])}), "x: its shape needs 8 bytes"),
    (file_of({"x": entry([2**40, 2**40], [0, 8])}), "x: its shape is too large"),
    (file_of({"x": entry([1], [4, 8])}), "x follows a gap"),
    (file_of({"x": entry([2], [0, 8]), "y": entry([1], [4, 8])}), "y overlaps"),
]


@pytest.mark.parametrize(("contents", "message"), DAMAGED_FILES, ids=[m for _, m in DAMAGED_FILES])
def test_a_damaged_file_is_named(tmp_path, contents, message):
    write_json(tmp_path / "config.json", {"model_type": "llama", **SIZES})
    (tmp_path / SINGLE).write_bytes(contents)
    error = refusal(tmp_path)
    assert message in error and SINGLE in error


def test_damaged_shards_are_named(tmp_path):
    save_model(tmp_path, shard="1KB")
    first, second, *_ = sorted(tmp_path.glob("*.safetensors"))
    second.write_bytes(first.read_bytes())
    assert f"is in both {first} and {second}" in refusal(tmp_path)
    second.unlink()
    assert f"{second} does not exist" in refusal(tmp_path)
    second.symlink_to("gone")
    assert f"{second} links to a file that does not exist" in refusal(tmp_path)
    for name in ["../x.safetensors", str(first), "", 3]:
        write_json(tmp_path / INDEX, {"weight_map": {NORM: name}})
        assert "inside the model's folder" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("consolidated.00.pth", "has consolidated.00.pth but neither"),
        ("consolidated.safetensors", "has consolidated.safetensors but neither"),
        ("README.md", "has no weights"),
    ],
)
def test_a_folder_without_usable_weights_says_what_it_has(tmp_path, name, message):
    write_json(tmp_path / "config.json", {"model_type": "llama", **SIZES})
    (tmp_path / name).touch()
    assert message in refusal(tmp_path)
