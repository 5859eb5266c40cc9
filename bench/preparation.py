"""The part of the single-GPU benchmark that needs PyTorch."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.card import Card, call, measure_card
from bench.report import Report
from bench.shape import Shape

ATTENTION_TOKENS = 8192
ATTENTION_TFLOP = 2 * 32 * 128 * ATTENTION_TOKENS**2 / 1e12


def prepare(report: Report, shape: Shape, files: dict[str, Path], device: str) -> Card | None:
    """Measures the card and cuDNN, and writes the missing files, as far as the rows need them.
    That is done in a child process, whose GPU memory is gone before any engine starts."""
    card: Card | None = None
    with ProcessPoolExecutor(1) as pool:
        if files or shape.experts:
            card = measure_card(report, pool, device)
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
