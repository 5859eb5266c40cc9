"""Watches how much of a GPU's memory is in use, as the driver counts it."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Literal

from bench.programs import output_of

POLL_SECONDS = 0.5


def memory_bytes(which: Literal["used", "total"]) -> list[int]:
    """Of each GPU."""
    query = [f"--query-gpu=memory.{which}", "--format=csv,noheader,nounits"]
    return [int(mib) << 20 for mib in output_of("nvidia-smi", *query, timeout=30).split()]


def watch(begun: threading.Event, ended: threading.Event) -> int:
    try:
        before = peaks = memory_bytes("used")
    finally:
        begun.set()
    while not ended.wait(POLL_SECONDS):
        peaks = list(map(max, peaks, memory_bytes("used")))
    return max(zip(before, peaks, strict=True), key=lambda use: use[1] - use[0])[1]


@contextmanager
def peak_device_bytes() -> Iterator[Future[int]]:
    """The most in use during the block, by all processes, on the GPU whose use grows most."""
    begun, ended = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(watch, begun, ended)
        try:
            begun.wait()
            yield peak
        finally:
            ended.set()
