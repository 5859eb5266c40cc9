"""MiniMax-M3 matches transformers, at contexts where its indexer drops most blocks."""

import math

import pytest
from decisions import (
    check_mistake_is_far,
    check_rounding_changes_no_decision,
    indexers_of,
    modules_named,
)
from expert_cases import as_stored
from minimax_models import (
    BLOCK,
    M3,
    ODD,
    PUBLISHED_HEADS,
    SELECTED,
    build_case,
    steered_prompt,
    with_vision,
)
from references import compare, judge, served_logprobs

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# A chunk in which selection begins, two that start inside a block, and then single tokens. Those
# stay in the last block, so their marks decide nothing.
PROMPT = steered_prompt(7 * BLOCK + 9)
FLAGS = ("--max-num-batched-tokens", 210, "--max-num-seqs", 2)

CASES = {
    "text": (M3, as_stored),
    "two-local-blocks": (M3 | {"index_local_blocks": 2, "index_topk_blocks": 4}, as_stored),
    "published-heads-with-vision": (M3 | PUBLISHED_HEADS, with_vision),
    "odd-with-vision": (M3 | ODD, with_vision),
}
CPU_ONLY = ["odd-with-vision"]


def check_mistakes_are_far(reference, ids, served):
    model = reference.model
    for indexer in indexers_of(model):
        check_mistake_is_far(reference, ids, served, [indexer], topk_blocks=len(ids))
    clamping = [each for each in model.modules() if hasattr(each, "swiglu_limit")]
    for name in ("mlp", "experts", "shared_experts"):
        modules = [each for each in modules_named(model, name) if each in clamping]
        check_mistake_is_far(reference, ids, served, modules, swiglu_limit=math.inf)


@pytest.fixture
def check(tmp_path, serve, device, record_property):
    def check_case(name, steered):
        case = build_case(tmp_path, *CASES[name], steered=steered)
        ids, served = served_logprobs(serve(case.model, *FLAGS), PROMPT)
        if steered:
            check_rounding_changes_no_decision(case.reference, ids, SELECTED * BLOCK, 1 / 40)
        within, report = judge(ids, served, case.reference, device)
        record_property("measured", report)
        assert within, report
        check_mistakes_are_far(case.reference, ids, served)

    return check_case


@pytest.mark.parametrize("name", CASES)
def test_it_matches_transformers(name, check, device):
    if device != "cpu" and name in CPU_ONLY:
        pytest.skip("a GPU has no kernels for this geometry")
    check(name, steered=device != "cpu")


def test_a_model_that_a_gpu_is_given_matches_too(check, device):
    if device != "cpu":
        pytest.skip("the test above has done so")
    check("text", steered=True)


@pytest.mark.spins
def test_fast_numerics_match_transformers_on_two_ranks(tmp_path, serve, device):
    case = build_case(tmp_path, *CASES["text"], steered=True)
    server = serve(case.model, *FLAGS, "--numerics", "fast", "--tensor-parallel-size", 2)
    within, report = compare(server, PROMPT, case.reference, device)
    assert within, report
