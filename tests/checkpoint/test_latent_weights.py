"""Checkpoints with latent attention load as they are published, with their predictor or without."""

import math

import pytest
import torch
from checkpoint_probe import error_of, facts_of, probe, spec_of, tensors_of, values_of, write_json
from safetensors.torch import load_file, save_file
from stacked_experts import float_bytes, manifest_tensors
from transformers import AutoConfig, AutoModelForCausalLM

# kv_a_proj_with_mqa has 136 rows: as in the published models, its last block of scales is ragged.
SIZES = {
    "vocab_size": 20,
    "hidden_size": 160,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "first_k_dense_replace": 1,
    "n_routed_experts": 2,
    "num_experts_per_tok": 1,
    "n_group": 1,
    "topk_group": 1,
    "moe_intermediate_size": 32,
    "q_lora_rank": 32,
    "kv_lora_rank": 128,
    "qk_nope_head_dim": 4,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "num_nextn_predict_layers": 1,
}
INDEXER = {"index_n_heads": 2, "index_head_dim": 16, "index_topk": 4}
FAMILIES = {
    "deepseek_v3": {},
    "deepseek_v32": INDEXER,
    "glm_moe_dsa": {**INDEXER, "indexer_types": ["full", "shared"]},
}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
UNCONVERTED = ("embed_tokens", "head", "mlp.gate.", "weights_proj", "eh_proj")
PREDICTOR = "model.layers.2."
MTP = "--mtp"


def stored_tensors(manifest):
    """Experts one by one."""
    tensors = {}
    for name, value in manifest.items():
        before, experts, after = name.partition(".experts.")
        parts = value.chunk(SIZES["n_routed_experts"]) if experts else []
        tensors |= {f"{before}{experts}{i}.{after}": part for i, part in enumerate(parts)}
        if not experts:
            tensors[name] = value
    return tensors


def quantise(matrix, scale_type):
    """Its codes, and a power of two for each block, such that their product is exact."""
    blocks = [math.ceil(size / 128) for size in matrix.shape]
    scales = 2.0 ** torch.randint(-1, 2, blocks)
    spread = torch.kron(scales, torch.ones(128, 128))[: matrix.shape[0], : matrix.shape[1]]
    return (matrix / spread).to(torch.float8_e4m3fn), scales.to(scale_type)


class Published:
    """Random tensors under the published names. Each value is a small integer."""

    def __init__(self, folder, family="glm_moe_dsa", **changes):
        self.folder = folder
        write_json(
            folder / "config.json", {"model_type": family, **SIZES, **FAMILIES[family], **changes}
        )
        torch.manual_seed(0)
        shapes = spec_of(folder, MTP)["shapes"]
        self.manifest = {name: torch.randint(-8, 9, size).float() for name, size in shapes.items()}
        self.tensors = stored_tensors(self.manifest)
        for name in ["embed_tokens.weight", "shared_head.head.weight"]:
            self.tensors[PREDICTOR + name] = torch.ones(20, 160)

    def to_fp8(self, scale_type):
        for name, value in list(self.tensors.items()):
            if value.dim() == 2 and any(word in name for word in UNCONVERTED):
                self.tensors[name] = value.bfloat16()
            elif value.dim() == 2:
                self.tensors[name], self.tensors[name + "_scale_inv"] = quantise(value, scale_type)

    def write(self, changes=None):
        tensors = {**self.tensors, **(changes or {})}
        kept = {name: value.clone() for name, value in tensors.items() if value is not None}
        save_file(kept, self.folder / "model.safetensors")
        return self.folder

    def without_predictor(self):
        return self.write({name: None for name in self.tensors if name.startswith(PREDICTOR)})


@pytest.mark.parametrize("family", FAMILIES)
def test_what_transformers_saves_loads_but_cannot_draft(tmp_path, family):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SIZES, **FAMILIES[family], attention_bias=True)
    model = AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    model.save_pretrained(tmp_path)
    assert not any(name.startswith(PREDICTOR) for name in load_file(tmp_path / "model.safetensors"))
    assert values_of(tmp_path) == float_bytes(manifest_tensors(model))
    error = error_of(probe("facts", tmp_path, MTP))
    assert "--speculative mtp needs" in error and f"has no tensor {PREDICTOR}*" in error


@pytest.mark.parametrize("family", FAMILIES)
def test_the_predictor_is_read_only_when_it_is_used(tmp_path, family):
    model = Published(tmp_path, family)
    expected = float_bytes(model.manifest)
    assert values_of(model.write(), MTP) == expected
    own = {name.removeprefix(PREDICTOR) for name in expected if name.startswith(PREDICTOR)}
    assert values_of(tmp_path) == {
        name: data for name, data in expected.items() if not name.startswith(PREDICTOR)
    }
    assert {"enorm.weight", "hnorm.weight", "eh_proj.weight", "shared_head.norm.weight"} < own
    assert "mlp.gate.weight" in own
    assert ("self_attn.indexer.wk.weight" in own) == (family != "deepseek_v3")


