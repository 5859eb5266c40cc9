"""DeepSeek V4's configs and safetensors, as published and as transformers saves them."""

import json
import math
import re

import pytest
import torch
from checkpoint_probe import error_of, facts_of, probe, spec_of, tensors_of, values_of, write_json
from pooled_cases import published
from safetensors.torch import load_file, save_file
from stacked_experts import float_bytes, manifest_tensors
from transformers import AutoConfig, AutoModelForCausalLM

QUANTISED = {
    "expert_dtype": "fp4",
    "quantization_config": {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "scale_fmt": "ue8m0",
        "weight_block_size": [128, 128],
    },
}
FP8_MATRICES = re.compile(r"(wq_a|wq_b|attn\.wkv|wo_a|wo_b|shared_experts\.w.)\.weight")
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
EXPERT = "layers.1.ffn.experts.1.w2"


def model_of(folder):
    return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))


def random_model(folder):
    torch.manual_seed(0)
    model = model_of(published(folder))
    for value in model.state_dict().values():
        value.normal_() if value.is_floating_point() else value.random_(2)
    return model


def official_name(saved):
    """transformers' original format is the official one, but for these."""
    name = saved.removeprefix("model.").replace("embed_tokens", "embed")
    return name.replace("hc_head.hc_", "hc_head_").replace("attn.norm", "attn.kv_norm")


def powers_of_two(shape):
    exponents = torch.randint(120, 130, shape, dtype=torch.uint8)
    return exponents.view(torch.float8_e8m0fnu), 2.0 ** (exponents.float() - 127)


