"""For MiniMax-M3 and DeepSeek V4, every way to compute a token gives the bits of one rank that
serves each prompt alone and guesses nothing.

Routers and indexers are random, since near ties make a stray rounding all the plainer.
"""

import deepseek_v4_models as v4
import minimax_models as m3
import pytest
from deepseek_v4_files import as_ds4_gguf, as_official, as_transformers_saves
from expert_cases import as_stored
from seeded_requests import PAGE_TOKENS, answers, random_prompts
from ways import (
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

M3, V4 = m3.M3 | {"index_topk_blocks": 2}, v4.V4 | {"index_topk": 7}
# A family, a config, then the function that makes the case and its arguments.
MODELS = {
    "m3": (m3, M3, as_stored),
    "m3-vision": (m3, M3 | m3.PUBLISHED_HEADS, m3.with_vision),
    "v4": (v4, V4, as_transformers_saves),
    "v4-official": (v4, V4 | v4.OFFICIAL, as_official),
    "v4-gguf": (v4, V4 | v4.PUBLISHED_ROWS, as_ds4_gguf, [1]),
    "v4-odd": (v4, V4 | v4.ODD, as_transformers_saves),
}
CPU_ONLY = ["v4-odd"]

# All are long enough to drop blocks and rows. The first completes a block and a pool of each kind
# as it generates, and the last does so with drafts.
PROMPTS = random_prompts([250, 139, 221])
STREAMED = random_prompts([133, 154])

# m3 has two KV heads and m3-vision one. v4's four groups of heads do not divide among three ranks.
WAYS = [
    Way("m3", chunk=1),
    Way("m3", "ngram", chunk=13),
    Way("m3", "ngram", tensor=2, expert=2, transport="peer"),
    Way("m3", tensor=4, expert=2, chunk=33, victim=3),
    Way("m3", "ngram", expert=3),
    Way("m3-vision", chunk=77, victim=0),
    Way("m3-vision", tensor=2),
    Way("v4", chunk=1),
    Way("v4", "ngram", chunk=13),
    Way("v4", "ngram", expert=2, transport="peer"),
    Way("v4", tensor=3, chunk=33, victim=1),
    Way("v4-official", tensor=2, expert=4, chunk=77),
    Way("v4-gguf", chunk=50, victim=0),
    Way("v4-gguf", "ngram", tensor=2, expert=2, transport="nccl"),
    Way("v4-odd", "ngram", tensor=2, chunk=11),
]
CACHING_WAYS = [
    Way("m3", chunk=256),
    Way("m3", "ngram", chunk=256),
    Way("v4", chunk=256),
    Way("v4-official", "ngram", chunk=256),
    Way("v4-odd", chunk=256),
]


@pytest.fixture(scope="module")
def plain(tmp_path_factory, device):
    def write(model, folder):
        if device != "cpu" and model in CPU_ONLY:
            pytest.skip("a GPU has no kernels for this geometry")
        family, *how = MODELS[model]
        return family.build_case(folder, *how, steered=False).model

    with Baselines(write, tmp_path_factory, device) as baselines:
        yield baselines


@pytest.mark.parametrize("way", as_parameters(WAYS))
def test_in_any_batch_chunk_and_layout(way, plain, serve):
    check_way(way, plain, serve, PROMPTS, STREAMED)


def page_values(config):
    """Of one page in each cache group."""
    kinds, row, key = config["layer_types"], config["head_dim"], config["index_head_dim"]
    if "compress_rates" not in config:
        keys_and_values = 2 * config["num_key_value_heads"] * row
        return PAGE_TOKENS * (len(kinds) * keys_and_values + kinds.count(m3.SPARSE) * key)
    values = len(kinds) * PAGE_TOKENS * row
    for kind, width, spans in (v4.INDEXED, row + key, 2), (v4.HEAVY, row, 1):
        pooled_rows = -(-PAGE_TOKENS // config["compress_rates"][kind])
        values += kinds.count(kind) * width * (2 * spans * PAGE_TOKENS + pooled_rows)
    return values


@pytest.mark.parametrize("way", as_parameters(CACHING_WAYS))
def test_from_a_warm_cache_and_after_preemption(way, plain, serve, device):
    pages = 18  # of the longest sequence
    cache = (pages + 2) * page_values(MODELS[way.model][1]) * (4 if device == "cpu" else 2)
    limits = ("--max-model-len", pages * PAGE_TOKENS, "--kv-cache-memory-bytes", cache)
    server = serve(*plain.words(way), *limits, "--max-num-seqs", 8)
    fields = SCORED | (REPETITIVE if way.speculative == "ngram" else HOT) | {"max_tokens": 32}

    # Both hits end inside a block, and inside a pool of more than 16 tokens.
    (alone,) = plain.answers(way.model, PROMPTS[:1], fields)
    check_prefix_hits(server, PROMPTS[0], 210, fields, alone)

    # Two fit at first, and no longer when they have grown to where they drop blocks and rows.
    prompts, fields = random_prompts([101, 102, 103]), fields | {"max_tokens": 180}
    assert answers(server, prompts, fields) == plain.answers(way.model, prompts, fields)
    assert server.metric("lockstep_preemptions_total") > 0
    if way.speculative != "off":
        check_drafts_went_both_ways(server)


EACH_FAMILY = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("m3", "v4")]


@pytest.mark.parametrize("model", EACH_FAMILY)
def test_output_scored_again_as_a_prompt(model, plain):
    check_output_scored_again(plain.server(model), PROMPTS[0])


@pytest.mark.parametrize("model", EACH_FAMILY)
def test_what_cannot_work_is_refused(model, plain, serve):
    for flag, value in ("--kv-cache-dtype", "fp8"), ("--speculative", "mtp"):
        assert value in refusal(serve, plain.path(model), flag, value).lower()
