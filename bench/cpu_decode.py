"""Measures batch-1 decode on the CPU against llama.cpp, with the same file and threads.

Run it from the project's root as `python3 -m bench.cpu_decode MODEL.gguf --llama-cpp PATH`.
"""

import argparse
import os
import statistics
from pathlib import Path

from bench import loads
from bench.llama_cpp import LlamaCpp
from bench.report import Report
from bench.server import START_SECONDS, serve
from bench.targets import CPU_DECODE


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a GGUF file; the target is for the default model in Q8_0")
    add("--llama-cpp", type=Path, required=True, metavar="PATH", help="where it is installed")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="[%(default)s]")
    add("--rounds", type=int, default=3, help="turns of each engine [%(default)s]")
    add("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    peer = LlamaCpp(options.llama_cpp, "cpu", START_SECONDS, options.threads)
    report = Report({"cpu": CPU_DECODE}, options.json)
    flags = ["--device=cpu", f"--threads={options.threads}"]
    ours, theirs = [], []
    with serve(options.model, *flags, load_format="auto") as server:
        device = server.status()["workers"][0]["device"]
        report.say(f"{options.model.name} on {options.threads} thread(s) of {device}")
        # In turns, so that a change in the host's load falls on both.
        for _ in range(options.rounds):
            ours.append(loads.decode(server))
            theirs.append(peer.decode(options.model))
            report.say(f"Lockstep {ours[-1]:.1f} tok/s, llama.cpp {theirs[-1]:.1f}")
    report.setting |= {"device": device, "threads": options.threads}
    row = report.rows["cpu"]
    row.ours, row.peer = statistics.median(ours), statistics.median(theirs)
    report.finish()


if __name__ == "__main__":
    main()
