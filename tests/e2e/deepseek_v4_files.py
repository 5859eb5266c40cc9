"""Rewrites a DeepSeek V4 folder in DeepSeek's own layout, and as the GGUF that antirez/ds4 reads.

The names, types and keys are those of ds4's loader and of its converter between the two.
"""

import json
import re

import gguf
import numpy as np
import tiny_models
import torch
from deepseek_v4_models import WINDOWED
from expert_cases import as_stored
from expert_models import unfused_parameters
from format_cases import Case, load
from fp8_models import CONFIGS, quantise
from gguf_models import Type, add_tokenizer, add_weight, finish
from references import Reference
from safetensors.torch import save_file

from bench.pooled_gguf import NUMBERS, SIZES

# A name in transformers, then the official name and type, and GGUF's.
OUTER = """
model.embed_tokens.weight  embed.weight   BF16  token_embd.weight       F16
model.norm.weight          norm.weight    BF16  output_norm.weight      F32
lm_head.weight             head.weight    BF16  output.weight           Q8_0
model.hc_head.hc_fn        hc_head_fn     F32   output_hc_fn.weight     F16
model.hc_head.hc_base      hc_head_base   F32   output_hc_base.weight   F32
model.hc_head.hc_scale     hc_head_scale  F32   output_hc_scale.weight  F32
"""
# Within a layer. The transformers and official names leave out ".weight", as GGUF's do.
LAYER = """
attn_hc.fn                    hc_attn_fn             F32   hc_attn_fn        F16
attn_hc.base                  hc_attn_base           F32   hc_attn_base      F32
attn_hc.scale                 hc_attn_scale          F32   hc_attn_scale     F32
ffn_hc.fn                     hc_ffn_fn              F32   hc_ffn_fn         F16
ffn_hc.base                   hc_ffn_base            F32   hc_ffn_base       F32
ffn_hc.scale                  hc_ffn_scale           F32   hc_ffn_scale      F32
input_layernorm               attn_norm              BF16  attn_norm         F32
post_attention_layernorm      ffn_norm               BF16  ffn_norm          F32
mlp.gate                      ffn.gate               BF16  ffn_gate_inp      F16
mlp.gate.tid2eid              ffn.gate.tid2eid       I64   ffn_gate_tid2eid  I32
mlp.shared_experts.gate_proj  ffn.shared_experts.w1  FP8   ffn_gate_shexp    Q8_0
mlp.shared_experts.up_proj    ffn.shared_experts.w3  FP8   ffn_up_shexp      Q8_0
mlp.shared_experts.down_proj  ffn.shared_experts.w2  FP8   ffn_down_shexp    Q8_0
mlp.experts.gate_proj         ffn.experts.{}.w1      FP4   ffn_gate_exps     IQ2_XXS
mlp.experts.up_proj           ffn.experts.{}.w3      FP4   ffn_up_exps       IQ2_XXS
mlp.experts.down_proj         ffn.experts.{}.w2      FP4   ffn_down_exps     Q2_K
mlp.gate.e_score_correction_bias  ffn.gate.bias      F32   exp_probs_b.bias  F32
"""
# Likewise, within "self_attn." and "attn.".
ATTENTION = """
sinks                         attn_sink                F32   attn_sinks               F32
q_a_proj                      wq_a                     FP8   attn_q_a                 Q8_0
q_a_norm                      q_norm                   BF16  attn_q_a_norm            F32
q_b_proj                      wq_b                     FP8   attn_q_b                 Q8_0
kv_proj                       wkv                      FP8   attn_kv                  Q8_0
kv_norm                       kv_norm                  BF16  attn_kv_a_norm           F32
o_a_proj                      wo_a                     FP8   attn_output_a            Q8_0
o_b_proj                      wo_b                     FP8   attn_output_b            Q8_0
compressor.kv_proj            compressor.wkv           BF16  attn_compressor_kv       F16
compressor.gate_proj          compressor.wgate         BF16  attn_compressor_gate     F16
compressor.position_bias      compressor.ape           F32   attn_compressor_ape      F16
compressor.kv_norm            compressor.norm          BF16  attn_compressor_norm     F32
compressor.indexer.q_b_proj   indexer.wq_b             FP8   indexer.attn_q_b         F16
compressor.indexer.kv_proj    indexer.compressor.wkv   BF16  indexer_compressor_kv    F16
compressor.indexer.gate_proj  indexer.compressor.wgate BF16  indexer_compressor_gate  F16
compressor.indexer.kv_norm    indexer.compressor.norm  BF16  indexer_compressor_norm  F32
compressor.indexer.position_bias        indexer.compressor.ape  F32   indexer_compressor_ape  F16
compressor.indexer.scorer.weights_proj  indexer.weights_proj    BF16  indexer.proj            F16
"""
PLAIN = {"BF16": torch.bfloat16, "F32": torch.float32, "I64": torch.int64}


