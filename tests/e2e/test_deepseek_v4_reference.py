"""DeepSeek V4 matches transformers from every kind of file, well past its window and at several
times the pooled rows that it selects."""

import math
import random

import pytest
import tiny_models
from decisions import (
    check_mistake_is_far,
    check_rounding_changes_no_decision,
    indexers_of,
    modules_named,
)
from deepseek_v4_files import as_ds4_gguf, as_official, as_transformers_saves
from deepseek_v4_models import ODD, OFFICIAL, PUBLISHED_ROWS, SELECTED, V4, build_case
from references import compare, judge, served_logprobs

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# A chunk in which selection begins, one that starts inside a pool of each kind, and then single
# tokens, which complete one of each.
PROMPT = random.Random(0).choices(range(tiny_models.VOCAB_SIZE), k=249)
FLAGS = ("--max-num-batched-tokens", 203, "--max-num-seqs", 2)

# A config, then the function that makes the case and its arguments.
CASES = {
    "bf16": (V4, as_transformers_saves),
    "official-fp8-fp4": (V4 | OFFICIAL, as_official),
    "gguf-mxfp4": (V4 | OFFICIAL, as_ds4_gguf, range(3)),
    "gguf-2-bit-published-rows": (V4 | PUBLISHED_ROWS, as_ds4_gguf),
    "odd": (V4 | ODD, as_transformers_saves),
}
CPU_ONLY = ["odd"]


def check_mistakes_are_far(reference, ids, served):
    model = reference.model
    for indexer in indexers_of(model):
        check_mistake_is_far(reference, ids, served, [indexer], index_topk=len(ids))
    check_mistake_is_far(reference, ids, served, [model.config], sliding_window=len(ids))
    for name in ("experts", "shared_experts"):
        check_mistake_is_far(reference, ids, served, modules_named(model, name), limit=math.inf)


@pytest.fixture
def check(tmp_path, serve, device, record_property):
    def check_case(name, steered):
        case = build_case(tmp_path, *CASES[name], steered=steered)
        server = serve(case.model, *FLAGS)
        ids, served = served_logprobs(server, PROMPT)
        if steered:
            check_rounding_changes_no_decision(case.reference, ids, 4 * SELECTED, 1 / 10)
        within, report = judge(ids, served, case.reference, device)
        record_property("measured", report)
        assert within, report
        if device == "cpu" or not case.reference.fp8_weights:  # FP8 inputs alone move it as far
            check_mistakes_are_far(case.reference, ids, served)
        # Experts of even eight bits would add over a third.
        held = server.weight_bytes() / case.weight_bytes
        assert name in CPU_ONLY or 0.9 < held < 1.25, "the weights are not held in their format"

    return check_case


@pytest.mark.parametrize("name", CASES)
def test_it_matches_transformers(name, check, device):
    if device != "cpu" and name in CPU_ONLY:
        pytest.skip("a GPU has no kernels for this geometry")
    check(name, steered=device != "cpu")


def test_a_model_that_a_gpu_is_given_matches_too(check, device):
    if device != "cpu":
        pytest.skip("the test above has done so")
    check("official-fp8-fp4", steered=True)


@pytest.mark.spins
@pytest.mark.parametrize("name", ["official-fp8-fp4", "gguf-mxfp4"])
def test_fast_numerics_match_transformers_on_two_ranks(name, tmp_path, serve, device):
    case = build_case(tmp_path, *CASES[name], steered=True)
    server = serve(case.model, *FLAGS, "--numerics", "fast", "--tensor-parallel-size", 2)
    within, report = compare(server, PROMPT, case.reference, device)
    assert within, report
