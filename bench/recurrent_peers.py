"""Times one of SISO prefill's peers at kernel_bench's sizes, and prints its seconds.

B and C come normalised, and dt and the decay worked out, which favours both peers.
"""

import argparse
import importlib
import json
import math
import sys
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench.torch_rates import median_seconds

KERNELS = "mamba_ssm.ops.triton.mamba3"


class ScanInputs(NamedTuple):
    """In the order and the layouts of mamba_ssm's arguments, with one sequence and one group."""

    q: Any  # [1, tokens, 1, state]
    k: Any
    v: Any  # [1, tokens, heads, head_dim]
    log_decay: Any  # [1, heads, tokens]
    dt: Any
    trap: Any  # before its sigmoid
    q_bias: Any  # [heads, state]
    k_bias: Any
    angles: Any  # [1, tokens, heads, angles], before their tanh
    skip: Any  # [heads]
    z: Any  # like v


def random_inputs(sizes: dict[str, int], dtype: Any = torch.bfloat16) -> ScanInputs:
    tokens, heads, state = sizes["tokens"], sizes["heads"], sizes["state"]

    def random(*shape: int) -> Any:
        return torch.empty(shape).uniform_(-1, 1)

    q, k = random(2, 1, tokens, 1, state).to(dtype)
    v, z = random(2, 1, tokens, heads, sizes["head_dim"]).to(dtype)
    rate, dt = random(2, 1, heads, tokens).abs()
    trap = random(1, heads, tokens).to(dtype)
    q_bias, k_bias = random(2, heads, state)
    angles = random(1, tokens, 1, sizes["angles"]).to(dtype).expand(-1, -1, heads, -1)
    return ScanInputs(q, k, v, -rate * dt, dt, trap, q_bias, k_bias, angles, random(heads), z)


def chunked_scan(inputs: ScanInputs, chunk_size: int) -> Any:
    """For whole chunks. Tensors below are [heads, chunks, chunk, ...]."""
    heads, dtype = len(inputs.skip), inputs.v.dtype

    def by_chunk(values: Any) -> Any:
        return values[0].transpose(0, 1).unflatten(1, (-1, chunk_size))

    dt, log_decay = (values.view(heads, -1, chunk_size) for values in (inputs.dt, inputs.log_decay))
    turns = (math.pi * by_chunk(inputs.angles).float().tanh() * dt[..., None]).cumsum(2)
    turns = turns + (turns[:, :, -1:].cumsum(1) - turns[:, :, -1:])
    turns = torch.nn.functional.pad(turns, (0, inputs.q.shape[-1] // 2 - turns.shape[-1]))

    def turned(values: Any, bias: Any) -> Any:
        a, b = (by_chunk(values) + bias[:, None, None]).unflatten(-1, (-1, 2)).unbind(-1)
        pairs = [a * turns.cos() - b * turns.sin(), a * turns.sin() + b * turns.cos()]
        return torch.stack(pairs, -1).flatten(-2).to(dtype)

    q, k, v = turned(inputs.q, inputs.q_bias), turned(inputs.k, inputs.k_bias), by_chunk(inputs.v)
    own = inputs.trap.view_as(dt).float().sigmoid() * dt
    later = own + torch.nn.functional.pad((dt - own).flatten(1)[:, 1:], (0, 1)).view_as(dt)
    decay = log_decay.cumsum(2)

    def between(ends: Any, starts: Any) -> Any:
        return (ends[..., :, None] - starts[..., None, :]).clamp(max=0).exp().tril(-1)

    mask = between(decay, decay) * later[..., None, :] + own.diag_embed()
    within = ((q @ k.mT) * mask).to(dtype) @ v
    added = (v * ((decay[..., -1:] - decay).exp() * later)[..., None]).to(dtype).mT @ k
    ends = decay[..., -1].cumsum(1)
    states = (between(ends - decay[..., -1], ends).to(dtype) @ added.flatten(2)).view_as(added)
    y = within + decay.exp()[..., None] * (q @ states.mT) + inputs.skip[:, None, None, None] * v
    return (y.flatten(1, 2).transpose(0, 1) * torch.nn.functional.silu(inputs.z)).to(dtype)


def triton_scan(package: Path, share: slice) -> Callable[..., Any]:
    """The package's own __init__ needs its compiled extensions, so an empty module stands in for
    it. Its autotuner tries only `share` of the forward kernel's configurations."""
    sys.modules["mamba_ssm"] = types.ModuleType("mamba_ssm")
    sys.modules["mamba_ssm"].__path__ = [str(package)]
    if share != slice(None):
        kernel = importlib.import_module(f"{KERNELS}.mamba3_siso_fwd").mamba3_siso_fwd_kernel
        kernel.configs = kernel.configs[share]
    module = importlib.import_module(f"{KERNELS}.mamba3_siso_combined")
    scan: Callable[..., Any] = module.mamba3_siso_combined
    return scan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sizes", type=json.loads, help="kernel_bench's counters")
    add("device", choices=["cuda", "cpu"])
    add("package", nargs="?", type=Path, help="mamba_ssm's folder [none: the chunked baseline]")
    add("--share", nargs=2, type=int, metavar=("I", "N"), help="tune every Nth kernel from the Ith")
    options = parser.parse_args()
    with torch.device(options.device):
        inputs = random_inputs(options.sizes)
    if options.package:
        share = slice(options.share[0], None, options.share[1]) if options.share else slice(None)
        scan = partial(triton_scan(options.package, share), *inputs)
    else:
        compiles = options.device == "cuda"
        scan = partial(torch.compile(chunked_scan) if compiles else chunked_scan, inputs)
    print(median_seconds(lambda: scan(chunk_size=options.sizes["chunk"]), options.device))


if __name__ == "__main__":
    main()
