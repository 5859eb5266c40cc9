"""Every way to serve a Mamba-3 request gives the bits of one rank that serves it alone, with its
whole prompt in one step and no cache."""

import functools
import json
import subprocess
from dataclasses import dataclass

import pytest
from killed_streams import Pace, streams_through_a_kill, undisturbed_streams
from mamba_models import MambaRecipe, mimo, write_mamba
from mamba_reference import round_up
from references import CPU_BOUND
from seeded_requests import (
    NO_CACHE,
    PROMPTS,
    SAMPLING,
    SCORES,
    answers,
    cached_tokens,
    random_prompts,
)
from server import Server, lockstep_binary
from ways import GREEDY, as_parameters, refusal

pytestmark = pytest.mark.usefixtures("one_torch_thread")

CHUNK = 12
SMALL = {"headdim": 32, "d_state": 64, "chunk_size": CHUNK}
# Seven heads, and ten in two groups. On three ranks, the middle one has heads of both groups.
RECIPES = {
    "siso": MambaRecipe(SMALL, width=112, mlp=0),
    "mimo": MambaRecipe(mimo(4, ngroups=2, is_outproj_norm=True) | SMALL, width=160, tied=False),
}

SCORED = SAMPLING | SCORES | {"max_tokens": 16}
AT_BORDERS = random_prompts([1, 2, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 2 * CHUNK + 1])
REQUESTS = [
    (PROMPTS[:1], SCORED),
    (PROMPTS + AT_BORDERS, SCORED),
    (PROMPTS[1:], SCORED | {"echo": True}),
    (PROMPTS[2:], SCORED | {"n": 3}),
    (random_prompts([3, 14]), GREEDY),
]
LONGEST = 1500


@dataclass(frozen=True)
class Way:
    model: str
    budget: int = 64
    tensor: int = 1
    transport: str = "ucx"  # on a GPU
    victim: int | None = None  # the rank to kill

    def __str__(self):
        return f"{self.model}-t{self.tensor}-budget{self.budget}"


# Streams that are to be killed run together, so their budget holds a chunk beside the decodes.
WAYS = [
    Way("siso", CHUNK),
    Way("siso", 50, tensor=2, transport="nccl"),
    Way("siso", 17, tensor=3, victim=1),
    Way("mimo", 2 * CHUNK, victim=0),
    Way("mimo", CHUNK + 1, tensor=2, transport="peer"),
    Way("mimo", 31, tensor=3),
]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def make(model):
        folder = tmp_path_factory.mktemp(model)
        write_mamba(folder, RECIPES[model])
        return folder

    return make


@pytest.fixture(scope="module")
def words_of(folder_of, bare_model, device):
    def folder_and_flags(way):
        words = [folder_of(way.model), "--tokenizer", bare_model]
        words += ["--max-num-batched-tokens", way.budget, "--tensor-parallel-size", way.tensor]
        return [*words, "--transport", "ucx" if device == "cpu" else way.transport]

    return folder_and_flags


@pytest.fixture(scope="module")
def plain_of(words_of, device):
    servers = {}

    def server_of(model):
        if model not in servers:
            words = words_of(Way(model, budget=LONGEST))
            servers[model] = Server(*words, NO_CACHE, "--max-num-seqs", 1, device=device)
        return servers[model]

    yield server_of
    for server in servers.values():
        server.stop()


def check_snapshots(server, plain):
    def ask(prompt, shared):
        """It must resume from the last chunk border within so many tokens."""
        answer = server.complete(prompt, **SCORED)
        (choice,) = answer["choices"]
        assert [(choice["token_ids"], choice["logprobs"])] == answers(plain, [prompt], SCORED)
        assert cached_tokens(answer["usage"]) == shared // CHUNK * CHUNK
        return choice["token_ids"]

    opening, whole_chunks, system, *endings = random_prompts([41, 3 * CHUNK, 53, 9, 20, 33, 4])
    for prompt in (opening, whole_chunks):
        reply = ask(prompt, 0)
        ask(prompt, len(prompt) - 1)
        # The reply crossed a border, but a state that was made by steps has other bits.
        ask(prompt + reply + endings[0], len(prompt) - 1)
    # The second shows where prompts part, and leaves a snapshot there.
    for turn, ending in enumerate(endings):
        ask(system + ending, len(system) if turn >= 2 else 0)


@pytest.mark.parametrize("way", as_parameters(WAYS))
def test_in_any_batch_budget_and_layout(way, plain_of, words_of, serve):
    server, plain = serve(*words_of(way), "--max-num-seqs", 8), plain_of(way.model)
    check_snapshots(server, plain)
    for request in REQUESTS:
        assert answers(server, *request) == answers(plain, *request)
    if way.victim is not None:
        streams = streams_through_a_kill(server, way.victim, Pace(before=CHUNK + 2, longest=50000))
        assert streams == undisturbed_streams(plain, len(streams[0]))


def slot_bytes(recipe):
    """Of each head: its state, the last token's keys and input, and the angles."""
    s = recipe.sizes
    floats = round_up((s.headdim + s.rank) * s.d_state + s.headdim + s.angles, 32)
    return recipe.config["n_layer"] * s.heads * floats * 4


@pytest.mark.parametrize(("model", "slots"), [("siso", 1), ("mimo", 3)])
def test_a_few_slots_serve_many_requests_of_any_length(model, slots, plain_of, words_of, serve):
    cache = ("--kv-cache-memory-bytes", slots * slot_bytes(RECIPES[model]))
    server = serve(*words_of(Way(model)), *cache, "--max-num-seqs", 8)
    server.await_metric("lockstep_kv_pages", bool)  # a replica may be ready before it first reports
    assert server.metric("lockstep_kv_pages") == slots
    prompts = PROMPTS + AT_BORDERS
    alone = answers(plain_of(model), prompts, SCORED)
    assert answers(server, prompts * 2, SCORED) == alone * 2

    long = random_prompts([LONGEST])
    assert answers(server, long, SCORED) == answers(plain_of(model), long, SCORED)
    server.await_idle()


def test_verify_passes(folder_of, device):
    words = [lockstep_binary(), "verify", folder_of("siso"), "--ranks", "1,3", "--device", device]
    words += ["--transport", "ucx"]
    words += ["--tolerance", str(CPU_BOUND)] * (device == "cpu")  # for output scored as a prompt
    result = subprocess.run(words, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Every answer had the same bits" in result.stdout


@pytest.mark.parametrize(
    ("ssm", "flags", "cause"),
    [
        (mimo(16), [], "mimo_rank is 16"),
        (SMALL, ["--speculative", "ngram"], "--speculative"),
        (SMALL, ["--max-num-batched-tokens", CHUNK - 1], "the model's chunk_size, 12; got 11"),
    ],
    ids=["rank", "speculation", "budget"],
)
def test_what_cannot_work_is_refused(ssm, flags, cause, tmp_path, serve):
    (tmp_path / "config.json").write_text(json.dumps(MambaRecipe(ssm).config))
    assert cause in refusal(serve, tmp_path, "--load-format", "dummy", *flags)
