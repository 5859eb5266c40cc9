"""A tiny model for each option of latent attention, and what it should compute."""

import tiny_models
from expert_cases import as_stored
from format_cases import as_fp8, loaded_as_q8_0
from latent_models import (
    DEEPSEEK_V3,
    DEEPSEEK_V32,
    GLM,
    break_ties_by_position,
    heads,
    steer_routers_and_indexers,
)

# The first scale is on the rotations, and the second on them and on the softmax.
YARN = {"rope_scaling": tiny_models.YARN_ROPE | {"mscale": 1.4, "mscale_all_dim": 0.8}}
BIASES = {"attention_bias": True}
SHARED = {"num_hidden_layers": 4, "indexer_types": ["full", "shared", "full", "shared"]}
PUBLISHED_ROWS = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128}
# Heads straddle FP8 blocks, and every projection of attention ends inside one.
RAGGED = heads(5) | {"q_lora_rank": 192, "index_n_heads": 3}
ODD = heads(3) | {
    "hidden_size": 100,
    "intermediate_size": 90,
    "moe_intermediate_size": 52,
    "q_lora_rank": 37,
    "kv_lora_rank": 41,
    "qk_rope_head_dim": 10,
    "qk_nope_head_dim": 13,
    "v_head_dim": 19,
    "index_n_heads": 3,
    "index_head_dim": 22,
    "index_topk": 21,
}

# A config, then the function that makes the case and its arguments.
CASES = {
    "v3-yarn": (DEEPSEEK_V3 | YARN, as_stored),
    "v3-direct-queries-halves-biases": (
        DEEPSEEK_V3 | BIASES | {"q_lora_rank": None, "rope_interleave": False},
        as_stored,
    ),
    "v3-fp8-block-ragged": (DEEPSEEK_V3 | RAGGED, as_fp8, "block"),
    "v32-yarn-biases": (DEEPSEEK_V32 | YARN | BIASES | {"index_topk": 64}, as_stored),
    "v32-fp8-block-ragged": (DEEPSEEK_V32 | RAGGED, as_fp8, "block"),
    "v32-load-q8_0": (DEEPSEEK_V32, loaded_as_q8_0),
    "glm-shared": (GLM | SHARED, as_stored),
    "glm-fp8-block-published-rows": (GLM | PUBLISHED_ROWS, as_fp8, "block"),
    "glm-odd": (GLM | ODD | BIASES, as_stored),
}
CPU_ONLY = ["glm-odd"]


def build_case(folder, config, make, *arguments, steered):
    steer = steer_routers_and_indexers if steered else None
    tiny_models.write_checkpoint(folder, tiny_models.Recipe(config), steer)
    case = make(folder, *arguments)
    break_ties_by_position(case.reference.model)
    return case
