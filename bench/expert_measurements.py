"""Fills the rows of the single-GPU benchmark for a mixture of experts."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from bench import loads
from bench.measurements import OURS, Measurements
from bench.routing import Routing, settled_counters
from bench.server import Server


@dataclass(frozen=True)
class ExpertMeasurements(Measurements):
    """A row's ceiling counts the experts that its load read, so it is known only afterwards."""

    def of_file(self, format: str, file: Path) -> None:
        for load in self._loads(format):
            self._peer(load, format, file)
        row = self.report.rows.get(f"decode-{format}")
        if row and row.peer and self.peer and self.peer.gpu:
            with self.report.attempt("llama.cpp's concurrent branches"):
                rate = self.peer.with_concurrent_branches().decode(file)
                self.report.say(f"with concurrent branches: llama.cpp {rate:,.1f} tok/s")
                row.peer = max(row.peer, rate)
        self._measure(format, self._serve(file))

    def of_dummy(self, format: str, config: Path) -> None:
        flags = [] if format == "bf16" else [f"--quantization={format}"]
        self._measure(format, self._serve(config, *flags, weights="dummy"))

    def _measure(self, format: str, serving: AbstractContextManager[Server]) -> None:
        with self.report.attempt(f"serving {format}"), serving as server:
            for load in self._loads(format):
                with self.report.attempt(f"{load}-{format}"):
                    rate, routing = self._run(load, server)
                    if not routing.is_spread():
                        raise SystemExit(
                            f"routing is concentrated, at {rate:,.0f} tok/s: {routing}"
                        )
                    self._ceiling(load, format, routing.reads)
                    self._record(f"{load}-{format}", rate, str(routing))

    def _run(self, load: str, server: Server) -> tuple[float, Routing]:
        before = settled_counters(server, self.shape)
        if load == "prefill":
            # Of one prompt: several would look even together, though each kept to a few experts.
            server.bench(input_len=loads.PREFILL_TOKENS, output_len=1, requests=1, warmup=0)
            grown = settled_counters(server, self.shape)
            grown.subtract(before)
            return loads.prefill(server), Routing.of(grown, self.shape, loads.PREFILL_TOKENS, 1)
        rate = OURS[load](server)
        grown = settled_counters(server, self.shape)
        grown.subtract(before)
        batch, turns = (loads.STREAMS, 1) if load == "streams" else (1, loads.DECODE_REQUESTS)
        return rate, Routing.of(grown, self.shape, batch, turns * (loads.ANSWER - 1))
