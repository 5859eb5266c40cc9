"""With latent attention, every way to compute a token gives the bits of one rank that serves each
prompt alone and guesses nothing.

Routers and indexers are random, since near ties make a stray rounding all the plainer.
"""

import functools
import json
import re
import shutil
from dataclasses import dataclass

import pytest
from expert_cases import as_stored
from format_cases import as_fp8
from killed_streams import Pace, streams_through_a_kill, undisturbed_streams
from latent_cases import BIASES, RAGGED, YARN
from latent_models import DEEPSEEK_V3, DEEPSEEK_V32, GLM, heads
from predictor_models import build_predicting_case, drop_predictor
from seeded_requests import (
    LENGTH_LIMIT,
    LIMITS,
    NO_CACHE,
    PAGE_TOKENS,
    PROMPTS,
    SAMPLING,
    SCORES,
    answers,
    cached_tokens,
    random_prompts,
)
from server import Server

pytestmark = pytest.mark.usefixtures("one_torch_thread")

FEW = {"index_topk": 11}  # so that short sequences select too
SHARED = {"indexer_types": ["full", "shared"], "max_position_embeddings": 8192}
MODELS = {
    "v3": (DEEPSEEK_V3 | YARN | BIASES, as_stored),
    "v32-fp8": (DEEPSEEK_V32 | RAGGED | FEW, as_fp8, "block"),
    "glm": (GLM | heads(5) | FEW | SHARED, as_stored),
}

SCORED = SAMPLING | SCORES | {"max_tokens": 32}
# A random predictor is often right when heat lets the noise that it shares with the model decide,
# and an n-gram is when one token is favoured.
HOT = {"temperature": 4, "top_p": 1}
REPETITIVE = HOT | {"logit_bias": {"40": 100, "41": 94}, "max_tokens": 64}
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True, "max_tokens": 6}
REQUESTS = [
    (PROMPTS[:1], SCORED | HOT),
    (PROMPTS[2:], SCORED | REPETITIVE),
    (PROMPTS + random_prompts([1, 2, 5, 17, 64]), SCORED | HOT | {"max_tokens": 8}),
    (random_prompts([3, 14]), GREEDY),
]
WORDS = "([a-z]{2,9} [0-9]-)+"
DRAFTED, ACCEPTED = "lockstep_drafted_tokens_total", "lockstep_accepted_drafts_total"


@dataclass(frozen=True)
class Way:
    model: str
    speculative: str = "off"
    tensor: int = 1
    expert: int = 1
    transport: str = "ucx"  # on a GPU
    chunk: int = 64
    victim: int | None = None  # the rank to kill

    def __str__(self):
        return f"{self.model}-{self.speculative}-t{self.tensor}-e{self.expert}-chunk{self.chunk}"


# Five heads divide evenly among none of these, nor four among three.
WAYS = [
    Way("glm", chunk=1),
    Way("glm", tensor=2, expert=4, transport="peer", chunk=33, victim=3),
    Way("glm", "ngram", chunk=13),
    Way("glm", "ngram", tensor=2, expert=2, transport="nccl"),
    Way("glm", "mtp", chunk=7, victim=0),
    Way("glm", "mtp", tensor=3, transport="peer"),
    Way("glm", "mtp", tensor=2, expert=4, transport="peer", victim=2),
    Way("v3", tensor=3, expert=3, chunk=7),
    Way("v3", "ngram", expert=2, transport="peer"),
    Way("v3", "mtp", tensor=4, expert=2, transport="nccl"),
    Way("v32-fp8", tensor=3, transport="nccl", chunk=19),
    Way("v32-fp8", "mtp", expert=3),
]


def flags_of(way, device):
    flags = ["--max-num-batched-tokens", way.chunk]
    flags += ["--tensor-parallel-size", way.tensor, "--expert-parallel-size", way.expert]
    flags += ["--transport", "ucx" if device == "cpu" else way.transport]
    return flags + ["--speculative", way.speculative] * (way.speculative != "off")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def make(model):
        folder = tmp_path_factory.mktemp(model)
        build_predicting_case(folder, *MODELS[model], steered=False)
        return folder

    return make


@pytest.fixture(scope="module")
def plain_of(folder_of, device):
    servers = {}

    def server_of(model):
        if model not in servers:
            flags = (*flags_of(Way(model, chunk=256), device), NO_CACHE, "--max-num-seqs", 1)
            servers[model] = Server(folder_of(model), *flags, device=device)
        return servers[model]

    yield server_of
    for server in servers.values():
        server.stop()


@pytest.fixture
def serve_way(folder_of, serve, device):
    return lambda way, *flags: serve(folder_of(way.model), *flags_of(way, device), *flags)


