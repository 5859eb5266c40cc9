"""Fills the rows of DeepSeek V4's benchmark from a running server."""

from dataclasses import dataclass
from typing import Any

from bench import loads
from bench.card import Card
from bench.pooled_ceilings import PooledWork
from bench.pooled_shape import PooledShape
from bench.report import Report, Row
from bench.routing import Routing, settled_counters
from bench.server import Server

STREAMS = 16
PREFILL_TOKENS = 4096
PREFILL_REQUESTS = 5


@dataclass(frozen=True)
class PooledMeasurements:
    """A row's ceiling counts the experts that its load read, so it is known only afterwards."""

    report: Report
    shape: PooledShape
    card: Card | None
    server: Server
    divisor: int  # shortens every prompt and answer

    def fill(self) -> None:
        fillers = {
            "decode": lambda row: self._decode(row, 1),
            "streams": lambda row: self._decode(row, STREAMS),
            "prefill": self._prefill,
            "cache": self._cache,
        }
        for name, row in self.report.rows.items():
            with self.report.attempt(name):
                fillers[name](row)
                self.report.show(name)

    def _decode(self, row: Row, streams: int) -> None:
        """By the median gap between tokens, which leaves out the steps that hold a prompt."""
        prompt, answer = loads.PROMPT // self.divisor, loads.ANSWER // self.divisor
        sizes = {"input_len": prompt, "output_len": answer, "concurrency": streams}
        figures, routing = self._routed(streams, answer - 1, requests=streams, **sizes)
        # A tiny model's whole answer can arrive at once, which leaves no gap to time.
        gap = (figures["inter_token_ms"] or {}).get("median")
        self._record(row, streams * 1e3 / gap if gap else figures["output_tokens_per_s"], routing)
        if self.card:
            work, context = PooledWork(self.shape), prompt + answer // 2
            row.ceiling = work.decode_rate(self.card, streams, context, routing.reads)

    def _prefill(self, row: Row) -> None:
        """Routing is of one prompt, which also warms up: several would look even together, though
        each kept to a few experts."""
        tokens = PREFILL_TOKENS // self.divisor
        sizes = {"input_len": tokens, "output_len": 1}
        _, routing = self._routed(tokens, 1, requests=1, **sizes)
        figures = self.server.bench(requests=PREFILL_REQUESTS, warmup=0, **sizes)
        self._record(row, figures["prefill_tokens_per_s"]["median"], routing)
        if self.card:
            row.ceiling = PooledWork(self.shape).prefill_rate(self.card, tokens, routing.reads)

    def _cache(self, row: Row) -> None:
        """All of the cache over the longest context that it holds, so windows count too."""
        (_, cache), context = self.server.weight_and_cache_bytes(), self.server.context()
        layers, all_layers = self.shape.layers, self.shape["num_hidden_layers"]
        row.ours = cache / context * all_layers / layers / 1e3
        row.note = f"{cache / 2**30:.2f} GiB hold a context of {context:,} tokens"
        if layers < all_layers:
            row.note += f", scaled from {layers} layers to {all_layers}"

    def _routed(self, batch: int, steps: int, **load: int) -> tuple[dict[str, Any], Routing]:
        before = settled_counters(self.server, self.shape)
        figures = self.server.bench(warmup=0, **load)
        grown = settled_counters(self.server, self.shape)
        grown.subtract(before)
        return figures, Routing.of(grown, self.shape, batch, steps)

    @staticmethod
    def _record(row: Row, rate: float, routing: Routing) -> None:
        if not routing.is_spread():
            raise SystemExit(f"routing is concentrated, at {rate:,.0f} tok/s: {routing}")
        row.ours, row.note = rate, str(routing)
