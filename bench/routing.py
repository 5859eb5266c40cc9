"""How a server spread the tokens of one load over its experts, by its own metrics."""

import math
import re
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Protocol

from bench.server import Server

REPORT_SECONDS = 15
EXPERT_TOKENS = "lockstep_expert_tokens_total"
# Below either, the load is not the one that the targets are for.
LEAST_READS, LEAST_EVENNESS = 0.9, 0.7


class RoutedShape(Protocol):
    """A model whose layers are all routed."""

    @property
    def layers(self) -> int: ...
    @property
    def experts(self) -> int: ...
    @property
    def chosen(self) -> int: ...


def total(counters: Counter[str], name: str) -> int:
    return sum(value for series, value in counters.items() if series.split("{")[0] == name)


def tokens_run(counters: Counter[str]) -> int:
    """A request's last token is not run."""
    return (
        counters["lockstep_prompt_tokens_total"]
        - counters["lockstep_cached_tokens_total"]
        + counters["lockstep_generation_tokens_total"]
        - counters['lockstep_requests_total{outcome="completed"}']
    )


def settled_counters(server: Server, shape: RoutedShape) -> Counter[str]:
    """Those of an idle server, once its workers have reported every token's experts."""
    deadline = time.monotonic() + REPORT_SECONDS
    while True:
        counters = server.counters()
        reported = total(counters, EXPERT_TOKENS)
        expected = tokens_run(counters) * shape.chosen * shape.layers
        if reported >= expected:
            return counters
        if time.monotonic() > deadline:
            raise SystemExit(f"{EXPERT_TOKENS} stays at {reported}, short of {expected}")
        time.sleep(0.05)


def evenness(tokens: list[int]) -> float:
    """The share of the experts that, equally loaded, would have the same entropy."""
    shares = [count / sum(tokens) for count in tokens if count]
    return math.exp(-sum(share * math.log(share) for share in shares)) / len(tokens)


@dataclass(frozen=True)
class Routing:
    """Means over the layers."""

    batch: int  # the tokens of a timed step
    reads: float  # experts that such a step read
    uniform_reads: float  # that it would read if tokens chose at random
    evenness: float

    @staticmethod
    def of(grown: Counter[str], shape: RoutedShape, batch: int, timed_steps: int) -> "Routing":
        """`grown` is what a load added to the counters. Its other steps are taken to have read
        every expert, so that the timed ones are never credited with too much."""
        other_steps = max(grown["lockstep_steps_total"] - timed_steps, 0)
        reads = total(grown, "lockstep_expert_reads_total") / shape.layers
        layers = defaultdict(list)
        for series, count in grown.items():
            if found := re.fullmatch(EXPERT_TOKENS + r'\{.*layer="(\d+)".*', series):
                layers[found[1]].append(count)
        return Routing(
            batch,
            max((reads - other_steps * shape.experts) / timed_steps, shape.chosen),
            shape.experts * (1 - (1 - shape.chosen / shape.experts) ** batch),
            statistics.mean(map(evenness, layers.values())),
        )

    def is_spread(self) -> bool:
        """One token reads as many experts, whichever they are."""
        even = self.batch == 1 or self.evenness >= LEAST_EVENNESS
        return even and self.reads >= LEAST_READS * self.uniform_reads

    def __str__(self) -> str:
        return (
            f"a step read {self.reads:.1f} experts a layer (at random, {self.uniform_reads:.1f}), "
            f"and loads were {self.evenness:.0%} even"
        )
