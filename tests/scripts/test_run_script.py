"""scripts/run, with the binary that is already built."""

import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

BINARIES = Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve()
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAGS = "--port 0 --grpc-port=0 --cluster-port 0 --no-enable-prefix-caching --device cpu".split()
ENVIRONMENT = {**os.environ, "HF_HUB_OFFLINE": "1", "no_proxy": "*"}


@pytest.fixture
def script(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "scripts", tmp_path / "scripts")
    (tmp_path / "scripts/build").write_text("#!/bin/sh\n")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/bin").symlink_to(BINARIES)
    return tmp_path / "scripts/run"


def read_until_curl_line(server):
    shown = []
    for line in server.stdout:
        if line.startswith("  curl "):
            return shown, line
        shown.append(line.strip())
    pytest.fail(f"no curl line in {shown}")


def test_it_answers_prints_a_working_curl_line_and_stops_on_ctrl_c(script):
    if not isinstance(try_to_load_from_cache(DEFAULT_MODEL, "model.safetensors"), str):
        pytest.skip(f"needs `lockstep pull {DEFAULT_MODEL}`")
    command = [script, *FLAGS, "--served-model-name", "Bo's model", "--api-key", "secret"]
    with subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as server:
        watchdog = threading.Timer(300, server.kill)
        watchdog.start()
        try:
            shown, curl = read_until_curl_line(server)
            assert any("GPU" in line for line in shown if not line.startswith(">"))
            keyed = {**ENVIRONMENT, "LOCKSTEP_API_KEY": "secret"}
            reply = json.loads(subprocess.check_output(["bash", "-c", curl], env=keyed))
            assert reply["model"] == "Bo's model" and reply["choices"][0]["message"]["content"]
            os.killpg(server.pid, signal.SIGINT)
            server.communicate(timeout=60)  # returns once every process has closed the pipe
            assert server.returncode == 0
        finally:
            watchdog.cancel()
            server.kill()


@pytest.mark.parametrize("level", ["info", "error"])
def test_a_server_that_fails_ends_the_script(script, tmp_path, level):
    command = [script, *FLAGS, tmp_path, "--log-level", level]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "config.json does not exist" in result.stderr
