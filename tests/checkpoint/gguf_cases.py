"""Writes small random GGUF models, and says what they should read as."""

import gguf
import numpy as np
from checkpoint_probe import error_of, probe, spec_of, tensors_of, write_json
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

# Where each block has its float16 scales.
SCALES_AT = {
    Type.Q8_0: [0],
    Type.Q4_0: [0],
    Type.Q5_0: [0],
    Type.Q5_1: [0, 2],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
    Type.Q2_K: [80, 82],
    Type.IQ2_XXS: [0],
    Type.MXFP4: [],
}
TYPES = [*SCALES_AT, Type.F32, Type.F16, Type.BF16]
EDGE_SCALES = [0, 0x8000, 1, 0x8001, 0x03FF, 0x0400, 0x7BFF, 0xFBFF]
CONFIG = {
    "vocab_size": 24,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
KEYS = {
    ".embedding_length": 256,
    ".feed_forward_length": 256,
    ".block_count": 2,
    ".attention.head_count": 4,
    ".attention.head_count_kv": 2,
    ".context_length": 4096,
    ".attention.layer_norm_rms_epsilon": 1e-5,
}
SUFFIXES = (".weight", ".bias")
NARROW = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 8}
NARROW_KEYS = {".embedding_length": 32, ".feed_forward_length": 32}


def random_tensor(shape, kind, random):
    if kind not in SCALES_AT:
        return gguf.quantize(random.standard_normal(shape, np.float32), kind)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (np.prod(shape) // values, size), np.uint8)
    for at in SCALES_AT[kind]:
        halves = blocks[:, at : at + 2].view(np.uint16)[:, 0]
        halves[(halves & 0x7C00) == 0x7C00] &= 0x83FF  # infinities and NaNs become subnormal
        halves[: len(EDGE_SCALES)] = random.permutation(EDGE_SCALES)[: len(halves)]
    if kind == Type.MXFP4:
        blocks[:, 0] = np.minimum(blocks[:, 0], 252)  # a power of two, by which 6 stays finite
    return blocks.reshape(shape[0], -1)


class Model:
    """The tensors that a config implies. A key that starts with a dot follows the architecture."""

    def __init__(self, folder, architecture="llama", types=(Type.F16,), keys=None, **config):
        self.folder, self.architecture = folder, architecture
        self.keys = {**KEYS, **(keys or {})}
        self.config = {"model_type": architecture, **CONFIG, **config}
        (folder / "twin").mkdir(exist_ok=True)
        write_json(folder / "twin/config.json", self.config)
        self.twin = spec_of(folder / "twin")
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 2)
        # The converter renames the correction bias before it looks it up.
        self.names = {
            own: names.get_name(own.replace("correction_bias", "correction.bias"), SUFFIXES)
            for own in self.twin["shapes"]
        }
        random, self.tensors = np.random.default_rng(0), {}
        for index, (own, shape) in enumerate(self.twin["shapes"].items()):
            kind = types[index % len(types)] if len(shape) == 2 else Type.F32
            data = random_tensor(shape, kind, random)
            if ".experts." in own:
                data = data.reshape(self.twin["experts"]["count"], -1, data.shape[-1])
            self.tensors[self.names[own]] = data, kind

    def write(self, name="model.gguf", alignment=None, **options):
        """Returns every part."""
        writer = gguf.GGUFWriter(self.folder / name, self.architecture, **options)
        if alignment:
            writer.add_custom_alignment(alignment)
        for key, value in self.keys.items():
            if value is not None:
                key = self.architecture + key if key.startswith(".") else key
                writer.add_key_value(key, value, Value.get_type(value))
        for tensor, (data, kind) in self.tensors.items():
            writer.add_tensor(tensor, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.format_shard_names(self.folder / name)

    def expected(self):
        tensors = {}
        for own, name in self.names.items():
            data, kind = self.tensors[name]
            values = gguf.dequantize(data, kind).astype(np.float32)
            if self.architecture == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
                # A head's even rows, and then its odd ones.
                heads = values.reshape(-1, self.config["head_dim"], *values.shape[1:])
                values = np.concatenate([heads[:, 0::2], heads[:, 1::2]], axis=1)
            tensors[own] = kind.name.lower(), values.tobytes()
        return tensors


def narrow(folder, architecture="llama", types=(Type.F16,), keys=None, **config):
    return Model(folder, architecture, types, {**NARROW_KEYS, **(keys or {})}, **NARROW | config)


def assert_same_values(path, model):
    ours, theirs = tensors_of(path), model.expected()
    assert ours.keys() == theirs.keys()
    for name, (dtype, values) in ours.items():
        assert dtype == theirs[name][0], name
        bits = [np.frombuffer(data, np.uint32) for data in (values, theirs[name][1])]
        np.testing.assert_array_equal(*bits, name)


def refusal(path):
    error = error_of(probe("weights", path))
    assert str(path.parent) in error
    return error
