"""Measures DeepSeek V4 Flash through the server, on dummy weights with 2-bit experts.

Run it from the project's root as `python3 -m bench.pooled`. It needs PyTorch and the gguf package,
and an otherwise idle GPU. With `--device cpu` it only tries itself out: on short loads, with the
whole of the model that it is given.
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench import targets
from bench.card import measure_card
from bench.device_memory import memory_bytes
from bench.pooled_gguf import write_hollow_gguf
from bench.pooled_measurements import PREFILL_TOKENS, PooledMeasurements
from bench.pooled_shape import PooledShape
from bench.report import Report
from bench.server import MODELS, serve

TARGETS = targets.POOLED_TARGETS
CPU_DIVISOR = 16
# Of the whole model: too little for Flash's context, so the server says how many tokens it holds.
CACHE_BYTES = 8 << 30
WORKING_BYTES = 6 << 30  # a step's scratch and the runtime


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Rows: {', '.join(TARGETS)}. Other flags go to `serve`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help="[all]")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, row by row")
    add("--model", type=Path, default=MODELS / "deepseek-v4-flash", help="a config.json's folder")
    add("--layers", type=int, help="of that model [as many as fit]")
    add("--cache-bytes", type=int, default=CACHE_BYTES, help="for all its layers [%(default)s]")
    add("--seconds", type=float, default=120, help="for any one step [%(default)s]")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    options, flags = parser.parse_known_args()
    try:
        options.rows = targets.select(TARGETS, ",".join(options.rows or TARGETS).split(","))
        options.shape = served_shape(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return options, [f"--device={options.device}", *flags]


def served_shape(options: argparse.Namespace) -> PooledShape:
    config = json.loads((options.model / "config.json").read_text())
    if config.get("model_type") != "deepseek_v4":
        raise ValueError(f"{options.model} is not a deepseek_v4")
    whole = PooledShape(config, config["num_hidden_layers"])
    if options.layers is not None:
        if not 0 < options.layers <= whole.layers:
            raise ValueError(f"--layers must be from 1 to {whole.layers}")
        return PooledShape(config, options.layers)
    if options.device == "cpu":
        return whole
    return whole.cut_to_fit(min(memory_bytes("total")) - options.cache_bytes - WORKING_BYTES)


def measure(report: Report, options: argparse.Namespace, flags: list[str], file: Path) -> None:
    shape: PooledShape = options.shape
    layers, all_layers = shape.layers, shape["num_hidden_layers"]
    with ProcessPoolExecutor(1) as pool:
        card = measure_card(report, pool, options.device)
    report.setting["layers"] = layers
    report.say(f"serving {layers} of {all_layers} layers, {shape.bytes / 2**30:.1f} GiB, at random")
    write_hollow_gguf(file, shape)
    divisor = CPU_DIVISOR if options.device == "cpu" else 1
    sizes = [f"--kv-cache-memory-bytes={options.cache_bytes * layers // all_layers}"]
    sizes += [f"--max-num-batched-tokens={PREFILL_TOKENS // divisor}"]
    with serve(file, *sizes, *flags, timeout=options.seconds) as server:
        report.say("the server is ready")
        PooledMeasurements(report, shape, card, server, divisor).fill()


def main() -> None:
    options, flags = parse_options()
    report = Report(options.rows, options.json)
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder, report.attempt("serving"):
        measure(report, options, flags, Path(folder) / "hollow.gguf")
    report.finish()


if __name__ == "__main__":
    main()
