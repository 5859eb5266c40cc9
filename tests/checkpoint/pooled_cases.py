"""A small DeepSeek V4, described as the published one is."""

from checkpoint_probe import write_json

CONFIG = {
    "model_type": "deepseek_v4",
    "vocab_size": 20,
    "hidden_size": 256,
    "moe_intermediate_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 64,
    "o_groups": 2,
    "o_lora_rank": 16,
    "index_n_heads": 2,
    "index_head_dim": 16,
    "index_topk": 5,
    "sliding_window": 7,
    "compress_ratios": [0, 4, 128, 0],  # the last is for multi-token prediction
    "num_hash_layers": 1,
    "n_routed_experts": 2,
    "num_experts_per_tok": 2,
    "hc_mult": 2,
    "hc_sinkhorn_iters": 6,
    "hc_eps": 1e-5,
    "swiglu_limit": 9.0,
    "max_position_embeddings": 4096,
    "compress_rope_theta": 40000.0,
    "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024},
}


def published(folder, **changes):
    folder.mkdir(exist_ok=True)
    write_json(folder / "config.json", CONFIG | changes)
    return folder
