"""Every kind of FP8 checkpoint reads as its codes times their scales."""

import numpy as np
import pytest
import torch
from checkpoint_probe import error_of, facts_of, probe, spec_of, tensors_of, write_json
from safetensors.torch import save_file

# No size is a whole number of blocks.
CONFIG = {
    "model_type": "qwen2",
    "vocab_size": 20,
    "hidden_size": 160,
    "intermediate_size": 264,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
FP8 = {"quant_method": "fp8", "activation_scheme": "static"}
UP, ATTENTION = "model.layers.0.mlp.up_proj", "model.layers.1.self_attn"


def compressed(ignore=("lm_head",), targets=("Linear",), **weights):
    group = {"targets": targets, "weights": {"num_bits": 8, "type": "float", **weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": group},
        "ignore": ignore,
        "kv_cache_scheme": None,
        "sparsity_config": {},
    }


def tensor_scales(rows, columns):
    return (), (rows, columns)


def channel_scales(rows, columns):
    return (rows, 1), (1, columns)


def block_scales(rows, columns):
    return (-(-rows // 128), -(-columns // 128)), (128, 128)


class Model:
    """`layout` gives a matrix's scales' shape, and that of the tile which shares one."""

    def __init__(
        self,
        folder,
        quantization=FP8,
        layout=tensor_scales,
        suffix="_scale",
        scale_type=torch.float32,
        spared=("lm_head",),
    ):
        self.folder, self.tensors, self.expected = folder, {}, {}
        write_json(folder / "config.json", {**CONFIG, "quantization_config": quantization})
        torch.manual_seed(0)
        for name, shape in spec_of(folder)["shapes"].items():
            if len(shape) == 1 or any(word in name for word in ("embed_tokens", *spared)):
                self.tensors[name] = torch.randn(shape).bfloat16()
                self.expected[name] = "bf16", self.tensors[name].float().numpy().tobytes()
                continue
            codes = torch.randint(0, 256, shape, dtype=torch.uint8)
            codes[codes % 128 == 127] = 1  # no NaN
            codes = codes.view(torch.float8_e4m3fn)
            scale_shape, tile = layout(*shape)
            scales = (torch.rand(scale_shape) + 0.01).to(scale_type)
            self.tensors |= {name: codes, name + suffix: scales}
            spread = torch.kron(torch.atleast_2d(scales.float()), torch.ones(tile))
            values = codes.float() * spread[: shape[0], : shape[1]]
            self.expected[name] = "fp8", values.numpy().tobytes()

    def write(self, changes=None):
        tensors = {**self.tensors, **(changes or {})}
        kept = {name: value for name, value in tensors.items() if value is not None}
        save_file(kept, self.folder / "model.safetensors")
        return self.folder


KINDS = {
    "tensor": {},
    "block": {
        "quantization": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
        "layout": block_scales,
        "suffix": "_scale_inv",
        "scale_type": torch.bfloat16,
    },
    "ignored-layers": {"quantization": {**FP8, "ignored_layers": [UP]}, "spared": ("lm_head", UP)},
    "compressed-tensor": {
        "quantization": compressed(ignore=[], strategy="tensor"),
        "layout": lambda *shape: ((1,), shape),
        "scale_type": torch.float16,
        "spared": (),
    },
    "compressed-channel": {
        "quantization": compressed(["lm_head", r"re:.*\.[kv]_proj$"], strategy="channel"),
        "layout": channel_scales,
        "scale_type": torch.bfloat16,
        "spared": ("lm_head", "k_proj", "v_proj"),
    },
    "compressed-block": {
        "quantization": compressed([], ["re:.*mlp"], strategy="block", block_structure=[128, 128]),
        "layout": block_scales,
        "spared": ("lm_head", "self_attn"),
    },
    "fbgemm": {
        "quantization": {"quant_method": "fbgemm_fp8", "modules_to_not_convert": ["o_proj"]},
        "layout": channel_scales,
        "spared": ("lm_head", "o_proj"),
    },
    "modelopt": {
        "quantization": {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_*"]},
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_values_are_codes_times_scales(tmp_path, kind):
    model = Model(tmp_path, **KINDS[kind])
    unused = {f"{UP}.input_scale": torch.ones(()), f"{UP}.weight_zero_point": torch.zeros(1)}
    tensors = tensors_of(model.write(unused))
    assert tensors.keys() == model.expected.keys()
    assert [name for name in tensors if tensors[name] != model.expected[name]] == []
    assert all(kind == tensors[name][0] for name, kind in spec_of(tmp_path)["types"].items())


def test_a_last_block_is_padded_with_zeros(tmp_path):
    _, data = tensors_of(Model(tmp_path).write(), "weights")[f"{UP}.weight"]
    blocks = np.frombuffer(data, np.uint8).reshape(264, 2, 4 + 128)
    assert blocks[:, 1, 4 : 4 + 32].any() and not blocks[:, 1, 4 + 32 :].any()


@pytest.mark.parametrize(
    ("scales", "expected"),
    [
        ({"k_scale": 0.5, "v_scale": [2.0], "q_scale": 3.0}, [0.5, 2]),
        ({"attn.k_scale": 0.5}, [0.5, 1]),
        ({"k_proj.k_scale": 0.5, "v_proj.v_scale": 2.0}, [0.5, 2]),
        ({"k_proj.output_scale": 0.5, "v_proj.output_scale": 2.0}, [0.5, 2]),
        ({"kv_scale": 0.25}, [0.25, 0.25]),
        ({"k_scale": [0.5, 4.0], "v_scale": 0.0}, [4, 1]),
    ],
)
def test_cache_scales_are_found_by_each_of_their_names(tmp_path, scales, expected):
    tensors = {f"{ATTENTION}.{name}": torch.tensor(value) for name, value in scales.items()}
    assert facts_of(Model(tmp_path).write(tensors))["cache_scales"] == [[1, 1], expected]


def test_the_fingerprint_covers_scales(tmp_path):
    model, two = Model(tmp_path), torch.tensor(2.0)
    changes = [{}, {f"{UP}.weight_scale": two}, {f"{ATTENTION}.k_scale": two}]
    assert len({facts_of(model.write(change))["fingerprint"] for change in changes}) == 3


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (f"{UP}.weight_scale", None, f"{UP}.weight is FP8, but there is neither"),
        (f"{UP}.weight_scale", torch.ones(5, 3), "has shape [5, 3]; expected one scale"),
        (f"{UP}.weight_scale", torch.ones(0), "has shape [0]; expected one scale"),
        (f"{UP}.weight_scale", torch.tensor(torch.inf), "has a value that is not finite"),
        (f"{UP}.weight_zero_point", torch.ones(1), "only symmetric FP8"),
        (f"{UP}.weight", torch.ones(264, 160), f"has tensor {UP}.weight_scale, which"),
        (f"{UP}.weight", torch.ones(264, 160).to(torch.float8_e5m2), "its type is F8_E5M2"),
        (f"{UP}.weight", torch.ones(8).to(torch.float8_e4m3fn), "has shape [8], but config"),
        ("model.norm.weight", torch.ones(160).to(torch.float8_e4m3fn), "only a matrix may be"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, name, value, message):
    assert message in error_of(probe("facts", Model(tmp_path).write({name: value})))


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ({"quant_method": "gptq"}, "asks for gptq weights"),
        ({**FP8, "fmt": "e5m2"}, "fmt is 'e5m2'"),
        ({**FP8, "weight_block_size": [64, 64]}, "weight_block_size is 64x64"),
        ({**FP8, "ignored_layers": "lm_head"}, "ignored_layers must be a list"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "quant_algo is 'NVFP4'"),
        (compressed(type="int", num_bits=4), "group_0.weights.type is 4-bit int"),
        (compressed(strategy="group"), "strategy is 'group'"),
        (compressed(symmetric=False), "only symmetric FP8"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        (compressed() | {"transform_config": {"config_groups": {}}}, "transforms are not"),
    ],
)
def test_other_quantisations_are_refused_by_name(tmp_path, quantization, message):
    write_json(tmp_path / "config.json", {**CONFIG, "quantization_config": quantization})
    assert message in error_of(probe("spec", tmp_path))


@pytest.mark.parametrize("entry", [None, {"quant_algo": "FP8"}], ids=["alone", "no-method"])
def test_modelopts_own_file_stands_in_for_the_config(tmp_path, entry):
    def describe(**quantization):
        write_json(tmp_path / "hf_quant_config.json", {"quantization": quantization})

    def quantised():
        return {name for name, kind in spec_of(tmp_path)["types"].items() if kind == "fp8"}

    describe(quant_algo="FP8", exclude_modules=["*.o_proj"])
    model = Model(tmp_path, entry, spared=("lm_head", "o_proj"))
    assert quantised() == {name for name, (kind, _) in model.expected.items() if kind == "fp8"}
    describe(quant_algo=None, kv_cache_quant_algo="FP8")
    assert quantised() == set()
    describe(quant_algo="NVFP4")
    message = "hf_quant_config.json: quantization.quant_algo is 'NVFP4'"
    assert message in error_of(probe("spec", tmp_path))
