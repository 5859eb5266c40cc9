"""Tiny DeepSeek V4 models.

A steered indexer works as in latent_models.py: one place outweighs the rest of each of its pools,
so a pooled key stands for the mark of one token.
"""

import tiny_models
import torch
from decisions import indexers_of, modules_named
from latent_models import MARKED, MARKS, mark_tokens, pass_marks, queries_that_like

WINDOWED, INDEXED, HEAVY = (
    "sliding_attention",
    "compressed_sparse_attention",
    "heavily_compressed_attention",
)
SELECTED = 24  # more than a steered token likes


def rates(indexed, heavy):
    return {"compress_rates": {INDEXED: indexed, HEAVY: heavy}}


def expert_width(width):
    """transformers takes these for one."""
    return {"intermediate_size": width, "moe_intermediate_size": width}


V4 = {
    "model_type": "deepseek_v4",
    "hidden_size": 256,
    "num_hidden_layers": 3,
    "layer_types": [WINDOWED, INDEXED, HEAVY],
    **rates(4, 32),
    "sliding_window": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "qk_rope_head_dim": 32,
    "q_lora_rank": 128,
    "o_groups": 4,
    "o_lora_rank": 64,
    "index_n_heads": 4,
    "index_head_dim": 64,
    "index_topk": SELECTED,
    "rope_theta": 1e3,
    "compress_rope_theta": 4e4,
    "rope_scaling": tiny_models.YARN_ROPE | {"factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0},
    "max_position_embeddings": 16384,
    "hc_mult": 4,
    "hc_sinkhorn_iters": 20,
    "hc_eps": 1e-3,  # large enough to show
    "num_hash_layers": 1,
    **expert_width(256),
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "routed_scaling_factor": 2.5,
    "swiglu_limit": 1.0,  # about the spread of what it clamps
    "num_nextn_predict_layers": 0,
}
# What the published config can spell, with every matrix in whole FP8 blocks.
OFFICIAL = rates(4, 128) | {"o_lora_rank": 128}
PUBLISHED_ROWS = OFFICIAL | {
    "head_dim": 512,
    "qk_rope_head_dim": 64,
    "index_head_dim": 128,
    "sliding_window": 128,
    "num_attention_heads": 4,
    "o_groups": 2,
}
# Pools straddle pages, and Sinkhorn's normalisation stops well short of converging.
ODD = (
    rates(3, 7)
    | expert_width(52)
    | {
        "hidden_size": 100,
        "num_hidden_layers": 4,
        "layer_types": [HEAVY, INDEXED, WINDOWED, INDEXED],
        "num_hash_layers": 2,
        "sliding_window": 5,
        "num_attention_heads": 6,
        "head_dim": 40,
        "qk_rope_head_dim": 10,
        "q_lora_rank": 37,
        "o_groups": 3,
        "o_lora_rank": 19,
        "index_n_heads": 3,
        "index_head_dim": 22,
        "index_topk": 9,
        "hc_mult": 3,
        "hc_sinkhorn_iters": 2,
        "n_routed_experts": 5,
        "num_experts_per_tok": 3,
    }
)


def make_each_part_count(model):
    """Attention is sharp, a sink weighs as much as many rows, and streams are mixed unevenly."""
    for name, weight in model.named_parameters():
        if name.endswith("kv_norm.weight") and "indexer" not in name:
            weight *= 1.5
        elif name.endswith("sinks"):
            weight.normal_(3, 1)
        elif name.endswith(("position_bias", "base")):
            weight.normal_()
        elif name.endswith("scale"):
            weight.uniform_(0.3, 0.8)
    for router in modules_named(model, "gate"):
        if hasattr(router, "tid2eid"):
            order = torch.rand(len(router.tid2eid), router.num_experts).argsort()
            router.tid2eid.copy_(order[:, : router.top_k])


def steer_indexer(attention):
    indexer = attention.compressor.indexer
    pass_marks(attention.q_a_proj)
    indexer.scorer.weights_proj.weight.zero_()[:, MARKED].uniform_(0.5, 1.5)
    indexer.kv_proj.weight.zero_()[:, MARKED].normal_()
    own = slice(indexer.head_dim, None)  # the rest is for the next pool
    indexer.position_bias[1, own] += 16

    # Queries leave the rotary part alone.
    still = slice(indexer.head_dim - attention.config.qk_rope_head_dim)
    keys = indexer.kv_norm(indexer.kv_proj.weight[own, MARKED].T)[:, still]
    queries = indexer.q_b_proj.weight.zero_().view(indexer.num_heads, indexer.head_dim, -1)
    queries[:, still, :MARKS] = queries_that_like(keys, indexer.num_heads)


def tilt_scores(_scorer, _inputs, scores):
    """The relu leaves many at exactly zero, among which torch.topk takes any. A tilt that only a
    zero can feel gives the earlier row."""
    return scores - 1e-30 * torch.arange(scores.shape[-1])


def build_case(folder, config, make, *arguments, steered):
    @torch.no_grad()
    def adjust(model):
        make_each_part_count(model)
        if steered:
            mark_tokens(model)
            for attention in modules_named(model, "self_attn"):
                if attention.layer_type == INDEXED:
                    steer_indexer(attention)

    tiny_models.write_checkpoint(folder, tiny_models.Recipe(config, new_spelling=True), adjust)
    case = make(folder, config, *arguments)
    for indexer in indexers_of(case.reference.model):
        indexer.scorer.register_forward_hook(tilt_scores)
    return case
