"""The .deb, unpacked in a folder. Its maintainer scripts and systemd do not run here."""

import configparser
import json
import re
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from installed import BUILD, GLIBC, files_under, output_of
from processes import Process, wait_until
from server import Server

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
ROLES = ["coordinator", "worker"]


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", folder)
    (path,) = folder.glob("*.deb")
    return path


@pytest.fixture(scope="module")
def root(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    output_of("dpkg", "-x", deb, folder)
    return folder


def field(deb, name):
    return output_of("dpkg-deb", "--field", deb, name).strip()


def unit_words(root, role):
    """The unit's command, with its paths moved under `root`."""
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(root / f"usr/lib/systemd/system/lockstep-{role}.service")
    return [f"{root}{w}" if w[0] == "/" else w for w in unit["Service"]["ExecStart"].split()]


def test_it_holds_the_installed_folder_and_units_that_are_not_enabled(deb, root, bundle):
    assert field(deb, "Package") == "lockstep"
    assert (
        output_of(root / "usr/bin/lockstep", "--version")
        .split()[1]
        .startswith(field(deb, "Version"))
    )
    assert files_under(root) - {f"opt/lockstep/{name}" for name in files_under(bundle)} == {
        "usr/bin/lockstep",
        "usr/share/doc/lockstep/copyright",
        "etc/lockstep/environment",
        *(f"etc/lockstep/{role}.yaml" for role in ROLES),
        *(f"usr/lib/systemd/system/lockstep-{role}.service" for role in ROLES),
    }
    assert files_under(root / "opt/lockstep") == files_under(bundle)


def test_upgrades_keep_the_settings_and_secrets_are_private(deb, root):
    kept = output_of("dpkg-deb", "--info", deb, "conffiles").split()
    assert set(kept) == {f"/etc/{name}" for name in files_under(root / "etc")}
    assert (root / "etc/lockstep/environment").stat().st_mode & 0o777 == 0o600


def test_its_dependencies_cover_what_it_does_not_carry(deb, root):
    libraries = root / "opt/lockstep/lib/lockstep"
    core = [root / "usr/bin/lockstep", *libraries.glob("*.so*")]
    carried = {path.name for path in core}

    def needs(files):
        names = re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", *files))
        return {n for n in names if n not in carried and not GLIBC.match(n) and "ld-linux" not in n}

    assert needs(core) == set()
    least = re.search(r"libc6 \(>= 2\.(\d+)\)", field(deb, "Depends"))[1]
    used = re.findall(r"Name: GLIBC_2\.(\d+)", output_of("readelf", "--version-info", *core))
    assert max(map(int, used)) <= int(least)

    modules = list((libraries / "ucx").iterdir())
    carried |= {path.name for path in modules}
    offered = output_of("dpkg-query", "--listfiles", *field(deb, "Recommends").split(", "))
    assert needs(modules) <= {Path(path).name for path in offered.splitlines()}


def test_it_serves_over_its_own_ucx(root, weightless_model, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_BIN", str(root / "usr/bin"))
    flags = ["--load-format", "dummy", "--tensor-parallel-size", 2, "--transport", "ucx"]
    with Server(weightless_model, *flags) as server:
        reply = server.complete("The ferry", max_tokens=4, ignore_eos=True)
        maps = Path(f"/proc/{server.status()['workers'][0]['pid']}/maps").read_text()
    assert reply["usage"]["completion_tokens"] == 4
    loaded = {Path(path) for path in re.findall(r" (/.*/lib(?:uc|grpc)[^/]*\.so.*)", maps)}
    assert root / "opt/lockstep/lib/lockstep/ucx/libuct_ib.so.0" in loaded
    assert [path for path in loaded if not path.is_relative_to(root)] == []


@pytest.mark.parametrize("role", ROLES)
def test_the_suggested_settings_are_flags(root, role):
    keys = re.findall(r"(?m)^#?([a-z-]+): ", (root / f"etc/lockstep/{role}.yaml").read_text())
    flags = re.findall(r"--([a-z-]+)", output_of(root / "usr/bin/lockstep", role, "--help"))
    assert keys and set(keys) <= {"model", *flags}


def test_the_units_commands_form_a_cluster_and_stop_cleanly(root, weightless_model, tmp_path):
    with ExitStack() as stack:

        def start(role, *flags):
            binary, *words = unit_words(root, role)
            process = Process(tmp_path / f"{role}.log", *words, *flags, binary=binary)
            stack.callback(process.popen.kill)
            return process

        ports = ["--port", 0, "--grpc-port", 0, "--cluster-port", 0]
        # Exit code 2 keeps systemd from restarting it until a model is named.
        assert start("coordinator", *ports).exit_code() == 2

        with (root / "etc/lockstep/coordinator.yaml").open("a") as settings:
            settings.write(f"model: {json.dumps(str(weightless_model))}\nload-format: dummy\n")
        coordinator = start("coordinator", *ports, "--kv-cache-memory-bytes", "64M")
        cluster = coordinator.addresses()["cluster"]
        worker = start("worker", "--coordinator", cluster, "--device", "cpu")
        wait_until(lambda: coordinator.health().status_code == 200, worker.log)
        body = {"model": str(weightless_model), "prompt": "The ferry", "max_tokens": 1}
        assert coordinator.request("POST", "/v1/completions", json=body).status_code == 200
        for process in [coordinator, worker]:
            process.signal(signal.SIGTERM)
            assert process.exit_code() == 0, process.log()
