"""The relay benchmark still speaks the cluster protocol, and to both client ports."""

import re
import subprocess
from pathlib import Path

import pytest
from server import lockstep_binary

TEMPLATE = Path(__file__).parents[2] / "bench" / "relay" / "tools.jinja"


def report_of(model, *flags):
    program = lockstep_binary().with_name("relay_bench")
    if not program.exists():
        pytest.skip(f"needs {program}")
    words = [program, model, "--streams=8", *flags]
    result = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_it_relays_tokens(bare_model, protocol):
    report = report_of(bare_model, f"--protocol={protocol}", "--rates=400", "--seconds=1")
    offered, relayed, tokens_per_message, *_ = map(float, report.splitlines()[-1].split())
    assert offered == 400
    assert relayed > 0
    assert tokens_per_message >= 1


def test_it_times_requests_of_every_kind_and_size(bare_model):
    # So slow a rate that no stream reaches the end of its context.
    flags = ["--measure=requests", f"--chat-template={TEMPLATE}", "--rates=40", "--seconds=0.1"]
    report = report_of(bare_model, *flags)
    assert len(re.findall(r"first token .* median [\d.]+ ms", report)) == 2
    assert len(re.findall(r"peak memory .*: [1-9]\d* MB", report)) == 2
    assert re.findall(r"  (10*) +[\d.]+ +[\d.]+", report) == ["1", "10", "100"] * 4
