"""DeepSeek V4's tensors, with the names and types of the 2-bit file that ds4 publishes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gguf import GGML_QUANT_SIZES

from bench.shape import Type

INDEXED_RATIO = 4
EMBEDDING, HEAD = "token_embd", "output"


@dataclass(frozen=True)
class StoredTensor:
    part: str  # GGUF's name, without the layer and ".weight"
    type: Type
    shape: tuple[int, ...]  # routed experts are the first of three

    @property
    def values(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        values, size = GGML_QUANT_SIZES[self.type]
        return self.values // values * size


def tensor(part: str, type: Type, *shape: int) -> StoredTensor:
    if shape[-1] % GGML_QUANT_SIZES[type][0]:
        raise ValueError(f"{part}'s rows of {shape[-1]} are not whole {type.name} blocks")
    return StoredTensor(part, type, shape)


@dataclass(frozen=True)
class PooledShape:
    """The first `layers` of a model with this config.json."""

    config: dict[str, Any]
    layers: int

    def __getitem__(self, key: str) -> int:
        return int(self.config[key])

    @property
    def experts(self) -> int:
        return self["n_routed_experts"]

    @property
    def chosen(self) -> int:
        return self["num_experts_per_tok"]

    @property
    def ratios(self) -> list[int]:
        return list(self.config["compress_ratios"][: self.layers])

    def outer_tensors(self) -> Iterator[StoredTensor]:
        vocab, hidden = self["vocab_size"], self["hidden_size"]
        yield tensor(EMBEDDING, Type.F16, vocab, hidden)
        yield from self._streams("output_hc", self["hc_mult"], 1)
        yield tensor("output_norm", Type.F32, hidden)
        yield tensor(HEAD, Type.Q8_0, vocab, hidden)

    def layer_tensors(self, layer: int) -> Iterator[StoredTensor]:
        for half in ("attn", "ffn"):
            yield from self._streams(f"hc_{half}", self["hc_mult"] * (2 + self["hc_mult"]), 3)
            yield tensor(f"{half}_norm", Type.F32, self["hidden_size"])
        yield from self._attention(self.ratios[layer])
        yield from self._mixture(layer < self["num_hash_layers"])

    def tensors(self) -> Iterator[tuple[str, StoredTensor]]:
        """With their whole names."""
        for each in self.outer_tensors():
            yield f"{each.part}.weight", each
        for layer in range(self.layers):
            for each in self.layer_tensors(layer):
                suffix = "bias" if each.part == "exp_probs_b" else "weight"
                yield f"blk.{layer}.{each.part}.{suffix}", each

    @property
    def bytes(self) -> int:
        return sum(each.bytes for _, each in self.tensors())

    def cut_to_fit(self, room: float) -> "PooledShape":
        for layers in range(self.layers, 0, -1):
            if (cut := replace(self, layers=layers)).bytes <= room:
                return cut
        raise ValueError(f"not one layer fits in {room / 2**30:.1f} GiB")

    def _streams(self, prefix: str, mixes: int, scales: int) -> Iterator[StoredTensor]:
        yield tensor(f"{prefix}_fn", Type.F16, mixes, self["hc_mult"] * self["hidden_size"])
        yield tensor(f"{prefix}_base", Type.F32, mixes)
        yield tensor(f"{prefix}_scale", Type.F32, scales)

    def _attention(self, ratio: int) -> Iterator[StoredTensor]:
        hidden, rank = self["hidden_size"], self["q_lora_rank"]
        heads, size, groups = self["num_attention_heads"], self["head_dim"], self["o_groups"]
        narrowed = groups * self["o_lora_rank"]
        yield tensor("attn_q_a", Type.Q8_0, rank, hidden)
        yield tensor("attn_q_a_norm", Type.F32, rank)
        yield tensor("attn_q_b", Type.Q8_0, heads * size, rank)
        yield tensor("attn_kv", Type.Q8_0, size, hidden)
        yield tensor("attn_kv_a_norm", Type.F32, size)
        yield tensor("attn_sinks", Type.F32, heads)
        yield tensor("attn_output_a", Type.Q8_0, narrowed, heads // groups * size)
        yield tensor("attn_output_b", Type.Q8_0, hidden, narrowed)
        if ratio:
            yield from self._pool("attn_compressor", ratio, size)
        if ratio == INDEXED_RATIO:
            index_heads, index_size = self["index_n_heads"], self["index_head_dim"]
            yield tensor("indexer.attn_q_b", Type.F16, index_heads * index_size, rank)
            yield tensor("indexer.proj", Type.F16, index_heads, hidden)
            yield from self._pool("indexer_compressor", ratio, index_size)

    def _pool(self, prefix: str, ratio: int, size: int) -> Iterator[StoredTensor]:
        inputs = 2 * size if ratio == INDEXED_RATIO else size
        yield tensor(f"{prefix}_kv", Type.F16, inputs, self["hidden_size"])
        yield tensor(f"{prefix}_gate", Type.F16, inputs, self["hidden_size"])
        yield tensor(f"{prefix}_ape", Type.F16, ratio, inputs)
        yield tensor(f"{prefix}_norm", Type.F32, size)

    def _mixture(self, hashed: bool) -> Iterator[StoredTensor]:
        hidden, width = self["hidden_size"], self["moe_intermediate_size"]
        shared = width * self["n_shared_experts"]
        yield tensor("ffn_gate_inp", Type.F16, self.experts, hidden)
        if hashed:
            yield tensor("ffn_gate_tid2eid", Type.I32, self["vocab_size"], self.chosen)
        else:
            yield tensor("exp_probs_b", Type.F32, self.experts)
        for part in ("gate", "up"):
            yield tensor(f"ffn_{part}_exps", Type.IQ2_XXS, self.experts, width, hidden)
            yield tensor(f"ffn_{part}_shexp", Type.Q8_0, shared, hidden)
        yield tensor("ffn_down_exps", Type.Q2_K, self.experts, hidden, width)
        yield tensor("ffn_down_shexp", Type.Q8_0, hidden, shared)
