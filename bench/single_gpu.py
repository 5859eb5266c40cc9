"""Measures one GPU's ceilings, Lockstep and its peers against the targets, in one run.

Run it from the project's root as `python3 -m bench.single_gpu`. It needs PyTorch and the gguf
package, and an otherwise idle GPU. A mixture of experts, such as `--model
bench/models/qwen3-30b-a3b`, has rows and targets of its own. Its bf16 weights are made on the
device, so those rows have no peer.
"""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

from bench import targets
from bench.expert_measurements import ExpertMeasurements
from bench.llama_cpp import LlamaCpp
from bench.measurements import Measurements
from bench.preparation import prepare
from bench.report import Report
from bench.server import MODELS
from bench.shape import MAIN_TYPES, Shape


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Rows: {', '.join(targets.TARGETS)}. With experts: "
        f"{', '.join(targets.EXPERT_TARGETS)}. Other flags go to `serve`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help="names, or parts such as decode or q8_0 [all]")
    add("--llama-cpp", type=Path, metavar="PATH", help="where llama.cpp is installed")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, row by row")
    add("--folder", type=Path, help="keeps the GGUF files, 30 GB, for later runs [a temporary one]")
    add("--model", type=Path, default=MODELS / "llama-3.1-8b", help="a folder with a config.json")
    add("--dummy", action="store_true", help="with experts: write no file, and so run no peer")
    add("--requests", type=int, default=1024, help="of the saturated load [%(default)s]")
    add("--timeout", type=float, default=150, help="seconds for any one step [%(default)s]")
    add("--gpu-memory-utilization", type=float, default=0.9, metavar="SHARE")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the benchmark")
    options, flags = parser.parse_known_args()
    if not (options.model / "config.json").is_file():
        parser.error(f"{options.model} has no config.json")
    options.shape = Shape.read(options.model)
    if options.dummy and (options.llama_cpp or not options.shape.experts):
        parser.error("--dummy is for a mixture of experts, without --llama-cpp")
    known = targets.EXPERT_TARGETS if options.shape.experts else targets.TARGETS
    try:
        options.rows = targets.select(known, ",".join(options.rows or known).split(","))
    except ValueError as error:
        parser.error(str(error))
    flags += [f"--device={options.device}"]
    flags += [f"--gpu-memory-utilization={options.gpu_memory_utilization}"]
    return options, flags


def formats_of(rows: Iterable[str]) -> list[str]:
    named = {"bf16" if row in ("exact", "start") else row.partition("-")[2] for row in rows}
    return [format for format in MAIN_TYPES if format in named]


def measure(report: Report, options: argparse.Namespace, flags: list[str], folder: Path) -> None:
    shape: Shape = options.shape
    report.setting["shape"] = shape.name
    report.say(f"random weights in the shape of {shape.name}")
    peer = None
    if options.llama_cpp:
        with report.attempt("finding llama.cpp"):
            peer = LlamaCpp(options.llama_cpp, options.device, options.timeout)
    formats = formats_of(options.rows)
    dummies = [format for format in formats if options.dummy or shape.experts and format == "bf16"]
    files = {each: folder / f"{shape.name}-{each}.gguf" for each in formats if each not in dummies}
    card = prepare(report, shape, files, options.device)

    kind = ExpertMeasurements if shape.experts else Measurements
    measurements = kind(report, shape, card, peer, flags, options.timeout)
    if "attention" in report.rows:
        with report.attempt("attention"):
            measurements.of_attention()
    for format, file in files.items():
        if file.exists():
            measurements.of_file(format, file)
    if isinstance(measurements, ExpertMeasurements):
        for format in dummies:
            measurements.of_dummy(format, options.model)
    if report.rows.keys() & {"saturation", "memory-peak", "memory-cache"}:
        with report.attempt("the saturated load"):
            utilization = options.gpu_memory_utilization
            measurements.of_saturation(options.model, options.requests, utilization)


def main() -> None:
    options, flags = parse_options()
    report = Report(options.rows, options.json)
    with tempfile.TemporaryDirectory(prefix="lockstep-") as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        measure(report, options, flags, folder)
    report.finish()


if __name__ == "__main__":
    main()
