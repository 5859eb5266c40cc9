"""A card's rates, and how they and other work for PyTorch are done in a child process."""

import importlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from bench.report import Report


@dataclass(frozen=True)
class Card:
    name: str
    bytes_per_second: float
    flops_per_second: float  # in bf16, which is also what GGUF's types are multiplied in

    def seconds(self, bytes_read: float, flops: float) -> float:
        return max(bytes_read / self.bytes_per_second, flops / self.flops_per_second)


def call(module: str, function: str, *arguments: object) -> Any:
    """Imports only now, so that only the process that calls it loads PyTorch."""
    return getattr(importlib.import_module(f"bench.{module}"), function)(*arguments)


def measure_card(report: Report, pool: ProcessPoolExecutor, device: str) -> Card | None:
    with report.attempt("the card's rates"):
        card: Card = pool.submit(call, "torch_rates", "measure_card", device).result()
        report.setting["card"] = asdict(card)
        report.say(
            f"{card.name} reads {card.bytes_per_second / 1e12:.2f} TB/s, "
            f"and multiplies bf16 at {card.flops_per_second / 1e12:.0f} TFLOP/s"
        )
        return card
    return None
