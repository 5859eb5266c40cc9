"""Fills the rows of the single-GPU benchmark, with one engine on the card at a time."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from bench import loads
from bench.card import Card
from bench.ceilings import Work
from bench.device_memory import peak_device_bytes
from bench.llama_cpp import LlamaCpp
from bench.preparation import ATTENTION_TFLOP, ATTENTION_TOKENS
from bench.programs import kernel_result
from bench.report import Report
from bench.server import Server, serve
from bench.shape import Shape

OURS = {"decode": loads.decode, "prefill": loads.prefill, "streams": loads.streams}
THEIRS = {"decode": LlamaCpp.decode, "prefill": LlamaCpp.prefill, "streams": LlamaCpp.streams}


def ceiling(load: str, work: Work, card: Card, experts: float) -> float:
    if load == "prefill":
        return work.prefill_rate(card, loads.PREFILL_TOKENS, experts)
    streams = loads.STREAMS if load == "streams" else 1
    return work.decode_rate(card, streams, loads.MEAN_CONTEXT, experts)


@dataclass(frozen=True)
class Measurements:
    report: Report
    shape: Shape
    card: Card | None
    peer: LlamaCpp | None
    serve_flags: list[str]
    timeout: float

    def of_file(self, format: str, file: Path) -> None:
        """The rows of one format. Those of `exact` and of the start use the bf16 file."""
        rows = self.report.rows
        compares = format == "bf16" and "exact" in rows
        restarts = format == "bf16" and "start" in rows
        shown = self._loads(format)
        for load in shown:
            self._ceiling(load, format)
            self._peer(load, format, file)
        rates = {}
        with self.report.attempt(f"serving {file.name}"), self._serve(file) as server:
            for load in OURS if compares else shown:
                with self.report.attempt(f"{load}-{format}"):
                    rates[load] = OURS[load](server)
                    if load in shown:
                        rows[f"{load}-{format}"].ours = rates[load]
                        self.report.show(f"{load}-{format}")
        if restarts:
            with self.report.attempt("start"):
                self._second_start(file)
        if compares:
            with self.report.attempt("exact"):
                self._against_fast(file, rates)

    def of_attention(self) -> None:
        result = kernel_result(f"attention/prefill/{ATTENTION_TOKENS}", self.timeout)
        self.report.rows["attention"].ours = ATTENTION_TFLOP / (result["real_time"] / 1e6)
        self.report.show("attention")

    def of_saturation(self, config: Path, requests: int, utilization: float) -> None:
        """The memory rows too, from the start of the server to the end of this load."""
        flags = ["--quantization=fp8", "--kv-cache-dtype=fp8"]
        flags.append(f"--max-num-seqs={loads.SATURATED_SEQUENCES}")
        with peak_device_bytes() as peak, self._serve(config, *flags, weights="dummy") as server:
            allowed = utilization * (server.status()["workers"][0]["memory_mib"] << 20)
            weights, cache = server.weight_and_cache_bytes()
            note = f"{cache / 2**30:.2f} GiB, beside {weights / 2**30:.2f} GiB of weights"
            self._record("memory-cache", 100 * cache / (allowed - weights), note)
            self._record("saturation", loads.saturated(server, requests), f"{requests} requests")
        if "memory-peak" in self.report.rows:
            note = f"{peak.result() / 2**30:.2f} of {allowed / 2**30:.2f} GiB"
            self._record("memory-peak", 100 * peak.result() / allowed, note)

    def _loads(self, format: str) -> list[str]:
        return [load for load in OURS if f"{load}-{format}" in self.report.rows]

    def _serve(
        self, model: Path, *flags: str, weights: str = "auto"
    ) -> AbstractContextManager[Server]:
        return serve(model, *flags, *self.serve_flags, load_format=weights, timeout=self.timeout)

    def _record(self, name: str, ours: float, note: str = "") -> None:
        if row := self.report.rows.get(name):
            row.ours, row.note = ours, note
            self.report.show(name)

    def _ceiling(self, load: str, format: str, experts: float = 0) -> None:
        if self.card:
            rate = ceiling(load, Work(self.shape, format), self.card, experts)
            self.report.rows[f"{load}-{format}"].ceiling = rate

    def _peer(self, load: str, format: str, file: Path) -> None:
        row = self.report.rows[f"{load}-{format}"]
        if self.peer:
            with self.report.attempt(f"llama.cpp's {load}-{format}"):
                row.peer = THEIRS[load](self.peer, file)
                self.report.say(f"{row.target.work}: llama.cpp {row.peer:,.1f} tok/s")

    def _second_start(self, file: Path) -> None:
        with self._serve(file) as server:
            server.bench(input_len=16, output_len=1, requests=1, warmup=0)
            self._record("start", time.monotonic() - server.began)

    def _against_fast(self, file: Path, exact: dict[str, float]) -> None:
        if exact.keys() != OURS.keys():
            raise SystemExit("a load failed under exact numerics")
        with self._serve(file, "--numerics=fast") as server:
            fast = {load: measure(server) for load, measure in OURS.items()}
        ratios = {load: exact[load] / fast[load] for load in OURS}
        worst = min(ratios, key=ratios.__getitem__)
        self.report.rows["exact"].peer = fast[worst]
        note = ", ".join(f"{load} {ratio:.3f}" for load, ratio in ratios.items())
        self._record("exact", exact[worst], note)
