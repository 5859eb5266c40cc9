"""The least time that a card needs for DeepSeek V4's work."""

from dataclasses import dataclass

from bench.card import Card
from bench.ceilings import BF16_BYTES
from bench.pooled_shape import EMBEDDING, HEAD, INDEXED_RATIO, PooledShape, StoredTensor

# A token reads one row of each.
TABLES = (EMBEDDING, "_tid2eid", "_ape")


@dataclass(frozen=True)
class Matrices:
    bytes: int
    values: int

    @staticmethod
    def of(tensors: list[StoredTensor]) -> "Matrices":
        return Matrices(sum(each.bytes for each in tensors), sum(each.values for each in tensors))


class PooledWork:
    """What the model must read and compute, with weights as they are stored and a bf16 cache. An
    indexer counts only for tokens that see more rows than it selects. `experts` is how many of each
    layer's a step reads."""

    def __init__(self, shape: PooledShape) -> None:
        self.shape = shape
        kinds: dict[str, list[StoredTensor]] = {"head": [], "routed": [], "index": [], "rest": []}
        for _, each in shape.tensors():
            if len(each.shape) == 3:
                kinds["routed"].append(each)
            elif each.part.startswith("indexer."):
                kinds["index"].append(each)
            elif len(each.shape) == 2 and not each.part.endswith(TABLES):
                kinds["head" if each.part == HEAD else "rest"].append(each)
        self.head, self.routed, self.index, self.rest = map(Matrices.of, kinds.values())

    def selects(self, context: int) -> bool:
        return context // INDEXED_RATIO > self.shape["index_topk"]

    def cache_values(self, context: int) -> tuple[int, int]:
        """Of rows and of index keys, that the last of `context` tokens reads in all layers."""
        shape, rows, keys = self.shape, 0, 0
        for ratio in shape.ratios:
            pooled = context // ratio if ratio else 0
            if ratio == INDEXED_RATIO and self.selects(context):
                keys, pooled = keys + pooled, shape["index_topk"]
            rows += min(context, shape["sliding_window"]) + pooled
        return rows * shape["head_dim"], keys * shape["index_head_dim"]

    def token_flops(self, context: int) -> float:
        """Without the head."""
        shape, (rows, keys) = self.shape, self.cache_values(context)
        values = self.rest.values + self.routed.values * shape.chosen / shape.experts
        values += self.index.values if self.selects(context) else 0
        return 2 * (
            values + 2 * shape["num_attention_heads"] * rows + shape["index_n_heads"] * keys
        )

    def weight_bytes(self, context: int, experts: float) -> float:
        index = self.index.bytes if self.selects(context) else 0
        routed = self.routed.bytes * experts / self.shape.experts
        return self.head.bytes + self.rest.bytes + index + routed

    def decode_rate(self, card: Card, streams: int, context: int, experts: float) -> float:
        cache = streams * BF16_BYTES * sum(self.cache_values(context))
        flops = streams * (self.token_flops(context) + 2 * self.head.values)
        return streams / card.seconds(self.weight_bytes(context, experts) + cache, flops)

    def prefill_rate(self, card: Card, tokens: int, experts: float) -> float:
        flops = sum(map(self.token_flops, range(1, tokens + 1))) + 2 * self.head.values
        return tokens / card.seconds(self.weight_bytes(tokens, experts), flops)
