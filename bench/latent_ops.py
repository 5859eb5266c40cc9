"""Fills the rows of single ops of latent attention: ours, PyTorch's and the ceiling's."""

from concurrent.futures import ProcessPoolExecutor
from typing import Any

from bench.card import call, measure_card
from bench.programs import Deadline, kernel_result
from bench.report import Report, Row
from bench.targets import FLOPS, LATENT_OP_TARGETS

ROW_SECONDS = 20

Results = dict[str, dict[str, Any]]


def amounts(result: dict[str, Any]) -> tuple[float, float]:
    """The bytes and the FLOPs of one op."""
    seconds = result["real_time"] / 1e6
    return result["bytes"] * seconds, result["flops"] * seconds


def rate(row: Row, result: dict[str, Any], seconds: float) -> float:
    moved, flops = amounts(result)
    return (flops / 1e12 if row.target.unit == FLOPS else moved / 1e9) / seconds


def measure_ours(report: Report, sizes: str, deadline: Deadline) -> Results:
    """Each row has a process of its own, since a kernel's fault ends every later one."""
    results = {}
    for name in filter(LATENT_OP_TARGETS.__contains__, report.rows):
        with report.attempt(name):
            timeout = min(ROW_SECONDS, deadline.seconds_left())
            result = kernel_result(f"latent/{sizes}/{name.replace('-', '/', 1)}", timeout)
            row, results[name] = report.rows[name], result
            row.ours = rate(row, result, result["real_time"] / 1e6)
            row.note = f"{result['real_time']:,.1f} µs"
            report.say(f"{row.target.work}: {row.note}")
    return results


def measure_peers(report: Report, results: Results, device: str, deadline: Deadline) -> None:
    """In a child process, whose GPU memory is gone before any server starts."""
    with ProcessPoolExecutor(1) as pool:
        card = measure_card(report, pool, device)
        for name, result in results.items():
            row = report.rows[name]
            if card:
                row.ceiling = rate(row, result, card.seconds(*amounts(result)))
            with report.attempt(f"PyTorch's {name}"):
                deadline.seconds_left()
                seconds = pool.submit(
                    call, "latent_peers", "seconds", name, result, device
                ).result()
                row.peer = rate(row, result, seconds)
                row.note += f", PyTorch {seconds * 1e6:,.1f} µs"
            report.show(name)
