"""The rules that keep the folders apart, checked on the sources."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PRODUCT = "base checkpoint cli coordinator grammar kernels proto system worker".split()
PURE = ["base", "coordinator/core", "kernels/plan", "worker/member", "worker/schedule"]


def sources(folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*")]
    return [path for path in files if path.suffix in (".h", ".cc", ".cu", ".cuh")]


def includers(folders, pattern):
    """The files in those folders that include a header which matches, from the root."""
    line = re.compile(rf'^#include [<"](?:{pattern})', re.MULTILINE)
    found = sources(folders)
    assert found
    return [str(path.relative_to(ROOT)) for path in found if line.search(path.read_text())]


@pytest.mark.parametrize(
    ("folders", "forbidden"),
    [
        (["coordinator"], "worker/"),
        (["worker", "kernels", "checkpoint"], "coordinator/"),
        (["grammar"], "coordinator/|worker/"),
        (["kernels"], "worker/|checkpoint/"),
        (PURE, "system/|thread>|mutex>|fstream>|unistd|sys/"),
    ],
)
def test_folders_do_not_reach_across(folders, forbidden):
    assert includers(folders, forbidden) == []


def test_cuda_headers_stay_with_kernels_and_transports():
    files = includers(PRODUCT, r"cuda[._]|cublas|nccl\.h|cub/")
    assert files
    assert [file for file in files if not file.startswith(("kernels/cuda/", "worker/comm/"))] == []


def test_xgrammar_stays_in_its_folder():
    files = includers(PRODUCT, "xgrammar/|dlpack/")
    assert files
    assert [file for file in files if not re.fullmatch(r"grammar/\w+\.cc", file)] == []


def defined_types(text):
    """Yields the qualified name of each type that a file defines outside unnamed namespaces."""
    namespaces = []
    for line in text.splitlines():
        if opened := re.match(r"namespace ([\w:]*) ?\{$", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace") and namespaces:
            namespaces.pop()
        elif all(namespaces):
            if defined := re.match(
                r"(?:class|struct|enum class) (\w+)( final)?( : .*| \{.*)$", line
            ):
                yield "::".join([*namespaces, defined[1]])


def test_no_two_types_share_a_name():
    """The linker would silently give both the same inline members."""
    homes = defaultdict(list)
    for path in sources(PRODUCT):
        for name in defined_types(path.read_text()):
            homes[name].append(str(path.relative_to(ROOT)))
    assert "lockstep::Request" in homes
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
