"""Measures Mamba-3 at the 1.5B models' sizes: the decode step, prefill, and the whole MIMO model.

Run it from the project's root as `python3 -m bench.recurrent`. It needs PyTorch and an otherwise
idle GPU. With `--device cpu` it only tries itself out: on tiny ops, and with the model that it is
given.
"""

import argparse
import importlib.util
import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from bench import loads, recurrent_ops, targets
from bench.card import call, measure_card
from bench.long_context import decode_rate
from bench.programs import Deadline
from bench.recurrent_ops import PREFILL
from bench.report import Report
from bench.server import MODELS, serve

TARGETS = targets.RECURRENT_OP_TARGETS | {"model": targets.RECURRENT_DECODE}
# The share of the time by which each part must have ended, so that none can starve the rest.
OPS, MODEL, TRITON = 0.25, 0.5, 0.8
BF16_BYTES, F32_BYTES = 2, 4


def find_package(given: Path | None) -> Path | None:
    """mamba_ssm's folder, which is found without importing it."""
    if not given:
        spec = importlib.util.find_spec("mamba_ssm")
        return Path(spec.origin).parent if spec and spec.origin else None
    for folder in (given / "mamba_ssm", given):
        if (folder / "ops/triton/mamba3").is_dir():
            return folder
    raise ValueError(f"neither {given} nor a mamba_ssm in it has ops/triton/mamba3")


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Rows: {', '.join(TARGETS)}. Other flags go to `serve`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help="names, or parts such as step or siso [all]")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, row by row")
    add("--mamba-ssm", type=Path, metavar="DIR", help="that package's source [an installed one]")
    add("--model", type=Path, default=MODELS / "mamba3-mimo-1.5b", help="a config.json's folder")
    add("--seconds", type=float, default=170, help="after which no row runs on [%(default)s]")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    options, flags = parser.parse_known_args()
    try:
        options.rows = targets.select(TARGETS, ",".join(options.rows or TARGETS).split(","))
        options.mamba_ssm = find_package(options.mamba_ssm)
        options.config = json.loads((options.model / "config.json").read_text())
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return options, [f"--device={options.device}", *flags]


def step_bytes(config: dict[str, Any]) -> int:
    """What a step of Mamba-3 at batch 1 must read: its matrices in bf16, and its float32 state.
    The config must give every size."""
    ssm, width = config["ssm_cfg"], config["d_model"]
    inner, state = ssm["expand"] * width, ssm["d_state"]
    heads, rank = inner // ssm["headdim"], ssm["mimo_rank"] if ssm["is_mimo"] else 1
    angles = int(state * ssm["rope_fraction"] / 2)
    projected = 2 * inner + 2 * rank * ssm["ngroups"] * state + 3 * heads + angles
    mlp = -(-config["d_intermediate"] // 128) * 128
    held = inner * (state + 1) + heads * (rank * state + angles)
    layer = BF16_BYTES * width * (projected + inner + 3 * mlp) + F32_BYTES * held
    return int(config["n_layer"] * layer + BF16_BYTES * width * config["vocab_size"])


def measure_ceilings(report: Report, config: dict[str, Any], device: str) -> None:
    """In a child process, whose GPU memory is gone before anything else starts."""
    steps = [row for row in report.rows.values() if row.target.unit == targets.BYTES]
    with ProcessPoolExecutor(1) as pool:
        if "model" in report.rows and (card := measure_card(report, pool, device)):
            with report.attempt("the model's ceiling"):
                report.rows["model"].ceiling = card.bytes_per_second / step_bytes(config)
        if steps:
            with report.attempt("the rate of a copy"):
                copied = pool.submit(call, "torch_rates", "copy_rate", device).result()
                report.say(f"a copy reads and writes {copied / 1e12:.2f} TB/s")
                for row in steps:
                    row.ceiling = copied / 1e9


def measure_model(report: Report, model: Path, flags: list[str], deadline: Deadline) -> None:
    with serve(model, *flags, timeout=deadline.seconds_left()) as server:
        report.rows["model"].ours = statistics.median(
            decode_rate(server, loads.PROMPT, loads.ANSWER, deadline)
            for _ in range(loads.DECODE_REQUESTS)
        )
        report.show("model")


def main() -> None:
    options, flags = parse_options()
    report, began, device = Report(options.rows, options.json), time.monotonic(), options.device

    def by(share: float) -> Deadline:
        return Deadline(began + share * options.seconds)

    measure_ceilings(report, options.config, device)
    sizes = recurrent_ops.measure_ops(report, "tiny" if device == "cpu" else "1.5b", by(OPS))
    if "model" in report.rows:
        with report.attempt("model"):
            measure_model(report, options.model, flags, by(MODEL))
    if prompt := sizes.get(PREFILL):
        if options.mamba_ssm:
            with report.attempt("mamba_ssm"):
                recurrent_ops.measure_triton(report, prompt, device, options.mamba_ssm, by(TRITON))
        if report.rows[PREFILL].peer is None:
            with report.attempt("the chunked baseline"):
                recurrent_ops.measure_baseline(report, prompt, device, by(1))
    report.finish()


if __name__ == "__main__":
    main()
