"""The installed folder can be moved, and needs nothing of its host but glibc."""

import re
import shutil
from pathlib import Path

import pytest
from installed import BUILD, GLIBC, built_with_cuda, files_under, output_of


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


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="notices are found through dpkg")
def test_every_library_has_its_notice_and_the_licences_that_it_cites(bundle):
    notices = bundle / "share/licenses"
    rows = [line.split() for line in (notices / "runtime.txt").read_text().splitlines()]
    packages = {name: package for name, package, _version in rows}
    shared = {path.name for path in (bundle / "lib/lockstep").glob("*.so*")}
    assert shared | {"Boost", "CLI11", "nlohmann_json", "tl-expected"} <= set(packages)
    assert packages["libucs.so.0"].startswith("libucx")
    for package in packages.values():
        text = (notices / package / "copyright").read_text(errors="replace")
        assert "copyright" in text.lower()
        for cited in re.findall(r"common-licenses/[\w.-]*\w", text):
            assert (notices / cited).is_file() or not Path("/usr/share", cited).exists()
    for name in ["xgrammar", "dlpack", "picojson"]:
        assert (notices / name / "LICENSE").stat().st_size
    if built_with_cuda():
        assert "cudart" in packages or files_under(notices / "cuda")
        assert "Copyright" in (notices / "cub/LICENSE").read_text()


def test_the_tarball_is_small_and_whole(bundle, tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (tarball,) = tmp_path.glob("*.tar.gz")
    assert tarball.stat().st_size < 40 << 20
    top = tarball.name.removesuffix(".tar.gz")
    files = {name for name in output_of("tar", "tf", tarball).splitlines() if name[-1] != "/"}
    assert files == {f"{top}/{name}" for name in files_under(bundle)}
