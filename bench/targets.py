"""What each row of the single-GPU benchmark must reach."""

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


def select(targets: dict[str, Target], names: list[str]) -> dict[str, Target]:
    """The rows that have one of these names, or one as a part: "decode", "q8_0"."""
    for name in names:
        if not any(name in (row, *row.split("-")) for row in targets):
            raise ValueError(f"no row is named {name}; there are {', '.join(targets)}")
    return {row: targets[row] for row in targets if {row, *row.split("-")} & set(names)}
