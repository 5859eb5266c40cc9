"""Mixtures of experts match transformers, from every kind of file."""

import random
from collections import Counter

import pytest
import tiny_models
from expert_cases import CASES, make_case
from expert_counters import await_tokens
from expert_models import choices_in
from references import compare, judge, served_logprobs

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# A chunk with many rows for each expert, one with few, and then single tokens.
PROMPT = random.Random(0).choices(range(tiny_models.VOCAB_SIZE), k=210)
FLAGS = ("--max-num-batched-tokens", 200, "--max-num-seqs", 2)
COUNTED = ("qwen3-moe-dense-between", "mixtral", "dots1")  # counters lag, so not all wait for them


@pytest.mark.parametrize("name", CASES)
def test_it_matches_transformers(name, tmp_path, serve, device, record_property):
    case = make_case(name, tmp_path)
    server, reference = serve(case.model, *case.flags, *FLAGS), case.reference
    ids, served = served_logprobs(server, PROMPT)

    choices = choices_in(reference.model, lambda: reference.exact(ids))
    loads = Counter((i, e) for i, tokens in choices.items() for chosen in tokens for e in chosen)
    assert len(loads) > 0.8 * len(choices) * reference.model.config.num_local_experts
    if device != "cpu":
        rounded = choices_in(reference.model, lambda: reference.rounded(ids, device))
        assert rounded == choices, "a changed choice would widen the tolerance"

    within, report = judge(ids, served, reference, device)
    record_property("measured", report)
    assert within, report
    if name in COUNTED:
        assert await_tokens(server, loads.total()) == loads
    if "ragged" not in name and (device == "cpu" or "f32" not in name):
        held = server.weight_bytes() / case.weight_bytes
        assert 0.99 < held < 1.12, "the weights are not held in their format"


@pytest.mark.parametrize("name", ["qwen3-moe", "dots1"])
def test_a_wholly_random_router_matches_transformers(name, tmp_path, serve, device):
    if device != "cpu":
        pytest.skip("bf16 breaks near ties either way")
    case = make_case(name, tmp_path, steer=None)
    within, report = compare(serve(case.model, *FLAGS), PROMPT, case.reference, device)
    assert within, report


@pytest.mark.spins
@pytest.mark.parametrize("expert", [1, 4])
def test_fast_numerics_match_transformers_on_several_ranks(expert, tmp_path, serve, device):
    """Attention and the dense layer are then split by inputs, and the shared experts are not."""
    case = make_case("dots1", tmp_path)
    flags = ("--numerics", "fast", "--tensor-parallel-size", 2, "--expert-parallel-size", expert)
    within, report = compare(serve(case.model, *FLAGS, *flags), PROMPT, case.reference, device)
    assert within, report
