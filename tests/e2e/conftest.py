import functools
import json
import re
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import pytest
import tiny_models
from processes import Process
from server import Server, lockstep_binary

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="where servers run")
    parser.addoption("--real-model", default=None, metavar="FOLDER", help=f"a copy of {REAL_MODEL}")


def pytest_configure(config):
    config.addinivalue_line("markers", "xdist_group(name): for pytest-xdist's --dist loadgroup")
    config.addinivalue_line("markers", "spins: on a GPU, its ranks wait for each other in kernels")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    # A kernel that waits keeps a shared GPU for its whole time slice, which would hold up each
    # step of every test that pytest-xdist runs beside it.
    if config.getoption("--device") == "cuda":
        items.sort(key=lambda item: item.get_closest_marker("spins") is not None)
    items.sort(key=lambda item: "after_idling" in item.fixturenames)


@pytest.fixture(scope="session")
def device(pytestconfig):
    return pytestconfig.getoption("--device")


@pytest.fixture(scope="session")
def real_model(pytestconfig):
    """The folder of a small real chat model."""
    if folder := pytestconfig.getoption("--real-model"):
        return Path(folder).resolve()
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache(REAL_MODEL, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"needs `lockstep pull {REAL_MODEL}` or --real-model")
    return Path(weights).parent


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model(name) is the folder of one of tiny_models.RECIPES. Copy it before changing it."""

    @functools.cache
    def folder_of(name="llama"):
        folder = tmp_path_factory.mktemp(name)
        tiny_models.write_checkpoint(folder, tiny_models.RECIPES[name])
        return folder

    return folder_of


@pytest.fixture(scope="session")
def bare_model(tmp_path_factory):
    """A tiny config and tokenizer with no weights, for `--load-format dummy`. Needs no torch."""
    folder = tmp_path_factory.mktemp("bare")
    tiny_models.write_config(folder, tiny_models.RECIPES["llama"])
    tiny_models.write_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def model(request, tiny_model):
    """The folder of "real" or of a tiny model, chosen by indirect parametrisation."""
    if request.param == "real":
        return request.getfixturevalue("real_model")
    return tiny_model(request.param)


@pytest.fixture(scope="module")
def one_torch_thread():
    """Tiny models gain nothing from more, and the servers need the processors."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def serve(device):
    """serve(model, *flags) starts a server on the chosen device, until the test ends."""
    with ExitStack() as stack:

        def start_server(model, *flags):
            server = stack.enter_context(Server(model, *flags, device=device))
            stack.callback(lambda: print(server.log()))  # shown if the test fails
            return server

        yield start_server


@pytest.fixture(scope="session")
def slow_model(bare_model, tmp_path_factory):
    """Large enough that a long answer is still under way when a test has read its first token."""
    folder = shutil.copytree(bare_model, tmp_path_factory.mktemp("slow") / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 16384}))
    return folder


@pytest.fixture
def start(tmp_path):
    """start(*words) runs a `lockstep` command, until the test ends."""
    started = []

    def start_process(*words, **options):
        started.append(Process(tmp_path / f"{len(started)}.log", *words, **options))
        return started[-1]

    yield start_process
    for process in started:
        process.popen.kill()
        process.popen.wait()
        print(process.log())


@pytest.fixture
def held_socket():
    """Refuses connections until it listens. Until then a server may bind its port too."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture(scope="session")
def other_build(tmp_path_factory):
    """A copy of the binary whose ELF build id begins with zeros."""
    version = subprocess.check_output([lockstep_binary(), "--version"], text=True)
    build = bytes.fromhex(re.fullmatch(r"lockstep [\d.]+\+([0-9a-f]{16})\n", version)[1])
    root = tmp_path_factory.mktemp("other-build")
    (root / "bin").mkdir()
    (root / "lib").symlink_to(lockstep_binary().parent.parent / "lib")
    other = Path(shutil.copy(lockstep_binary(), root / "bin"))
    other.write_bytes(other.read_bytes().replace(build, bytes(len(build))))
    return other


@pytest.fixture(scope="session")
def after_idling(bare_model, tmp_path_factory):
    """A future of the statuses of two connections, one used and one not, after 95 idle seconds.

    They idle from the start of the session, and their test runs last, so only a short run waits.
    """

    def status(connection):
        connection.request("GET", "/livez")
        with connection.getresponse() as response:
            return response.read() and response.status

    def idle(address):
        used, unused = (HTTPConnection(address, timeout=120) for _ in range(2))
        for connection in (used, unused):
            connection.connect()
            connection.auto_open = False
        status(used)
        return None if ended.wait(95) else [status(used), status(unused)]

    ended = threading.Event()
    flags = ["--port=0", "--grpc-port=0", "--cluster-port=0"]
    process = Process(tmp_path_factory.mktemp("idle") / "log", "coordinator", bare_model, *flags)
    with process.popen, ThreadPoolExecutor(1) as pool:
        yield pool.submit(lambda: idle(process.addresses()["http"]))
        ended.set()
        process.popen.kill()


@pytest.fixture(scope="session", autouse=True)
def idle_from_the_start(request):
    if any("after_idling" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("after_idling")


def pytest_terminal_summary(terminalreporter):
    """Shows what tests recorded as "measured". Unlike their output, it survives pytest-xdist."""
    for report in terminalreporter.getreports("passed"):
        for name, value in report.user_properties:
            if name == "measured":
                terminalreporter.write_line(f"{report.head_line}: {value}")
