"""Checkpoints with a multi-token-prediction layer, and a reference for it.

transformers' models drop it. In the DeepSeek-V3 report (section 2.2) it joins the normed hidden
state of token i with the normed embedding of token i + 1, projects the pair, and passes it through
one ordinary block and the shared head, to guess token i + 2. Published checkpoints hold it as one
more layer, whose projection takes the embedding first.
"""

import json
from dataclasses import dataclass

import tiny_models
import torch
from format_cases import Case
from latent_cases import build_case
from latent_models import KEPT
from references import as_on_a_gpu
from safetensors.torch import load_file, save_file

NORMS = ("enorm.weight", "hnorm.weight", "shared_head.norm.weight")
PROJECTION = "eh_proj.weight"


@dataclass(frozen=True)
class Predictor:
    model: torch.nn.Module  # has one layer more than its config says, which is the block
    tensors: dict  # what the layer has beside that

    def on_a_gpu(self, fp8_weights):
        return Predictor(as_on_a_gpu(self.model, fp8_weights), self.tensors)

    def norm(self, name, x):
        weight, epsilon = self.tensors[name].float(), self.model.config.rms_norm_eps
        return torch.nn.functional.rms_norm(x.float(), weight.shape, weight, epsilon).to(x.dtype)

    @torch.inference_mode()
    def logits(self, ids, successors=None):
        """Row i of the first is the model's for ids[i + 1], and of the second the predictor's for
        the token after that."""
        decoder, head = self.model.model, self.model.lm_head
        hidden = decoder(torch.tensor([ids[:-1]]), use_cache=False).last_hidden_state
        embedded = decoder.embed_tokens(torch.tensor([successors or ids[1:]]))
        pair = [self.norm("enorm.weight", embedded), self.norm("hnorm.weight", hidden)]
        x = torch.cat(pair, -1) @ self.tensors[PROJECTION].to(hidden.dtype).T

        positions = torch.arange(x.shape[1])[None]
        causal = (positions.T >= positions)[None, None]
        rotations = decoder.rotary_emb(x, positions)
        x = decoder.layers[-1](x, attention_mask=causal, position_embeddings=rotations)
        x = x[0] if isinstance(x, tuple) else x  # GLM's block returns its selection too
        return head(hidden)[0].double(), head(self.norm("shared_head.norm.weight", x))[0].double()


def with_layers(config, added):
    """A predictor always has an indexer of its own."""
    layers = config["num_hidden_layers"] + added
    config = config | {"num_hidden_layers": layers}
    if "indexer_types" in config:
        config["indexer_types"] = [*config["indexer_types"], "full"][:layers]
    return config


def random_tensors(hidden, steered):
    torch.manual_seed(1)
    tensors = {name: torch.empty(hidden) for name in NORMS}
    tensors[PROJECTION] = torch.empty(hidden, 2 * hidden)
    for name, tensor in tensors.items():
        tiny_models.randomise(name, tensor)
    if steered:  # the block gets the successor's code and mark
        tensors["enorm.weight"][:KEPT] = 1
        tensors[PROJECTION][:KEPT] = torch.eye(KEPT, 2 * hidden)
    return {name: tensor.bfloat16() for name, tensor in tensors.items()}


def build_predicting_case(folder, config, *how, steered) -> tuple[Case, Predictor]:
    """`how` is as in latent_cases.CASES. The block is written as an ordinary last layer, in the
    same format as the others, and the config then stops short of it."""
    case = build_case(folder, with_layers(config, 1), *how, steered=steered)
    layers = config["num_hidden_layers"]
    case.reference.model.config.num_hidden_layers = layers
    written = json.loads((folder / "config.json").read_text())
    written = with_layers(written, -1) | {"num_nextn_predict_layers": 1}
    (folder / "config.json").write_text(json.dumps(written))

    stored = load_file(folder / "model.safetensors")
    own = random_tensors(config["hidden_size"], steered)
    copies = {
        "embed_tokens.weight": stored["model.embed_tokens.weight"].clone(),
        "shared_head.head.weight": stored["lm_head.weight"].clone(),
    }
    stored |= {f"model.layers.{layers}.{name}": tensor for name, tensor in (own | copies).items()}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return case, Predictor(case.reference.model, own)


def drop_predictor(folder):
    """Leaves what transformers saves: a config that declares the layer, and none of its tensors."""
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    stored = load_file(folder / "model.safetensors")
    kept = {name: t for name, t in stored.items() if not name.startswith(f"model.layers.{layers}.")}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
