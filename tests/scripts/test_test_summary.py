"""No way for a test to fail may leave scripts/test green."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/summarize_tests.py"
PASS = '<testcase name="a"/>'
FAIL = '<testcase name="a"><failure/></testcase>'
ERROR = '<testcase name="a"><error/></testcase>'
UNBUILT = '<testcase name="a"><skipped message="Unable to find executable"/></testcase>'
SKIP = '<testcase name="b"><skipped message="x.cc:3&#x0A;no GPU"/></testcase>'


def summarize(folder, status, programs, tests):
    (folder / "programs").mkdir()
    for name, cases in [("ctest.xml", programs), ("programs/a.xml", tests)]:
        if cases is not None:
            (folder / name).write_text(f"<testsuite>{cases}</testsuite>")
    command = [sys.executable, SCRIPT, folder, "--suite", "ctest", str(status)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("status", "programs", "tests", "passed"),
    [
        pytest.param(8, FAIL, PASS + FAIL, 1, id="a-test-fails"),
        pytest.param(1, ERROR, None, 0, id="a-fixture-fails"),
        pytest.param(8, FAIL, None, 0, id="a-program-crashes"),
        pytest.param(8, FAIL, PASS, 1, id="a-program-crashes-at-exit"),
        pytest.param(8, UNBUILT, None, 0, id="a-program-is-missing"),
        pytest.param(2, PASS, None, 1, id="the-runner-is-interrupted"),
        pytest.param(0, None, None, 0, id="nothing-ran"),
    ],
)
def test_a_failure_counts_once(tmp_path, status, programs, tests, passed):
    result = summarize(tmp_path, status, programs, tests)
    assert result.stdout.splitlines()[-1] == f"{passed} passed, 1 failed, 0 skipped"
    assert result.returncode == 1


def test_skips_are_listed_with_their_reason(tmp_path):
    result = summarize(tmp_path, 0, PASS, PASS + PASS + SKIP)
    assert result.stdout.endswith("Skipped 1: no GPU\n    b\n2 passed, 0 failed, 1 skipped\n")
    assert result.returncode == 0
