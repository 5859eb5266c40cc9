"""The relay benchmark still speaks the cluster protocol, and to both client ports."""

import subprocess

import pytest
from server import lockstep_binary


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_it_relays_tokens(bare_model, protocol):
    program = lockstep_binary().with_name("relay_bench")
    if not program.exists():
        pytest.skip(f"needs {program}")
    flags = [f"--protocol={protocol}", "--streams=8", "--rates=400", "--seconds=1"]
    result = subprocess.run(
        [program, bare_model, *flags], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    offered, relayed, tokens_per_message, *_ = map(float, result.stdout.splitlines()[-1].split())
    assert offered == 400
    assert relayed > 0
    assert tokens_per_message >= 1
