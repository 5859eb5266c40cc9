"""Tiny models with latent attention, and indexers that suit each kind of test.

A random indexer leaves some token's last selected position near a tie with the next, and a GPU's
rounding may break that either way. So a steered model gives each token one of a few marks, which
lies beside the routers' code and is kept in the same way. Each index head of a token then clearly
likes the keys of one mark and clearly dislikes the rest, which the relu makes exact zeros. Fewer
positions are liked than are selected, so the selection is those and the earliest of the others.
"""

import torch
from expert_models import CODE, keep_hidden_values, steer_clear_of_ties

SELECTED = 60

# The smallest rows that a GPU has kernels for. transformers wants as many KV heads as heads.
LATENT = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 128,
    "kv_lora_rank": 128,
    "qk_rope_head_dim": 32,
    "qk_nope_head_dim": 48,
    "v_head_dim": 32,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 128,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "rope_theta": 1e4,
    "num_nextn_predict_layers": 0,
}
INDEXER = {"index_n_heads": 4, "index_head_dim": 64, "index_topk": SELECTED}
DEEPSEEK_V3 = LATENT | {"model_type": "deepseek_v3"}
DEEPSEEK_V32 = LATENT | INDEXER | {"model_type": "deepseek_v32"}
GLM = LATENT | INDEXER | {"model_type": "glm_moe_dsa", "n_group": 1}

MARKS = 16
KEPT = CODE + MARKS  # hidden values that no layer adds to
MARKED = slice(CODE, KEPT)


def heads(count):
    return {"num_attention_heads": count, "num_key_value_heads": count}


def indexed_attentions(model):
    attentions = (layer.self_attn for layer in model.model.layers)
    return [each for each in attentions if getattr(each, "indexer", None) is not None]


def tilt_mask(_indexer, inputs):
    hidden, queries, rotations, mask, *rest = inputs
    hidden_keys = ~mask if mask.dtype == torch.bool else mask < 0
    tilt = -1e-30 * torch.arange(mask.shape[-1])
    return hidden, queries, rotations, torch.where(hidden_keys, -torch.inf, tilt), *rest


def break_ties_by_position(model):
    """The relu leaves many scores at exactly zero, among which torch.topk takes any. transformers
    adds its mask to the scores, so a tilt that only a zero can feel gives the earlier position."""
    for attention in indexed_attentions(model):
        attention.indexer.register_forward_pre_hook(tilt_mask)


def mark_tokens(model):
    """Steers the routers too. A token's mark is its id modulo MARKS."""
    steer_clear_of_ties(model)
    keep_hidden_values(model, KEPT)
    table = model.model.embed_tokens.weight
    table[:, MARKED] = 2 * torch.eye(MARKS)[torch.arange(len(table)) % MARKS]


def pass_marks(projection):
    """To its first outputs."""
    projection.weight[:MARKS] = 0
    projection.weight[:MARKS, MARKED] = torch.eye(MARKS)
    if projection.bias is not None:
        projection.bias[:MARKS] = 0


def queries_that_like(keys, heads):
    """[heads, dimensions, marks], from each mark's key. A query's product is 1 with one key and -1
    with the rest."""
    liked = torch.randint(MARKS, (2, MARKS)).repeat(heads, 1)[:heads]
    products = 2.0 * torch.nn.functional.one_hot(liked, MARKS) - 1  # [heads, queries, keys]
    return keys.float().pinverse() @ products.mT


def steer_indexer(attention):
    indexer = attention.indexer
    pass_marks(attention.q_a_proj)
    indexer.weights_proj.weight.zero_()[:, MARKED].uniform_(0.5, 1.5)
    indexer.wk.weight.zero_()[:, MARKED].normal_()
    indexer.k_norm.bias -= 1

    # Queries leave the rotary part alone.
    rotary = indexer.qk_rope_head_dim
    keys = indexer.k_norm(indexer.wk.weight[:, MARKED].T)[:, rotary:]
    queries = indexer.wq_b.weight.zero_().view(indexer.n_heads, indexer.head_dim, -1)
    queries[:, rotary:, :MARKS] = queries_that_like(keys, indexer.n_heads)


@torch.no_grad()
def steer_routers_and_indexers(model):
    mark_tokens(model)
    for attention in indexed_attentions(model):
        steer_indexer(attention)