def check_drafts_went_both_ways(server):
    server.await_idle()
    assert 0 < server.metric(ACCEPTED) < server.metric(DRAFTED)


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_in_any_batch_chunk_and_layout(way, plain_of, serve_way):
    server, plain = serve_way(way, NO_CACHE, "--max-num-seqs", 8), plain_of(way.model)
    for request in REQUESTS:
        assert answers(server, *request) == answers(plain, *request)
    if way.speculative != "off":
        check_drafts_went_both_ways(server)
    if way.victim is not None:
        pace = Pace(tokens_a_step=2 if way.speculative == "mtp" else 1, before=8, longest=8000)
        streams = streams_through_a_kill(server, way.victim, pace, **HOT)
        assert streams == undisturbed_streams(plain, len(streams[0]), **HOT)


def test_a_predictor_is_right_as_often_in_every_layout(serve_way):
    """No answer would show that ranks had computed it wrongly."""
    counts = []
    for tensor, expert in [(1, 1), (3, 1), (2, 4)]:
        server = serve_way(Way("glm", "mtp", tensor, expert, "peer"), "--max-num-seqs", 8)
        for prompt in PROMPTS:
            answers(server, [prompt], SCORED | HOT | {"temperature": 3})
        check_drafts_went_both_ways(server)
        counts.append([server.metric(name) for name in (DRAFTED, ACCEPTED)])
        server.stop()
    assert counts[1:] == counts[:-1]


def test_a_predictor_under_a_grammar_in_several_attention_groups(plain_of, serve_way):
    server = serve_way(Way("glm", "mtp", expert=3, transport="peer"), "--max-num-seqs", 8)
    fields = SCORED | HOT | {"structured_outputs": {"regex": WORDS}, "repetition_penalty": 1.1}
    # The first leaves two groups idle.
    for prompts in (PROMPTS[1:2], random_prompts([4, 9, 15, 22, 31])):
        assert answers(server, prompts, fields) == answers(plain_of("glm"), prompts, fields)
    text = server.complete(PROMPTS[1], **fields)["choices"][0]["text"]
    assert re.fullmatch(WORDS, text.rpartition("-")[0] + "-")
    assert server.metric(DRAFTED) > 0


def tight_cache_bytes(way, device):
    """Room for one sequence of full length, and one more page."""
    config, predictors = MODELS[way.model][0], int(way.speculative == "mtp")
    indexers = config["indexer_types"].count("full") + predictors
    row = config["kv_lora_rank"] + config["qk_rope_head_dim"]
    values = (config["num_hidden_layers"] + predictors) * row + indexers * config["index_head_dim"]
    return (LENGTH_LIMIT + PAGE_TOKENS) * values * (4 if device == "cpu" else 2)


@pytest.mark.parametrize("speculative", ["off", "ngram", "mtp"])
def test_from_a_warm_cache_and_after_preemption(speculative, plain_of, serve_way, device):
    way = Way("glm", speculative)
    server = serve_way(way, *LIMITS, "--kv-cache-memory-bytes", tight_cache_bytes(way, device))
    fields = SCORED | (REPETITIVE if speculative == "ngram" else HOT) | {"max_tokens": 36}
    alone = answers(plain_of("glm"), PROMPTS, fields)

    # The first hit is on pages that another prompt wrote, and the second on the request's own.
    server.complete(PROMPTS[0][:50] + [5] * 9, max_tokens=1)
    for pages in (3, 6):
        warm = server.complete(PROMPTS[0], **fields)
        assert cached_tokens(warm["usage"]) == pages * PAGE_TOKENS
        assert (warm["choices"][0]["token_ids"], warm["choices"][0]["logprobs"]) == alone[0]

    # Each longest prompt but the last preempts the one after it, unless that arrives late.
    assert answers(server, PROMPTS[::-1] * 4, fields) == alone[::-1] * 4
    assert server.metric("lockstep_preemptions_total") > 0
    if speculative != "off":
        check_drafts_went_both_ways(server)


def test_output_scored_again_as_a_prompt(plain_of):
    server = plain_of("glm")
    ((ids, scores),) = answers(server, PROMPTS[:1], SCORED)
    ((_, again),) = answers(server, [PROMPTS[0] + ids], SCORES | {"max_tokens": 0, "echo": True})
    for key in ("token_logprobs", "top_logprobs"):
        assert again[key][-len(ids) :] == scores[key]


@pytest.fixture
def refusal(serve):
    def log_of(folder, *flags):
        with pytest.raises(RuntimeError, match=r"\(exit 1\)") as failure:
            serve(folder, *flags)
        return str(failure.value).splitlines()[-1]

    return log_of


def test_a_checkpoint_without_its_predictor_serves_but_cannot_use_one(
    folder_of, plain_of, tmp_path, serve, refusal
):
    folder = shutil.copytree(folder_of("v3"), tmp_path / "model")
    drop_predictor(folder)
    server = serve(folder)
    assert answers(server, *REQUESTS[0]) == answers(plain_of("v3"), *REQUESTS[0])
    assert "model.layers.2." in refusal(folder, "--speculative", "mtp")

    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_nextn_predict_layers": 0}))
    assert "needs a multi-token-prediction layer" in refusal(folder, "--speculative", "mtp")


def test_an_fp8_cache_is_refused(folder_of, refusal):
    assert "latent" in refusal(folder_of("glm"), "--kv-cache-dtype", "fp8")
