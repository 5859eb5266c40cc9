"""The installed folder can be moved, and needs nothing of its host but glibc."""

import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("LOCKSTEP_BIN", "build/bin")).resolve().parent
GLIBC = re.compile(r"lib(anl|c|dl|m|mvec|pthread|resolv|rt|util)\.so")


def output_of(*command):
    clean = {"PATH": os.environ["PATH"]}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=clean).stdout


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first", "--component", "runtime")
    return (folder / "first").rename(folder / "moved here")


def test_the_moved_binary_starts(bundle):
    assert output_of(bundle / "bin/lockstep", "--version").startswith("lockstep ")


def test_libraries_come_from_the_bundle(bundle):
    listing = output_of("ldd", bundle / "bin/lockstep")
    libraries = dict(re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", listing, re.MULTILINE))
    bundled = {name for name, path in libraries.items() if Path(path).is_relative_to(bundle)}
    assert any(name.startswith("libgrpc") for name in bundled)
    assert bundled == {name for name in libraries if not GLIBC.match(name)}
    assert not [name for name in libraries if re.match(r"lib(cuda|cublas|nccl|nv)", name)]


def test_the_binary_is_stripped_but_keeps_its_build_id(bundle):
    sections = output_of("readelf", "--sections", "--wide", bundle / "bin/lockstep")
    assert ".symtab" not in sections and ".note.gnu.build-id" in sections


def test_the_tarball_is_small_and_whole(bundle, tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (tarball,) = tmp_path.glob("*.tar.gz")
    assert tarball.stat().st_size < 40 << 20
    top = tarball.name.removesuffix(".tar.gz")
    files = {name for name in output_of("tar", "tf", tarball).splitlines() if name[-1] != "/"}
    assert files == {f"{top}/{p.relative_to(bundle)}" for p in bundle.rglob("*") if p.is_file()}
