"""What a card does through PyTorch, on random data: the ceilings' rates, and cuDNN's attention."""

import itertools
import statistics
import timeit
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bench.card import Card

WARMUP, REPEATS = 15, 60


def median_seconds(work: Callable[[], object], device: str) -> float:
    if device == "cpu":
        return statistics.median(timeit.repeat(work, number=1, repeat=5))
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    for _ in range(WARMUP):
        work()
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    torch.cuda.synchronize()
    times: list[float] = [a.elapsed_time(b) for a, b in itertools.pairwise(events)]
    return statistics.median(times) / 1e3


def measure_card(device: str) -> Card:
    """Sums 8 GiB, and multiplies bf16 matrices of 8,192 a side. The CPU gets token amounts."""
    count, side = (2**22, 256) if device == "cpu" else (2**31, 8192)
    values = torch.randn(count, device=device)
    a, b = torch.randn(2, side, side, device=device, dtype=torch.bfloat16)
    return Card(
        "the CPU" if device == "cpu" else torch.cuda.get_device_name(),
        values.nbytes / median_seconds(values.sum, device),
        2 * side**3 / median_seconds(lambda: a @ b.T, device),
    )


def copy_rate(device: str) -> float:
    """Bytes read and written a second, in copying 2 GiB."""
    source, target = torch.randn(2, 2**20 if device == "cpu" else 2**29, device=device)
    return float(2 * source.nbytes / median_seconds(lambda: target.copy_(source), device))


def cudnn_prefill_seconds(tokens: int) -> float:
    """Causal attention with the heads of kernel_bench, which are Llama-3.1-8B's."""
    q, k, v = (
        torch.randn(1, heads, tokens, 128, device="cuda", dtype=torch.bfloat16)
        for heads in (32, 8, 8)
    )
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return median_seconds(
            lambda: scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True), "cuda"
        )
