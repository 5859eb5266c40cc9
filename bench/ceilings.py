"""The least time that a card needs for a model's work."""

from dataclasses import dataclass

from bench.shape import EMBEDDING, HEAD, Shape

BF16_BYTES = 2


@dataclass(frozen=True)
class Card:
    name: str
    bytes_per_second: float
    flops_per_second: float  # in bf16, which is also what GGUF's types are multiplied in

    def seconds(self, bytes_read: float, flops: float) -> float:
        return max(bytes_read / self.bytes_per_second, flops / self.flops_per_second)


class Work:
    """What a dense decoder with full attention and a bf16 cache must read and compute."""

    def __init__(self, shape: Shape, format: str) -> None:
        read = [weight for weight in shape.matrices(format) if weight.name != EMBEDDING]
        self.weight_bytes = sum(weight.bytes for weight in read)
        self.block_weights = sum(w.rows * w.columns for w in read if w.name != HEAD)
        self.head_weights = shape.vocab * shape.hidden
        # For each token, and for each pair of tokens.
        self.cache_bytes = BF16_BYTES * shape.layers * 2 * shape.kv_heads * shape.head_dim
        self.attention_flops = shape.layers * 4 * shape.heads * shape.head_dim

    def decode_rate(self, card: Card, streams: int, context: float) -> float:
        flops = 2 * (self.block_weights + self.head_weights) + self.attention_flops * context
        bytes_read = self.weight_bytes + streams * context * self.cache_bytes
        return streams / card.seconds(bytes_read, streams * flops)

    def prefill_rate(self, card: Card, tokens: int) -> float:
        flops = tokens * (2 * self.block_weights + self.attention_flops * tokens / 2)
        return tokens / card.seconds(self.weight_bytes, flops + 2 * self.head_weights)
