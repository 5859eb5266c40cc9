"""Compares a server's logprobs with those of transformers in float32."""

import copy
from dataclasses import dataclass

import torch
from transformers import DynamicCache

CPU_BOUND = 1e-3
GENERATED = 16
LARGEST_E4M3 = 448
# Even in an FP8 model.
BF16_INPUTS = ("kv_b_proj", "weights_proj")
BF16_INPUTS += tuple(f"{a}.{b}_proj" for a in ("compressor", "indexer") for b in ("kv", "gate"))


def to_e4m3(values, scale):
    return (values.float() / scale).clamp(-LARGEST_E4M3, LARGEST_E4M3).to(torch.float8_e4m3fn)


def through_e4m3(values, scale):
    return (to_e4m3(values, scale).float() * scale).to(values.dtype)


def round_each_token(_, inputs):
    (x,) = inputs
    return through_e4m3(x, x.float().abs().amax(-1, keepdim=True) / LARGEST_E4M3)


class E4m3Cache(DynamicCache):
    def __init__(self, scales):
        super().__init__()
        self.scales = scales

    def update(self, keys, values, layer, *rest, **options):
        keys, values = map(through_e4m3, (keys, values), self.scales[layer])
        return super().update(keys, values, layer, *rest, **options)


@dataclass(frozen=True)
class Reference:
    model: torch.nn.Module  # float32
    fp8_weights: bool = False  # a GPU may then round the layers' inputs to e4m3
    cache_scales: list | None = None  # of an e4m3 cache: each layer's for keys and for values

    def exact(self, ids):
        return logprobs_of(self.model, ids, None)

    def rounded(self, ids, device):
        """With every rounding that the server makes on that device."""
        model = self.model if device == "cpu" else as_on_a_gpu(self.model, self.fp8_weights)
        return logprobs_of(model, ids, self.cache_scales and E4m3Cache(self.cache_scales))


def as_on_a_gpu(model, fp8_weights):
    model = copy.deepcopy(model)
    # Casting the whole model would round RoPE's frequencies too.
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    for name, module in model.model.layers.named_modules():
        if fp8_weights and isinstance(module, torch.nn.Linear) and not name.endswith(BF16_INPUTS):
            module.register_forward_pre_hook(round_each_token)
    return model


def logprobs_of(model, ids, cache):
    """For each token after the first: its logprob, and that of the likeliest in its place."""
    tokens = torch.tensor(ids)
    with torch.inference_mode():
        logits = model(tokens[None, :-1], past_key_values=cache, use_cache=False).logits
    rows = logits[0].double().log_softmax(-1)
    return torch.stack([rows.gather(1, tokens[1:, None])[:, 0], rows.max(1).values])


def served_logprobs(server, prompt):
    """The prompt and a sampled continuation, so that prefill and decode are both scored."""
    fields = {"echo": True, "logprobs": 1, "seed": 1, "ignore_eos": True, "return_token_ids": True}
    choice = server.complete(prompt, max_tokens=GENERATED, **fields)["choices"][0]
    chosen, top = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
    assert len(chosen) == len(prompt) + GENERATED and chosen[0] is None
    likeliest = [max(entries.values()) for entries in top[1:]]
    ids = prompt + choice["token_ids"][-GENERATED:]
    return ids, torch.tensor([chosen[1:], likeliest], dtype=torch.float64)


def describe(error):
    return f"max {error.max():.2e}, mean {error.mean():.2e}"


def compare(server, prompt, reference, device):
    """Whether the server is within bounds, and a line that gives the errors."""
    return judge(*served_logprobs(server, prompt), reference, device)


def judge(ids, served, reference, device):
    exact = reference.exact(ids)
    error = (served - exact).abs()
    report = f"error on {device}: {describe(error)}"
    if device == "cpu" and not reference.cache_scales:
        return error.max() <= CPU_BOUND, report

    rounded = reference.rounded(ids, device)
    theirs = (rounded - exact).abs()
    report += f"; transformers, rounding alike: {describe(theirs)}"
    within = error.max() <= 2 * theirs.max() and error.mean() <= 2 * theirs.mean()
    if device == "cpu":
        # Both round the same numbers, so they part only where one lies on a rounding's border.
        apart = (served - rounded).abs()
        report += f"; between the two: {describe(apart)}"
        within = within and apart.mean() <= theirs.mean() / 10
    return within, report
