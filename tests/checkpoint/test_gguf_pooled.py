"""DeepSeek V4 in the GGUF layout of ds4."""

import gguf
import numpy as np
import pytest
from checkpoint_probe import spec_of, tensors_of
from gguf import GGMLQuantizationType as Type
from gguf_cases import Model, random_tensor, refusal
from pooled_cases import published

KEYS = {
    ".block_count": 3,
    ".context_length": 4096,
    ".embedding_length": 256,
    ".attention.head_count": 4,
    ".attention.head_count_kv": 1,
    ".attention.key_length": 32,
    ".attention.value_length": 32,
    ".attention.q_lora_rank": 64,
    ".attention.output_group_count": 2,
    ".attention.output_lora_rank": 16,
    ".attention.sliding_window": 7,
    ".attention.layer_norm_rms_epsilon": 1e-6,
    ".attention.compress_ratios": [0, 4, 128, 0],
    ".attention.compress_rope_freq_base": 40000.0,
    ".attention.indexer.head_count": 2,
    ".attention.indexer.key_length": 16,
    ".attention.indexer.top_k": 5,
    ".rope.dimension_count": 16,
    ".rope.freq_base": 10000.0,
    ".rope.scaling.factor": 4.0,
    ".rope.scaling.original_context_length": 1024,
    ".expert_count": 2,
    ".expert_used_count": 2,
    ".expert_shared_count": 1,
    ".expert_feed_forward_length": 256,
    ".expert_weights_scale": 1.5,
    ".expert_weights_norm": True,
    ".hash_layer_count": 1,
    ".swiglu_clamp_exp": [9.0] * 3,
    ".hyper_connection.count": 2,
    ".hyper_connection.sinkhorn_iterations": 6,
    ".hyper_connection.epsilon": 1e-5,
    "tokenizer.ggml.eos_token_id": 1,
}
F32, F16, Q8_0 = Type.F32, Type.F16, Type.Q8_0
TABLE = "blk.0.ffn_gate_tid2eid.weight"


# Each of these gives ds4's name, the name in transformers, the type and the shape.
def streams(theirs, ours, mixes, scales, kind=F16):
    yield f"{theirs}fn.weight", f"{ours}fn", kind, (mixes, 512)
    yield f"{theirs}base.weight", f"{ours}base", F32, (mixes,)
    yield f"{theirs}scale.weight", f"{ours}scale", F32, (scales,)


def pool(theirs, ours, rate, size):
    outputs = 2 * size if rate == 4 else size
    yield f"{theirs}kv.weight", f"{ours}kv_proj.weight", F16, (outputs, 256)
    yield f"{theirs}gate.weight", f"{ours}gate_proj.weight", F16, (outputs, 256)
    yield f"{theirs}ape.weight", f"{ours}position_bias", F16, (rate, outputs)
    yield f"{theirs}norm.weight", f"{ours}kv_norm.weight", F32, (size,)


def layer(rate, expert_types):
    weights = [
        ("attn_norm", "input_layernorm", F32, (256,)),
        ("ffn_norm", "post_attention_layernorm", F32, (256,)),
        ("attn_q_a", "self_attn.q_a_proj", Q8_0, (64, 256)),
        ("attn_q_a_norm", "self_attn.q_a_norm", F32, (64,)),
        ("attn_q_b", "self_attn.q_b_proj", Q8_0, (128, 64)),
        ("attn_kv", "self_attn.kv_proj", Q8_0, (32, 256)),
        ("attn_kv_a_norm", "self_attn.kv_norm", F32, (32,)),
        ("attn_output_a", "self_attn.o_a_proj", Q8_0, (32, 64)),
        ("attn_output_b", "self_attn.o_b_proj", Q8_0, (256, 32)),
        ("ffn_gate_inp", "mlp.gate", F16, (2, 256)),
    ]
    for part, kind in zip(["gate", "up", "down"], expert_types, strict=True):
        weights.append((f"ffn_{part}_exps", f"mlp.experts.{part}_proj", kind, (512, 256)))
        weights.append((f"ffn_{part}_shexp", f"mlp.shared_experts.{part}_proj", Q8_0, (256, 256)))
    if rate == 4:
        indexer = "self_attn.compressor.indexer."
        weights.append(("indexer.attn_q_b", f"{indexer}q_b_proj", F16, (32, 64)))
        weights.append(("indexer.proj", f"{indexer}scorer.weights_proj", F16, (2, 256)))
        yield from pool("indexer_compressor_", indexer, rate, 16)
    if rate:
        yield from pool("attn_compressor_", "self_attn.compressor.", rate, 32)
        yield "exp_probs_b.bias", "mlp.gate.e_score_correction_bias", F32, (2,)
    else:
        yield "ffn_gate_tid2eid.weight", "mlp.gate.tid2eid", Type.I32, (20, 2)
    for theirs, ours, kind, shape in weights:
        yield f"{theirs}.weight", f"{ours}.weight", kind, shape
    yield "attn_sinks.weight", "self_attn.sinks", F32, (4,)
    yield from streams("hc_attn_", "attn_hc.", 8, 3)
    yield from streams("hc_ffn_", "ffn_hc.", 8, 3, Q8_0)  # as other quantisers leave it


