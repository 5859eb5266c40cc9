"""Other CMake projects use the installed folder, after it was moved."""

import re
from pathlib import Path

import pytest
from installed import BUILD, ROOT, built_with_cuda, files_under, output_of, run
from server import Server

KERNEL_NEEDS = ["fmt", "hwy", "tl-expected", "CUDAToolkit", "spdlog"]
CLIENT_NEEDS = ["Protobuf", "gRPC"]
SERVER_NEEDS = ["Boost", "CLI11", "CURL", "nlohmann_json", "prometheus-cpp"]


@pytest.fixture(scope="module")
def consumer(bundle, tmp_path_factory):
    build = tmp_path_factory.mktemp("consumer")
    source = ROOT / "examples/consumer"
    output_of("cmake", "-GNinja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={bundle}")
    output_of("cmake", "--build", build)
    return build


@pytest.fixture(scope="module")
def find(bundle, tmp_path_factory):
    """Configures a project that calls find_package(lockstep ...), with those packages absent."""
    folder = tmp_path_factory.mktemp("finder")  # shared, so that the compiler is examined once

    def configure(arguments, absent=(), then=""):
        hidden = "".join(f"set(CMAKE_DISABLE_FIND_PACKAGE_{name} ON)\n" for name in absent)
        (folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.25)\nproject(finder CXX)\n"
            f"{hidden}find_package(lockstep {arguments} PATHS [[{bundle}]] NO_DEFAULT_PATH)\n{then}"
        )
        result = run("cmake", "-GNinja", "-S", folder, "-B", folder / "build")
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    configure.build = folder / "build"
    return configure


def program(source, component):
    path = ROOT / "examples/consumer" / source
    return f"add_executable(user [[{path}]])\ntarget_link_libraries(user lockstep::{component})\n"


def test_the_example_runs_an_op(consumer):
    assert output_of(consumer / "matmul").endswith(": 0 128 256 384 512 640 768 896\n")
    assert ("open_cuda_backend" in output_of("nm", consumer / "matmul")) == built_with_cuda()


def test_the_example_attends_over_listed_blocks_and_is_told_of_a_bad_one(consumer):
    assert output_of(consumer / "block_sparse").splitlines() == [
        "3 1.5 0",
        "the list of batch 0, head 0, query block 1 names key block 7; there are 3",
    ]


def test_the_example_calls_the_installed_server(consumer, bundle, weightless_model, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_BIN", str(bundle / "bin"))
    with Server(weightless_model, "--load-format", "dummy") as server:
        assert output_of(consumer / "model_info", server.grpc) == "model: llama, 403 tokens\n"


def test_the_kernels_need_neither_grpc_nor_cuda(find):
    absent = [*CLIENT_NEEDS, *SERVER_NEEDS, "OpenSSL", "CUDAToolkit", "spdlog"]
    code, log = find("REQUIRED COMPONENTS kernels", absent, program("matmul.cc", "kernels"))
    assert code == 0, log
    assert ("The component cuda needs CUDAToolkit" in log) == built_with_cuda()
    output_of("cmake", "--build", find.build)
    assert re.fullmatch(r"cpu\S*: 0 128 .*\n", output_of(find.build / "user"))


def test_the_client_needs_nothing_of_the_kernels(find):
    then = program("model_info.cc", "client") + 'message("protos: <${lockstep_PROTO_DIR}>")'
    code, log = find("REQUIRED COMPONENTS client", KERNEL_NEEDS + SERVER_NEEDS, then)
    assert code == 0, log
    protos = Path(re.search("protos: <(.*?)>", log)[1])
    public = {name for name in files_under(ROOT / "proto") if name.startswith("lockstep/v1/")}
    assert {name for name in files_under(protos) if name.endswith(".proto")} == public


@pytest.mark.parametrize(
    ("arguments", "absent", "reason"),
    [
        ("COMPONENTS client", ["gRPC"], "The component client needs gRPC 1."),
        ("", ["hwy", "Protobuf"], "The component kernels needs hwy 1."),
        ("COMPONENTS kernels cuda", ["CUDAToolkit"], "The component cuda needs"),
        ("COMPONENTS server", [], "The component server needs to be one of"),
        ("0.0", [], 'compatible with requested version "0.0"'),
    ],
)
def test_a_refusal_names_its_cause(find, arguments, absent, reason):
    code, log = find(f"{arguments} REQUIRED", absent)
    assert code != 0 and reason in log, log


def test_only_documented_headers_and_what_they_include_are_installed(bundle):
    include = bundle / "include"
    public = set(re.findall(r"`(lockstep/[\w/.]+\.h)`", (ROOT / "docs/library.md").read_text()))
    if not built_with_cuda():
        public.remove("lockstep/kernels/cuda/cuda_backend.h")
    reached = set()
    while public:
        reached.add(header := public.pop())
        text = (include / header).read_text()
        public |= set(re.findall(r'#include "(.*)"', text)) - reached
    assert reached == {name for name in files_under(include) if name.endswith(".h")}


def test_the_cmake_files_name_no_folder_of_the_builder(bundle):
    files = list((bundle / "lib/cmake/lockstep").iterdir())
    assert files
    for file in files:
        assert not re.search(
            rf"({re.escape(str(ROOT))}|{re.escape(str(BUILD))})/", file.read_text()
        )
