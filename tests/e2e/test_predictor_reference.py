"""The multi-token-prediction layer's guesses are those of a PyTorch reference.

No client sees a guess, so predictor_probe runs the scheduler and the model, and prints them.
"""

import json
import subprocess
from dataclasses import dataclass

import pytest
import torch
from expert_cases import as_stored
from format_cases import as_fp8, load
from latent_cases import BIASES, RAGGED, YARN
from latent_models import DEEPSEEK_V3, DEEPSEEK_V32, GLM
from predictor_models import build_predicting_case
from references import CPU_BOUND
from seeded_requests import PAGE_TOKENS, random_prompts
from server import REQUEST_SECONDS, lockstep_binary
from transformers.modeling_layers import MtpModel

pytestmark = pytest.mark.usefixtures("one_torch_thread")

CASES = {
    "v3": (DEEPSEEK_V3 | YARN | BIASES, as_stored),
    "v32-fp8": (DEEPSEEK_V32 | RAGGED, as_fp8, "block"),
    "glm-shared": (GLM | {"indexer_types": ["full", "shared"]}, as_stored),
}
ANSWER = 40
LONG, SHORT = random_prompts([150, PAGE_TOKENS + 2])
# The same first page, but not the same token after it, of which the page's last row is made.
FORKED = [*SHORT[:PAGE_TOKENS], SHORT[PAGE_TOKENS] + 1]


@dataclass(frozen=True)
class Asked:
    prompt: list
    temperature: float = 0


# Drafts are drawn with the noise of the tokens that they guess, so heat makes them right at times.
REQUESTS = {
    "greedy": Asked(LONG),
    "sampled from the cache": Asked(LONG, 2),
    "short": Asked(SHORT, 1),
    "forked": Asked(FORKED),
    "one token": Asked([7], 3),
}


def probe(model, device, chunk):
    lines = (
        " ".join(map(str, [ANSWER, asked.temperature, *asked.prompt]))
        for asked in REQUESTS.values()
    )
    program = lockstep_binary().with_name("predictor_probe")
    result = subprocess.run(
        [program, model, device, str(chunk)],
        input="\n".join(lines),
        capture_output=True,
        text=True,
        timeout=REQUEST_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    return dict(zip(REQUESTS, map(json.loads, result.stdout.splitlines()), strict=True))


GROUPED = [pytest.param(name, marks=pytest.mark.xdist_group(f"probed-{name}")) for name in CASES]


@pytest.fixture(scope="module", params=GROUPED)
def probed(request, tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("predictor")
    case, predictor = build_predicting_case(folder, *CASES[request.param], steered=device != "cpu")
    return case, predictor, probe(case.model, device, chunk=256)


def shortfalls(logits, noise, asked, picks):
    """How far each pick's logit is from that which would have made the reference pick it."""
    scores = logits[-ANSWER:] + asked.temperature * noise
    return scores.max(1).values - scores[range(ANSWER), picks]


def bounds(case, predictor, ids, device):
    """Of a shortfall in the model's picks and in the predictor's. On a GPU it is twice the most
    by which a GPU's roundings move the reference's gap between two tokens."""
    if device == "cpu":
        return CPU_BOUND, CPU_BOUND
    rounded = predictor.on_a_gpu(case.reference.fp8_weights).logits(ids)
    pairs = zip(predictor.logits(ids), rounded, strict=True)
    return [2 * (exact - rough).diff()[-ANSWER:].abs().max() for exact, rough in pairs]


@pytest.mark.parametrize("name", REQUESTS)
def test_its_guesses_match_the_reference(probed, name, device, record_property):
    case, predictor, answers = probed
    asked, answer = REQUESTS[name], answers[name]
    ids, noise = asked.prompt + answer["tokens"], torch.tensor(answer["noise"])
    own, guessed = predictor.logits(ids)
    own_bound, guess_bound = bounds(case, predictor, ids, device)
    assert shortfalls(own, noise[:-1], asked, answer["tokens"]).max() <= own_bound
    missed = shortfalls(guessed, noise[1:], asked, answer["proposals"])
    record_property("measured", f"{(missed == 0).sum()} of {ANSWER} guesses are the reference's")
    assert missed.max() <= guess_bound
    assert (missed == 0).sum() > ANSWER / 2


def test_drafts_were_kept_and_dropped_and_pages_reused(probed):
    *_, answers = probed
    drafted, accepted = (sum(a[key] for a in answers.values()) for key in ("drafted", "accepted"))
    assert 5 <= accepted <= drafted - 5
    assert answers["sampled from the cache"]["cached"] >= len(LONG) - 2 * PAGE_TOKENS


def test_a_row_from_the_other_branch_of_the_fork_would_show(probed, device):
    if device != "cpu":
        pytest.skip("one row is within a GPU's rounding")
    _, predictor, answers = probed
    answer = answers["forked"]
    ids = FORKED + answer["tokens"]
    stale = predictor.logits(ids, successors=SHORT[1 : PAGE_TOKENS + 1] + answer["tokens"])[1]
    assert shortfalls(stale, 0, REQUESTS["forked"], answer["proposals"]).max() > 10 * CPU_BOUND


@pytest.mark.parametrize("chunk", [2, 13])
def test_chunks_change_no_guess(probed, device, chunk):
    case, _, whole = probed
    for name, answer in probe(case.model, device, chunk).items():
        assert answer["tokens"] == whole[name]["tokens"], name
        assert answer["proposals"] == whole[name]["proposals"], name


def test_the_reference_agrees_with_the_drafter_that_transformers_has_for_deepseek_v3(tmp_path):
    _, predictor = build_predicting_case(tmp_path, *CASES["v3"], steered=False)
    model, ids = load(tmp_path), torch.tensor([SHORT])
    model._keys_to_ignore_on_load_unexpected = [r"model\.layers\.2\."]  # where it looks
    positions = torch.arange(1, len(SHORT))[None]
    with torch.no_grad():
        hidden = model.model(ids[:, :-1]).last_hidden_state
        drafter = MtpModel.from_pretrained(model)
        _, logits, _ = drafter(ids[:, 1:], hidden, torch.ones_like(positions), positions, None)
    assert (logits[0, 0] - predictor.logits(SHORT)[1][-1]).abs().max() <= CPU_BOUND
