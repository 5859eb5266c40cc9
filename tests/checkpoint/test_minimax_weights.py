"""MiniMax-M3's configs and files, as published and as transformers saves them."""

import json

import pytest
import torch
from checkpoint_probe import error_of, facts_of, probe, spec_of, values_of, write_json
from safetensors.torch import load_file, save_file
from stacked_experts import float_bytes, manifest_tensors
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

SPARSE = {
    "use_sparse_attention": True,
    "sparse_index_dim": 8,
    "sparse_num_index_heads": 2,
    "sparse_topk_blocks": 3,
    "sparse_block_size": 4,
    "sparse_score_type": "max",
    "sparse_init_block": 0,
    "sparse_local_block": 2,
    "sparse_attention_freq": [0, 1, 1],
}
TEXT = {
    "vocab_size": 20,
    "hidden_size": 32,
    "intermediate_size": 16,
    "dense_intermediate_size": 48,
    "shared_intermediate_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "partial_rotary_factor": 0.5,
    "rotary_dim": 4,  # which transformers does not read
    "hidden_act": "swigluoai",
    "swiglu_limit": 5.0,
    "num_local_experts": 3,
    "num_experts_per_tok": 2,
    "moe_layer_freq": [0, 0, 1],
    "sparse_attention_config": SPARSE,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
VISION = {
    "hidden_size": 24,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def random_model(multimodal):
    torch.manual_seed(0)
    if multimodal:
        config = AutoConfig.for_model(
            "minimax_m3_vl", text_config=TEXT, vision_config=VISION, projector_hidden_size=8
        )
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("minimax_m3_vl_text", **TEXT))
    for value in model.state_dict().values():
        value.normal_()
    return model


def published(folder, **changes):
    config = {"model_type": "minimax_m3_vl", "text_config": TEXT | changes}
    write_json(folder / "config.json", config)
    return folder


@pytest.mark.parametrize("original", [True, False])
@pytest.mark.parametrize("multimodal", [True, False])
def test_the_text_model_of_what_transformers_saves_loads(tmp_path, multimodal, original):
    model = random_model(multimodal)
    model.save_pretrained(tmp_path, save_original_format=original)
    text = {
        name.replace("language_model.", ""): value
        for name, value in manifest_tensors(model).items()
        if "vision" not in name and "projector" not in name
    }
    assert values_of(tmp_path) == float_bytes(text)
    saved = spec_of(tmp_path)
    assert spec_of(published(tmp_path)) == saved | {
        "dtype": "bf16",
        "types": dict.fromkeys(saved["types"], "bf16"),
    }


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"partial_rotary_factor": 0.3},
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "partial_rotary_factor": 0.25}},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}, "rope_theta": 1e4},
    ],
)
def test_the_spec_is_what_transformers_computes(tmp_path, changes):
    spec = spec_of(published(tmp_path, **changes))
    config = AutoConfig.from_pretrained(tmp_path).text_config
    rope = AutoModelForCausalLM.from_config(config).model.rotary_emb
    assert spec["frequencies"] == pytest.approx(rope.inv_freq.tolist(), rel=2e-7)
    assert spec["amplitude"] == pytest.approx(rope.attention_scaling)
    assert spec["key_blocks"] == {"block": 4, "selected": 3, "local": 2}
    assert (spec["gating"], spec["norm_offset"]) == ([5, config.swiglu_alpha, 1], 1)
    assert spec["eos_ids"] == [2]
    experts = spec["experts"]
    assert (experts["sigmoid"], experts["normalize"], experts["scale"]) == (True, True, 2)


def test_only_known_extras_are_skipped(tmp_path):
    random_model(multimodal=True).save_pretrained(tmp_path)
    path = tmp_path / "model.safetensors"
    tensors, facts = load_file(path), facts_of(tmp_path)
    save_file(tensors | {"language_model.model.mtp.layers.0.enorm.weight": torch.ones(32)}, path)
    assert facts_of(tmp_path) == facts
    assert "--speculative mtp" in error_of(probe("spec", tmp_path, "--mtp"))
    for name, words in [
        ("language_model.model.layers.1.self_attn.index_v_proj.weight", "does not use"),
        ("model.layers.1.self_attn.indexer.k_norm.weight", "is there twice, also as language_"),
    ]:
        save_file(tensors | {name: torch.ones(8)}, path)
        error = error_of(probe("weights", tmp_path))
        assert name in error
        assert words in error


def test_the_fingerprint_covers_what_no_tensor_shows(tmp_path):
    random_model(multimodal=False).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    changes = [{}, {"index_block_size": 8}, {"index_topk_blocks": 4}, {"index_local_blocks": 1}]
    changes += [{"swiglu_limit": 6.0}, {"swiglu_alpha": 1.0}]
    fingerprints = set()
    for change in changes:
        write_json(tmp_path / "config.json", config | change)
        fingerprints.add(facts_of(tmp_path)["fingerprint"])
    assert len(fingerprints) == len(changes)


def sparse(**changes):
    return {"sparse_attention_config": SPARSE | changes}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (sparse(sparse_num_index_heads=1), "index_heads is 1; only one for each of the 2 KV heads"),
        (sparse(sparse_num_index_heads=None), "text_config.index_n_heads is 4"),
        (sparse(sparse_index_dim=4), "sparse_index_dim is 4, which is less than the 8 elements"),
        (sparse(sparse_index_dim=9), "sparse_index_dim is 9; it must be even"),
        (sparse(sparse_local_block=4), "sparse_local_block is 4, but only 3 blocks"),
        (sparse(sparse_block_size=0), "sparse_block_size must be an integer from 1"),
        (sparse(sparse_init_block=1), "sparse_init_block is 1; only 0"),
        (sparse(sparse_score_type="lse"), "sparse_score_type is 'lse'"),
        (sparse(sparse_attention_freq=[1]), "sparse_attention_freq has 1 entries"),
        ({"moe_layer_freq": [0, 1]}, "moe_layer_freq has 2 entries, but there are 3 layers"),
        ({"layer_types": ["sliding_attention"] * 3}, "layer_types has 'sliding_attention'"),
        ({"partial_rotary_factor": 0.2}, "partial_rotary_factor turns 3 of a head's 16"),
        ({"partial_rotary_factor": 0}, "partial_rotary_factor turns 0"),
        ({"attention_output_gate": True}, "attention_output_gate is true; only false"),
        ({"use_gemma_norm": False}, "use_gemma_norm is false"),
        ({"scoring_func": "softmax"}, "scoring_func is 'softmax'"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"swiglu_limit": 0}, "swiglu_limit must be a number"),
    ],
)
def test_a_config_that_cannot_be_served_is_refused_by_name(tmp_path, changes, words):
    assert words in error_of(probe("spec", published(tmp_path, **changes)))