def random_fp4(rows, columns):
    codes = torch.randint(0, 16, (rows, columns), dtype=torch.uint8)
    scales, factors = powers_of_two((rows, columns // 32))
    # Adding zero makes every zero positive.
    values = torch.cat([E2M1, -E2M1])[codes.long()] * factors.repeat_interleave(32, 1) + 0.0
    return (codes[:, 0::2] | codes[:, 1::2] << 4).view(torch.int8), scales, values


def random_fp8(rows, columns):
    codes = torch.randn(rows, columns).to(torch.float8_e4m3fn)
    scales, factors = powers_of_two((math.ceil(rows / 128), math.ceil(columns / 128)))
    return codes, scales, codes.float() * torch.kron(factors, torch.ones(128, 128))[:rows, :columns]


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """The tensors of an official checkpoint, and what transformers loads from their values."""
    folder = tmp_path_factory.mktemp("official")
    random_model(folder).save_pretrained(folder)
    path = folder / "model.safetensors"
    plain = {official_name(name): value for name, value in load_file(path).items()}
    tensors = plain | {"mtp.0.enorm.weight": torch.ones(3)}
    for name, value in list(plain.items()):
        if ".experts." in name or FP8_MATRICES.search(name):
            make = random_fp4 if ".experts." in name else random_fp8
            tensors[name], tensors[name.replace(".weight", ".scale")], plain[name] = make(
                *value.shape
            )
    path.unlink()
    save_file(plain, path)
    return tensors, manifest_tensors(AutoModelForCausalLM.from_pretrained(folder))


def write(folder, tensors):
    kept = {name: value for name, value in tensors.items() if value is not None}
    save_file(kept, published(folder, **QUANTISED) / "model.safetensors")
    return folder


@pytest.mark.parametrize("original", [True, False])
def test_what_transformers_saves_loads(tmp_path, original):
    model = random_model(tmp_path)
    spec = spec_of(tmp_path)
    model.save_pretrained(tmp_path, save_original_format=original)
    assert values_of(tmp_path) == float_bytes(manifest_tensors(model))
    assert spec_of(tmp_path) == spec | {
        "dtype": "f32",
        "types": dict.fromkeys(spec["types"], "f32"),
    }


def test_official_files_keep_their_types_and_values(tmp_path, official):
    tensors, expected = official
    loaded = tensors_of(write(tmp_path, tensors))
    assert loaded.keys() == expected.keys()
    for name, (_, data) in loaded.items():
        values = torch.frombuffer(bytearray(data), dtype=torch.float32)
        assert torch.equal(values, expected[name].flatten()), name
    # The config alone foretells which matrices are quantised, and how.
    foretold = {name: kind for name, kind in spec_of(tmp_path)["types"].items() if kind != "bf16"}
    assert foretold == {name: kind for name, (kind, _) in loaded.items() if kind != "f32"}
    assert foretold["model.layers.0.mlp.experts.up_proj.weight"] == "mxfp4"
    assert "--speculative mtp" in error_of(probe("spec", tmp_path, "--mtp"))


def test_fused_fp4_experts_and_a_narrow_table_give_the_same_model(tmp_path, official):
    tensors = dict(official[0])
    expected = tensors_of(write(tmp_path, tensors), "weights")
    at = "layers.1.ffn.experts"
    for fused, parts in [("gate_up_proj", ["w1", "w3"]), ("down_proj", ["w2"])]:
        for last, ending in [("weight", ""), ("scale", "_scale_inv")]:
            rows = [tensors.pop(f"{at}.{i}.{part}.{last}") for i in range(2) for part in parts]
            stack = torch.cat([each.view(torch.uint8) for each in rows]).unflatten(0, (2, -1))
            tensors[f"{at}.{fused}{ending}"] = stack.view(rows[0].dtype)
    tensors["layers.0.ffn.gate.tid2eid"] = tensors["layers.0.ffn.gate.tid2eid"].int()
    assert tensors_of(write(tmp_path, tensors), "weights") == expected


def zeros(*shape, dtype=torch.int8):
    return torch.zeros(shape, dtype=torch.int8).view(dtype)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({f"{EXPERT}.scale": None}, f"{EXPERT}.weight is FP4, but has no tensor of scales"),
        ({f"{EXPERT}.scale": torch.ones(256, 8)}, f"{EXPERT}.scale scales FP4 values, so it must"),
        ({f"{EXPERT}.scale": zeros(256, 4, dtype=torch.float8_e8m0fnu)}, "implies [256, 8]"),
        (
            {f"{EXPERT}.weight": zeros(256, 256)},
            "pairs of FP4 values, so config.json implies [256, 128]",
        ),
        (
            {f"{EXPERT}.weight": torch.ones(256, 256), f"{EXPERT}.scale": None},
            "must be of one type",
        ),
        ({"layers.0.attn.wq_a.scale": None}, "layers.0.attn.wq_a.weight is FP8, but"),
        ({"layers.0.attn.wq_a.weight": zeros(64, 128)}, "wq_a.weight: its type is I8"),
        ({"layers.0.attn.attn_sink": torch.ones(4).long()}, "attn_sink: its type is I64"),
        ({"layers.0.ffn.gate.tid2eid": torch.ones(2, 20).long()}, "tid2eid has shape [2, 20]"),
        ({"layers.1.attn.compressor.ape": torch.ones(64, 4)}, "ape has shape [64, 4]"),
        ({"layers.0.ffn.gate.bias": torch.ones(2)}, "has tensor layers.0.ffn.gate.bias, which"),
        ({"hc_head_fn": None}, "lacks tensor model.hc_head.hc_fn"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, official, changes, words):
    assert words in error_of(probe("weights", write(tmp_path, official[0] | changes)))


SCALED = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
HALF = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rope_scaling": None, "rope_theta": 300.0, "qk_rope_head_dim": None},
        {"rope_scaling": SCALED | {"attention_factor": 1.5}, "partial_rotary_factor": 0.25},
        {"rope_scaling": None, "rope_parameters": {"main": HALF, "compress": HALF | SCALED}},
        {"compress_ratios": None, "num_hash_layers": None, "num_hidden_layers": 6},
        {"compress_rate_csa": 2, "compress_rate_hca": 8},
    ],
)
def test_the_spec_is_what_transformers_computes(tmp_path, changes):
    spec = spec_of(published(tmp_path, **changes))
    model = model_of(tmp_path)
    config, rope, pooled = model.config, model.model.rotary_emb, spec["pooled"]
    for ours, kind in [(spec, "main"), (pooled, "compress")]:
        theirs = getattr(rope, f"{kind}_inv_freq").tolist()
        assert ours["frequencies"] == pytest.approx(theirs, rel=2e-7)
        assert ours["amplitude"] == pytest.approx(getattr(rope, f"{kind}_attention_scaling"))
        assert pooled["rotary"] == 2 * len(theirs)
    assert pooled["rates"] == [config.compress_rates.get(kind, 0) for kind in config.layer_types]
    sizes = {name: value.numel() for name, value in manifest_tensors(model).items()}
    assert {name: math.prod(shape) for name, shape in spec["shapes"].items()} == sizes
    assert (set(spec["windows"]), spec["kv_heads"], spec["gating"]) == ({7}, 1, [9, 1, 0])
    assert (pooled["selected"], pooled["iterations"], pooled["epsilon"]) == (5, 6, 1e-5)
    experts = spec["experts"]
    assert (pooled["softplus"], experts["normalize"], experts["scale"]) == (True, True, 1.5)


