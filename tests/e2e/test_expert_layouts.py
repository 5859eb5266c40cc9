"""Every layout of a mixture of experts gives the bits of one rank that serves each prompt alone.

Ranks that share a GPU take turns at every exchange, so answers are short.
"""

import functools
from collections import Counter
from dataclasses import dataclass

import pytest
from expert_cases import make_case
from expert_counters import READS, TOKENS, await_tokens, series_of
from expert_models import FAVOURITES, routed_layers, steer_clear_of_ties, steer_to_favourites
from format_cases import Case
from killed_streams import STEPS, STREAMED, Pace, streams_through_a_kill, undisturbed_streams
from seeded_requests import (
    LIMITS,
    NO_CACHE,
    PROMPTS,
    SAMPLING,
    SCORES,
    answers,
    cached_tokens,
    generate,
    random_prompts,
    tight_cache_bytes,
)
from server import Server
from ways import as_parameters

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# A case, and how its routers are steered. Near ties make a stray rounding all the plainer.
MODELS = {
    "plain": ("qwen3-moe", None),
    "skewed": ("qwen3-moe", steer_to_favourites),
    "dots1": ("dots1", None),
    "gguf": ("qwen3-moe-gguf-mixed", None),
    "fp8": ("qwen3-moe-fp8-block-ragged", None),
    "mixtral": ("mixtral", steer_clear_of_ties),
}
FLAGS = (NO_CACHE, "--max-num-seqs", 8, "--kv-cache-memory-bytes", "32M")

ANSWER = 3
SCORED = SAMPLING | SCORES | {"max_tokens": ANSWER}
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True, "max_tokens": ANSWER}
# Alone, which leaves attention groups idle; in a crowd that fills every group's chunk; and without
# logprobs, when ranks exchange only their best tokens.
REQUESTS = [
    (PROMPTS[:1], SCORED),
    (PROMPTS + random_prompts([1, 2, 5, 9, 17, 64, 70]), SCORED),
    (random_prompts([3, 4]), GREEDY),
]


@dataclass(frozen=True)
class Layout:
    model: str
    tensor: int
    expert: int
    transport: str  # on a GPU
    victim: int | None = None  # the rank to kill
    chunk: int = 64  # the longest chunks reach the GPU's grouped kernel, and the rest do not

    def __str__(self):
        return f"{self.model}-t{self.tensor}-e{self.expert}-{self.transport}-chunk{self.chunk}"


# Rank 0 leads the replica, and each multiple of `tensor` is the first of an attention group.
LAYOUTS = [
    Layout("plain", 1, 1, "ucx", victim=0, chunk=7),
    Layout("plain", 2, 2, "peer", victim=0),
    Layout("plain", 1, 3, "nccl", victim=1),
    Layout("plain", 2, 4, "peer", victim=3),
    Layout("plain", 2, 1, "ucx", victim=1),
    Layout("plain", 4, 2, "nccl"),
    Layout("skewed", 1, 1, "ucx"),
    Layout("skewed", 2, 2, "nccl"),
    Layout("skewed", 1, 3, "peer"),
    Layout("skewed", 2, 4, "ucx"),
    Layout("skewed", 2, 1, "peer"),
    Layout("dots1", 2, 4, "ucx", victim=2),
    Layout("gguf", 4, 2, "ucx"),
    Layout("fp8", 2, 1, "nccl"),
    Layout("mixtral", 1, 3, "ucx", chunk=13),
]
# What the other transports would otherwise miss.
GPU_LAYOUTS = [
    Layout("plain", 2, 2, "ucx", victim=1),
    Layout("plain", 1, 3, "peer-bounce", victim=0),
    Layout("plain", 2, 4, "nccl", victim=2),
    Layout("skewed", 1, 3, "nccl"),
    Layout("gguf", 1, 2, "peer", chunk=24),
]


def pytest_generate_tests(metafunc):
    on_gpu = metafunc.config.getoption("--device") == "cuda"
    if "layout" in metafunc.fixturenames:
        metafunc.parametrize("layout", as_parameters(LAYOUTS + GPU_LAYOUTS * on_gpu))


@dataclass(frozen=True)
class Baseline:
    case: Case
    server: Server  # takes each prompt in one step
    answers: list  # to REQUESTS
    loads: Counter  # that they left