@pytest.mark.parametrize("scale_type", [torch.float32, torch.float8_e8m0fnu])
def test_fp8_reads_as_published_and_as_the_config_suggests(tmp_path, scale_type):
    model = Published(tmp_path, "deepseek_v32", quantization_config=FP8)
    model.to_fp8(scale_type)
    tensors = tensors_of(model.write(), "values", MTP)
    assert {name: data for name, (_, data) in tensors.items()} == float_bytes(model.manifest)
    suggested = spec_of(tmp_path, MTP)["types"]
    assert suggested == {name: tensors[name][0] for name in suggested}
    assert suggested[PREDICTOR + "self_attn.kv_a_proj_with_mqa.weight"] == "fp8"
    assert not any(name.startswith(PREDICTOR) for name in values_of(tmp_path))


def test_a_scale_that_is_not_a_number_is_named(tmp_path):
    model = Published(tmp_path)
    model.to_fp8(torch.float8_e8m0fnu)
    name = "model.layers.0.self_attn.kv_b_proj.weight_scale_inv"
    nan = torch.full((1, 1), 255, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    error = error_of(probe("facts", model.write({name: nan})))
    assert f"{name} has a value that is not finite" in error


def test_further_predictors_are_skipped_but_further_layers_are_not(tmp_path):
    model = Published(tmp_path, num_nextn_predict_layers=2)
    ordinary = {"model.layers.3.input_layernorm.weight": torch.ones(160)}
    model.write({**ordinary, "model.layers.3.enorm.weight": torch.ones(160)})
    assert values_of(tmp_path, MTP).keys() == model.manifest.keys()
    assert PREDICTOR + "enorm.weight" not in values_of(tmp_path)
    assert "has tensor model.layers.3.input" in error_of(probe("facts", model.write(ordinary)))


def test_a_damaged_predictor_matters_only_when_it_is_used(tmp_path):
    name = PREDICTOR + "eh_proj.weight"
    folder = Published(tmp_path).write({name: None})
    assert f"lacks tensor {name}" in error_of(probe("facts", folder, MTP))
    assert facts_of(folder)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama"},
        {"model_type": "glm_moe_dsa"},
        {"model_type": "deepseek_v3", "num_nextn_predict_layers": 0},
        {"model_type": "deepseek_v3", "num_mtp_layers": 0},
        {"model_type": "deepseek_v3", "num_hidden_layers": 3},
    ],
)
def test_a_config_without_a_predictor_cannot_draft(tmp_path, config):
    write_json(tmp_path / "config.json", config)
    assert "model has none" in error_of(probe("spec", tmp_path, MTP))


def test_the_predictor_has_a_part_of_the_fingerprint_to_itself(tmp_path):
    model = Published(tmp_path)
    plain = facts_of(model.without_predictor())["fingerprint"]
    seen = set()
    for change in [{}, {PREDICTOR + "hnorm.weight": torch.ones(160)}]:
        assert facts_of(model.write(change))["fingerprint"] == plain
        answering, own = facts_of(tmp_path, MTP)["fingerprint"].split("+")
        assert answering == plain
        seen.add(own)
    assert len(seen) == 2


def test_the_fingerprint_covers_what_no_tensor_shows(tmp_path):
    scaling = {"type": "linear", "factor": 1.0}
    cases = [
        ("deepseek_v3", {}),
        ("deepseek_v3", {"rope_interleave": False}),
        ("deepseek_v3", {"rope_scaling": {**scaling, "factor": 2.0}}),
        ("deepseek_v3", {"rope_scaling": {**scaling, "factor": 2.0, "mscale_all_dim": 1.0}}),
        ("deepseek_v32", {}),
        ("deepseek_v32", {"index_topk": 5}),
    ]
    folders = (Published(tmp_path, family, **changes).write() for family, changes in cases)
    assert len({facts_of(folder)["fingerprint"] for folder in folders}) == len(cases)


@pytest.mark.parametrize("quantization", ["fp8", "q8_0"])
def test_quantising_spares_what_published_checkpoints_spare(tmp_path, quantization):
    Published(tmp_path)
    types = spec_of(tmp_path, quantization, MTP)["types"]
    spared = UNCONVERTED if quantization == "fp8" else UNCONVERTED[2:]
    assert types == {
        name: "bf16" if any(word in name for word in spared) else quantization for name in types
    }


def test_a_quantised_predictor_does_not_decide_for_the_model(tmp_path):
    only_it = {**FP8, "modules_to_not_convert": ["model.layers.0", "model.layers.1"]}
    Published(tmp_path, quantization_config=only_it)
    plain, drafting = spec_of(tmp_path, "fp8")["types"], spec_of(tmp_path, "fp8", MTP)["types"]
    assert plain["model.layers.0.self_attn.o_proj.weight"] == "fp8"
    assert plain.items() < drafting.items()


@pytest.mark.parametrize(
    ("changes", "parameters"),
    [
        pytest.param({}, 753_864_139_008, id="GLM-5"),
        pytest.param(
            {"index_topk_freq": 4, "index_skip_topk_offset": 3}, 753_329_940_480, id="GLM-5.2"
        ),
    ],
)
def test_the_manifest_has_as_many_parameters_as_the_published_files(tmp_path, changes, parameters):
    config = {"model_type": "glm_moe_dsa", "num_nextn_predict_layers": 1, **changes}
    write_json(tmp_path / "config.json", config)
    assert sum(map(math.prod, spec_of(tmp_path, MTP)["shapes"].values())) == parameters
