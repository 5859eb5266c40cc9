"""The ops of latent attention in plain PyTorch, at the sizes that kernel_bench reports.

Caches are contiguous, weights are bf16, and nothing is masked or rotated, which all favours these.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch

from bench.torch_rates import median_seconds

ROTATED_BYTES = 512 << 20  # as in kernel_bench, so that the L2 cache does not hold an op's data

Work = Callable[[], object]


@dataclass(frozen=True)
class Sizes:
    sequences: int
    run: int  # tokens of each
    context: int
    heads: int
    latent: int
    rotary: int
    plain: int
    value: int
    index_heads: int
    index_dim: int
    selected: int  # 0: every position


def random(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.empty(shape, dtype=dtype).uniform_(-1, 1)


def rotating(tensor: Any) -> Callable[[], Any]:
    count = min(max(ROTATED_BYTES // tensor.nbytes, 2), 32)
    return itertools.cycle([tensor.clone() for _ in range(count)]).__next__


def select(sizes: Sizes, load: str) -> Work:
    scores = rotating(random(sizes.sequences, sizes.context, dtype=torch.float32))
    return lambda: scores().topk(sizes.selected, sorted=load == "sorted")


def score(sizes: Sizes, _load: str) -> Work:
    keys = rotating(random(sizes.sequences, sizes.context, sizes.index_dim))
    q = random(sizes.sequences, sizes.run * sizes.index_heads, sizes.index_dim)
    weights = random(sizes.sequences * sizes.run, 1, sizes.index_heads)
    return lambda: weights @ (q @ keys().mT).relu_().view(-1, sizes.index_heads, sizes.context)


def attention(sizes: Sizes, _load: str) -> Work:
    tokens, row = sizes.sequences * sizes.run, sizes.latent + sizes.rotary
    cache = rotating(random(sizes.sequences, sizes.context, row))
    q = random(tokens, sizes.heads, row) * (sizes.plain + sizes.rotary) ** -0.5
    starts = torch.arange(tokens)[:, None] // sizes.run * sizes.context
    slots = (starts + torch.randint(sizes.context, (tokens, sizes.selected))).sort().values

    def work() -> object:
        rows = cache().view(-1, row)[slots] if sizes.selected else cache()
        return (q @ rows.mT).softmax(-1) @ rows[..., : sizes.latent]

    return work


def projection(sizes: Sizes, inputs: int, outputs: int) -> Work:
    weights = rotating(random(sizes.heads, inputs, outputs))
    x = random(sizes.heads, sizes.sequences * sizes.run, inputs)
    return lambda: x @ weights()


PEERS: dict[str, Callable[[Sizes, str], Work]] = {
    "select": select,
    "score": score,
    "attention": attention,
    "absorb": lambda sizes, _: projection(sizes, sizes.plain, sizes.latent),
    "expand": lambda sizes, _: projection(sizes, sizes.latent, sizes.value),
}


def seconds(row: str, counters: dict[str, Any], device: str) -> float:
    op, _, load = row.partition("-")
    sizes = Sizes(*(int(counters[field.name]) for field in fields(Sizes)))
    with torch.device(device):
        work = PEERS[op](sizes, load)
    return median_seconds(work, device)
