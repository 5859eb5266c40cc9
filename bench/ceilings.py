"""The least time that a card needs for a model's work."""

from bench.card import Card
from bench.shape import EMBEDDING, HEAD, ROUTER, Shape, Weight

BF16_BYTES = 2


def held_bytes(weight: Weight) -> int:
    """GGUF widens a router to float32, which an engine need not read."""
    narrowed = weight.name.endswith(ROUTER)
    return BF16_BYTES * weight.rows * weight.columns if narrowed else weight.bytes


class Work:
    """What a decoder with full attention and a bf16 cache must read and compute. `experts` is how
    many of each layer's a step reads."""

    def __init__(self, shape: Shape, format: str) -> None:
        read = [weight for weight in shape.matrices(format) if weight.name != EMBEDDING]
        dense, routed = [w for w in read if not w.experts], [w for w in read if w.experts]
        self.weight_bytes = sum(map(held_bytes, dense))
        self.expert_bytes = sum(w.bytes // w.experts for w in routed)  # one of each layer
        self.block_weights = sum(w.rows * w.columns for w in dense if w.name != HEAD)
        self.block_weights += shape.chosen * sum(w.rows // w.experts * w.columns for w in routed)
        self.head_weights = shape.vocab * shape.hidden
        # For each token, and for each pair of tokens.
        self.cache_bytes = BF16_BYTES * shape.layers * 2 * shape.kv_heads * shape.head_dim
        self.attention_flops = shape.layers * 4 * shape.heads * shape.head_dim

    def decode_rate(self, card: Card, streams: int, context: float, experts: float = 0) -> float:
        flops = 2 * (self.block_weights + self.head_weights) + self.attention_flops * context
        bytes_read = self._step_bytes(experts) + streams * context * self.cache_bytes
        return streams / card.seconds(bytes_read, streams * flops)

    def prefill_rate(self, card: Card, tokens: int, experts: float = 0) -> float:
        flops = tokens * (2 * self.block_weights + self.attention_flops * tokens / 2)
        return tokens / card.seconds(self._step_bytes(experts), flops + 2 * self.head_weights)

    def _step_bytes(self, experts: float) -> float:
        return self.weight_bytes + experts * self.expert_bytes
