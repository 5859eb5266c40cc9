"""Measures n-gram speculation against none, and checks that it changes no answer.

Run it from the project's root as `python3 -m bench.speculation`, on either device.
"""

import argparse
import statistics
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.programs import Deadline
from bench.report import Report
from bench.server import Server, serve
from bench.speculation_prompts import REQUESTS
from bench.targets import SPECULATION_TARGETS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Two servers share the device.
FLAGS = ["--served-model-name=model", "--kv-cache-memory-bytes=256M", "--max-model-len=2048"]
STEPS = "lockstep_steps_total"
DRAFTED, ACCEPTED = "lockstep_drafted_tokens_total", "lockstep_accepted_drafts_total"


@dataclass(frozen=True)
class Load:
    rounds: int = 5
    max_tokens: int = 256


def totals(server: Server) -> Counter[str]:
    """Of each counter, over its labels."""
    sums: Counter[str] = Counter()
    for series, value in server.counters().items():
        sums[series.partition("{")[0]] += value
    return sums


def timed_answer(
    server: Server, body: dict[str, Any], deadline: Deadline
) -> tuple[list[int], float]:
    """Its tokens, and how many came in a second."""
    server = replace(server, timeout=deadline.seconds_left())
    began = time.monotonic()
    answer = server.post("/v1/completions", body)
    tokens: list[int] = answer["choices"][0]["token_ids"]
    return tokens, len(tokens) / (time.monotonic() - began)


def compare(
    report: Report, name: str, servers: list[Server], load: Load, deadline: Deadline
) -> None:
    """The servers take turns, so that a change in the host's load falls on both. A first turn
    leaves the prompt in the prefix cache, and is not timed."""
    body = REQUESTS[name] | {"model": "model", "return_token_ids": True}
    for server in servers:
        timed_answer(server, body | {"max_tokens": 1}, deadline)
    before = totals(servers[1])
    rates, tokens = [], 0
    for seed in range(load.rounds):
        body |= {"max_tokens": load.max_tokens, "seed": seed}
        (plain, theirs), (guessed, ours) = (timed_answer(each, body, deadline) for each in servers)
        if plain != guessed:
            raise SystemExit(f"speculation changed the answer from {plain} to {guessed}")
        rates.append((ours, theirs))
        tokens += len(plain)
    grown = totals(servers[1]) - before
    row = report.rows[name]
    row.ours, row.peer = (statistics.median(each) for each in zip(*rates, strict=True))
    row.note = (
        f"{tokens} equal tokens in {grown[STEPS]} steps, "
        f"with {grown[ACCEPTED]} of {grown[DRAFTED]} drafts accepted"
    )
    report.show(name)


def measure(report: Report, model: str, flags: list[str], load: Load, deadline: Deadline) -> None:
    def serving(*more: str) -> Any:
        words = [*FLAGS, *flags, *more]
        return serve(Path(model), *words, load_format="auto", timeout=deadline.seconds_left())

    with (
        report.attempt(f"serving {model}"),
        serving() as plain,
        serving("--speculative=ngram") as guessing,
    ):
        for name in filter(REQUESTS.__contains__, report.rows):
            with report.attempt(name):
                compare(report, name, [plain, guessing], load, deadline)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to both servers.", allow_abbrev=False
    )
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a folder or a hub id [%(default)s]")
    add("--rounds", type=int, default=Load.rounds, help="turns of each server [%(default)s]")
    add("--max-tokens", type=int, default=Load.max_tokens, help="of an answer [%(default)s]")
    add("--seconds", type=float, default=1800, help="after which it gives up [%(default)s]")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    options, flags = parser.parse_known_args()
    if min(options.rounds, options.max_tokens) < 1:
        parser.error("--rounds and --max-tokens must be at least 1")
    report = Report(SPECULATION_TARGETS, options.json)
    deadline = Deadline(time.monotonic() + options.seconds)
    measure(report, options.model, flags, Load(options.rounds, options.max_tokens), deadline)
    report.finish()


if __name__ == "__main__":
    main()
