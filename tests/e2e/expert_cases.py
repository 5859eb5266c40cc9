"""A tiny mixture of experts for each family and format, and what it should compute."""

from itertools import product

import tiny_models
import torch
from expert_models import DOTS1, MIXTRAL, QWEN3_MOE, routed_layers, steer_clear_of_ties
from format_cases import Case, as_fp8, as_gguf, load, loaded_as_fp8, loaded_as_q8_0, value_count
from gguf_models import Type
from references import Reference
from safetensors.torch import load_file, save_file

UNNORMALISED = QWEN3_MOE | {"norm_topk_prob": False, "num_experts_per_tok": 3}
DENSE_BETWEEN = QWEN3_MOE | {"num_hidden_layers": 3, "mlp_only_layers": [1]}
# An expert's width ends inside an FP8 block and inside a tile.
RAGGED = QWEN3_MOE | {"moe_intermediate_size": 192, "num_experts": 7}
# A GPU pads quantised rows to whole tiles, which would hide the size of their format.
WHOLE_DOTS1 = DOTS1 | {"moe_intermediate_size": 256}


def as_stored(folder):
    model = load(folder)
    return Case(folder, folder, Reference(model), 2 * value_count(model))


def as_fused(folder):
    load(folder).bfloat16().save_pretrained(folder, save_original_format=False)
    assert any(name.endswith("gate_up_proj") for name in load_file(folder / "model.safetensors"))
    return as_stored(folder)


def as_fused_fp8(folder):
    case = as_fp8(folder, "block")
    tensors, model = load_file(folder / "model.safetensors"), case.reference.model
    for layer in routed_layers(model):
        prefix = f"model.layers.{layer}.mlp.experts"
        for suffix, parts in product(("", "_scale_inv"), (("gate", "up"), ("down",))):
            experts = [
                torch.cat([tensors.pop(f"{prefix}.{i}.{p}_proj.weight{suffix}") for p in parts])
                for i in range(model.config.num_local_experts)
            ]
            tensors[f"{prefix}.{'_'.join(parts)}_proj{suffix}"] = torch.stack(experts)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return case


def types(gate, up=None, down=None):
    """The embedding stays fine enough to hold the tokens' codes."""
    kinds = {"token_embd": Type.Q8_0, "ffn_up_exps": up or gate, "ffn_down_exps": down or gate}
    return lambda name: kinds.get(name.split(".")[-2], gate)


# A config, then the function that makes the case and its arguments.
CASES = {
    "qwen3-moe": (QWEN3_MOE, as_stored),
    "qwen3-moe-unnormalised-fused": (UNNORMALISED, as_fused),
    "qwen3-moe-dense-between": (DENSE_BETWEEN, as_stored),
    "qwen3-moe-fp8-block-ragged": (RAGGED, as_fp8, "block"),
    "qwen3-moe-fp8-channel": (UNNORMALISED, as_fp8, "channel"),
    "qwen3-moe-load-fp8": (QWEN3_MOE, loaded_as_fp8),
    "qwen3-moe-gguf-bf16": (QWEN3_MOE, as_gguf, types(Type.BF16)),
    "qwen3-moe-gguf-q8_0-ragged": (RAGGED, as_gguf, types(Type.Q8_0)),
    "qwen3-moe-gguf-q4_0": (QWEN3_MOE, as_gguf, types(Type.Q4_0)),
    "qwen3-moe-gguf-q5_1": (QWEN3_MOE, as_gguf, types(Type.Q5_1)),
    "qwen3-moe-gguf-q4_k": (QWEN3_MOE, as_gguf, types(Type.Q4_K)),
    "qwen3-moe-gguf-mixed": (QWEN3_MOE, as_gguf, types(Type.Q4_K, Type.Q8_0, Type.Q6_K)),
    "mixtral": (MIXTRAL, as_stored),
    "mixtral-fused": (MIXTRAL, as_fused),
    "mixtral-fp8-tensor": (MIXTRAL, as_fp8, "tensor"),
    "mixtral-load-q8_0": (MIXTRAL, loaded_as_q8_0),
    "mixtral-gguf-f32": (MIXTRAL, as_gguf, types(Type.F32)),
    "mixtral-gguf-f16": (MIXTRAL, as_gguf, types(Type.F16)),
    "mixtral-gguf-q5_0": (MIXTRAL, as_gguf, types(Type.Q5_0)),
    "mixtral-gguf-q5_k": (MIXTRAL, as_gguf, types(Type.Q5_K)),
    "mixtral-gguf-q6_k": (MIXTRAL, as_gguf, types(Type.Q6_K)),
    "dots1": (DOTS1, as_stored),
    "dots1-fp8-block-fused": (WHOLE_DOTS1, as_fused_fp8),
    "dots1-gguf-q8_0": (WHOLE_DOTS1, as_gguf, types(Type.Q8_0)),
}


def make_case(name, folder, steer=steer_clear_of_ties):
    config, make, *arguments = CASES[name]
    tiny_models.write_checkpoint(folder, tiny_models.Recipe(config), steer)
    return make(folder, *arguments)
