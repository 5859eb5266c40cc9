"""Measures latent and sparse attention at GLM-5's sizes, and n-gram speculation, in one run.

Run it from the project's root as `python3 -m bench.latent`. It needs PyTorch and an otherwise idle
GPU. With `--device cpu` it only tries itself out: on tiny ops, at short contexts, and with the
whole of the model that it is given.
"""

import argparse
import json
import time
from pathlib import Path

from bench import latent_ops, long_context, speculation, targets
from bench.device_memory import memory_bytes
from bench.programs import Deadline
from bench.report import Report
from bench.server import MODELS

TARGETS = targets.LATENT_OP_TARGETS | targets.CONTEXT_TARGETS | targets.SPECULATION_TARGETS
CPU_DIVISOR = 128
# The share of the time by which each part must have ended, so that none can starve the rest.
OURS, PEERS, CONTEXTS = 0.25, 0.4, 0.85


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Rows: {', '.join(TARGETS)}. Other flags go to `serve` for the sparse model.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help="names, or parts such as select or ngram [all]")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, row by row")
    add("--model", type=Path, default=MODELS / "glm-5", help="a folder with a config.json")
    add("--layers", type=int, help="of that model [as many as fit]")
    add("--real-model", default=speculation.DEFAULT_MODEL, help="for speculation [%(default)s]")
    add("--seconds", type=float, default=280, help="after which no row runs on [%(default)s]")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    options, flags = parser.parse_known_args()
    if not (options.model / "config.json").is_file():
        parser.error(f"{options.model} has no config.json")
    try:
        options.rows = targets.select(TARGETS, ",".join(options.rows or TARGETS).split(","))
    except ValueError as error:
        parser.error(str(error))
    return options, [f"--device={options.device}", *flags]


def served_config(options: argparse.Namespace) -> long_context.Config:
    config: long_context.Config = json.loads((options.model / "config.json").read_text())
    layers = options.layers or config["num_hidden_layers"]
    if options.device == "cuda" and not options.layers:
        layers = long_context.layers_that_fit(config, min(memory_bytes("total")))
    return long_context.cut_to(config, layers)


def main() -> None:
    options, flags = parse_options()
    report, began, trial = (
        Report(options.rows, options.json),
        time.monotonic(),
        options.device == "cpu",
    )

    def by(share: float) -> Deadline:
        return Deadline(began + share * options.seconds)

    if results := latent_ops.measure_ours(report, "tiny" if trial else "glm-5", by(OURS)):
        latent_ops.measure_peers(report, results, options.device, by(PEERS))
    if report.rows.keys() & targets.CONTEXT_TARGETS:
        with report.attempt("serving the sparse model"):
            divisor = CPU_DIVISOR if trial else 1
            long_context.measure(report, served_config(options), flags, divisor, by(CONTEXTS))
    if report.rows.keys() & targets.SPECULATION_TARGETS:
        load = speculation.Load(rounds=1, max_tokens=16) if trial else speculation.Load()
        speculation.measure(report, options.real_model, [f"--device={options.device}"], load, by(1))
    report.finish()


if __name__ == "__main__":
    main()
