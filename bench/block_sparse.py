"""Measures block-sparse attention beside FlexAttention, and MiniMax-M3's beside dense attention.

Run it from the project's root as `python3 -m bench.block_sparse`. It needs PyTorch and an otherwise
idle GPU. With `--device cpu` it only tries itself out, on tiny ops.
"""

import argparse
import functools
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from bench import targets
from bench.card import call
from bench.latent_ops import ROW_SECONDS, amounts
from bench.programs import Deadline, kernel_result
from bench.report import Report

TARGETS = targets.BLOCK_SPARSE_TARGETS
PEERS = "block_sparse_peers"

Result = dict[str, Any]


def tiling(side: int, stages: int, warps: int, tma: bool = False) -> dict[str, Any]:
    sizes = {"BLOCK_M": side, "BLOCK_N": side, "num_stages": stages, "num_warps": warps}
    return sizes | {"USE_TMA": tma, "ROWS_GUARANTEED_SAFE": True}  # every row has keys


# FlexAttention's kernel options, of which the fastest counts. Its default tile has 128 queries,
# and so cannot take blocks of 64.
FLEX_OPTIONS = {
    128: [
        {},
        {"ROWS_GUARANTEED_SAFE": True},
        tiling(128, 2, 8),
        tiling(128, 3, 8, tma=True),
        tiling(64, 3, 4),
    ],
    64: [tiling(64, 3, 4), tiling(64, 2, 4), tiling(64, 3, 4, tma=True)],
}


@dataclass(frozen=True)
class Variant:
    block: int
    options: dict[str, Any]
    process: ProcessPoolExecutor


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Rows: {', '.join(TARGETS)}.")
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help="names, or parts such as flex or 64 [all]")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, row by row")
    add("--seconds", type=float, default=120, help="after which no row starts [%(default)s]")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    try:
        options.rows = targets.select(TARGETS, ",".join(options.rows or TARGETS).split(","))
    except ValueError as error:
        parser.error(str(error))
    return options


def start_variants(report: Report, stack: ExitStack, device: str) -> list[Variant]:
    """Each has a process, which loads PyTorch while our rows run. A trial compiles nothing, so one
    process and one variant of each block size do."""
    variants: list[Variant] = []
    for block, all_options in FLEX_OPTIONS.items():
        if f"flex-{block}" not in report.rows:
            continue
        for options in all_options if device == "cuda" else all_options[:1]:
            if device == "cuda" or not variants:
                process = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
                process.submit(call, PEERS, "load")
            variants.append(Variant(block, options, process))
    return variants


def measure_ours(report: Report, name: str, measure: Callable[[str, str], Result]) -> None:
    row, (kind, _, block) = report.rows[name], name.partition("-")
    if kind == "decode":
        results = [measure("key_blocks", f"{ops}/decode") for ops in ("both", "dense")]
        row.ours, row.peer = (result["tokens"] / result["real_time"] * 1e6 for result in results)
    elif kind == "uneven":
        results = [measure("block_sparse", f"{lists}/{block}") for lists in ("uneven", "equal")]
        row.ours, row.peer = (result["flops"] / 1e12 for result in results)
    else:
        results = [measure("block_sparse", f"equal/{block}")]
        row.ours = results[0]["flops"] / 1e12
    row.note = " against ".join(f"{result['real_time']:,.1f} µs" for result in results)
    report.show(name)


def measure_flex(
    report: Report, variants: list[Variant], ours: dict[int, Result], device: str
) -> None:
    """All compile at once, and each is then timed alone. One that cannot run is left out."""
    ready = [
        variant.process.submit(call, PEERS, "prepare", ours[variant.block], variant.options, device)
        for variant in variants
    ]
    wait(ready)
    for variant, prepared in zip(variants, ready, strict=True):
        what = (
            f"FlexAttention in blocks of {variant.block} with {variant.options or 'its defaults'}"
        )
        if failure := prepared.exception():
            report.say(f"{what} cannot run: {str(failure)[:500]}")
            continue
        with report.attempt(what):
            seconds = variant.process.submit(call, PEERS, "seconds", variant.block, device).result()
            report.say(f"{what}: {seconds * 1e6:,.1f} µs")
            row = report.rows[f"flex-{variant.block}"]
            row.peer = max(row.peer or 0, amounts(ours[variant.block])[1] / seconds / 1e12)
    for block in ours:
        with report.attempt(f"FlexAttention in blocks of {block}"):
            if report.rows[f"flex-{block}"].peer is None:
                raise SystemExit("no variant ran")
            report.show(f"flex-{block}")


def main() -> None:
    options = parse_options()
    report, device = Report(options.rows, options.json), options.device
    deadline = Deadline(time.monotonic() + options.seconds)

    @functools.cache
    def measure(family: str, row: str) -> Result:
        """Each has a process of its own, since a kernel's fault ends every later one."""
        name = f"{family}/{'tiny' if device == 'cpu' else 'real'}/{row}"
        return kernel_result(name, min(ROW_SECONDS, deadline.seconds_left()))

    with ExitStack() as stack:
        variants = start_variants(report, stack, device)
        for name in report.rows:
            with report.attempt(name):
                measure_ours(report, name, measure)
        variants = [variant for variant in variants if report.rows[f"flex-{variant.block}"].ours]
        ours = {each.block: measure("block_sparse", f"equal/{each.block}") for each in variants}
        measure_flex(report, variants, ours, device)
    report.finish()


if __name__ == "__main__":
    main()
