"""Writes a GGUF file of random weights, which Lockstep and llama.cpp both serve. It has no
tokenizer. Activations stay near 1, and tokens spread evenly over any experts."""

import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGUFWriter
from numpy.typing import NDArray

from bench.shape import EMBEDDING, Shape, Type, Weight

PIECE_VALUES = 1 << 24


def put_f16(blocks: torch.Tensor, offset: int, value: float) -> None:
    blocks[:, offset : offset + 2] = (
        torch.tensor([value]).half().view(torch.uint8).to(blocks.device)
    )


def q8_0_blocks(values: torch.Tensor) -> torch.Tensor:
    scales = values.abs().amax(1, keepdim=True) / 127
    codes = (values / scales).round().to(torch.int8)
    return torch.cat([scales.half().view(torch.uint8), codes.view(torch.uint8)], 1)


def shape_q4_k(blocks: torch.Tensor, spread: float) -> None:
    """Gives each run a 6-bit scale of 32 or more, and the minimum that centres its codes."""
    scale_rms, code_rms = 48.4, 4.61
    blocks[:, 4:8] |= 0b1010_0000
    blocks[:, 8:12] = blocks[:, 4:8]
    blocks[:, 12:16] = (blocks[:, 12:16] & 0xF) * 0x11
    put_f16(blocks, 0, spread / scale_rms / code_rms)
    put_f16(blocks, 2, 7.5 * spread / scale_rms / code_rms)


def shape_q6_k(blocks: torch.Tensor, spread: float) -> None:
    """Makes each run's signed 8-bit scale odd, so that none is zero."""
    scale_rms, code_rms = 73.9, 18.5
    blocks[:, 192:208] |= 1
    put_f16(blocks, 208, spread / scale_rms / code_rms)


def random_bytes(type: Type, count: int, spread: float, random: torch.Generator) -> torch.Tensor:
    """The bytes of `count` values with a mean of zero and a standard deviation of `spread`."""
    values, size = GGML_QUANT_SIZES[type]
    source = {"generator": random, "device": random.device}
    if type == Type.F32:  # widened from bf16, as in published files
        return (torch.randn(count, **source) * spread).bfloat16().float().view(torch.uint8)
    if type in (Type.BF16, Type.Q8_0):
        normal = torch.randn(count // values, values, **source) * spread
        return normal.bfloat16().view(torch.uint8) if type == Type.BF16 else q8_0_blocks(normal)
    blocks = torch.randint(256, (count // values, size), dtype=torch.uint8, **source)
    (shape_q4_k if type == Type.Q4_K else shape_q6_k)(blocks, spread)
    return blocks


def spread_of(weight: Weight, shape: Shape) -> float:
    """A matrix keeps the size of its input. But random attention passes on what a sequence's tokens
    have in common and averages the rest away, until they all choose the same experts."""
    if weight.name == EMBEDDING:
        return 1
    damped = shape.experts and weight.name.endswith("attn_output")
    return 1 / math.sqrt(weight.columns * (shape.layers if damped else 1))


def fill(target: NDArray[np.uint8], weight: Weight, spread: float, seed: int, device: str) -> None:
    random = torch.Generator(device).manual_seed(seed)
    step = max(PIECE_VALUES // weight.columns, 1)
    for row in range(0, weight.rows, step):
        count = min(step, weight.rows - row) * weight.columns
        piece = random_bytes(weight.type, count, spread, random).view(-1)
        host = torch.empty(len(piece), dtype=torch.uint8, pin_memory=device != "cpu").copy_(piece)
        target[row * weight.row_bytes :][: len(piece)] = host.numpy()


def write_header(path: Path, shape: Shape, norms: dict[str, int], matrices: list[Weight]) -> int:
    """Returns the alignment of tensors."""
    writer = GGUFWriter(path, shape.architecture)
    writer.add_name(f"random weights in the shape of {shape.name}")
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.intermediate)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_rope_dimension_count(shape.head_dim)
    writer.add_rope_freq_base(5e5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocab)
    writer.add_tokenizer_model("none")
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.chosen)
        writer.add_expert_feed_forward_length(shape.intermediate)
    for name, length in norms.items():
        writer.add_tensor_info(f"{name}.weight", [length], np.dtype("f4"), 4 * length)
    for w in matrices:
        rows = [w.experts, w.rows // w.experts] if w.experts else [w.rows]
        writer.add_tensor_info(
            f"{w.name}.weight", [*rows, w.row_bytes], np.dtype("u1"), w.bytes, w.type
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    return writer.data_alignment


def write_file(path: Path, shape: Shape, format: str, device: str) -> None:
    matrices = list(shape.matrices(format))
    for weight in matrices:
        if weight.columns % GGML_QUANT_SIZES[weight.type][0]:
            raise ValueError(f"{weight.name}'s rows are not whole {weight.type.name} blocks")
    norms = shape.norms()
    alignment = write_header(path, shape, norms, matrices)

    offsets = [0]
    for size in [
        path.stat().st_size,
        *(4 * length for length in norms.values()),
        *(w.bytes for w in matrices),
    ]:
        offsets.append(offsets[-1] + GGUFWriter.ggml_pad(size, alignment))
    # Writing to a mapping on a full disk would be a crash.
    if offsets[-1] > shutil.disk_usage(path.parent).free:
        raise OSError(f"{path.parent} has no room for {offsets[-1] / 1e9:.1f} GB")
    os.truncate(path, offsets[-1])
    _, *tensors, _ = np.split(np.memmap(path, np.uint8, "r+"), offsets[1:])
    for norm in tensors[: len(norms)]:
        norm.view(np.float32)[:] = 1
    # Most of the time goes on page faults, which threads can take side by side in a mapping.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        seeds, devices = range(len(matrices)), [device] * len(matrices)
        spreads = [spread_of(weight, shape) for weight in matrices]
        list(pool.map(fill, tensors[len(norms) :], matrices, spreads, seeds, devices))


def write_random_gguf(path: Path, shape: Shape, format: str, device: str) -> None:
    """The file appears only once it is whole."""
    partial = path.with_suffix(".partial")
    try:
        write_file(partial, shape, format, device)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
