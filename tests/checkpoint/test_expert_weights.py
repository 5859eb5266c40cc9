"""Experts in safetensors read alike however they are stored, and a wrong one is named."""

import json

import pytest
import torch
from checkpoint_probe import error_of, facts_of, output_of, probe, spec_of, tensors_of, write_json
from safetensors.torch import load_file, save_file
from stacked_experts import manifest_tensors
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {
    "vocab_size": 20,
    "hidden_size": 32,
    "intermediate_size": 12,
    "moe_intermediate_size": 10,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}
DTYPE_NAMES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
SHARED = {"n_shared_experts": 2, "first_k_dense_replace": 1}
MLP = "model.layers.1.mlp"


def random_model(family, dtype=torch.float32, **changes):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES | changes))
    for tensor in model.state_dict().values():
        tensor.normal_()
    return model.to(dtype)


def change_tensors(folder, changes):
    tensors = {
        name: value.clone() for name, value in load_file(folder / "model.safetensors").items()
    }
    kept = {name: value for name, value in (tensors | changes).items() if value is not None}
    save_file(kept, folder / "model.safetensors")


def float_bytes(tensor):
    return tensor.detach().float().numpy().tobytes()


@pytest.mark.parametrize(
    ("family", "dtype", "changes", "per_expert_name"),
    [
        ("qwen3_moe", torch.bfloat16, {"mlp_only_layers": [0]}, "mlp.experts.3.up_proj"),
        ("mixtral", torch.float16, {}, "block_sparse_moe.experts.3.w3"),
        ("dots1", torch.float32, SHARED, "mlp.experts.3.up_proj"),
        ("dots1", torch.bfloat16, {"n_shared_experts": 0}, "mlp.experts.3.up_proj"),
    ],
)
def test_per_expert_and_fused_tensors_are_one_model(
    tmp_path, family, dtype, changes, per_expert_name
):
    model = random_model(family, dtype, **changes)
    tensors = manifest_tensors(model).items()
    expected = {name: (DTYPE_NAMES[value.dtype], float_bytes(value)) for name, value in tensors}
    apart, fused = tmp_path / "apart", tmp_path / "fused"
    model.save_pretrained(apart, max_shard_size="4KB")
    model.save_pretrained(fused, save_original_format=False)
    assert per_expert_name in (apart / "model.safetensors.index.json").read_text()
    assert f"{MLP}.experts.gate_up_proj" in load_file(fused / "model.safetensors")
    assert tensors_of(apart) == expected
    assert tensors_of(fused) == expected
    assert facts_of(apart) == facts_of(fused)


