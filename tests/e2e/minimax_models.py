"""Tiny MiniMax-M3 checkpoints, of the text model alone and with a vision tower.

A block scores as its best key does, so with a random indexer many blocks are near a tie, which a
GPU's rounding may break either way. A steered indexer reads only the marks of latent_models.py.
Half of them are beacons, which each head of each token ranks in clear steps, above all the rest.
In a steered prompt each block has a beacon of its own.
"""

import json
import random

import tiny_models
import torch
from decisions import indexers_of
from expert_cases import as_stored
from latent_models import MARKED, MARKS, mark_tokens
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForImageTextToText

BLOCK, SELECTED = 64, 3
DENSE, SPARSE = "full_attention", "minimax_m3_sparse"
BEACONS = MARKS // 2


def rotating(rotary, head_dim):
    """transformers goes by the factor alone."""
    return {"head_dim": head_dim, "rotary_dim": rotary, "partial_rotary_factor": rotary / head_dim}


def kv_heads(count):
    return {"num_key_value_heads": count, "index_n_heads": count}


M3 = {
    "model_type": "minimax_m3_vl_text",
    "hidden_size": 256,
    "num_hidden_layers": 3,
    "layer_types": [DENSE, SPARSE, SPARSE],
    "mlp_layer_types": ["sparse", "dense", "sparse"],
    "num_attention_heads": 8,
    **kv_heads(2),
    **rotating(32, 64),
    "rope_theta": 1e4,
    "index_head_dim": 64,
    "index_block_size": BLOCK,
    "index_topk_blocks": SELECTED,
    "index_local_blocks": 1,
    "dense_intermediate_size": 512,
    "intermediate_size": 256,
    "shared_intermediate_size": 256,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "routed_scaling_factor": 2.5,
    "swiglu_alpha": 1.3,
    "swiglu_limit": 1.0,  # about the spread of what it clamps
    "max_position_embeddings": 16384,
}
PUBLISHED_HEADS = (
    rotating(64, 128) | kv_heads(1) | {"num_attention_heads": 16, "index_head_dim": 128}
)
ODD = (
    rotating(10, 20)
    | kv_heads(3)
    | {
        "hidden_size": 100,
        "num_attention_heads": 9,
        "index_head_dim": 14,
        "index_block_size": 21,
        "index_topk_blocks": 5,
        "index_local_blocks": 2,
        "dense_intermediate_size": 90,
        "intermediate_size": 52,
        "shared_intermediate_size": 37,
        "num_local_experts": 5,
    }
)

VISION = {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "patch_size": 2}
PUBLISHED_KEYS = {
    "index_n_heads": "sparse_num_index_heads",
    "index_head_dim": "sparse_index_dim",
    "index_block_size": "sparse_block_size",
    "index_topk_blocks": "sparse_topk_blocks",
    "index_local_blocks": "sparse_local_block",
}


def steered_prompt(length):
    chance = random.Random(0)
    common = [id for id in range(tiny_models.VOCAB_SIZE) if id % MARKS >= BEACONS]
    prompt = chance.choices(common, k=length)
    assert length // BLOCK <= BEACONS
    for block in range(length // BLOCK):
        prompt[block * BLOCK + chance.randrange(BLOCK)] = MARKS + block
    return prompt


def steer_indexer(indexer, rotary):
    """Norms multiply by their weights as they now stand. Queries leave the rotary part alone."""
    keys = indexer.k_proj.weight.zero_()[:, MARKED].normal_().T.float()
    keys = torch.nn.functional.rms_norm(keys, keys.shape[1:]) * indexer.k_norm.weight
    products = torch.full((indexer.num_heads, MARKS, MARKS), -1.0)  # [heads, queries, keys]
    products[..., :BEACONS] = 1 + torch.rand(indexer.num_heads, MARKS, BEACONS).argsort()
    wanted = keys[:, rotary:].pinverse() @ products.mT
    queries = indexer.q_proj.weight.zero_().view(indexer.num_heads, indexer.head_dim, -1)
    queries[:, rotary:, MARKED] = wanted / indexer.q_norm.weight[rotary:, None]


def in_published_spelling(config):
    config = dict(config)
    sparse = {theirs: config.pop(ours) for ours, theirs in PUBLISHED_KEYS.items()}
    sparse["sparse_attention_freq"] = [int(kind == SPARSE) for kind in config.pop("layer_types")]
    routed = [int(kind == "sparse") for kind in config.pop("mlp_layer_types")]
    return config | {"sparse_attention_config": sparse, "moe_layer_freq": routed}


def with_vision(folder):
    """In the published layout, which has other names and keeps each gate apart from its up."""
    case = as_stored(folder)
    text = in_published_spelling(json.loads((folder / "config.json").read_text()))
    config = {"model_type": "minimax_m3_vl", "text_config": text, "vision_config": VISION}
    config = json.dumps(config | {"projector_hidden_size": 32, "torch_dtype": "bfloat16"})
    (folder / "config.json").write_text(config)
    whole = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder))
    whole.model.language_model.load_state_dict(case.reference.model.model.state_dict())
    whole.lm_head.load_state_dict(case.reference.model.lm_head.state_dict())
    whole.save_pretrained(folder)
    (folder / "config.json").write_text(config)
    towers = {name.partition(".")[0] for name in load_file(folder / "model.safetensors")}
    assert towers == {"language_model", "vision_tower", "multi_modal_projector", "patch_merge_mlp"}
    return case


def build_case(folder, config, make, steered):
    @torch.no_grad()
    def adjust(model):
        for layer in model.model.layers:
            layer.self_attn.q_norm.weight *= 2  # sharp attention misses a dropped block more
        if steered:
            mark_tokens(model)
            for indexer in indexers_of(model):
                steer_indexer(indexer, config["rotary_dim"])
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight -= 1  # which this family adds back

    tiny_models.write_checkpoint(folder, tiny_models.Recipe(config), adjust)
    return make(folder)
