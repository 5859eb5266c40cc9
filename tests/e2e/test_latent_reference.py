"""Latent and sparse attention match transformers, at several times the positions they select."""

import random

import pytest
import tiny_models
from decisions import check_mistake_is_far, check_rounding_changes_no_decision, indexers_of
from latent_cases import CASES, CPU_ONLY, build_case
from latent_models import SELECTED
from references import compare, judge, served_logprobs

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# A chunk in which selection begins, one that selects from the first, and then single tokens.
PROMPT = random.Random(0).choices(range(tiny_models.VOCAB_SIZE), k=230)
FLAGS = ("--max-num-batched-tokens", 200, "--max-num-seqs", 2)


@pytest.fixture
def check(tmp_path, serve, device, record_property):
    def check_case(name, steered):
        case = build_case(tmp_path, *CASES[name], steered=steered)
        server = serve(case.model, *case.flags, *FLAGS)
        ids, served = served_logprobs(server, PROMPT)
        if steered:
            check_rounding_changes_no_decision(case.reference, ids, SELECTED, different=1 / 3)
        within, report = judge(ids, served, case.reference, device)
        record_property("measured", report)
        assert within, report
        for indexer in indexers_of(case.reference.model):
            check_mistake_is_far(case.reference, ids, served, [indexer], index_topk=len(ids))

    return check_case


@pytest.mark.parametrize("name", CASES)
def test_it_matches_transformers(name, check, device):
    if device != "cpu" and name in CPU_ONLY:
        pytest.skip("a GPU has no kernels for this geometry")
    check(name, steered=device != "cpu")


@pytest.mark.parametrize("name", ["v32-yarn-biases", "v32-fp8-block-ragged"])
def test_the_models_that_a_gpu_is_given_match_too(name, check, device):
    if device != "cpu":
        pytest.skip("the test above has done so")
    check(name, steered=True)


@pytest.mark.spins
def test_fast_numerics_match_transformers_on_several_ranks(tmp_path, serve, device):
    case = build_case(tmp_path, *CASES["v32-yarn-biases"], steered=True)
    flags = ("--numerics", "fast", "--tensor-parallel-size", 3)
    within, report = compare(serve(case.model, *FLAGS, *flags), PROMPT, case.reference, device)
    assert within, report
