"""A moved bundle runs its own UCX, even though the build host has one installed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve().parent


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    install = ["cmake", "--install", BUILD, "--prefix", folder / "first", "--component", "tests"]
    subprocess.run(install, check=True, capture_output=True)
    return (folder / "first").rename(folder / "moved here")


# "all" makes UCX look for modules that the host has and the bundle lacks.
@pytest.mark.parametrize("settings", [{}, {"UCX_MODULES": "all"}])
def test_shared_memory_and_tcp_need_nothing_from_the_host(bundle, settings):
    run = subprocess.run(
        [bundle / "bin/comm_test", "--gtest_filter=*KeepsMessagesApartFromExchanges*"],
        env={"LD_DEBUG": "files", **settings},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert run.returncode == 0 and "[  PASSED  ] 2 tests" in run.stdout
    loaded = [
        Path(path) for path in re.findall(r"calling init: (.*/libuc[mpst][._].*)", run.stderr)
    ]
    assert {"libucp.so.0", "libuct_ib.so.0"} <= {path.name for path in loaded}
    assert [path for path in loaded if not path.is_relative_to(bundle)] == []
