"""A tiny model for each way to hold weights or the cache, and what it should compute."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import tiny_models
import torch
from fp8_models import layer_matrices, quantise, stays_plain, write_fp8
from gguf_models import Type, write_gguf
from references import Reference
from transformers import AutoModelForCausalLM

# Rows are whole blocks of every type, and whole tiles of every backend.
WHOLE = {"hidden_size": 256, "intermediate_size": 768, "head_dim": 64}
LLAMA = WHOLE | {"model_type": "llama"}
LLAMA3 = WHOLE | tiny_models.LLAMA3
QWEN2 = WHOLE | {"model_type": "qwen2", "rope_theta": 1e6}
QWEN3 = WHOLE | {"model_type": "qwen3", "head_dim": 128}
# Rows are odd numbers of 32 values, so they end inside an FP8 block and inside a tile.
RAGGED = {"hidden_size": 160, "intermediate_size": 352, "head_dim": 32, "num_attention_heads": 5}
RAGGED |= {"num_key_value_heads": 1, "tie_word_embeddings": True}

FP8_CACHE = ("--kv-cache-dtype", "fp8")
# The second layer's values reach the end of e4m3's range.
CACHE_SCALES = [(0.03, 0.7), (1.9, 0.006)]


@dataclass(frozen=True)
class Case:
    folder: Path  # has the config
    model: Path  # what is served
    reference: Reference
    weight_bytes: int  # in the formats that they are to be held in
    flags: tuple = ()


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def value_count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def fp8_bytes(model):
    quantised = sum(weight.numel() for weight in layer_matrices(model).values())
    return quantised + 2 * (value_count(model) - quantised)


def q4_k_m(name):
    finer = name in ("output.weight", "blk.1.attn_v.weight", "blk.1.ffn_down.weight")
    return Type.Q6_K if finer else Type.Q4_K


def smallest_types(name):
    kinds = {"token_embd": Type.Q2_K, "ffn_down": Type.Q2_K, "ffn_gate": Type.IQ2_XXS}
    kinds |= {"ffn_up": Type.IQ2_XXS, "output": Type.IQ2_XXS}
    return kinds.get(name.split(".")[-2], Type.MXFP4)


def as_gguf(folder, kind, tensors_a_file=0):
    type_of = kind if callable(kind) else lambda _: kind
    apart = folder / "gguf"  # from the config and the tokenizer, which it must do without
    apart.mkdir()
    first, model = write_gguf(folder, apart / "tiny.gguf", type_of, tensors_a_file=tensors_a_file)
    files = list(apart.iterdir())
    assert (len(files) > 1) == (tensors_a_file > 0)
    stored = sum(tensor.n_bytes for file in files for tensor in gguf.GGUFReader(file).tensors)
    return Case(folder, first, Reference(model), stored)


def as_fp8(folder, scaling, cache_scales=()):
    model = load(folder)
    write_fp8(folder, model, scaling, cache_scales)
    reference = Reference(model, fp8_weights=True, cache_scales=cache_scales or None)
    return Case(folder, folder, reference, fp8_bytes(model), FP8_CACHE if cache_scales else ())


def loaded_as_q8_0(folder):
    model = load(folder)
    matrices = (p for name, p in model.named_parameters() if p.ndim > 1 and not stays_plain(name))
    for weight in (matrix.detach().numpy() for matrix in matrices):
        weight[:] = gguf.dequantize(gguf.quantize(weight, Type.Q8_0), Type.Q8_0)
    stored = value_count(model) // 32 * 34
    return Case(folder, folder, Reference(model), stored, ("--quantization", "q8_0"))


def loaded_as_fp8(folder):
    model = load(folder)
    for weight in layer_matrices(model).values():
        quantise(weight, (1, 128))
    reference = Reference(model, fp8_weights=True)
    return Case(folder, folder, reference, fp8_bytes(model), ("--quantization", "fp8"))


def with_fp8_cache(folder):
    model = load(folder)
    reference = Reference(model, cache_scales=[(1, 1)] * model.config.num_hidden_layers)
    return Case(folder, folder, reference, 2 * value_count(model), FP8_CACHE)


# A config, then the function that makes the case and its arguments.
CASES = {
    "gguf-f32": (QWEN3, as_gguf, Type.F32),
    "gguf-f16": (QWEN2, as_gguf, Type.F16),
    "gguf-bf16": (LLAMA3, as_gguf, Type.BF16),
    "gguf-q8_0": (LLAMA | RAGGED, as_gguf, Type.Q8_0),
    "gguf-q4_0": (QWEN3, as_gguf, Type.Q4_0),
    "gguf-q5_0": (QWEN2 | RAGGED, as_gguf, Type.Q5_0),
    "gguf-q5_1": (LLAMA, as_gguf, Type.Q5_1),
    "gguf-q4_k": (QWEN2, as_gguf, Type.Q4_K),
    "gguf-q5_k": (LLAMA, as_gguf, Type.Q5_K),
    "gguf-q6_k": (QWEN3 | {"tie_word_embeddings": True}, as_gguf, Type.Q6_K),
    "gguf-q4_k_m-split": (LLAMA3, as_gguf, q4_k_m, 8),
    "gguf-q2_k-iq2_xxs-mxfp4": (LLAMA, as_gguf, smallest_types),
    "fp8-tensor": (LLAMA, as_fp8, "tensor"),
    "fp8-channel": (QWEN2, as_fp8, "channel"),
    "fp8-block": (QWEN3 | RAGGED, as_fp8, "block"),
    "fp8-scaled-cache": (QWEN3, as_fp8, "tensor", CACHE_SCALES),
    "load-q8_0": (QWEN2, loaded_as_q8_0),
    "load-fp8": (LLAMA, loaded_as_fp8),
    "cache-fp8": (LLAMA3, with_fp8_cache),
}


def make_case(name, folder):
    config, make, *arguments = CASES[name]
    tiny_models.write_checkpoint(folder, tiny_models.Recipe(config))
    return make(folder, *arguments)
