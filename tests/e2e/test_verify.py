"""`lockstep verify`: the same bits for any rank count and transport."""

import re
import subprocess

import pytest
import tiny_models
from latent_models import GLM
from minimax_models import M3
from server import lockstep_binary

CHECKS = 5

# Heads, KV heads and vocabulary divide by none of 2, 3 and 4.
AWKWARD = {
    "model_type": "qwen2",
    "hidden_size": 176,
    "head_dim": 64,
    "num_attention_heads": 25,
    "num_key_value_heads": 5,
}
# Here the ranks outnumber the KV heads, and the head is the embedding.
ONE_KV_HEAD = {
    **AWKWARD,
    "num_attention_heads": 7,
    "num_key_value_heads": 1,
    "tie_word_embeddings": True,
}
# Seven experts divide by none of 2, 3 and 4.
MIXTURE = {
    "model_type": "qwen3_moe",
    "head_dim": 64,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
}


@pytest.fixture(scope="module")
def awkward_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    tiny_models.write_checkpoint(folder, tiny_models.Recipe(AWKWARD))
    return folder


def verify(model, *flags):
    command = [lockstep_binary(), "verify", model, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def rows(result):
    """Each server's ranks, transport, numerics and chunk size, and then its checks."""
    return [line.split() for line in result.stdout.splitlines() if line[:1].isdigit()]


def assert_same_bits(result, servers, drafts=False):
    assert result.returncode == 0, result.stdout + result.stderr
    reference, *others = table = rows(result)
    assert [(row[0], row[1]) for row in table] == [(str(ranks), link) for ranks, link in servers]
    assert reference[4:] == ["reference", "-"] + ["same"] * (CHECKS - 2) + ["-"] * drafts
    for row in others:
        assert row[3] != reference[3]
        assert row[4:] == ["same"] * (CHECKS + drafts)


@pytest.mark.parametrize("transport", ["ucx", "nccl", "peer", "peer-bounce"])
def test_one_to_four_ranks_give_the_same_bits(awkward_model, device, transport):
    if device == "cpu" and transport != "ucx":
        pytest.skip(f"{transport} needs --device cuda")
    result = verify(awkward_model, "--device", device, "--transport", transport)
    assert_same_bits(result, [(1, "-"), (2, transport), (3, transport), (4, transport)])


def test_ranks_that_share_a_kv_head_and_make_up_their_weights(tmp_path, device):
    tiny_models.write_config(tmp_path, tiny_models.Recipe(ONE_KV_HEAD))
    result = verify(tmp_path, "--device", device, "--load-format", "dummy", "--ranks", "1,3")
    assert_same_bits(result, [(1, "-"), (3, "auto")])


@pytest.mark.parametrize(
    ("flags", "layouts"),
    [([], "2x1 3x1 4x1 2x2 1x3 2x4"), (["--layouts", "1x1,4x2"], "4x2")],
)
def test_experts_give_the_same_bits_in_every_layout(tmp_path, device, flags, layouts):
    tiny_models.write_config(tmp_path, tiny_models.Recipe(MIXTURE))
    result = verify(tmp_path, "--device", device, "--load-format", "dummy", *flags)
    assert_same_bits(result, [("1x1", "-")] + [(layout, "auto") for layout in layouts.split()])


def test_one_rank_is_still_compared_at_another_chunk_size(bare_model, device):
    result = verify(bare_model, "--device", device, "--load-format", "dummy", "--ranks", "1")
    assert_same_bits(result, [(1, "-"), (1, "-")])


def test_speculation_is_compared_with_a_reference_that_has_none(bare_model, device):
    flags = ["--load-format", "dummy", "--ranks", "1,2", "--speculative", "ngram"]
    result = verify(bare_model, "--device", device, *flags, "--num-speculative-tokens", "4")
    assert_same_bits(result, [(1, "-"), (2, "auto")], drafts=True)
    drafted, accepted = re.search(r"Of (\d+) drafts, (\d+) were accepted", result.stdout).groups()
    assert 0 < int(accepted) < int(drafted)


def test_a_latent_model_with_its_predictor(tmp_path, device):
    tiny_models.write_config(tmp_path, tiny_models.Recipe(GLM | {"num_nextn_predict_layers": 1}))
    flags = ["--load-format", "dummy", "--layouts", "1x1,1x2", "--speculative", "mtp"]
    result = verify(tmp_path, "--device", device, *flags)
    assert_same_bits(result, [("1x1", "-"), ("1x2", "auto")], drafts=True)


def test_a_prompt_outgrows_what_an_indexer_selects(tmp_path, device):
    config = M3 | {"index_topk_blocks": 6, "mlp_layer_types": ["dense"] * 3}
    tiny_models.write_config(tmp_path, tiny_models.Recipe(config))
    result = verify(tmp_path, "--device", device, "--load-format", "dummy", "--ranks", "1")
    assert_same_bits(result, [(1, "-"), (1, "-")])
    assert int(rows(result)[0][3]) == 640 + 6 * M3["index_block_size"]


def test_fast_is_within_tolerance(awkward_model, device, record_property):
    tolerance = 1e-4 if device == "cpu" else 0.25  # float32 against bf16
    flags = ["--numerics", "fast", "--ranks", "1,2,3", "--tolerance", str(tolerance)]
    result = verify(awkward_model, "--device", device, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    assert [row[2] for row in rows(result)] == ["exact", "fast", "fast", "fast"]
    gap = max(float(cell) for row in rows(result)[2:] for cell in row[4:] if cell != "same")
    assert 0 < gap <= tolerance
    record_property("measured", f"logprobs of fast are within {gap:.1e} of exact")


def test_a_difference_is_found_and_named(awkward_model, device):
    flags = ["--numerics", "fast", "--ranks", "2", "--tolerance", "0"]
    result = verify(awkward_model, "--device", device, *flags)
    assert result.returncode == 1
    assert "DIFFERS" in rows(result)[1]
    assert re.search(r"first difference: 2 ranks .* output position \d+: .* and was", result.stderr)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--ranks", "1,,2"], 2, "--ranks"),
        (["--transport", "ucx,pigeon"], 2, "pigeon"),
        (["--ranks", "1,5"], 1, "1 to 4 ranks"),
        (["--layouts", "2"], 2, "such as 2x4"),
        (["--layouts", "1x2"], 1, "has no experts"),
        ([], 1, "safetensors"),  # the server's own log says why it cannot start
    ],
)
def test_what_cannot_be_checked_is_an_error(bare_model, flags, status, words):
    result = verify(bare_model, "--device", "cpu", *flags)
    assert result.returncode == status
    assert words in result.stderr
    assert not rows(result)
