"""Tiny random Mamba-3 checkpoints in the published layout, which has no tokenizer."""

import json
from dataclasses import dataclass

import tiny_models
import torch
from mamba_reference import LanguageModel, MambaReference, heavy_tail, sizes_of
from safetensors.torch import save_file

DECAYS = {"heavy-tail": heavy_tail, "softplus": torch.nn.functional.softplus}
PICKLED, SAFETENSORS = "pytorch_model.bin", "model.safetensors"


@dataclass(frozen=True)
class MambaRecipe:
    ssm: dict
    width: int = 128
    mlp: int = 200  # stored as 256
    tied: bool = True
    dtype: torch.dtype = torch.bfloat16
    file: str = PICKLED
    decay: str = "heavy-tail"

    @property
    def config(self):
        return {
            "d_model": self.width,
            "d_intermediate": self.mlp,
            "n_layer": 2,
            "vocab_size": tiny_models.VOCAB_SIZE,
            "ssm_cfg": {"layer": "Mamba3", **self.ssm},
            "attn_layer_idx": [],
            "attn_cfg": {},
            "rms_norm": True,
            "residual_in_fp32": True,
            "fused_add_norm": True,
            "pad_vocab_size_multiple": 16,
            "tie_embeddings": self.tied,
        }

    @property
    def sizes(self):
        return sizes_of(self.config)


def mimo(rank, **ssm):
    return {"is_mimo": True, "mimo_rank": rank, **ssm}


def randomise(model):
    """Heads remember from a few tokens to a hundred, and their states outweigh the skip."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        tiny_models.randomise(name, weight)
    for mixer in model.mixers():
        s = mixer.sizes
        mixer.dt_bias.copy_(torch.linspace(-5.5, -2, s.heads)[torch.randperm(s.heads)])
        mixer.D.normal_(0, 0.7)
        for bias in (mixer.B_bias, mixer.C_bias):
            bias.normal_(0.2, 0.5)
        for scale in (mixer.mimo_x, mixer.mimo_z, mixer.mimo_o) * s.is_mimo:
            scale.normal_(0, 1)
        if s.is_mimo:
            mixer.mimo_x /= s.rank**0.5
            mixer.mimo_o /= s.rank**0.5


def write_mamba(folder, recipe):
    """Returns the reference, which has the stored weights."""
    model = LanguageModel(recipe.config, DECAYS[recipe.decay]).requires_grad_(False)
    randomise(model)
    tensors = model.cast(recipe.dtype).state_dict()
    if recipe.file == PICKLED:
        torch.save(tensors, folder / PICKLED)  # a tied head shares the embedding's storage
    else:
        if recipe.tied:
            del tensors["lm_head.weight"]
        save_file(tensors, folder / SAFETENSORS)
    (folder / "config.json").write_text(json.dumps(recipe.config))
    return MambaReference(model.cast(torch.float32))
