"""What each row of the single-GPU benchmark must reach."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    work: str
    unit: str
    # The floor and the aim are a share of the ceiling, a multiple of the peer, or in the unit.
    basis: Literal["ceiling", "peer", "unit"]
    floor: float | None = None
    aim: float | None = None
    peer: str = "llama.cpp"
    lower_is_better: bool = False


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

CPU_DECODE = Target("CPU decode, batch 1", SPEED, "peer", 0.7, 1.0)


def select(names: list[str]) -> list[str]:
    """The rows that have one of these names, or one as a part: "decode", "q8_0"."""
    for name in names:
        if not any(name in (row, *row.split("-")) for row in TARGETS):
            raise ValueError(f"no row is named {name}; there are {', '.join(TARGETS)}")
    return [row for row in TARGETS if {row, *row.split("-")} & set(names)]