def layout():
    yield "token_embd.weight", "model.embed_tokens.weight", F16, (20, 256)
    yield "output_norm.weight", "model.norm.weight", F32, (256,)
    yield "output.weight", "lm_head.weight", Q8_0, (20, 256)
    yield from streams("output_hc_", "model.hc_head.hc_", 2, 1)
    two_bit = [Type.IQ2_XXS, Type.IQ2_XXS, Type.Q2_K]
    for index, kind in enumerate([(0, two_bit), (4, [Type.MXFP4] * 3), (128, [Type.Q4_K] * 3)]):
        for theirs, ours, *rest in layer(*kind):
            yield f"blk.{index}.{theirs}", f"model.layers.{index}.{ours}", *rest


class PooledModel(Model):
    def __init__(self, folder, keys=None):
        self.folder, self.architecture, self.keys = folder, "deepseek4", KEYS | (keys or {})
        self.names, self.tensors, random = {}, {}, np.random.default_rng(0)
        for theirs, ours, kind, shape in layout():
            if kind == Type.I32:
                data = random.integers(0, 2, shape, np.int32)
            else:
                data = random_tensor(shape, kind, random)
            self.names[ours] = theirs
            self.tensors[theirs] = data.reshape(2, 256, -1) if "_exps" in theirs else data, kind


def test_a_file_is_the_model_of_its_config(tmp_path):
    model = PooledModel(tmp_path)
    model.tensors["blk.0.exp_probs_b.bias"] = np.ones(2, np.float32), F32  # idle beside a table
    (path,) = model.write()
    twin, loaded = spec_of(published(tmp_path / "twin")), tensors_of(path)
    types = {own: model.tensors[model.names[own]][1].name.lower() for own in twin["types"]}
    assert spec_of(path) == twin | {"types": types}
    assert loaded.keys() == model.names.keys()
    for own, (_, values) in loaded.items():
        data, kind = model.tensors[model.names[own]]
        expected = data if kind == Type.I32 else gguf.dequantize(data, kind)
        np.testing.assert_array_equal(np.frombuffer(values, np.float32), expected.ravel(), own)


def test_dummy_weights_need_only_the_header(tmp_path):
    (path,) = PooledModel(tmp_path).write()
    spec = spec_of(path)
    path.write_bytes(path.read_bytes()[:20000])
    assert spec_of(path) == spec
    assert "truncated" in refusal(path)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({".attention.compress_ratios": None}, "attention.compress_ratios is missing"),
        ({".attention.compress_ratios": [0, 4]}, "has 2 entries, but there are 3 layers"),
        ({".attention.compress_ratios": [0, 4, -1]}, "compress_ratios has -1"),
        ({".attention.compress_ratios": [0, 4, 8]}, "blk.2.attn_compressor_ape.weight has shape"),
        ({".attention.head_count_kv": 2}, "head_count_kv is 2; only 1"),
        ({".attention.output_group_count": 3}, "does not divide the 4 attention heads"),
        ({".attention.indexer.key_length": 8}, "key_length is 8, which is less than the 16"),
        ({".rope.dimension_count": 7}, "dimension_count is 7; it must be even"),
        ({".rope.dimension_count": 34}, "dimension_count must be from 1 to 32"),
        ({".swiglu_clamp_exp": [9.0, 9.0, 7.0]}, "swiglu_clamp_exp differs between MLPs"),
        ({".swiglu_clamp_shexp": [7.0] * 3}, "swiglu_clamp_shexp differs between MLPs"),
        ({".swiglu_clamp_exp": [0.0] * 3}, "must have a positive number"),
        ({".expert_gating_func": 3}, "expert_gating_func is 3"),
        ({".hash_layer_count": 2}, "lacks tensor blk.1.ffn_gate_tid2eid.weight"),
        ({".hyper_connection.count": None}, "hyper_connection.count is missing"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, keys, words):
    assert words in refusal(*PooledModel(tmp_path, keys).write())


def test_a_transposed_table_is_refused(tmp_path):
    model = PooledModel(tmp_path)
    model.tensors[TABLE] = np.zeros((2, 20), np.int32), Type.I32
    assert f"{TABLE} has shape [2, 20]" in refusal(*model.write())
