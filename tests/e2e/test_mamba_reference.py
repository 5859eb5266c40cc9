"""Mamba-3 matches a PyTorch model that shares no code with it, on prompts and on what follows."""

import copy
import random

import pytest
import tiny_models
import torch
from mamba_models import DECAYS, SAFETENSORS, MambaRecipe, mimo, write_mamba
from mamba_reference import MambaReference, round_up
from references import CPU_BOUND, GENERATED, compare, judge, served_logprobs
from tokenizers import Tokenizer

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# Two steps of whole chunks and a ragged end, at every chunk size. Padded ids are tokens too.
PADDED = round_up(tiny_models.VOCAB_SIZE, 16)
PROMPT = random.Random(0).choices(range(PADDED), k=148) + [PADDED - 1]
BUDGET = ("--max-num-batched-tokens", 70, "--max-num-seqs", 2)

NORMED = {"is_outproj_norm": True, "rope_fraction": 1.0}
RECIPES = {
    "siso-defaults": MambaRecipe({}),
    "siso-groups-norm-no-mlp": MambaRecipe(
        NORMED | {"headdim": 48, "d_state": 72, "ngroups": 3, "chunk_size": 12},
        width=144,
        mlp=0,
        tied=False,
        dtype=torch.float32,
        file=SAFETENSORS,
    ),
    "mimo4": MambaRecipe(mimo(4, chunk_size=16)),
    "mimo8-groups-norm": MambaRecipe(
        mimo(8, expand=1, headdim=16, d_state=64, ngroups=2, chunk_size=32) | NORMED,
        tied=False,
        dtype=torch.float32,
    ),
    "mimo2-softplus-floor": MambaRecipe(
        mimo(2, headdim=32, d_state=72, chunk_size=12, A_floor=0.2),
        file=SAFETENSORS,
        decay="softplus",
    ),
    "mimo1": MambaRecipe(mimo(1, headdim=128, d_state=64, chunk_size=8), mlp=0),
}


@pytest.fixture
def serve_recipe(tmp_path, bare_model, serve):
    def server_and_reference(recipe, *flags):
        reference = write_mamba(tmp_path, recipe)
        flags += ("--tokenizer", bare_model, *BUDGET)
        flags += ("--mamba-decay", recipe.decay) * (recipe.decay != "heavy-tail")
        return serve(tmp_path, *flags), reference

    return server_and_reference


def with_mixers(reference, **changes):
    model = copy.deepcopy(reference.model)
    for mixer in model.mixers():
        vars(mixer).update(changes)
    return MambaReference(model)


def check_mistakes_are_far(recipe, reference, ids, served):
    (other_decay,) = (decay for name, decay in DECAYS.items() if name != recipe.decay)
    error = (served - reference.exact(ids)).abs().mean()
    for mistake in ({"decay": other_decay}, {"pairs_halves": not recipe.sizes.is_mimo}):
        wrong = (served - with_mixers(reference, **mistake).exact(ids)).abs().mean()
        assert wrong > max(2 * error, 0.02), mistake


@pytest.mark.parametrize("name", RECIPES)
def test_it_matches_pytorch(name, serve_recipe, device, record_property):
    server, reference = serve_recipe(RECIPES[name])
    ids, served = served_logprobs(server, PROMPT)
    within, report = judge(ids, served, reference, device)
    record_property("measured", report)
    assert within, report
    check_mistakes_are_far(RECIPES[name], reference, ids, served)


@pytest.mark.spins
def test_text_with_fast_numerics_on_several_ranks(serve_recipe, bare_model, device):
    flags = ("--numerics", "fast", "--tensor-parallel-size", 3)
    server, reference = serve_recipe(RECIPES["mimo8-groups-norm"], *flags)
    text = "The ferry leaves the harbour at seven"
    ids = Tokenizer.from_file(str(bare_model / "tokenizer.json")).encode(text).ids
    fields = {"max_tokens": 4, "seed": 1, "logprobs": 1}
    by_text, by_ids = (server.complete(prompt, **fields)["choices"] for prompt in (text, ids))
    assert by_text[0]["logprobs"]["token_logprobs"] == by_ids[0]["logprobs"]["token_logprobs"]
    within, report = compare(server, PROMPT, reference, device)
    assert within, report


def test_the_weights_would_show_a_lost_state_or_a_misread_tensor(tmp_path):
    reference = write_mamba(tmp_path, RECIPES["mimo8-groups-norm"])
    exact = reference.exact(PROMPT)
    forgetful = reference.exact(PROMPT[-64 - GENERATED :])
    assert (forgetful - exact[:, -forgetful.shape[1] :])[:, 64:].abs().max() > 20 * CPU_BOUND

    short = PROMPT[:24]
    for name, weight in reference.model.backbone.layers[1].named_parameters():
        weight.copy_(weight.flip(0))
        assert (reference.exact(short) - exact[:, : len(short) - 1]).abs().max() > 20 * CPU_BOUND, (
            name
        )
        weight.copy_(weight.flip(0))
