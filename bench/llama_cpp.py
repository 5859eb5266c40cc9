"""An installed llama.cpp's tokens a second under the loads of loads.py, by its own benchmarks.

These time the model alone, with no server and no sampling. Where a setting could go either way,
each is tried and the best counts.
"""

import copy
import json
import statistics
from pathlib import Path
from typing import Any

from bench.loads import ANSWER, PREFILL_TOKENS, PROMPT, STREAMS
from bench.programs import output_of

CACHE_STEP = 256  # it rounds each sequence's cache up to this many tokens


class LlamaCpp:
    def __init__(self, path: Path, device: str, timeout: float, threads: int | None = None) -> None:
        """`path` is llama-bench, the folder that holds it, or the prefix whose bin/ does."""
        places = [path, path / "llama-bench", path / "bin" / "llama-bench"]
        found = [place for place in places if place.is_file()]
        if not found:
            raise SystemExit(f"there is no llama-bench at {path}")
        self.program = found[0].absolute()
        self.timeout = timeout
        self.gpu = device != "cpu"
        self.flags = ["-ngl", 999 if self.gpu else 0, *(["-t", threads] if threads else [])]
        self.env: dict[str, str] = {}
        # Without a GPU it would run on the CPU, and say so only in its log.
        if self.gpu and "CUDA0" not in output_of(self.program, "--list-devices", timeout=timeout):
            raise SystemExit(f"{self.program} sees no CUDA device")

    def with_concurrent_branches(self) -> "LlamaCpp":
        """Its option to run a layer's independent matmuls at once, which helps small ones."""
        other = copy.copy(self)
        other.env = {"GGML_CUDA_GRAPH_OPT": "1"}
        return other

    def decode(self, model: Path) -> float:
        return self._best(model, "-p", 0, "-d", PROMPT, "-n", ANSWER, "-r", 3)

    def prefill(self, model: Path) -> float:
        batches = ["-b", PREFILL_TOKENS, "-ub", f"512,1024,{PREFILL_TOKENS}"]
        return self._best(model, "-p", PREFILL_TOKENS, "-n", 0, *batches, "-r", 3)

    def streams(self, model: Path) -> float:
        each = -(-(PROMPT + ANSWER) // CACHE_STEP) * CACHE_STEP
        twice = f"{STREAMS},{STREAMS}"  # the first run may wait for kernels to be compiled
        words = ["-npp", PROMPT, "-ntg", ANSWER, "-npl", twice, "-c", STREAMS * each]
        words += ["-b", 2048, "-ub", 2048, "-fa", "on", "--output-format", "jsonl"]
        records = self._records(self.program.with_name("llama-batched-bench"), model, words)
        return float(max(record["speed_tg"] for record in records))

    def _best(self, model: Path, *words: object) -> float:
        flash = "1" if self.gpu else "0,1"
        records = self._records(self.program, model, [*words, "-fa", flash, "-o", "jsonl"])
        return float(max(statistics.median(record["samples_ts"]) for record in records))

    def _records(self, program: Path, model: Path, words: list[object]) -> list[dict[str, Any]]:
        output = output_of(
            program, "-m", model, *self.flags, *words, timeout=self.timeout, env=self.env
        )
        records = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        if not records:
            raise SystemExit(f"{program.name} printed no result")
        return records
