"""The least time that a card needs for a model's work, from rates measured through PyTorch."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

BF16_BYTES = 2


@dataclass(frozen=True)
class Card:
    name: str
    bytes_per_second: float
    flops_per_second: float

    def seconds(self, bytes_read: float, flops: float) -> float:
        return max(bytes_read / self.bytes_per_second, flops / self.flops_per_second)


def median_seconds(work: Callable[[], object], warmup: int = 15, repeats: int = 60) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    for _ in range(warmup):
        work()
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    torch.cuda.synchronize()
    times: list[float] = [a.elapsed_time(b) for a, b in zip(events, events[1:], strict=False)]
    return statistics.median(times) / 1e3


def measure_card() -> Card:
    """Sums 8 GiB, and multiplies bf16 matrices of 8,192 a side, all on random data."""
    side = 8192
    values = torch.randn(2**31, device="cuda")
    a, b = torch.randn(2, side, side, device="cuda", dtype=torch.bfloat16)
    return Card(
        torch.cuda.get_device_name(),
        values.nbytes / median_seconds(values.sum),
        2 * side**3 / median_seconds(lambda: a @ b.T),
    )


class Work:
    """What a dense bf16 decoder with full attention must read and compute."""

    def __init__(self, model: Path) -> None:
        config = json.loads((model / "config.json").read_text())
        hidden, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
        layers = int(config["num_hidden_layers"])
        head_dim = int(config.get("head_dim") or hidden // heads)
        queries, keys = heads * head_dim, int(config["num_key_value_heads"]) * head_dim
        mlp = 3 * int(config["intermediate_size"])
        self.block_weights = layers * hidden * (2 * queries + 2 * keys + mlp)
        self.head_weights = hidden * int(config["vocab_size"])
        self.weight_bytes = BF16_BYTES * (self.block_weights + self.head_weights)
        self.cache_bytes = BF16_BYTES * layers * 2 * keys  # for each token
        self.attention_flops = layers * 4 * queries  # for each pair of tokens

    def decode_rate(self, card: Card, streams: int, context: float) -> float:
        flops = 2 * (self.block_weights + self.head_weights) + self.attention_flops * context
        bytes_read = self.weight_bytes + streams * context * self.cache_bytes
        return streams / card.seconds(bytes_read, streams * flops)

    def prefill_rate(self, card: Card, tokens: int) -> float:
        flops = tokens * (2 * self.block_weights + self.attention_flops * tokens / 2)
        return tokens / card.seconds(self.weight_bytes, flops + 2 * self.head_weights)