@pytest.fixture(scope="module")
def baseline_of(tmp_path_factory, device):
    servers = []

    @functools.cache
    def make(model):
        name, steer = MODELS[model]
        case = make_case(name, tmp_path_factory.mktemp(model), steer)
        server = Server(case.model, *FLAGS, "--max-num-batched-tokens", 256, device=device)
        servers.append(server)
        alone = [
            [answers(server, [prompt], fields)[0] for prompt in prompts]
            for prompts, fields in REQUESTS
        ]
        tokens = sum(len(prompt) + ANSWER - 1 for prompts, _ in REQUESTS for prompt in prompts)
        layers = routed_layers(case.reference.model)
        each = tokens * case.reference.model.config.num_experts_per_tok
        loads = await_tokens(server, each * len(layers))
        for layer in layers:
            assert sum(count for key, count in loads.items() if key[0] == layer) == each
        return Baseline(case, server, alone, loads)

    yield make
    for server in servers:
        server.stop()


def check_counters_start_at_zero(server, model):
    layers, experts = routed_layers(model), range(model.config.num_local_experts)
    assert dict(series_of(server, TOKENS)) == {(i, e): 0 for i in layers for e in experts}
    assert dict(series_of(server, READS)) == {(i,): 0 for i in layers}


def check_loads(server, layout, baseline):
    loads = await_tokens(server, baseline.loads.total())
    assert loads == baseline.loads
    skewed = layout.model == "skewed"
    if skewed:
        assert set(+loads) == {(i, expert) for i in FAVOURITES for expert in FAVOURITES[i]}
    # A full step reads the experts once for each attention group.
    steps, groups = server.metric(STEPS), max(layout.expert // layout.tensor, 1)
    for (layer,), reads in series_of(server, READS).items():
        used = sum(key[0] == layer for key in +loads)
        assert used * (steps if skewed else 1) <= reads <= used * steps * groups


def check_streams_outlive_a_worker(server, layout, baseline):
    before = series_of(server, TOKENS), series_of(server, READS)
    streams = streams_through_a_kill(server, layout.victim, Pace())
    length = len(streams[0])
    assert streams == undisturbed_streams(baseline.server, length)

    assert series_of(server, TOKENS) >= before[0] and series_of(server, READS) >= before[1]
    # What the lost replica had not reported is lost, but the replays compute it all again.
    model = baseline.case.reference.model
    tokens = sum(len(prompt) + length - 1 for prompt in STREAMED)
    added = tokens * model.config.num_experts_per_tok * len(routed_layers(model))
    assert await_tokens(server, before[0].total() + added) >= before[0]


def test_same_bits_and_loads(layout, baseline_of, serve, device):
    baseline = baseline_of(layout.model)
    flags = ["--tensor-parallel-size", layout.tensor, "--expert-parallel-size", layout.expert]
    flags += ["--transport", "ucx" if device == "cpu" else layout.transport]
    server = serve(baseline.case.model, *FLAGS, *flags, "--max-num-batched-tokens", layout.chunk)
    assert len(server.status()["workers"]) == max(layout.tensor, layout.expert)

    check_counters_start_at_zero(server, baseline.case.reference.model)
    assert [answers(server, *request) for request in REQUESTS] == baseline.answers
    check_loads(server, layout, baseline)
    if layout.victim is not None:
        check_streams_outlive_a_worker(server, layout, baseline)


@pytest.mark.spins
def test_same_bits_from_a_groups_warm_cache_and_after_preemption(baseline_of, serve, device):
    baseline = baseline_of("plain")
    alone = generate(baseline.server, PROMPTS)[0]
    cache = tight_cache_bytes(baseline.case.folder, device)
    flags = ("--expert-parallel-size", 2, "--kv-cache-memory-bytes", cache)
    server = serve(baseline.case.model, *LIMITS, *flags)
    assert generate(server, PROMPTS[:2])[0] == alone[:2]
    answer, usage = generate(server, PROMPTS[1:2])
    assert (answer, cached_tokens(usage)) == (alone[1:2], 32)
    assert generate(server, PROMPTS[::-1] * 3)[0] == alone[::-1] * 3
    assert server.metric("lockstep_preemptions_total") > 0
