"""With latent attention, every way to compute a token gives the bits of one rank that serves each
prompt alone and guesses nothing.

Routers and indexers are random, since near ties make a stray rounding all the plainer.
"""

import json
import re
import shutil

import pytest
from expert_cases import as_stored
from format_cases import as_fp8
from killed_streams import STREAMED
from latent_cases import BIASES, RAGGED, YARN
from latent_models import DEEPSEEK_V3, DEEPSEEK_V32, GLM, heads
from predictor_models import build_predicting_case, drop_predictor
from seeded_requests import (
    LENGTH_LIMIT,
    LIMITS,
    PAGE_TOKENS,
    PROMPTS,
    answers,
    random_prompts,
)
from ways import (
    ACCEPTED,
    DRAFTED,
    HOT,
    REPETITIVE,
    SCORED,
    Baselines,
    Way,
    as_parameters,
    check_drafts_went_both_ways,
    check_output_scored_again,
    check_prefix_hits,
    check_way,
    refusal,
)

pytestmark = pytest.mark.usefixtures("one_torch_thread")

FEW = {"index_topk": 11}  # so that short sequences select too
SHARED = {"indexer_types": ["full", "shared"], "max_position_embeddings": 8192}
MODELS = {
    "v3": (DEEPSEEK_V3 | YARN | BIASES, as_stored),
    "v32-fp8": (DEEPSEEK_V32 | RAGGED | FEW, as_fp8, "block"),
    "glm": (GLM | heads(5) | FEW | SHARED, as_stored),
}

WORDS = "([a-z]{2,9} [0-9]-)+"

# Five heads divide evenly among none of these, nor four among three.
WAYS = [
    Way("glm", chunk=1),
    Way("glm", tensor=2, expert=4, chunk=33, victim=3),
    Way("glm", "ngram", chunk=13),
    Way("glm", "ngram", tensor=2, expert=2, transport="nccl"),
    Way("glm", "mtp", chunk=7, victim=0),
    Way("glm", "mtp", tensor=3),
    Way("glm", "mtp", tensor=2, expert=4, transport="peer", victim=2),
    Way("v3", tensor=3, expert=3, chunk=7),
    Way("v3", "ngram", expert=2, transport="peer"),
    Way("v3", "mtp", tensor=4, expert=2),
    Way("v32-fp8", tensor=3, chunk=19),
    Way("v32-fp8", "mtp", expert=3),
]


def write(model, folder):
    return build_predicting_case(folder, *MODELS[model], steered=False)[0].model


@pytest.fixture(scope="module")
def plain(tmp_path_factory, device):
    with Baselines(write, tmp_path_factory, device) as baselines:
        yield baselines


@pytest.mark.parametrize("way", as_parameters(WAYS))
def test_in_any_batch_chunk_and_layout(way, plain, serve):
    check_way(way, plain, serve, PROMPTS, STREAMED)


@pytest.mark.spins
def test_a_predictor_is_right_as_often_in_every_layout(plain, serve):
    """No answer would show that ranks had computed it wrongly."""
    counts = []
    for layout in [(1, 1), (3, 1), (2, 4, "peer")]:
        server = serve(*plain.words(Way("glm", "mtp", *layout)), "--max-num-seqs", 8)
        for prompt in PROMPTS:
            answers(server, [prompt], SCORED | HOT | {"temperature": 3})
        check_drafts_went_both_ways(server)
        counts.append([server.metric(name) for name in (DRAFTED, ACCEPTED)])
        server.stop()
    assert counts[1:] == counts[:-1]


@pytest.mark.spins
def test_a_predictor_under_a_grammar_in_several_attention_groups(plain, serve):
    way = Way("glm", "mtp", expert=3, transport="peer")
    server = serve(*plain.words(way), "--max-num-seqs", 8)
    fields = SCORED | HOT | {"structured_outputs": {"regex": WORDS}, "repetition_penalty": 1.1}
    # The first leaves two groups idle.
    for prompts in (PROMPTS[1:2], random_prompts([4, 9, 15, 22, 31])):
        assert answers(server, prompts, fields) == plain.answers("glm", prompts, fields)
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
def test_from_a_warm_cache_and_after_preemption(speculative, plain, serve, device):
    way = Way("glm", speculative)
    cache = ("--kv-cache-memory-bytes", tight_cache_bytes(way, device))
    server = serve(*plain.words(way), *LIMITS, *cache)
    fields = SCORED | (REPETITIVE if speculative == "ngram" else HOT) | {"max_tokens": 36}
    alone = plain.answers("glm", PROMPTS, fields)
    check_prefix_hits(server, PROMPTS[0], 50, fields, alone[0])

    # Each longest prompt but the last preempts the one after it, unless that arrives late.
    assert answers(server, PROMPTS[::-1] * 4, fields) == alone[::-1] * 4
    assert server.metric("lockstep_preemptions_total") > 0
    if speculative != "off":
        check_drafts_went_both_ways(server)


def test_output_scored_again_as_a_prompt(plain):
    check_output_scored_again(plain.server("glm"), PROMPTS[0])


def test_a_checkpoint_without_its_predictor_serves_but_cannot_use_one(plain, tmp_path, serve):
    folder = shutil.copytree(plain.path("v3"), tmp_path / "model")
    drop_predictor(folder)
    request = PROMPTS[:1], SCORED | HOT
    assert answers(serve(folder), *request) == plain.answers("v3", *request)
    assert "model.layers.2." in refusal(serve, folder, "--speculative", "mtp")

    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_nextn_predict_layers": 0}))
    assert "needs a multi-token-prediction layer" in refusal(serve, folder, "--speculative", "mtp")


def test_an_fp8_cache_is_refused(plain, serve):
    assert "latent" in refusal(serve, plain.path("glm"), "--kv-cache-dtype", "fp8")
