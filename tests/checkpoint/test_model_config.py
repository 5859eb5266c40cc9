"""config.json means to us what it means to transformers."""

import numpy as np
import pytest
import torch
from checkpoint_probe import error_of, probe, spec_of, write_json
from stacked_experts import manifest_tensors
from transformers import AutoConfig, AutoModelForCausalLM

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "mixtral"]
SMALL = {
    "model_type": "llama",
    "vocab_size": 100,
    "hidden_size": 256,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32768,
}
MIXED = ["sliding_attention", "full_attention", "sliding_attention"]
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
OPTIONS = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "head_dim": 96}
SLIDING = {"use_sliding_window": True, "sliding_window": 7}
QWEN_MOE = {"model_type": "qwen3_moe", "moe_intermediate_size": 24}
DOTS = {
    "model_type": "dots1",
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_shared_experts": 2,
}
GROUPED = {**DOTS, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}

VARIANTS = {
    **{f"{name}-options": {"model_type": name, **OPTIONS} for name in FAMILIES},
    **{f"{name}-window-unused": {"model_type": name, "sliding_window": 7} for name in FAMILIES},
    "nulls": {"num_key_value_heads": None, "head_dim": None, "rope_scaling": None},
    "qwen2-null-kv-heads": {"model_type": "qwen2", "num_key_value_heads": None},
    "mistral-null-window": {"model_type": "mistral", "sliding_window": None},
    "mistral-layer-types": {"model_type": "mistral", "layer_types": MIXED, "head_dim": 64},
    "ministral": {"model_type": "ministral", "sliding_window": 9, "head_dim": 64},
    "qwen2-upper-layers": {"model_type": "qwen2", **SLIDING, "max_window_layers": 1},
    "qwen2-too-few-layers": {"model_type": "qwen2", **SLIDING},
    "qwen3-layer-types": {"model_type": "qwen3", **SLIDING, "layer_types": MIXED},
    "qwen3_moe-sliding": {**QWEN_MOE, **SLIDING, "max_window_layers": 1},
    "qwen3_moe-normalised": {**QWEN_MOE, "norm_topk_prob": True, "num_experts_per_tok": 16},
    "qwen3_moe-step": {**QWEN_MOE, "decoder_sparse_step": 2, "mlp_only_layers": None},
    "qwen3_moe-dense-layers": {**QWEN_MOE, "mlp_only_layers": [0, 2, 9], "num_experts": 512},
    "qwen3_moe-all-dense": {**QWEN_MOE, "mlp_only_layers": [0, 1, 2]},
    "qwen3_moe-no-experts": {**QWEN_MOE, "num_experts": 0},
    "qwen3_moe-both-counts": {**QWEN_MOE, "num_local_experts": 9, "num_experts": 10},
    "mixtral-both-counts": {"model_type": "mixtral", "num_experts": 3, "num_local_experts": 4},
    "mixtral-always-normalised": {"model_type": "mixtral", "norm_topk_prob": False},
    "dots1-options": {**DOTS, **OPTIONS, "norm_topk_prob": True, "num_local_experts": 6},
    "dots1-grouped": {**GROUPED, "first_k_dense_replace": 1, "moe_intermediate_size": 24},
    "dots1-no-shared-expert": {**DOTS, "n_shared_experts": 0},
    "dots1-upper-layers": {**DOTS, "sliding_window": 7, "max_window_layers": 1},
    "dots1-layer-types": {**DOTS, "layer_types": MIXED},
    "old-theta": {"rope_theta": 1000000, "rms_norm_eps": 1e-5},
    "new-theta-wins": {"rope_theta": 5, "rope_parameters": {"rope_theta": 100000.0}},
    "linear": {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "old-llama3": {"head_dim": 128, "rope_theta": 500000.0, "rope_scaling": LLAMA3},
    "new-llama3": {"rope_parameters": {**LLAMA3, "factor": 32.0, "rope_theta": 500000.0}},
    "old-yarn": {"head_dim": 128, "rope_theta": 1e6, "rope_scaling": YARN},
    "yarn-bare": {"rope_scaling": {"type": "yarn", "factor": 2.5}},
    "yarn-implied-factor": {
        "rope_parameters": {**YARN, "factor": None, "original_max_position_embeddings": 4096}
    },
    "yarn-tuned": {"rope_parameters": {**YARN, "beta_fast": 16, "beta_slow": 2, "truncate": False}},
    "yarn-mscale": {"rope_parameters": {**YARN, "mscale": 0.7, "mscale_all_dim": 1.3}},
    "yarn-amplitude": {"rope_parameters": {**YARN, "attention_factor": 0.8}},
    "yarn-outer-context": {"rope_scaling": YARN, "original_max_position_embeddings": 2048},
}

V3 = {
    "model_type": "deepseek_v3",
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
    "n_routed_experts": 32,
    "moe_intermediate_size": 24,
    "q_lora_rank": 40,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 32,
    "v_head_dim": 7,
}
V32 = {**V3, "model_type": "deepseek_v32", "index_topk": 5, "index_head_dim": 33}
GLM = {**V32, "model_type": "glm_moe_dsa"}
LATENT = {config["model_type"]: config for config in [V3, V32, GLM]}
# As DeepSeek's checkpoints have it.
LATENT_YARN = {
    "type": "yarn",
    "factor": 40,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 4096,
}
LATENT_OPTIONS = {**OPTIONS, "head_dim": 32, "rms_norm_eps": 1e-3, "n_shared_experts": 2}
SHARED = ["full", "shared", "full"]
VARIANTS |= {
    **{f"{name}-options": {**config, **LATENT_OPTIONS} for name, config in LATENT.items()},
    **{f"{name}-yarn": {**config, "rope_scaling": LATENT_YARN} for name, config in LATENT.items()},
    **{f"{name}-halves": {**config, "rope_interleave": False} for name, config in LATENT.items()},
    **{f"{name}-num-experts": {**config, "num_experts": 64} for name, config in LATENT.items()},
    "v3-nulls": {**V3, "q_lora_rank": None, "rope_interleave": None, "norm_topk_prob": None},
    "v3-all-dense": {**V3, "first_k_dense_replace": 3},
    "v3-all-routed": {**V3, "first_k_dense_replace": 0, "num_local_experts": 64},
    "v3-yarn-mscales": {**V3, "rope_scaling": {**LATENT_YARN, "mscale_all_dim": 0.6}},
    "v3-yarn-one-mscale": {**V3, "rope_scaling": {**LATENT_YARN, "mscale_all_dim": 0}},
    "v3-linear": {**V3, "rope_scaling": {"type": "linear", "factor": 4.0, "mscale_all_dim": 1.0}},
    "v32-listed-layers": {**V32, "mlp_layer_types": ["sparse", "dense", "sparse"]},
    "v32-never-shares": {**V32, "index_topk_freq": 2, "indexer_rope_interleave": True},
    "glm-listed": {**GLM, "indexer_types": SHARED, "index_topk_pattern": "FFF"},
    "glm-letters": {**GLM, "index_topk_pattern": "FSSF", "index_topk_freq": 2},
    "glm-pattern-list": {**GLM, "index_topk_pattern": SHARED},
    "glm-period": {**GLM, "index_topk_freq": 2, "index_topk_pattern": None},
    "glm-period-of-zero": {**GLM, "index_topk_freq": 0, "indexer_rope_interleave": False},
    "glm-offset": {
        **GLM,
        "num_hidden_layers": 9,
        "index_topk_freq": 4,
        "index_skip_topk_offset": 3,
    },
}
CONFIGS = {
    **{f"{name}-defaults": {"model_type": name} for name in LATENT},
    **{f"{name}-defaults": {"model_type": name} for name in FAMILIES},
    "dots1-defaults": DOTS,
    **{name: {**SMALL, **changes} for name, changes in VARIANTS.items()},
}


def window_of(model, layer):
    own = model.config.sliding_window if model.config.model_type in ("mistral", "mixtral") else None
    return getattr(layer.self_attn, "sliding_window", own) or 0


def routing_of(model):
    routers = [layer.mlp.gate for layer in model.model.layers if hasattr(layer.mlp, "gate")]
    if not routers:
        return None
    router = routers[0]
    return {
        "count": router.num_experts,
        "chosen": router.top_k,
        "sigmoid": hasattr(router, "e_score_correction_bias"),
        "normalize": bool(getattr(router, "norm_topk_prob", True)),
        "scale": getattr(router, "routed_scaling_factor", 1),
        "groups": getattr(router, "num_group", 1),
        "chosen_groups": getattr(router, "topk_group", 1),
    }


def check_latent(latent, model):
    config, attention = model.config, model.model.layers[0].self_attn
    sparse = hasattr(attention, "indexer")
    assert np.float32(latent["softmax_scale"]) == np.float32(attention.scaling)
    assert np.float32(latent["norm_epsilon"]) == np.float32(
        attention.kv_a_layernorm.variance_epsilon
    )
    assert latent["selected"] == (attention.indexer.index_topk if sparse else 0)
    # The sparse families' pairings are in their code, which the end-to-end tests compare with.
    assert latent["interleaved"] == bool(sparse or config.rope_interleave)
    assert latent["index_interleaved"] == (config.model_type == "glm_moe_dsa")


@pytest.mark.parametrize("name", CONFIGS)
def test_spec_matches_transformers(tmp_path, name):
    write_json(tmp_path / "config.json", CONFIGS[name])
    spec = spec_of(tmp_path)
    config = AutoConfig.from_pretrained(tmp_path)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    rope = type(model.model.rotary_emb)(config)
    tensors = manifest_tensors(model)

    assert spec["shapes"] == {key: list(value.shape) for key, value in tensors.items()}
    assert spec["experts"] == routing_of(model)
    if config.model_type in LATENT:
        check_latent(spec["latent"], model)
        assert (spec["head_dim"], spec["kv_heads"]) == (config.v_head_dim, 1)
    else:
        assert spec["head_dim"] == model.model.layers[0].self_attn.head_dim
    assert spec["windows"] == [window_of(model, layer) for layer in model.model.layers]
    assert np.float32(spec["norm_epsilon"]) == np.float32(config.rms_norm_eps)
    assert np.float32(spec["amplitude"]) == np.float32(rope.attention_scaling)
    assert spec["eos_ids"] == ([config.eos_token_id] if config.eos_token_id else [])
    if "yarn" not in name:
        assert spec["max_positions"] == config.max_position_embeddings
    # PyTorch's vectorised pow is within one unit in the last place, and a reciprocal follows.
    ours, theirs = np.float32(spec["frequencies"]), rope.inv_freq.numpy()
    np.testing.assert_array_max_ulp(ours, theirs, 2)
    assert np.mean(ours == theirs) >= 0.9


@pytest.mark.parametrize(
    ("changes", "field", "value"),
    [
        ({"rope_scaling": YARN}, "max_positions", 131072),
        ({"rope_scaling": YARN, "max_position_embeddings": 163840}, "max_positions", 163840),
        ({"torch_dtype": "float16"}, "dtype", "f16"),
        ({"torch_dtype": "float16", "dtype": "float32"}, "dtype", "f32"),
        ({"torch_dtype": None, "quantization_config": None}, "dtype", "bf16"),
        ({"num_attention_heads": 8.0, "partial_rotary_factor": 1.0}, "heads", 8),
    ],
)
def test_field(tmp_path, changes, field, value):
    write_json(tmp_path / "config.json", {**SMALL, **changes})
    assert spec_of(tmp_path)[field] == value


@pytest.mark.parametrize(
    ("config", "generation", "expected"),
    [
        ({"eos_token_id": 9}, {"eos_token_id": [7, 9, 3]}, [3, 7, 9]),
        ({"eos_token_id": [5, 0]}, {"eos_token_id": None}, [0, 5]),
        ({"eos_token_id": None}, {}, []),
        ({}, {"eos_token_id": 7}, [7]),
        ({"eos_token_id": 9.0}, {"eos_token_id": [7.0]}, [7, 9]),
        ({"eos_token_id": [-1, 4, 100]}, {}, [4]),
    ],
)
def test_eos_ids_are_a_union(tmp_path, config, generation, expected):
    write_json(tmp_path / "config.json", {**SMALL, **config})
    write_json(tmp_path / "generation_config.json", generation)
    assert spec_of(tmp_path)["eos_ids"] == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_loads(tmp_path, encoding):
    path = tmp_path / "config.json"
    write_json(path, SMALL)
    clean = spec_of(tmp_path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert spec_of(tmp_path) == clean


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"model_type": None}, "model_type is missing"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"is_causal": False}, "is_causal"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config asks for awq"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "rope_parameters.partial_rotary"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.type is 'dynamic'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "'longrope'"),
        ({"rope_parameters": {"full_attention": YARN}}, "differs by layer"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor is missing"),
        ({"rope_scaling": {**YARN, "factor": 0}}, "rope_scaling.factor must be"),
        ({"rope_scaling": "yarn"}, "rope_scaling must be an object"),
        ({"rope_theta": -1}, "rope_theta must be"),
        ({"num_hidden_layers": 10**12}, "num_hidden_layers must be"),
        ({"num_attention_heads": 0}, "num_attention_heads must be"),
        ({"vocab_size": "100"}, 'not "100"'),
        ({"hidden_size": 256.5}, "not 256.5"),
        ({"hidden_size": 250}, "hidden_size is 250"),
        ({"num_key_value_heads": 3}, "num_key_value_heads is 3"),
        ({"head_dim": 33}, "head_dim is 33"),
        ({"tie_word_embeddings": "yes"}, "tie_word_embeddings must be"),
        ({"dtype": "int8"}, "dtype is 'int8'"),
        ({"eos_token_id": "</s>"}, "eos_token_id must be"),
        ({"model_type": "mistral", "sliding_window": 0}, "sliding_window must be"),
        ({"model_type": "qwen2", "layer_types": MIXED}, "no window is in use"),
        ({"model_type": "qwen3", "layer_types": MIXED[:2]}, "has 2 entries"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 3}, "'linear_attention'"),
        ({**QWEN_MOE, "num_experts": 513}, "num_experts is 513; the limit is 512"),
        ({**QWEN_MOE, "num_local_experts": 4}, "num_experts_per_tok is 8, but a token has only 4"),
        ({**QWEN_MOE, "num_experts_per_tok": 17}, "num_experts_per_tok is 17; the limit is 16"),
        ({**QWEN_MOE, "num_experts_per_tok": 0}, "num_experts_per_tok must be"),
        ({**QWEN_MOE, "decoder_sparse_step": 0}, "decoder_sparse_step must be"),
        ({**QWEN_MOE, "mlp_only_layers": ["0"]}, "mlp_only_layers must be"),
        ({**QWEN_MOE, "moe_intermediate_size": 0}, "moe_intermediate_size must be"),
        ({"model_type": "mixtral", "num_local_experts": 0}, "num_local_experts must be"),
        ({**DOTS, "n_routed_experts": None}, "n_routed_experts is missing"),
        ({**DOTS, "num_experts_per_tok": None}, "num_experts_per_tok is missing"),
        ({**DOTS, "n_shared_experts": 1000}, "n_shared_experts must be"),
        ({**DOTS, "routed_scaling_factor": -1}, "routed_scaling_factor must be"),
        ({**DOTS, "topk_group": 2}, "topk_group is 2, but n_group is only 1"),
        ({**GROUPED, "n_group": 5}, "n_group is 5, but 12 experts do not make"),
        ({**GROUPED, "n_group": 12}, "n_group is 12, but 12 experts do not make"),
        ({**GROUPED, "n_group": 64, "n_routed_experts": 256}, "n_group is 64; the limit is 32"),
        ({**GROUPED, "num_experts_per_tok": 7}, "a token has only 6 experts"),
        ({**V3, "qk_rope_head_dim": 7}, "qk_rope_head_dim is 7; it must be even"),
        ({**V3, "qk_rope_head_dim": 0}, "qk_rope_head_dim must be"),
        ({**V3, "qk_nope_head_dim": 0}, "qk_nope_head_dim must be"),
        ({**V3, "v_head_dim": 2**31}, "v_head_dim must be"),
        ({**V3, "kv_lora_rank": 2**21}, "kv_lora_rank must be an integer from 1 to 8192"),
        ({**V3, "q_lora_rank": 0}, "q_lora_rank must be"),
        ({**V3, "rope_interleave": "yes"}, "rope_interleave must be"),
        ({**V3, "scoring_func": "softmax"}, "scoring_func is 'softmax'"),
        ({**V3, "num_nextn_predict_layers": -1}, "num_nextn_predict_layers must be"),
        ({**V3, "n_routed_experts": 12}, "n_group is 8, but 12 experts do not make"),
        ({**V3, "rope_scaling": {**LATENT_YARN, "mscale_all_dim": -1}}, "mscale_all_dim must be"),
        ({**V32, "q_lora_rank": None}, "q_lora_rank is null, but the indexer"),
        ({**V32, "index_topk": 2049}, "index_topk must be an integer from 1 to 2048, not 2049"),
        ({**V32, "index_topk": 0}, "index_topk must be"),
        ({**V32, "index_n_heads": 2**24}, "index_n_heads must be"),
        ({**V32, "index_head_dim": 16}, "index_head_dim is 16, which is less than the 32"),
        ({**V32, "mlp_layer_types": ["dense"]}, "mlp_layer_types has 1 entries"),
        ({**V32, "mlp_layer_types": ["moe"] * 3}, "mlp_layer_types has 'moe'"),
        ({**V32, "layer_types": MIXED}, "layer_types has 'sliding_attention'"),
        ({**GLM, "indexer_types": ["shared", "full", "full"]}, "indexer_types makes the first"),
        ({**GLM, "indexer_types": SHARED[:2]}, "indexer_types has 2 entries"),
        ({**GLM, "indexer_types": ["full", "none", "full"]}, "indexer_types has 'none'"),
        ({**GLM, "indexer_types": "FFF"}, "indexer_types must be a list"),
        ({**GLM, "index_topk_pattern": "SFF"}, "index_topk_pattern makes the first"),
        ({**GLM, "index_topk_pattern": "FSX"}, "only the letters F and S"),
        ({**GLM, "index_topk_pattern": ""}, "index_topk_pattern has 0 entries"),
        ({**GLM, "index_topk_freq": 2, "index_skip_topk_offset": 0}, "offset makes the first"),
    ],
)
def test_refusal_names_the_cause(tmp_path, changes, message):
    write_json(tmp_path / "config.json", {**SMALL, **changes})
    error = error_of(probe("spec", tmp_path))
    assert message in error and "config.json" in error


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("text", ["", "[]", '{"eos_token_id": 1', "[" * 100_000], ids=len)
def test_a_broken_file_is_named(tmp_path, name, text):
    write_json(tmp_path / "config.json", SMALL)
    (tmp_path / name).write_text(text)
    assert f"/{name} is not" in error_of(probe("spec", tmp_path))
