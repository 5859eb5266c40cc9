"""Measures tensor-parallel sizes, transports and numerics on this host's GPUs.

Run it from the project's root as `python3 -m bench.multi_gpu`. Give each rank a GPU of its own:
ranks that share one take turns, and their times mean nothing.
"""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.server import MODELS, Server, serve


@dataclass(frozen=True)
class Setup:
    ranks: int
    transport: str
    numerics: str

    def flags(self) -> list[str]:
        return [
            f"--tensor-parallel-size={self.ranks}",
            f"--transport={self.transport}",
            f"--numerics={self.numerics}",
        ]


@dataclass(frozen=True)
class Times:
    decode_one_ms: float
    decode_batch_ms: float
    prefill_ms: float


def setups(options: argparse.Namespace) -> Iterator[Setup]:
    for ranks in options.ranks:
        transports = options.transports if ranks > 1 else ["auto"]
        for transport, numerics in itertools.product(transports, options.numerics):
            yield Setup(ranks, transport, numerics)


def measure(server: Server, options: argparse.Namespace) -> Times:
    """Medians, which leave out the decode steps that also hold a prompt."""

    def decode(streams: int) -> float:
        figures = server.bench(
            input_len=options.input_len,
            output_len=options.output_len,
            concurrency=streams,
            requests=max(streams, 3),
            warmup=0,
        )
        return float(figures["inter_token_ms"]["median"])

    prefill = server.bench(input_len=options.input_len, output_len=1, requests=5, warmup=2)
    return Times(decode(1), decode(options.batch), prefill["time_to_first_token_ms"]["median"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MODELS / "llama-3.1-70b")
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 8])
    parser.add_argument("--transports", nargs="+", default=["peer", "nccl", "ucx"])
    parser.add_argument("--numerics", nargs="+", default=["exact", "fast"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--input-len", type=int, default=2048)
    parser.add_argument("--output-len", type=int, default=256)
    parser.add_argument("--batch", type=int, default=64, help="streams of the batched decode")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    if options.output_len < 2:
        parser.error("--output-len must be at least 2, to time a decode step")
    return options


def main() -> None:
    options = parse_options()
    context = options.input_len + options.output_len
    print(f"{options.model.name}, random weights, on {options.device}; ms a step")
    titles = ["decode 1", f"decode {options.batch}", f"prefill {options.input_len}"]
    print(f"{'ranks':7}{'transport':13}{'numerics':9}" + "".join(f"{t:>14}" for t in titles))
    rows = []
    failures = 0
    for setup in setups(options):
        label = f"{setup.ranks:<7}{setup.transport:13}{setup.numerics:9}"
        flags = [*setup.flags(), f"--device={options.device}", f"--max-model-len={context}"]
        try:
            with serve(options.model, *flags) as server:
                times = asdict(measure(server, options))
        # A transport that this host lacks should not cost the other rows.
        except SystemExit as failure:
            print(failure, file=sys.stderr)
            print(f"{label}{'failed':>14}", flush=True)
            failures += 1
            continue
        print(label + "".join(f"{ms:14.2f}" for ms in times.values()), flush=True)
        rows.append(asdict(setup) | times)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=2) + "\n")
    if failures:
        raise SystemExit(f"{failures} of {failures + len(rows)} setups failed")


if __name__ == "__main__":
    main()