def test_the_fingerprint_covers_what_no_tensor_shows(tmp_path, official):
    config = json.loads((write(tmp_path, official[0]) / "config.json").read_text())
    changes = [{}, {"index_topk": 6}, {"compress_rope_theta": 5e4}, {"hc_sinkhorn_iters": 7}]
    changes += [{"hc_eps": 1e-4}, {"swiglu_limit": 8.0}, {"sliding_window": 8}]
    fingerprints = set()
    for change in changes:
        write_json(tmp_path / "config.json", config | change)
        fingerprints.add(facts_of(tmp_path)["fingerprint"])
    assert len(fingerprints) == len(changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"compress_ratios": [0, 4]}, "compress_ratios has 2 entries, but there are 3 layers"),
        ({"compress_ratios": [0, 4, 8]}, "compress_ratios has 8; expected 0, 4 or 128"),
        ({"compress_rates": {"compressed_sparse_attention": 0}}, "sparse_attention must be an"),
        ({"layer_types": ["full_attention"] * 3}, "layer_types has 'full_attention'"),
        ({"mlp_layer_types": ["dense"] * 3}, "mlp_layer_types has 'dense'"),
        ({"num_key_value_heads": 2}, "num_key_value_heads is 2; only 1"),
        ({"o_groups": 3}, "o_groups is 3, which does not divide the 4 attention heads"),
        ({"index_head_dim": 8}, "index_head_dim is 8, which is less than the 16 elements"),
        ({"qk_rope_head_dim": 5}, "qk_rope_head_dim turns 5 of a head's 32"),
        ({"rope_scaling": {"type": "dynamic"}}, "rope_scaling.type is 'dynamic'"),
        (
            {"rope_scaling": {"main": HALF, "compress": SCALED}},
            "compress.partial_rotary_factor differs from that of main",
        ),
        ({"hc_mult": 0}, "hc_mult must be an integer from 1"),
        ({"n_shared_experts": 2}, "n_shared_experts is 2; only 1"),
        ({"scoring_func": "softmax"}, "scoring_func is 'softmax'"),
        ({"num_experts_per_tok": 3}, "num_experts_per_tok is 3, but a token has only 2"),
        (QUANTISED | {"expert_dtype": "int4"}, "expert_dtype is 'int4'"),
        (QUANTISED | {"moe_intermediate_size": 48}, "is fp4, but rows of 48 values"),
    ],
)
def test_a_config_that_cannot_be_served_is_refused_by_name(tmp_path, changes, words):
    assert words in error_of(probe("spec", published(tmp_path, **changes)))