@pytest.mark.parametrize(
    ("fused", "name", "value", "message"),
    [
        (False, "experts.2.up_proj.weight", None, "lacks tensor {}\n"),
        (False, "experts.0.gate_proj.weight", None, "lacks tensor {}\n"),
        (False, "experts.4.up_proj.weight", torch.ones(10, 32), "has tensor {}, which"),
        (False, "experts.3.down_proj.weight", torch.ones(10, 32), "{} has shape [10, 32], but"),
        (False, "experts.1.up_proj.weight", torch.ones(10, 32).half(), "{} is f16, but"),
        (False, "gate.weight", torch.ones(5, 32), "{} has shape [5, 32], but"),
        (False, "gate.e_score_correction_bias", None, "lacks tensor {}\n"),
        (False, "shared_experts.up_proj.weight", None, "lacks tensor {}\n"),
        (True, "experts.gate_up_proj", None, "lacks tensor {}\n"),
        (True, "experts.down_proj", None, "lacks tensor {}\n"),
        (True, "experts.gate_up_proj", torch.ones(4, 32, 20), "implies [4, 20, 32]"),
        (True, "experts.0.up_proj.weight", torch.ones(10, 32), "has tensor {}, which"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, fused, name, value, message):
    random_model("dots1", **SHARED).save_pretrained(tmp_path, save_original_format=not fused)
    change_tensors(tmp_path, {f"{MLP}.{name}": value})
    assert message.format(f"{MLP}.{name}") in error_of(probe("facts", tmp_path))


def test_the_fingerprint_covers_routing_and_samples_experts(tmp_path):
    random_model("dots1", **SHARED).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    seen = []
    for change in [
        {},
        {"num_experts_per_tok": 1},
        {"norm_topk_prob": True},
        {"routed_scaling_factor": 2.0},
        {"n_group": 2},
        {"n_group": 2, "topk_group": 2},
    ]:
        write_json(tmp_path / "config.json", config | change)
        seen.append(facts_of(tmp_path)["fingerprint"])
    for expert in [0, 2, 3]:
        change_tensors(tmp_path, {f"{MLP}.experts.{expert}.up_proj.weight": torch.ones(10, 32)})
        seen.append(facts_of(tmp_path)["fingerprint"])
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("kind", ["q8_0", "fp8"])
def test_quantising_on_load_spares_only_the_router(tmp_path, kind):
    config = {"model_type": "dots1", **SIZES, **SHARED, "moe_intermediate_size": 32}
    write_json(tmp_path / "config.json", config)
    types = json.loads(output_of(probe("spec", tmp_path, kind)))["types"]
    assert types.pop(f"{MLP}.gate.weight") == "bf16"
    assert [value for name, value in types.items() if name.startswith(MLP)] == [kind] * 6


def blocks(rows, columns):
    return (-(-rows // 128), -(-columns // 128)), (128, 128)


def halves(rows, columns):
    return (2, 1), (rows // 2, columns)


# For a matrix, the shape of its scales, and that of the tile which shares one.
LAYOUTS = {
    "block": blocks,
    "channel": lambda rows, columns: ((rows, 1), (1, columns)),
    "flat-channel": lambda rows, columns: ((rows,), (1, columns)),
    "tensor": lambda rows, columns: ((), (rows, columns)),
}


def fp8_matrices(count, shape, layout):
    """Their codes, scales and values."""
    scale_shape, tile = layout(*shape)
    codes = torch.randn(count, *shape).to(torch.float8_e4m3fn)
    scales = torch.rand(count, *scale_shape) + 0.01
    spread = torch.kron(scales.reshape(count, -(-shape[0] // tile[0]), -1), torch.ones(1, *tile))
    return codes, scales, codes.float() * spread[:, : shape[0], : shape[1]]


def save_fp8(folder, layout, fused, width=136, gate_up_layout=None):
    """Only the experts of its second layer are FP8. Returns their values."""
    sizes = {"hidden_size": 160, "moe_intermediate_size": width, "mlp_only_layers": [0]}
    random_model("qwen3_moe", **sizes).save_pretrained(folder, save_original_format=not fused)
    shapes = {"gate_up_proj": (2 * width, 160)} if fused else {}
    shapes = shapes or {"gate_proj": (width, 160), "up_proj": (width, 160)}
    tensors, values = {}, {}
    for own, shape in (shapes | {"down_proj": (160, width)}).items():
        own_layout = gate_up_layout if gate_up_layout and own == "gate_up_proj" else layout
        codes, scales, values[own] = fp8_matrices(4, shape, own_layout)
        if fused:
            tensors |= {own: codes, f"{own}_scale_inv": scales}
            tensors[f"{own}_activation_scale"] = torch.ones(4)
            continue
        for expert in range(4):
            tensors[f"{expert}.{own}.weight"] = codes[expert].clone()
            tensors[f"{expert}.{own}.weight_scale"] = scales[expert].clone()
            tensors[f"{expert}.{own}.input_scale"] = torch.ones(())
    change_tensors(folder, {f"{MLP}.experts.{name}": value for name, value in tensors.items()})
    if fused:
        values["gate_proj"], values["up_proj"] = values.pop("gate_up_proj").chunk(2, dim=1)
    return {f"{MLP}.experts.{own}.weight": value for own, value in values.items()}


FP8_CASES = {
    **{f"{name}-apart": (layout, False) for name, layout in LAYOUTS.items()},
    **{f"{name}-fused": (layout, True) for name, layout in LAYOUTS.items()},
    # transformers gives a fused gate and up a scale each where one would cover both.
    "tensor-halves": (lambda rows, columns: ((1, 1), (rows, columns)), True, 136, halves),
    "block-halves": (blocks, True, 48, lambda rows, columns: ((2, 2), (48, 128))),
}


@pytest.mark.parametrize("case", FP8_CASES)
def test_fp8_experts_are_codes_times_scales(tmp_path, case):
    expected = save_fp8(tmp_path, *FP8_CASES[case])
    tensors = tensors_of(tmp_path)
    wrong = [
        name for name, value in expected.items() if tensors[name] != ("fp8", float_bytes(value))
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("fused", "name", "value", "message"),
    [
        (False, "2.up_proj.weight_scale", None, "2.up_proj.weight is FP8, but there is neither"),
        (True, "down_proj_scale_inv", torch.ones(3, 2, 2), "scales for each of 4 experts"),
        (True, "down_proj_scale_inv", torch.ones(4, 3, 2), "has shape [4, 3, 2]; expected"),
    ],
)
def test_wrong_fp8_scales_are_named(tmp_path, fused, name, value, message):
    save_fp8(tmp_path, blocks, fused)
    change_tensors(tmp_path, {f"{MLP}.experts.{name}": value})
    assert message in error_of(probe("facts", tmp_path))


def compressed(targets, ignore):
    group = {"targets": targets, "weights": {"num_bits": 8, "type": "float"}}
    return {"quant_method": "compressed-tensors", "config_groups": {"g": group}, "ignore": ignore}


@pytest.mark.parametrize(
    ("quantization", "kind"),
    [
        ({"quant_method": "fp8"}, "fp8"),
        ({"quant_method": "fp8", "modules_to_not_convert": [f"{MLP}.gate"]}, "fp8"),
        ({"quant_method": "fp8", "modules_to_not_convert": [f"{MLP}.experts"]}, "bf16"),
        (compressed(["Linear"], ["re:.*mlp.gate$"]), "fp8"),
        (compressed([r"re:.*experts\.\d+\."], []), "fp8"),
    ],
)
def test_an_fp8_config_predicts_the_types(tmp_path, quantization, kind):
    config = {"model_type": "qwen3_moe", **SIZES, "quantization_config": quantization}
    write_json(tmp_path / "config.json", config)
    types = [value for name, value in spec_of(tmp_path)["types"].items() if name.startswith(MLP)]
    assert types == ["bf16", kind, kind, kind]
