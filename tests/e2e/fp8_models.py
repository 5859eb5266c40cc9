"""Rewrites a checkpoint folder with e4m3 matrices, in the layouts that published ones have."""

import json

import torch
from expert_models import is_router, name_of_expert, unfused_parameters
from references import LARGEST_E4M3, to_e4m3
from safetensors.torch import load_file, save_file

DYNAMIC_TOKENS = {"type": "float", "num_bits": 8, "strategy": "token", "dynamic": True}
CHANNELS = {"type": "float", "num_bits": 8, "strategy": "channel", "symmetric": True}
CONFIGS = {
    "tensor": {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]},
    "channel": {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {
            "group_0": {
                "targets": ["Linear"],
                "weights": CHANNELS,
                "input_activations": DYNAMIC_TOKENS,
            }
        },
    },
    "block": {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    },
}


def stays_plain(name):
    return is_router(name) or name.endswith("indexer.weights_proj.weight")


def layer_matrices(model):
    """Views of those that are quantised, by their names in the file."""
    matrices = {}
    for name, weight in unfused_parameters(model):
        if weight.ndim == 3:
            matrices |= {name_of_expert(model.config, name, i): w for i, w in enumerate(weight)}
        elif ".layers." in name and weight.ndim == 2 and not stays_plain(name):
            matrices[name] = weight
    return matrices


def quantise(weight, tile, headroom=1, powers_of_two=False):
    """Returns codes and a scale for each tile, and leaves in `weight` what they stand for."""
    scales = torch.nn.functional.max_pool2d(weight.abs()[None], tile, ceil_mode=True)[0]
    scales[scales == 0] = 1
    scales = scales / LARGEST_E4M3 * (1 + (headroom - 1) * torch.rand(scales.shape))
    if powers_of_two:
        scales = scales.log2().ceil().exp2()
    each = scales.repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)
    each = each[: weight.shape[0], : weight.shape[1]]
    codes = to_e4m3(weight, each)
    weight.copy_(codes.float() * each)
    return codes, scales


def write_fp8(folder, model, scaling, cache_scales):
    """`model` is the folder's, in float32. It is left with the weights that were written."""
    tensors = load_file(folder / "model.safetensors")
    torch.manual_seed(0)
    for name, weight in layer_matrices(model).items():
        tile = {"tensor": weight.shape, "channel": (1, weight.shape[1]), "block": (128, 128)}
        assert name in tensors
        # Without headroom all the scales are alike, and a wrong one would hardly show.
        tensors[name], scales = quantise(weight, tile[scaling], headroom=4)
        if scaling == "tensor":
            scales = scales.reshape(())
            tensors[name.replace(".weight", ".input_scale")] = torch.tensor(0.02)
        tensors[name + ("_scale_inv" if scaling == "block" else "_scale")] = scales
    for layer, pair in enumerate(cache_scales):
        for half, scale in zip("kv", pair, strict=True):
            tensors[f"model.layers.{layer}.self_attn.{half}_scale"] = torch.tensor(scale)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = CONFIGS[scaling]
    (folder / "config.json").write_text(json.dumps(config))
