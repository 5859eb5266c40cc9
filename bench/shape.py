"""A dense Llama-like model's matrices, and the bytes that each format gives them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

Type = GGMLQuantizationType
MAIN_TYPES = {"bf16": Type.BF16, "q8_0": Type.Q8_0, "q4_k_m": Type.Q4_K}
EMBEDDING, HEAD = "token_embd", "output"


@dataclass(frozen=True)
class Weight:
    name: str  # GGUF's, without ".weight"
    rows: int
    columns: int
    type: Type

    @property
    def row_bytes(self) -> int:
        values, size = GGML_QUANT_SIZES[self.type]
        return self.columns // values * size

    @property
    def bytes(self) -> int:
        return self.rows * self.row_bytes


@dataclass(frozen=True)
class Shape:
    name: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    context: int

    @staticmethod
    def read(folder: Path) -> "Shape":
        config = json.loads((folder / "config.json").read_text())
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        return Shape(
            name=folder.resolve().name,
            layers=config["num_hidden_layers"],
            hidden=hidden,
            intermediate=config["intermediate_size"],
            heads=heads,
            kv_heads=config["num_key_value_heads"],
            head_dim=config.get("head_dim") or hidden // heads,
            vocab=config["vocab_size"],
            context=config["max_position_embeddings"],
        )

    def matrices(self, format: str) -> Iterator[Weight]:
        """Q4_K_M has llama-quantize's mix: Q6_K for the head, and for the values and the down
        projection in the first and last eighth of the layers and in every third between."""
        main = MAIN_TYPES[format]
        finer = Type.Q6_K if format == "q4_k_m" else main
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        first, last = self.layers // 8, 7 * self.layers // 8
        yield Weight(EMBEDDING, self.vocab, self.hidden, main)
        for layer in range(self.layers):
            mixed = finer if not first <= layer < last or (layer - first) % 3 == 2 else main
            yield Weight(f"blk.{layer}.attn_q", queries, self.hidden, main)
            yield Weight(f"blk.{layer}.attn_k", keys, self.hidden, main)
            yield Weight(f"blk.{layer}.attn_v", keys, self.hidden, mixed)
            yield Weight(f"blk.{layer}.attn_output", self.hidden, queries, main)
            yield Weight(f"blk.{layer}.ffn_gate", self.intermediate, self.hidden, main)
            yield Weight(f"blk.{layer}.ffn_up", self.intermediate, self.hidden, main)
            yield Weight(f"blk.{layer}.ffn_down", self.hidden, self.intermediate, mixed)
        yield Weight(HEAD, self.vocab, self.hidden, finer)
