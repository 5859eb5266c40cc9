"""Measures one GPU's ceilings and then the server, in one run.

Run it from the project's root as `python3 -m bench.single_gpu`. It needs PyTorch.
"""

import argparse
import json
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.ceilings import Card, Work, measure_card
from bench.server import MODELS, Server, serve

PROMPT, ANSWER = 384, 256
MEAN_CONTEXT = PROMPT + ANSWER // 2


@dataclass(frozen=True)
class Figure:
    work: str
    tokens_per_second: float
    ceiling: float


def decode(server: Server, card: Card, work: Work, streams: int) -> Figure:
    """By the median gap between tokens, which leaves out the steps that hold a prompt."""
    figures = server.bench(
        input_len=PROMPT, output_len=ANSWER, concurrency=streams, requests=max(streams, 3), warmup=0
    )
    # One stream has no such steps, so there every gap counts.
    each = (
        figures["decode_tokens_per_s"]["median"]
        if streams == 1
        else 1e3 / figures["inter_token_ms"]["median"]
    )
    return Figure(
        f"decode, batch {streams}", streams * each, work.decode_rate(card, streams, MEAN_CONTEXT)
    )


def prefill(server: Server, card: Card, work: Work, tokens: int) -> Figure:
    """By the time from sending a request to receiving its first token."""
    figures = server.bench(input_len=tokens, output_len=1, requests=9, warmup=2)
    return Figure(
        f"prefill, {tokens} tokens",
        figures["prefill_tokens_per_s"]["median"],
        work.prefill_rate(card, tokens),
    )


def peak_host_bytes(pid: int) -> int:
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    if not peak:
        raise SystemExit(f"/proc/{pid}/status does not give the peak memory")
    return int(peak[1]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MODELS / "llama-3.1-8b")
    parser.add_argument("--load-format", choices=["dummy", "auto"], default="dummy")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()

    # In a process of its own, so that PyTorch's memory is gone before the server starts.
    with ProcessPoolExecutor(1) as pool:
        card = pool.submit(measure_card).result()
    work = Work(options.model)
    with serve(options.model, "--device", "cuda", load_format=options.load_format) as server:
        figures = [decode(server, card, work, streams) for streams in (1, 8, 32, 64)]
        figures += [prefill(server, card, work, tokens) for tokens in (2048, 8192)]
        host_bytes = max(map(peak_host_bytes, server.worker_pids()))

    weights = "random weights" if options.load_format == "dummy" else "stored weights"
    print(f"{options.model.name}, {weights}, on {card.name}")
    print(f"read {card.bytes_per_second / 1e12:.2f} TB/s, ", end="")
    print(f"bf16 matmul {card.flops_per_second / 1e12:.0f} TFLOP/s")
    print(f"{'':24}{'tok/s':>10}{'ceiling':>10}{'share':>8}")
    for figure in figures:
        rate, ceiling = figure.tokens_per_second, figure.ceiling
        print(f"{figure.work:24}{rate:10,.0f}{ceiling:10,.0f}{rate / ceiling:8.1%}")
    print(f"ready in {server.start_seconds:.1f} s")
    print(f"worker's peak host memory, mapped files included: {host_bytes / 1e9:.2f} GB")
    if options.json:
        report = {
            "card": asdict(card),
            "figures": [asdict(figure) for figure in figures],
            "start_seconds": server.start_seconds,
            "worker_host_bytes": host_bytes,
        }
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