def row_of(table, name):
    (row,) = (words[1:] for words in map(str.split, table.splitlines()) if words[:1] == [name])
    return row


def places_of(name):
    """A tensor's official name and type, and its GGUF name and type."""
    within = re.fullmatch(r"model\.layers\.(\d+)\.(self_attn\.)?(.*?)(\.weight)?", name)
    if not within:
        return row_of(OUTER, name)
    layer, attention, part, suffix = within.groups("")
    official, official_type, other, other_type = row_of(ATTENTION if attention else LAYER, part)
    official = f"layers.{layer}.{attention.removeprefix('self_')}{official}{suffix}"
    other = f"blk.{layer}.{other}" + ".weight" * (not other.endswith(".bias"))
    return official, official_type, other, other_type


def tensors_of(model):
    """Views, with their places."""
    buffers = [(name, each) for name, each in model.named_buffers() if ".mlp.gate." in name]
    return [(each, *places_of(name)) for name, each in [*unfused_parameters(model), *buffers]]


def ratios_of(config):
    """The last is the multi-token-prediction layer's."""
    rates = config["compress_rates"] | {WINDOWED: 0}
    return [rates[kind] for kind in config["layer_types"]] + [0]


def as_transformers_saves(folder, _config):
    return as_stored(folder)


def to_fp4(weight):
    """Returns codes, two neighbours to a byte, and the exponent of each 32. It leaves in `weight`
    what they stand for."""
    blocks = gguf.quantize(weight.numpy(), Type.MXFP4)
    weight.numpy()[:] = gguf.dequantize(blocks, Type.MXFP4)
    blocks = torch.from_numpy(blocks).view(len(weight), -1, 17)
    codes = torch.cat([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1).flatten(1)
    packed = codes[:, 0::2] | codes[:, 1::2] << 4
    return packed.view(torch.int8), blocks[..., 0].contiguous().view(torch.float8_e8m0fnu)


def as_official(folder, config):
    model, stored = load(folder), {}
    torch.manual_seed(0)
    for weight, name, kind, *_ in tensors_of(model):
        scale = name.removesuffix("weight") + "scale"
        if kind == "FP4":
            for expert, matrix in enumerate(weight):
                stored[name.format(expert)], stored[scale.format(expert)] = to_fp4(matrix)
        elif kind == "FP8":
            stored[name], scales = quantise(weight, (128, 128), headroom=8, powers_of_two=True)
            stored[scale] = scales.to(torch.float8_e8m0fnu)
        else:
            stored[name] = weight.to(PLAIN[kind], copy=True)
    weight_bytes = sum(tensor.nbytes for tensor in stored.values())
    stored["mtp.0.enorm.weight"] = stored["norm.weight"].clone()  # which is to be skipped
    save_file(stored, folder / "model.safetensors", {"format": "pt"})

    config = tiny_models.COMMON_CONFIG | config | {"compress_ratios": ratios_of(config)}
    for key in ("layer_types", "compress_rates", "intermediate_size"):
        del config[key]
    config |= {"torch_dtype": "bfloat16", "expert_dtype": "fp4", "num_nextn_predict_layers": 1}
    config["quantization_config"] = CONFIGS["block"] | {"scale_fmt": "ue8m0"}
    (folder / "config.json").write_text(json.dumps(config))
    return Case(folder, folder, Reference(model, fp8_weights=True), weight_bytes)


def add_config(writer, config):
    config = tiny_models.COMMON_CONFIG | config | config["rope_scaling"]
    for keys, add in (SIZES, writer.add_uint32), (NUMBERS, writer.add_float32):
        for key, source in keys.items():
            add(f"deepseek4.{key}", config[source])
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_expert_weights_norm(True)
    writer.add_array("deepseek4.attention.compress_ratios", ratios_of(config))
    limits = [config["swiglu_limit"]] * config["num_hidden_layers"]
    writer.add_array("deepseek4.swiglu_clamp_exp", limits)


def as_ds4_gguf(folder, config, mxfp4_layers=()):
    """The experts of the other layers have two bits."""
    model, path = load(folder), folder / "gguf" / "tiny.gguf"
    path.parent.mkdir()  # apart from the config and the tokenizer, which it must do without
    writer = gguf.GGUFWriter(path, "deepseek4")
    add_config(writer, config)
    add_tokenizer(writer, folder, model.config, "joyai-llm")
    random = np.random.default_rng(0)
    for tensor, *_, name, kind in tensors_of(model):
        weight = tensor.numpy()
        if kind == "I32":
            writer.add_tensor(name, weight.astype(np.int32))
            continue
        if "_exps" in name and int(name.split(".")[1]) in mxfp4_layers:
            kind = "MXFP4"
        weight[:] = add_weight(writer, name, weight, Type[kind], random)
    finish(writer, path)
    stored = sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors)
    return Case(folder, path, Reference(model), stored)
