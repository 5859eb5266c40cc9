"""A mixture of experts in GGUF is the model of its config, in every layout and type."""

import numpy as np
import pytest
from checkpoint_probe import facts_of, spec_of, tensors_of
from gguf import GGMLQuantizationType as Type
from gguf_cases import TYPES, Model, assert_same_values, narrow, refusal

COUNTS = {".expert_count": 4, ".expert_used_count": 2, ".rope.freq_base": 1e4}
COUNTS_CONFIG = {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_theta": 1e4}
# Each architecture's keys, and the config that they stand for.
ARCHITECTURES = {
    "llama": ({}, {"model_type": "mixtral"}),
    "qwen3moe": (
        {".expert_feed_forward_length": 64},
        {"model_type": "qwen3_moe", "moe_intermediate_size": 64, "norm_topk_prob": True},
    ),
    "dots1": (
        {
            ".expert_feed_forward_length": 32,
            ".leading_dense_block_count": 1,
            ".expert_shared_count": 2,
            ".expert_gating_func": 2,
        },
        {"moe_intermediate_size": 32, "first_k_dense_replace": 1, "n_shared_experts": 2},
    ),
}
UP = "blk.1.ffn_up_exps.weight"


def mixture(folder, architecture, types=(Type.BF16,), keys=None, make=narrow, **config):
    own_keys, own_config = ARCHITECTURES[architecture]
    keys = COUNTS | own_keys | (keys or {})
    return make(folder, architecture, types, keys, **COUNTS_CONFIG | own_config | config)


@pytest.mark.parametrize(
    ("architecture", "keys", "config"),
    [
        ("llama", {".attention.sliding_window": 7}, {"sliding_window": 7}),
        ("qwen3moe", {".expert_group_count": 1, ".expert_group_used_count": 1}, {}),
        ("qwen3moe", {".expert_feed_forward_length": None}, {"moe_intermediate_size": 16}),
        ("dots1", {".expert_weights_scale": 0.0}, {}),
        (
            "dots1",
            {".expert_weights_scale": 2.5, ".expert_weights_norm": True},
            {"routed_scaling_factor": 2.5, "norm_topk_prob": True},
        ),
        ("dots1", {".expert_group_count": 2, ".expert_group_used_count": 1}, {"n_group": 2}),
    ],
)
def test_keys_mean_what_the_config_does(tmp_path, architecture, keys, config):
    model = mixture(tmp_path, architecture, keys=keys, **config)
    (path,) = model.write()
    assert spec_of(path) == {**model.twin, "eos_ids": []}
    assert_same_values(path, model)


def test_dots1_may_have_a_softmax_and_no_bias(tmp_path):
    model = mixture(tmp_path, "dots1", keys={".expert_gating_func": 1})
    del model.tensors["blk.1.exp_probs_b.bias"]
    (path,) = model.write()
    assert not spec_of(path)["experts"]["sigmoid"]
    assert not any("correction" in name for name in tensors_of(path))


@pytest.mark.parametrize("first", range(0, len(TYPES), 2))
def test_experts_may_be_of_each_type(tmp_path, first):
    types = TYPES[first : first + 2]
    keys = {".block_count": 1, ".expert_count": 2}
    model = mixture(tmp_path, "llama", types, keys, Model, num_hidden_layers=1, num_local_experts=2)
    assert_same_values(*model.write(), model)


def test_a_quantised_router_is_held_as_floats(tmp_path):
    types = spec_of(*mixture(tmp_path, "llama", [Type.Q8_0]).write())["types"]
    assert types["model.layers.0.mlp.gate.weight"] == "f32"


def take_apart(model):
    for name in [name for name in model.tensors if "_exps" in name]:
        data, kind = model.tensors.pop(name)
        for expert, matrix in enumerate(data):
            model.tensors[name.replace("_exps", f".{expert}")] = matrix, kind


def fuse(model):
    for layer in range(2):
        gate, kind = model.tensors.pop(f"blk.{layer}.ffn_gate_exps.weight")
        up, _ = model.tensors.pop(f"blk.{layer}.ffn_up_exps.weight")
        model.tensors[f"blk.{layer}.ffn_gate_up_exps.weight"] = np.concatenate([gate, up], 1), kind


@pytest.mark.parametrize("rearrange", [take_apart, fuse])
def test_the_layout_of_experts_does_not_matter(tmp_path, rearrange):
    model = mixture(tmp_path, "llama", [Type.Q5_1])
    (merged,) = model.write("merged.gguf")
    rearrange(model)
    first, *_ = model.write(split_max_tensors=8)
    for view in [spec_of, tensors_of, facts_of]:
        assert view(first) == view(merged)


def test_a_wrong_tensor_is_named(tmp_path):
    model = mixture(tmp_path, "llama", [Type.F32])
    data, kind = model.tensors.pop(UP)
    assert f"lacks tensor {UP}" in refusal(*model.write())
    model.tensors[UP] = data[:3], kind
    assert f"{UP} has shape [3, 32, 32], but its metadata implies [4," in refusal(*model.write())
    model.tensors[UP] = data, kind
    take_apart(model)
    model.tensors["blk.1.ffn_up.2.weight"] = data[2].astype(np.float16), Type.F16
    assert "blk.1.ffn_up.2.weight is f16, but" in refusal(*model.write())
    del model.tensors["blk.1.ffn_up.0.weight"]
    assert "lacks tensor blk.1.ffn_up.0.weight\n" in refusal(*model.write())


@pytest.mark.parametrize(
    ("architecture", "keys", "message"),
    [
        ("llama", {".expert_count": 1024}, "llama.expert_count is 1024; the limit is 512"),
        ("llama", {".expert_used_count": 5}, "llama.expert_used_count is 5, but a token has only"),
        ("llama", {".expert_used_count": 0}, "llama.expert_used_count must be from 1"),
        ("qwen3moe", {".expert_count": None}, "qwen3moe.expert_count is missing"),
        ("dots1", {".expert_feed_forward_length": None}, "expert_feed_forward_length is missing"),
        ("dots1", {".expert_gating_func": 3}, "dots1.expert_gating_func is 3"),
        ("dots1", {".expert_group_count": 2}, "dots1.expert_group_used_count is missing"),
        (
            "dots1",
            {".expert_group_count": 3, ".expert_group_used_count": 1},
            "dots1.expert_group_count is 3, but 4 experts do not make",
        ),
    ],
)
def test_a_wrong_key_is_named(tmp_path, architecture, keys, message):
    assert message in refusal(*mixture(tmp_path, architecture, keys=keys).write())


def test_a_dense_architecture_has_no_experts(tmp_path):
    assert "a qwen3 has no experts" in refusal(*narrow(tmp_path, "qwen3", keys=COUNTS).write())
