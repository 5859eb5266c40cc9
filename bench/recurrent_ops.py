"""Fills the rows of Mamba-3's two ops: ours, a copy's rate, and the peer's prefill."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from bench.latent_ops import ROW_SECONDS
from bench.programs import Deadline, kernel_result, output_of
from bench.report import Report
from bench.targets import BYTES, RECURRENT_OP_TARGETS

PREFILL = "scan-siso"
SIZES = ("tokens", "heads", "head_dim", "state", "angles", "chunk")
MOST_COMPILERS = 9

Sizes = dict[str, int]


def measure_ops(report: Report, model: str, deadline: Deadline) -> dict[str, Sizes]:
    """Each row has a process of its own, since a kernel's fault ends every later one."""
    sizes = {}
    for name in filter(RECURRENT_OP_TARGETS.__contains__, report.rows):
        with report.attempt(name):
            path, row = f"recurrent/{model}/{name.replace('-', '/', 1)}", report.rows[name]
            result = kernel_result(path, min(ROW_SECONDS, deadline.seconds_left()))
            sizes[name] = {size: int(result[size]) for size in SIZES}
            tokens_per_second = result["tokens"] / result["real_time"] * 1e6
            row.ours = result["bytes"] / 1e9 if row.target.unit == BYTES else tokens_per_second
            row.note = f"{result['real_time']:,.1f} µs"
            report.show(name)
    return sizes


def peer_seconds(sizes: Sizes, deadline: Deadline, *words: object) -> float:
    command = ["-m", "bench.recurrent_peers", json.dumps(sizes), *words]
    return float(output_of(sys.executable, *command, timeout=deadline.seconds_left()).split()[-1])


def fill_triton_cache(report: Report, sizes: Sizes, package: Path, deadline: Deadline) -> None:
    """Their autotuner compiles 27 kernels one after another, unless Triton's cache has them. Here
    several processes compile some each. Their times are dropped, and a failure only costs time."""
    count = min(MOST_COMPILERS, len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(count) as pool:
        shares = [
            pool.submit(peer_seconds, sizes, deadline, "cuda", package, "--share", i, count)
            for i in range(count)
        ]
    compiled = sum(share.exception() is None for share in shares)
    report.say(f"compiled {compiled} of {count} shares of mamba_ssm's kernels")


def record_peer(report: Report, peer: str, sizes: Sizes, seconds: float) -> None:
    row = report.rows[PREFILL]
    row.target, row.peer = replace(row.target, peer=peer), sizes["tokens"] / seconds
    row.note += f", {peer} {seconds * 1e6:,.1f} µs"
    report.show(PREFILL)


def measure_triton(
    report: Report, sizes: Sizes, device: str, package: Path, deadline: Deadline
) -> None:
    if device == "cuda":
        fill_triton_cache(report, sizes, package, deadline)
    record_peer(report, "mamba_ssm", sizes, peer_seconds(sizes, deadline, device, package))


def measure_baseline(report: Report, sizes: Sizes, device: str, deadline: Deadline) -> None:
    peer = f"{'compiled' if device == 'cuda' else 'eager'} chunked PyTorch"
    record_peer(report, peer, sizes, peer_seconds(sizes, deadline, device))
