"""Tiny Mamba-3 folders, with the names and shapes that the mamba_ssm library saves."""

from collections import OrderedDict

import torch
from checkpoint_probe import write_json

EMBEDDING, HEAD = "backbone.embedding.weight", "lm_head.weight"
# Six heads of 4 in two groups, two angles, and a vocabulary that is padded to 16.
SSM = {"layer": "Mamba3", "d_state": 8, "headdim": 4, "ngroups": 2}
MIMO = {"is_mimo": True, "mimo_rank": 2, "is_outproj_norm": True}
CONFIG = {"d_model": 12, "d_intermediate": 20, "n_layer": 2, "vocab_size": 13}


def write_config(folder, ssm=MIMO, **changes):
    write_json(folder / "config.json", {**CONFIG, "ssm_cfg": SSM | ssm, **changes})


def state_dict(mimo=True, mlp=True, dtype=torch.bfloat16):
    """The head is the embedding itself."""
    rank = 2 if mimo else 1
    layer = {
        "norm.weight": [12],
        "mixer.in_proj.weight": [2 * 24 + 2 * rank * 2 * 8 + 3 * 6 + 2, 12],
        "mixer.dt_bias": [6],
        "mixer.D": [6],
        "mixer.B_bias": [6, rank, 8],
        "mixer.C_bias": [6, rank, 8],
        "mixer.B_norm.weight": [8],
        "mixer.C_norm.weight": [8],
        "mixer.out_proj.weight": [12, 24],
    }
    if mimo:
        layer |= {f"mixer.mimo_{part}": [6, 2, 4] for part in "xzo"} | {"mixer.norm.weight": [24]}
    if mlp:
        layer |= {"norm2.weight": [12], "mlp.fc1.weight": [256, 12], "mlp.fc2.weight": [12, 128]}
    shapes = {EMBEDDING: [16, 12], "backbone.norm_f.weight": [12]}
    shapes |= {f"backbone.layers.{i}.{name}": layer[name] for i in range(2) for name in layer}
    random = torch.Generator().manual_seed(0)
    tensors = OrderedDict(
        (name, torch.randn(shape, generator=random).to(torch.float32 if "bias" in name else dtype))
        for name, shape in shapes.items()
    )
    tensors[HEAD] = tensors[EMBEDDING]
    return tensors


def as_loaded(tensors, tied=True):
    """What `tensors_of(folder, "weights")` must give for a state_dict."""
    parts = dict(tensors)
    parts["model.embed_tokens.weight"] = parts.pop(EMBEDDING)
    if tied:
        parts.pop(HEAD, None)
    for name in [name for name in parts if name.endswith("fc1.weight")]:
        value, gate = parts.pop(name).chunk(2)
        parts[name.replace("fc1", "fc1.value")] = value
        parts[name.replace("fc1", "fc1.gate")] = gate
    types = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
    return {
        name: (types[part.dtype], part.detach().flatten().view(torch.uint8).numpy().tobytes())
        for name, part in parts.items()
    }
