"""Rewrites a checkpoint folder as GGUF, through the gguf package."""

import json

import gguf
import numpy as np
import torch
from expert_models import is_router, routed_layers, unfused_parameters
from gguf import GGMLQuantizationType as Type
from transformers import AutoConfig, AutoModelForCausalLM

# Where a block's float16 scales are, and their sizes next to each other. The gguf package cannot
# quantise to these types, but with finite scales any bytes are a valid block.
K_SCALES = {Type.Q4_K: (0, [1, 7.5]), Type.Q5_K: (0, [1, 15.5]), Type.Q6_K: (208, [1])}
K_SCALES |= {Type.Q2_K: (80, [1, 1.5]), Type.IQ2_XXS: (0, [1])}
ARCHITECTURES = {"mixtral": "llama", "qwen3_moe": "qwen3moe"}  # where GGUF's name differs


def random_blocks(like, kind, random):
    """Blocks with the shape and about the spread of `like`, and its rows of zeros."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (like.size // values, size), np.uint8)
    start, sizes = K_SCALES[kind]
    scales = blocks[:, start : start + 2 * len(sizes)].view(np.float16)
    scales[:] = random.uniform(0.5, 1.5, (len(blocks), 1)) * sizes
    scales *= like.std() / gguf.dequantize(blocks, kind).std()
    rows = blocks.reshape(*like.shape[:-1], -1)
    rows[~like.any(-1)] = 0
    return rows


def pair_neighbours(rows, heads):
    """GGUF's llama rotates neighbours, where transformers rotates the two halves of a head."""
    return np.arange(rows).reshape(heads, 2, -1).swapaxes(1, 2).ravel()


def add_config(writer, config):
    head_dim = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(head_dim)
    writer.add_vocab_size(config.vocab_size)


def add_experts(writer, model):
    """All but their matrices and routers."""
    config = model.config
    writer.add_expert_count(config.num_local_experts)
    writer.add_expert_used_count(config.num_experts_per_tok)
    if config.model_type != "mixtral":
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if config.model_type == "dots1":
        writer.add_leading_dense_block_count(config.first_k_dense_replace)
        writer.add_expert_shared_count(config.n_shared_experts)
        writer.add_expert_weights_norm(config.norm_topk_prob)
        writer.add_expert_weights_scale(config.routed_scaling_factor)
        writer.add_expert_group_count(config.n_group)
        writer.add_expert_group_used_count(config.topk_group)
        for index, layer in routed_layers(model).items():
            bias = layer.mlp.gate.e_score_correction_bias
            writer.add_tensor(f"blk.{index}.exp_probs_b.bias", bias.numpy())


def add_tokenizer(writer, folder, config, pre_tokenizer):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    named = {id: (text, gguf.TokenType.NORMAL) for text, id in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        named[token["id"]] = token["content"], gguf.TokenType.CONTROL
    tokens = [
        named.get(id, (f"[PAD{id}]", gguf.TokenType.UNUSED)) for id in range(config.vocab_size)
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def add_rope_factors(writer, model):
    """GGUF holds Llama 3's scaling as a tensor that divides the frequencies."""
    frequencies = model.model.rotary_emb.inv_freq.numpy()
    exponents = np.arange(len(frequencies)) / len(frequencies)
    plain = model.config.rope_parameters["rope_theta"] ** -exponents
    writer.add_tensor("rope_freqs.weight", (plain / frequencies).astype(np.float32))


def add_weight(writer, name, weight, kind, random):
    """Returns what the stored blocks stand for."""
    stored = (
        random_blocks(weight, kind, random) if kind in K_SCALES else gguf.quantize(weight, kind)
    )
    writer.add_tensor(name, stored, raw_dtype=kind)
    return gguf.dequantize(stored, kind)


def finish(writer, path):
    """Returns the first file."""
    first = writer.format_shard_names(path)[0]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return first


def write_gguf(folder, path, type_of, pre_tokenizer="gpt-2", tensors_a_file=0):
    """Returns the first file, and a float32 model that holds what the stored weights stand for.

    `type_of` gives a matrix's type from its GGUF name.
    """
    config = AutoConfig.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_a_file)
    add_config(writer, config)
    add_tokenizer(writer, folder, config, pre_tokenizer)
    if config.rope_parameters["rope_type"] == "llama3":
        add_rope_factors(writer, model)
    if routed_layers(model):
        add_experts(writer, model)

    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers
    )
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    random = np.random.default_rng(0)
    for own_name, parameter in unfused_parameters(model):
        name, weight = names.get_name(own_name, (".weight", ".bias")), parameter.numpy()
        kind = type_of(name) if weight.ndim > 1 and not is_router(own_name) else Type.F32
        heads = architecture == "llama" and rotated.get(own_name.split(".")[-2])
        order = pair_neighbours(len(weight), heads) if heads else np.arange(len(weight))
        weight[order] = add_weight(writer, name, weight[order], kind, random)
    return finish(writer, path), model
