"""A Llama-like or Qwen3-MoE-like model's tensors, and the bytes that each format gives them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

Type = GGMLQuantizationType
MAIN_TYPES = {"bf16": Type.BF16, "q8_0": Type.Q8_0, "q4_k_m": Type.Q4_K}
EMBEDDING, HEAD, ROUTER = "token_embd", "output", "ffn_gate_inp"


@dataclass(frozen=True)
class Weight:
    name: str  # GGUF's, without ".weight"
    rows: int  # of all its experts together
    columns: int
    type: Type
    experts: int = 0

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
    intermediate: int  # of one expert, if there are any
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    context: int
    architecture: str  # GGUF's
    experts: int  # of each layer
    chosen: int

    @staticmethod
    def read(folder: Path) -> "Shape":
        config = json.loads((folder / "config.json").read_text())
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        return Shape(
            name=folder.resolve().name,
            layers=config["num_hidden_layers"],
            hidden=hidden,
            intermediate=config.get("moe_intermediate_size") or config["intermediate_size"],
            heads=heads,
            kv_heads=config["num_key_value_heads"],
            head_dim=config.get("head_dim") or hidden // heads,
            vocab=config["vocab_size"],
            context=config["max_position_embeddings"],
            architecture="qwen3moe" if config["model_type"] == "qwen3_moe" else "llama",
            experts=config.get("num_experts") or config.get("num_local_experts", 0),
            chosen=config.get("num_experts_per_tok", 0),
        )

    def norms(self) -> dict[str, int]:
        """Their lengths."""
        parts = {"attn": self.hidden, "ffn": self.hidden}
        if self.architecture == "qwen3moe":
            parts |= {"attn_q": self.head_dim, "attn_k": self.head_dim}
        norms = {f"blk.{i}.{part}_norm": n for i in range(self.layers) for part, n in parts.items()}
        return norms | {"output_norm": self.hidden}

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
            if self.experts:
                yield Weight(f"blk.{layer}.{ROUTER}", self.experts, self.hidden, Type.F32)
            yield self._ffn(f"blk.{layer}.ffn_gate", self.intermediate, self.hidden, main)
            yield self._ffn(f"blk.{layer}.ffn_up", self.intermediate, self.hidden, main)
            yield self._ffn(f"blk.{layer}.ffn_down", self.hidden, self.intermediate, mixed)
        yield Weight(HEAD, self.vocab, self.hidden, finer)

    def _ffn(self, name: str, rows: int, columns: int, type: Type) -> Weight:
        if self.experts:
            return Weight(f"{name}_exps", self.experts * rows, columns, type, self.experts)
        return Weight(name, rows, columns, type)
