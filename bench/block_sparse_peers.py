"""FlexAttention under the mask of one of kernel_bench's rows.

Every listed block is marked as full, so that the compiled kernel evaluates no mask. A process
prepares its calls first and times them later, so that several can compile at once.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from bench.torch_rates import median_seconds

SIZES = ("tokens", "heads", "head_dim", "block", "sparsity")
IDLE_SECONDS, BURST_SECONDS = 0.4, 0.04

prepared: dict[int, Callable[[], Any]] = {}  # by block size


def random_bits(count: int) -> Any:
    """The start of the sequence that kernels/random.h makes from a key of 0."""
    z = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    return z ^ (z >> np.uint64(31))


def equal_lists(heads: int, blocks: int, sparsity: int) -> Any:
    """[1, heads, blocks, blocks / sparsity], as block_sparse_bench.cc makes them."""
    count = blocks // sparsity
    offsets = (random_bits(heads * blocks * count) >> np.uint64(32)).astype(np.int64) % sparsity
    lists = offsets.reshape(1, heads, blocks, count) + np.arange(count) * sparsity
    return torch.from_numpy(lists.astype(np.int32))


def block_mask(lists: Any, block: int, compiled: bool) -> Any:
    """Uncompiled, FlexAttention ignores the lists and asks a function about every pair."""
    blocks, count = lists.shape[-2:]
    full = torch.nn.functional.pad(lists, (0, blocks - count))
    counts = torch.full_like(lists[..., 0], count).contiguous()
    table = torch.zeros_like(full, dtype=torch.bool).scatter_(-1, lists.long(), True)

    def listed(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return table[batch, head, query // block, key // block]

    none = (torch.zeros_like(counts), torch.zeros_like(full))
    return BlockMask.from_kv_blocks(*none, counts, full, block, None if compiled else listed)


def check_last_tile(out: Any, qkv: Any, lists: Any, block: int) -> None:
    q, k, v = (tensor[0, -1].float().cpu().unflatten(0, (-1, block)) for tensor in qkv)
    keys, values = (tensor[lists[0, -1, -1].long()].flatten(0, 1) for tensor in (k, v))
    expected = (q[-1] @ keys.T * q.shape[-1] ** -0.5).softmax(-1) @ values
    if (out[0, -1, -block:].float().cpu() - expected).norm() > 0.02 * expected.norm():
        raise SystemExit("FlexAttention's output is not that of the lists")


def load() -> None:
    """Does the slow imports, and leaves the GPU alone."""
    import torch._inductor.compile_fx
    import torch._inductor.config

    torch._inductor.config.compile_threads = 1  # there is one kernel


def prepare(counters: dict[str, Any], options: dict[str, Any], device: str) -> None:
    tokens, heads, head_dim, block, sparsity = (int(counters[size]) for size in SIZES)
    lists = equal_lists(heads, tokens // block, sparsity)
    if lists.sum().item() != counters["list_sum"]:
        raise SystemExit("these lists are not kernel_bench's")
    compiled = device == "cuda"
    shape = (1, heads, tokens, head_dim)
    qkv = [torch.empty(shape, dtype=torch.bfloat16, device=device).uniform_(-1, 1) for _ in "qkv"]
    attend = torch.compile(flex_attention, dynamic=False) if compiled else flex_attention
    mask = block_mask(lists.to(device), block, compiled)
    prepared[block] = partial(attend, *qkv, block_mask=mask, kernel_options=options)
    check_last_tile(prepared[block](), qkv, lists, block)


def mean_seconds(work: Callable[[], Any], calls: int) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def seconds(block: int, device: str) -> float:
    """The faster of a long run and a burst like kernel_bench's, which a card that was idle gets
    through before it lowers its clock."""
    work = prepared[block]
    if device == "cpu":
        return median_seconds(work, device)
    time.sleep(IDLE_SECONDS)
    burst = mean_seconds(work, math.ceil(BURST_SECONDS / mean_seconds(work, 2)))
    return min(burst, median_seconds(work, device))
