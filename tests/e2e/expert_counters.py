"""Reads what /metrics says of the experts."""

import re
from collections import Counter

TOKENS, READS = "lockstep_expert_tokens_total", "lockstep_expert_reads_total"


def series_of(server, name):
    """Each value by its labels: (layer, expert) or (layer,)."""
    found = Counter()
    for series, value in server.metrics().items():
        if series.startswith(name + "{"):
            labels = dict(re.findall(r'(\w+)="(\d+)"', series))
            found[tuple(int(labels[key]) for key in ("layer", "expert") if key in labels)] = value
    return found


def await_tokens(server, total):
    """The tokens of each (layer, expert), once workers have reported at least `total`."""
    server.await_metric(TOKENS, lambda value: value >= total, seconds=30)
    return series_of(server, TOKENS)
