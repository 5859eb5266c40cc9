"""The Mamba-3 language model in plain PyTorch, a token at a time and with no chunks.

Its parameters have the names and shapes of mamba_ssm's, so its state dict is a checkpoint.
"""

import copy
import math
from types import SimpleNamespace

import torch
from references import Reference, logprobs_of
from torch import nn
from torch.nn.functional import rms_norm, silu, softplus

EPSILON = 1e-5
MLP_MULTIPLE = 128
SSM_DEFAULTS = {
    "d_state": 128,
    "expand": 2,
    "headdim": 64,
    "ngroups": 1,
    "rope_fraction": 0.5,
    "A_floor": 1e-4,
    "is_outproj_norm": False,
    "is_mimo": False,
    "mimo_rank": 4,
    "chunk_size": 64,
}


def round_up(count, multiple):
    return -(-count // multiple) * multiple


def sizes_of(config):
    sizes = SimpleNamespace(**SSM_DEFAULTS | config["ssm_cfg"])
    sizes.inner = sizes.expand * config["d_model"]
    sizes.heads = sizes.inner // sizes.headdim
    sizes.rank = sizes.mimo_rank if sizes.is_mimo else 1
    sizes.angles = int(sizes.d_state * sizes.rope_fraction) // 2
    return sizes


def heavy_tail(values):
    return torch.where(values >= 0, 1 + values, 1 / (1 - values))


def rotate(vectors, turns, pairs_halves):
    """[tokens, heads, rank, state] by [tokens, heads, angles]."""
    pairs = torch.arange(turns.shape[-1])
    first = pairs if pairs_halves else 2 * pairs
    second = first + (vectors.shape[-1] // 2 if pairs_halves else 1)
    turned = (
        torch.complex(vectors[..., first], vectors[..., second]) * (1j * turns).exp()[:, :, None]
    )
    result = vectors.clone()
    result[..., first], result[..., second] = turned.real, turned.imag
    return result


class Mixer(nn.Module):
    def __init__(self, config, decay):
        super().__init__()
        self.sizes = s = sizes_of(config)
        self.decay, self.pairs_halves = decay, s.is_mimo
        mixing = s.rank * s.ngroups * s.d_state
        self.columns = [s.inner] * 2 + [mixing] * 2 + [s.heads] * 3 + [s.angles]
        self.in_proj = nn.Linear(config["d_model"], sum(self.columns), bias=False)
        self.out_proj = nn.Linear(s.inner, config["d_model"], bias=False)
        self.B_norm, self.C_norm = (nn.RMSNorm(s.d_state, EPSILON) for _ in range(2))
        self.norm = nn.RMSNorm(s.inner, EPSILON) if s.is_outproj_norm else None
        self.dt_bias, self.D = (nn.Parameter(torch.ones(s.heads)) for _ in range(2))
        for name in ("B_bias", "C_bias"):
            setattr(self, name, nn.Parameter(torch.ones(s.heads, s.rank, s.d_state)))
        for name in ("mimo_x", "mimo_z", "mimo_o"):
            ones = torch.ones(s.heads, s.rank, s.headdim)
            setattr(self, name, nn.Parameter(ones) if s.is_mimo else ones)

    def forward(self, hidden):
        s = self.sizes

        def operand(values):
            """Sums are float64. A narrow model rounds what a tensor core would multiply."""
            return values.to(hidden.dtype).double()

        def per_head(columns, norm, bias):
            groups = norm(columns.view(-1, s.rank, s.ngroups, s.d_state)).transpose(1, 2)
            return groups.double().repeat_interleave(s.heads // s.ngroups, 1) + bias

        z, x, b, c, *gates = self.in_proj(hidden).split(self.columns, -1)
        z, x = (each.double().view(-1, s.heads, 1, s.headdim) for each in (z, x))
        dt, rate, trap, angle = (each.double() for each in gates)
        dt = softplus(dt + self.dt_bias)
        turns = (math.pi * angle.tanh()[:, None] * dt[..., None]).cumsum(0)
        q = operand(rotate(per_head(c, self.C_norm, self.C_bias), turns, self.pairs_halves))
        k = operand(rotate(per_head(b, self.B_norm, self.B_bias), turns, self.pairs_halves))
        v = operand(x * self.mimo_x)
        alpha = (-self.decay(rate).clamp(min=s.A_floor) * dt).exp()
        gamma = trap.sigmoid() * dt
        beta = (dt - gamma) * alpha
        alpha, beta, gamma = (each[..., None, None] for each in (alpha, beta, gamma))

        state = previous = 0  # [heads, headdim, state]
        y = self.D[:, None, None] * v
        for t in range(len(hidden)):
            written = v[t].mT @ k[t]
            state = alpha[t] * state + beta[t] * previous + gamma[t] * written
            previous = written
            y[t] += q[t] @ operand(state).mT
        if self.norm is not None:
            y = rms_norm(y, [s.headdim], eps=EPSILON) * self.norm.weight.view(s.heads, 1, -1)
        gated = (self.mimo_o * y * silu(z * self.mimo_z)).sum(2)
        return self.out_proj(gated.flatten(1).to(hidden.dtype))


class Layer(nn.Module):
    def __init__(self, config, decay):
        super().__init__()
        width, inner = config["d_model"], round_up(config["d_intermediate"], MLP_MULTIPLE)
        self.norm, self.mixer = nn.RMSNorm(width, EPSILON), Mixer(config, decay)
        self.mlp = nn.ModuleDict()
        if inner:
            self.norm2 = nn.RMSNorm(width, EPSILON)
            self.mlp["fc1"] = nn.Linear(width, 2 * inner, bias=False)
            self.mlp["fc2"] = nn.Linear(inner, width, bias=False)

    def forward(self, hidden):
        hidden = hidden + self.mixer(self.norm(hidden))
        if not self.mlp:
            return hidden
        value, gate = self.mlp.fc1(self.norm2(hidden)).chunk(2, -1)
        return hidden + self.mlp.fc2(value * silu(gate))


class LanguageModel(nn.Module):
    def __init__(self, config, decay=heavy_tail):
        super().__init__()
        width = config["d_model"]
        vocabulary = round_up(config["vocab_size"], config["pad_vocab_size_multiple"])
        self.backbone = nn.Module()
        self.backbone.embedding = nn.Embedding(vocabulary, width)
        self.backbone.layers = nn.Sequential(
            *(Layer(config, decay) for _ in range(config["n_layer"]))
        )
        self.backbone.norm_f = nn.RMSNorm(width, EPSILON)
        self.lm_head = nn.Linear(width, vocabulary, bias=False)
        if config["tie_embeddings"]:
            self.lm_head.weight = self.backbone.embedding.weight

    def mixers(self):
        return [layer.mixer for layer in self.backbone.layers]

    def cast(self, dtype):
        """As in mamba_ssm, the mixers' own small tensors stay float32."""
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                parameter.data = parameter.data.to(dtype)
        return self

    def forward(self, batch, **_):
        """Called as a model of transformers is, with a batch of one."""
        (tokens,) = batch
        hidden = self.backbone.layers(self.backbone.embedding(tokens))
        return SimpleNamespace(logits=self.lm_head(self.backbone.norm_f(hidden))[None])


class MambaReference(Reference):
    def rounded(self, ids, device):
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        return logprobs_of(copy.deepcopy(self.model).cast(dtype), ids, None)
