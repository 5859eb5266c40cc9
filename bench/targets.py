"""What each row of the single-GPU benchmarks must reach."""

from dataclasses import dataclass
from typing import Literal

# A share of the ceiling, a multiple of the peer, or in the unit.
Basis = Literal["ceiling", "peer", "unit"]


@dataclass(frozen=True)
class Target:
    work: str
    unit: str
    basis: Basis
    floor: float | None = None
    aim: float | None = None
    peer: str = "llama.cpp"
    lower_is_better: bool = False
    aim_basis: Basis | None = None  # where it is not the floor's


SPEED, SHARE = "tok/s", "%"

# The rows with a format in their name are LOAD-FORMAT.
TARGETS = {
    "decode-bf16": Target("bf16 decode, batch 1", SPEED, "ceiling", 0.83, 0.90),
    "decode-q8_0": Target("Q8_0 decode, batch 1", SPEED, "ceiling", 0.72, 0.88),
    "decode-q4_k_m": Target("Q4_K_M decode, batch 1", SPEED, "peer", 1.1, 1.5),
    "prefill-bf16": Target("bf16 prefill, 2,048 tokens", SPEED, "ceiling", 0.75, 0.90),
    "prefill-q8_0": Target("Q8_0 prefill, 2,048 tokens", SPEED, "ceiling", 0.60, 0.80),
    "streams-bf16": Target("bf16 decode, 64 streams", SPEED, "ceiling", 0.70, 0.85),
    "streams-q8_0": Target("Q8_0 decode, 64 streams", SPEED, "ceiling"),
    "saturation": Target("FP8, 1,000 in and 1,000 out", SPEED, "unit", 11_000, 16_000),
    "attention": Target("Prefill attention, 8,192 tokens", "TFLOP/s", "peer", 0.7, 1.0, "cuDNN"),
    "exact": Target("Speed of exact over fast, at worst", SPEED, "peer", 0.95, 1.0, "fast"),
    "start": Target("Start to first token", "s", "unit", 15, 5, lower_is_better=True),
    "memory-peak": Target("Peak memory, of that allowed", SHARE, "unit", 100, lower_is_better=True),
    "memory-cache": Target("KV cache, of what the weights leave", SHARE, "unit", 85),
}

EXPERT_TARGETS = {
    "decode-q8_0": Target("Q8_0 decode, batch 1", SPEED, "peer", 1.6, 0.60, aim_basis="ceiling"),
    "prefill-q8_0": Target("Q8_0 prefill, 2,048 tokens", SPEED, "peer", 3.5, 8),
    "decode-bf16": Target("bf16 decode, batch 1", SPEED, "ceiling", 0.48, 0.70),
    "streams-bf16": Target("bf16 decode, 64 streams", SPEED, "ceiling", 0.65, 0.85),
}

CPU_DECODE = Target("CPU decode, batch 1", SPEED, "peer", 0.7, 1.0)

BYTES, FLOPS, TORCH = "GB/s", "TFLOP/s", "PyTorch"


def op(
    work: str,
    unit: str,
    basis: Basis = "peer",
    floor: float | None = None,
    aim: float | None = None,
) -> Target:
    return Target(work, unit, basis, floor, aim, TORCH)


# kernel_bench's latent/SIZES/OP/LOAD is OP-LOAD. Rows with a floor come first, and so run first.
LATENT_OP_TARGETS = {
    "select-sorted": op("Top 2,048 of 131,072, 64 rows", BYTES, "peer", 2.5, 8),
    "score-prefill": op("Index scores, 512 tokens at 128K", FLOPS, "ceiling", 0.35, 0.70),
    "attention-decode": op("Sparse attention, 128 × 2 tokens", FLOPS, "unit", 150, 300),
    "select-ascending": op("Top 2,048 of 131,072, 64 rows, by position", BYTES),
    "select-single": op("Top 2,048 of 65,536, 1 row, by position", BYTES),
    "score-decode": op("Index scores, 128 × 2 tokens at 16K", BYTES),
    "score-single": op("Index scores, 1 token at 64K", BYTES),
    "attention-decode-fused": op("Sparse attention, 128 × 2 tokens, fused", FLOPS),
    "attention-decode-staged": op("Sparse attention, 128 × 2 tokens, staged", FLOPS),
    "attention-single": op("Sparse attention, 1 token", FLOPS),
    "attention-single-fused": op("Sparse attention, 1 token, fused", FLOPS),
    "attention-single-staged": op("Sparse attention, 1 token, staged", FLOPS),
    "attention-prefill": op("Sparse attention, 2,048 tokens at 64K", FLOPS),
    "attention-small-batch": op("Sparse attention, 8 × 2 tokens", FLOPS),
    "attention-decode-half": op("Sparse attention, 256 × 2 tokens, 32 heads", FLOPS),
    "attention-decode-eighth": op("Sparse attention, 128 × 2 tokens, 8 heads", FLOPS),
    "attention-single-eighth": op("Sparse attention, 1 token, 8 heads", FLOPS),
    "attention-dense": op("Dense latent attention, 128 × 1 token at 4K", FLOPS),
} | {
    f"{name}-{load}-{format}": op(f"{work}, {tokens}, {format}", BYTES)
    for name, work in {"absorb": "Absorbing queries", "expand": "Expanding values"}.items()
    for load, tokens in {"single": "1 token", "decode": "256", "prefill": "2,048"}.items()
    for format in ("bf16", "fp8")
}

