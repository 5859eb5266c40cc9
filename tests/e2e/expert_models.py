"""Tiny mixtures of experts, with routers that suit each kind of test.

A random router leaves some of any prompt's tokens near a tie, which any rounding may break the
other way. That suits comparing bits, but not comparing within a tolerance. So a steered model keeps
its first hidden values for a code: the embedding writes it, no layer adds to it, and it outweighs
the rest of what the routers read. Each token's code is one that leaves no choice in doubt.
"""

import copy
from contextlib import ExitStack

import torch

SIZES = {"hidden_size": 256, "head_dim": 64, "num_experts_per_tok": 2}
QWEN3_MOE = SIZES | {
    "model_type": "qwen3_moe",
    "intermediate_size": 512,
    "moe_intermediate_size": 256,
    "num_experts": 8,
    "norm_topk_prob": True,
}
MIXTRAL = SIZES | {"model_type": "mixtral", "intermediate_size": 256, "num_local_experts": 5}
DOTS1 = SIZES | {
    "model_type": "dots1",
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "intermediate_size": 512,
    "moe_intermediate_size": 128,
    "n_routed_experts": 16,
    "n_shared_experts": 2,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
}

CODE = 16
# How much a norm may scale the code, and the noise on each of its values that a choice must stand.
CODE_SCALES, CODE_NOISE = (0.3, 1.1), 0.1


def routed_layers(model):
    """By their index."""
    layers = enumerate(model.model.layers)
    return {index: layer for index, layer in layers if hasattr(layer.mlp, "experts")}


def is_router(name):
    return name.endswith("mlp.gate.weight")


def unfused_parameters(model):
    """Views of all parameters, with the experts' gate and up apart, each [experts, out, in]."""
    for name, parameter in model.named_parameters():
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), parameter.data.chunk(2, 1), strict=True):
                yield name.replace("gate_up_proj", f"{part}_proj.weight"), half
        else:
            yield name + ".weight" * name.endswith("experts.down_proj"), parameter.data


def name_of_expert(config, name, expert):
    """What a published checkpoint calls one matrix of an unfused parameter."""
    layer, part = name.removesuffix("_proj.weight").split(".mlp.experts.")
    if config.model_type != "mixtral":
        return f"{layer}.mlp.experts.{expert}.{part}_proj.weight"
    number = {"gate": 1, "down": 2, "up": 3}[part]
    return f"{layer}.block_sparse_moe.experts.{expert}.w{number}.weight"


def choices_of(router, x):
    return router(x)[2].sort().values


def choices_in(model, run):
    """For each routed layer, the experts of each token while `run()` runs the model or a copy."""
    choices = {}
    with ExitStack() as hooks:
        for index, layer in routed_layers(model).items():

            def keep(_router, _inputs, outputs, index=index):
                choices[index] = outputs[2].sort().values.tolist()

            hooks.enter_context(layer.mlp.gate.register_forward_hook(keep))
        run()
    return choices


def keep_hidden_values(model, count):
    """No layer then adds to the first so many."""
    for name, weight in unfused_parameters(model):
        if name.endswith(("o_proj.weight", "o_b_proj.weight", "down_proj.weight")):
            weight[..., :count, :] = 0
        elif name.endswith("o_proj.bias"):
            weight[:count] = 0


def reserve_code(model):
    model.model.embed_tokens.weight.data.normal_()
    keep_hidden_values(model, CODE)
    for layer in routed_layers(model).values():
        layer.post_attention_layernorm.weight.data[:CODE] = 1
        layer.mlp.gate.weight.data *= 0.02


def clear_codes(routers, candidates):
    """Those whose choices survive every disturbance that is tried."""
    for whole in routers:
        router = copy.deepcopy(whole).float()
        router.weight.data, router.hidden_dim = router.weight.data[:, :CODE].clone(), CODE
        choices = choices_of(router, candidates)
        for scale in torch.linspace(*CODE_SCALES, 5).repeat(12):
            disturbed = scale * candidates + CODE_NOISE * torch.randn_like(candidates)
            same = (choices_of(router, disturbed) == choices).all(-1)
            candidates, choices = candidates[same], choices[same]
    return candidates


@torch.no_grad()
def steer_clear_of_ties(model):
    reserve_code(model)
    routers = [layer.mlp.gate for layer in routed_layers(model).values()]
    for router in routers:
        router.weight[:, :CODE].normal_(0, 0.7 / CODE**0.5)
    choosers = [router for router in routers if not hasattr(router, "tid2eid")]
    table = model.model.embed_tokens.weight
    codes = torch.empty(0, CODE)
    while len(codes) < len(table):
        codes = torch.cat([codes, clear_codes(choosers, 2 * torch.randn(4096, CODE))])
    table[:, :CODE] = codes[: len(table)]


# Of QWEN3_MOE's layers. In any layout of the tests, each pair is on one rank or one set of them.
FAVOURITES = {0: [0, 1], 1: [6, 7]}


@torch.no_grad()
def steer_to_favourites(model):
    reserve_code(model)
    model.model.embed_tokens.weight[:, 0] = 2
    for index, layer in routed_layers(model).items():
        layer.mlp.gate.weight[FAVOURITES[index], 0] = torch.tensor([1, 1.25]).bfloat16()
