"""Measures how long a stream pauses when one of its ranks is killed, with a second replica ready.

Run it from the project's root as `python3 -m bench.failover_pause`.
"""

import argparse
import itertools
import json
import os
import random
import signal
import statistics
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.server import MODELS, START_SECONDS, Server, serve

PROMPT, ANSWER, BEFORE_KILL = 256, 512, 32


@dataclass(frozen=True)
class Round:
    pause: float  # the longest gap between tokens that ends after the kill
    prefill: float  # the time to the first token of a new prompt as long as the replayed one


def await_two_replicas(server: Server) -> None:
    deadline = time.monotonic() + START_SECONDS
    while [replica["phase"] for replica in server.status()["replicas"]] != ["serving"] * 2:
        if time.monotonic() > deadline:
            raise SystemExit("the second replica did not form")
        time.sleep(0.1)


def arrivals(server: Server, prompt: int, answer: int) -> Iterator[float]:
    """The time of each token of the answer to a new prompt, which no cache holds."""
    body = {"prompt": random.choices(range(1000), k=prompt), "max_tokens": answer}
    request = urllib.request.Request(
        f"http://{server.http}/v1/completions",
        json.dumps(body | {"stream": True, "ignore_eos": True, "return_token_ids": True}).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        for line in response:
            if line.startswith(b"data: {"):
                (choice,) = json.loads(line.removeprefix(b"data: "))["choices"]
                yield from [time.monotonic()] * len(choice["token_ids"])


def kill_busy_rank(server: Server, rank: int) -> float:
    cluster = server.status()
    busy = [replica["workers"][rank] for replica in cluster["replicas"] if replica["requests"]]
    for worker in cluster["workers"]:
        if worker["id"] in busy:
            os.kill(worker["pid"], signal.SIGKILL)
    return time.monotonic()


def measure(server: Server, rank: int) -> Round:
    await_two_replicas(server)
    replays = server.status()["replays"]
    stream = arrivals(server, PROMPT, ANSWER)
    times = list(itertools.islice(stream, BEFORE_KILL))
    with ThreadPoolExecutor(1) as pool:  # so that tokens are timed as they come
        killing = pool.submit(kill_busy_rank, server, rank)
        times += stream
    if server.status()["replays"] != replays + 1 or len(times) != ANSWER:
        raise SystemExit("the kill missed the stream; use a slower model")
    gaps = enumerate(itertools.pairwise(times), start=1)
    pause, delivered = max((b - a, count) for count, (a, b) in gaps if b > killing.result())

    await_two_replicas(server)
    began = time.monotonic()
    (first,) = arrivals(server, PROMPT + delivered, 1)
    return Round(pause, first - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `serve`.")
    parser.add_argument("--model", type=Path, default=MODELS / "two-layers")
    parser.add_argument("--tensor-parallel-size", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=10, help="kills, of each rank in turn")
    options, flags = parser.parse_known_args()
    ranks = options.tensor_parallel_size
    layout = ["--data-parallel-size", "2", "--tensor-parallel-size", str(ranks)]
    with serve(options.model, *layout, "--kv-cache-memory-bytes", "256M", *flags) as server:
        rounds = [measure(server, number % ranks) for number in range(options.rounds)]
    print(f"{len(rounds)} kills; two replicas of {ranks} rank(s); milliseconds")
    for name, values in [
        ("pause", [one.pause for one in rounds]),
        ("prefill", [one.prefill for one in rounds]),
        ("pause beyond prefill", [one.pause - one.prefill for one in rounds]),
    ]:
        median, worst = 1000 * statistics.median(values), 1000 * max(values)
        print(f"{name:22} median {median:7.1f}   worst {worst:7.1f}")


if __name__ == "__main__":
    main()
