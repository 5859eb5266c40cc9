"""The part of the single-GPU benchmark that needs PyTorch."""

import importlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.ceilings import Card
from bench.report import Report
from bench.shape import Shape

ATTENTION_TOKENS = 8192
ATTENTION_TFLOP = 2 * 32 * 128 * ATTENTION_TOKENS**2 / 1e12


def call(module: str, function: str, *arguments: object) -> Any:
    """Imports only now, so that only the process that calls it loads PyTorch."""
    return getattr(importlib.import_module(f"bench.{module}"), function)(*arguments)


def prepare(report: Report, shape: Shape, files: dict[str, Path], device: str) -> Card | None:
    """Measures the card and cuDNN, and writes the missing files, as far as the rows need them.
    That is done in a child process, whose GPU memory is gone before any engine starts."""
    card: Card | None = None
    with ProcessPoolExecutor(1) as pool:
        if files or shape.experts:
            with report.attempt("the card's rates"):
                card = pool.submit(call, "torch_rates", "measure_card", device).result()
                assert card
                report.setting["card"] = asdict(card)
                report.say(
                    f"{card.name} reads {card.bytes_per_second / 1e12:.2f} TB/s, "
                    f"and multiplies bf16 at {card.flops_per_second / 1e12:.0f} TFLOP/s"
                )
        if row := report.rows.get("attention"):
            with report.attempt("cuDNN's attention"):
                timing = pool.submit(call, "torch_rates", "cudnn_prefill_seconds", ATTENTION_TOKENS)
                row.peer = ATTENTION_TFLOP / timing.result()
        for format, path in files.items():
            if path.exists():
                continue
            with report.attempt(f"writing {path.name}"):
                arguments = (path, shape, format, device)
                pool.submit(call, "random_gguf", "write_random_gguf", *arguments).result()
                report.say(f"wrote {path}: {path.stat().st_size / 1e9:.2f} GB")
    return card
