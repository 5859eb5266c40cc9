"""Mamba-3's config and tensors are read as the mamba_ssm library means them."""

import pytest
import torch
from checkpoint_probe import error_of, facts_of, probe, spec_of, tensors_of, write_json
from mamba_folders import EMBEDDING, HEAD, MIMO, as_loaded, state_dict, write_config
from safetensors.torch import save_file

MIXER = "backbone.layers.1.mixer."


def save(folder, tensors):
    save_file({name: each.clone() for name, each in tensors.items()}, folder / "model.safetensors")


def test_the_defaults_are_those_of_the_library(tmp_path):
    write_json(tmp_path / "config.json", {"ssm_cfg": {"layer": "Mamba3"}})
    spec = spec_of(tmp_path)
    assert spec["recurrent"] == {
        "groups": 1,
        "state": 128,
        "rank": 1,
        "angles": 32,
        "chunk": 64,
        "mimo": False,
        "a_floor": 1e-4,
    }
    assert (spec["heads"], spec["head_dim"], len(spec["windows"])) == (80, 64, 64)
    assert (spec["tied"], spec["norm_epsilon"], spec["max_positions"]) == (True, 1e-5, 2**20)
    assert spec["shapes"]["model.embed_tokens.weight"] == [50280, 2560]
    assert spec["eos_ids"] == []
    assert not [name for name in spec["shapes"] if "mlp" in name or "norm2" in name]


@pytest.mark.parametrize(
    ("ssm", "expected"),
    [
        ({"is_mimo": True}, {"rank": 4, "mimo": True}),
        ({"is_mimo": True, "mimo_rank": 1}, {"rank": 1, "mimo": True}),
        ({"mimo_rank": 16}, {"rank": 1, "mimo": False}),
        ({"d_state": 70}, {"angles": 17}),
        ({"rope_fraction": 1.0}, {"angles": 4}),
        ({"chunk_size": 12, "A_floor": 0.5, "dt_min": 1}, {"chunk": 12, "a_floor": 0.5}),
    ],
)
def test_the_mixers_keys(tmp_path, ssm, expected):
    write_config(tmp_path, ssm)
    assert spec_of(tmp_path)["recurrent"].items() >= expected.items()


def test_a_generation_config_may_name_the_end(tmp_path):
    write_config(tmp_path)
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [3, 99]})
    assert spec_of(tmp_path)["eos_ids"] == [3]


@pytest.mark.parametrize(
    ("ssm", "changes", "message"),
    [
        ({"layer": "Mamba2"}, {}, "ssm_cfg.layer is 'Mamba2'; only Mamba3"),
        ({}, {"ssm_cfg": {}}, "ssm_cfg.layer is missing, which means Mamba1"),
        ({}, {"ssm_cfg": 3}, "ssm_cfg must be an object"),
        ({}, {"model_type": "mamba2"}, "model_type is 'mamba2'"),
        ({}, {"attn_layer_idx": [1]}, "attn_layer_idx is set"),
        ({}, {"rms_norm": False}, "LayerNorm"),
        *[(MIMO | {"mimo_rank": n}, {}, f"mimo_rank is {n}; only") for n in (0, 3, 16, 32, 64)],
        ({"ngroups": 4}, {}, "ngroups is 4, which does not divide the 6 heads"),
        ({"headdim": 5}, {}, "headdim is 5; it must divide"),
        ({"expand": 0}, {}, "which is 0, into 1 to 1024 heads"),
        ({"expand": 2**20}, {"d_model": 2**20}, "into 1 to 1024 heads"),
        ({"d_state": 9}, {}, "d_state is 9, which is odd"),
        ({"d_state": 2**20}, {}, "d_state must be"),
        ({"rope_fraction": 0.1}, {}, "rotates no pair"),
        ({"chunk_size": 512}, {}, "chunk_size must be"),
        ({}, {"n_layer": 10**9}, "n_layer must be"),
        ({}, {"vocab_size": 2**22, "pad_vocab_size_multiple": 3}, "with its padding"),
        ({}, {"quantization_config": {"quant_method": "awq"}}, "awq"),
    ],
)
def test_what_is_not_served_is_named(tmp_path, ssm, changes, message):
    write_config(tmp_path, ssm, **changes)
    assert message in error_of(probe("spec", tmp_path))


@pytest.mark.parametrize("mimo", [False, True])
def test_every_byte_is_read(tmp_path, mimo):
    write_config(tmp_path, MIMO if mimo else {}, d_intermediate=20 if mimo else 0)
    tensors = state_dict(mimo, mlp=mimo)
    save(tmp_path, tensors)
    assert tensors_of(tmp_path, "weights") == as_loaded(tensors)


def test_a_tied_head_may_be_absent_alone_or_different(tmp_path):
    write_config(tmp_path)
    tensors = state_dict()
    for absent in HEAD, EMBEDDING:
        save(tmp_path, {name: tensors[name] for name in tensors if name != absent})
        assert tensors_of(tmp_path, "weights") == as_loaded(tensors)
    tensors[HEAD] = tensors[HEAD] + 1
    save(tmp_path, tensors)
    assert tensors_of(tmp_path, "weights") == as_loaded(tensors, tied=False)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (MIXER + "B_bias", torch.ones(2, 6, 8), "[2, 6, 8], but config.json implies [6, 2, 8]"),
        (EMBEDDING, torch.ones(13, 12), "[13, 12], but config.json implies [16, 12]"),
        ("backbone.layers.0.mlp.fc1.weight", torch.ones(40, 12), "implies [256, 12]"),
        (MIXER + "conv1d.weight", torch.ones(2), "does not use"),
        (MIXER + "D", torch.ones(6).to(torch.float8_e4m3fn), "only a matrix may be"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, name, tensor, message):
    write_config(tmp_path)
    save(tmp_path, state_dict() | {name: tensor})
    error = error_of(probe("weights", tmp_path))
    assert name in error and message in error


def test_the_fingerprint_covers_what_no_tensor_shows(tmp_path):
    save(tmp_path, state_dict())
    fingerprints = set()
    for change in {}, {"chunk_size": 16}, {"A_floor": 0.1}:
        write_config(tmp_path, MIMO | change)
        fingerprints.add(facts_of(tmp_path)["fingerprint"])
    assert len(fingerprints) == 3