CONTEXT_TARGETS = {
    "context": Target("Batch-1 decode at 64K", SPEED, "peer", 0.85, 0.95, "at 4K"),
    "workspace": Target("Workspace for a 128K prompt", "GB", "unit", 4, lower_is_better=True),
}

SPECULATION_TARGETS = {
    "ngram-edit": Target("N-gram speculation, copy and edit", SPEED, "peer", 1.5, 3, "without"),
    "ngram-prose": Target("N-gram speculation, prose", SPEED, "peer", 0.97, 1, "without"),
}

# kernel_bench's recurrent/SIZES/OP/LOAD is OP-LOAD. A step's ceiling is the rate of a copy.
RECURRENT_OP_TARGETS = {
    "step-mimo": Target("MIMO decode step, batch 128", BYTES, "ceiling", 0.70, 0.90),
    "step-siso": Target("SISO decode step, batch 128", BYTES, "ceiling", 0.70, 0.90),
    "scan-siso": Target("SISO prefill of a layer, 16K tokens", SPEED, "peer", 0.8, 1.5, ""),
    "scan-mimo": Target("MIMO prefill of a layer, 16K tokens", SPEED, "unit"),
    "scan-siso-short": Target("SISO prefill of a layer, 2K tokens", SPEED, "unit"),
    "scan-mimo-short": Target("MIMO prefill of a layer, 2K tokens", SPEED, "unit"),
    "step-mimo-single": Target("MIMO decode step, batch 1", BYTES, "ceiling"),
    "step-siso-single": Target("SISO decode step, batch 1", BYTES, "ceiling"),
    "step-mimo-tail": Target("MIMO steps, a token short of a chunk", SPEED, "unit"),
    "step-siso-tail": Target("SISO steps, a token short of a chunk", SPEED, "unit"),
}

RECURRENT_DECODE = Target("Whole MIMO model, decode, batch 1", SPEED, "ceiling", 0.55, 0.80)

POOLED_TARGETS = {
    "decode": Target("Decode, batch 1", SPEED, "ceiling", 0.22, 0.55),
    "streams": Target("Decode, 16 streams", SPEED, "ceiling", 0.25, 0.60),
    "prefill": Target("Prefill, 4,096 tokens", SPEED, "ceiling", 0.15, 0.45),
    "cache": Target("Cache for a token, at long context", "KB", "unit", 10, lower_is_better=True),
}

# At 32K tokens, 16 heads and one block in eight. The last is one layer of MiniMax-M3.
BLOCK_SPARSE_TARGETS = {
    f"{name}-{block}": Target(f"{work}, blocks of {block}", FLOPS, "peer", floor, aim, peer)
    for name, work, floor, aim, peer in [
        ("flex", "Block-sparse attention", 1.0, 1.4, "FlexAttention"),
        ("uneven", "Lists of random length", 0.9, 0.98, "equal lists"),
    ]
    for block in (128, 64)
} | {"decode": Target("Indexer and sparse attention, 16 × 128K", SPEED, "peer", 3, 7, "dense")}


def select(targets: dict[str, Target], names: list[str]) -> dict[str, Target]:
    """The rows that have one of these names, or one as a part: "decode", "q8_0"."""
    for name in names:
        if not any(name in (row, *row.split("-")) for row in targets):
            raise ValueError(f"no row is named {name}; there are {', '.join(targets)}")
    return {row: targets[row] for row in targets if {row, *row.split("-")} & set(names)}
