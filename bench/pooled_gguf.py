"""Writes a DeepSeek V4 file that is all header: its tensors are a hole, which takes no disk. It is
for `--load-format dummy`, which reads only their types and shapes."""

import os
from pathlib import Path

import numpy as np
from gguf import GGUFWriter

from bench.pooled_shape import PooledShape

ARCHITECTURE = "deepseek4"
# GGUF's keys, and config.json's.
SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "vocab_size": "vocab_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.output_lora_rank": "o_lora_rank",
    "attention.output_group_count": "o_groups",
    "attention.sliding_window": "sliding_window",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk",
    "rope.dimension_count": "qk_rope_head_dim",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "expert_count": "n_routed_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_count": "n_shared_experts",
    "hash_layer_count": "num_hash_layers",
    "hyper_connection.count": "hc_mult",
    "hyper_connection.sinkhorn_iterations": "hc_sinkhorn_iters",
}
NUMBERS = {
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.compress_rope_freq_base": "compress_rope_theta",
    "rope.freq_base": "rope_theta",
    "rope.scaling.factor": "factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "expert_weights_scale": "routed_scaling_factor",
    "hyper_connection.epsilon": "hc_eps",
}


def add_metadata(writer: GGUFWriter, shape: PooledShape) -> None:
    config = shape.config | shape.config["rope_scaling"]
    writer.add_block_count(shape.layers)
    for key, name in SIZES.items():
        writer.add_uint32(f"{ARCHITECTURE}.{key}", config[name])
    for key, name in NUMBERS.items():
        writer.add_float32(f"{ARCHITECTURE}.{key}", config[name])
    writer.add_string(f"{ARCHITECTURE}.rope.scaling.type", config["type"])
    writer.add_array(f"{ARCHITECTURE}.attention.compress_ratios", shape.ratios)
    limits = [float(config["swiglu_limit"])] * shape.layers
    writer.add_array(f"{ARCHITECTURE}.swiglu_clamp_exp", limits)
    writer.add_expert_weights_norm(config["norm_topk_prob"])
    writer.add_tokenizer_model("none")


def write_hollow_gguf(path: Path, shape: PooledShape) -> None:
    writer = GGUFWriter(path, ARCHITECTURE)
    add_metadata(writer, shape)
    sizes = []
    for name, each in shape.tensors():
        writer.add_tensor_info(name, each.shape, np.dtype("f4"), each.bytes, each.type)
        sizes.append(each.bytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    sizes.append(path.stat().st_size)
    os.truncate(path, sum(GGUFWriter.ggml_pad(size, writer.data_alignment) for size in sizes))
