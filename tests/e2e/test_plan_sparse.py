"""`lockstep plan` for MiniMax-M3 and DeepSeek V4, against arithmetic and against real workers."""

import re

import pytest
import tiny_models
from server import Server
from test_plan import MODELS, plan, run_plan, scratch_of_a_worker

MINIMAX, FLASH = MODELS / "minimax-m3", MODELS / "deepseek-v4-flash"
SIZES = {
    "vocab_size": 400,
    "hidden_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "head_dim": 32,
    "index_head_dim": 32,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "intermediate_size": 96,
    "max_position_embeddings": 16384,
}
KEY_BLOCKS = SIZES | {
    "model_type": "minimax_m3_vl_text",
    "num_key_value_heads": 2,
    "index_n_heads": 2,
    "partial_rotary_factor": 0.5,
    "dense_intermediate_size": 192,
    "shared_intermediate_size": 96,
    "moe_layer_freq": [0, 1, 1],
    "layer_types": ["full_attention", "minimax_m3_sparse", "minimax_m3_sparse"],
}
POOLED = SIZES | {
    "model_type": "deepseek_v4",
    "num_key_value_heads": 1,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 32,
    "o_groups": 3,
    "o_lora_rank": 32,
    "index_n_heads": 16,
    "compress_ratios": [0, 4, 128],
    "num_hash_layers": 1,
}


def folder_with(folder, config):
    tiny_models.write_config(folder, tiny_models.Recipe(config))
    return folder


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (KEY_BLOCKS, "--tensor-parallel-size 3"),
        (POOLED, "--tensor-parallel-size 2 --quantization q8_0"),
        (POOLED, "--tensor-parallel-size 2 --numerics fast"),
    ],
)
def test_workers_hold_the_planned_weights(tmp_path, config, flags):
    flags += " --kv-cache-memory-bytes 32M"
    (replica,) = plan(folder_with(tmp_path, config), f"{flags} --hardware 3xcpu:64G")["replicas"]
    with Server(tmp_path, *flags.split(), "--load-format", "dummy") as server:
        workers = sorted(server.status()["workers"], key=lambda worker: worker["rank"])
    held = [int(worker["weight_bytes"]) for worker in workers]
    assert held == [rank["weight_bytes"] for rank in replica["ranks"]]


@pytest.mark.parametrize("config", [KEY_BLOCKS, POOLED])
def test_a_worker_takes_the_planned_scratch(tmp_path, config):
    flags = "--max-model-len 16K"
    (replica,) = plan(folder_with(tmp_path, config), f"{flags} --hardware cpu:64G")["replicas"]
    taken = scratch_of_a_worker(tmp_path, flags, too_small="1M")
    assert replica["ranks"][0]["scratch_bytes"] == pytest.approx(taken, rel=0.01)


def test_minimax_m3_fits_eight_gpus_and_reads_only_chosen_blocks():
    flags = "--hardware 8xH200 --tensor-parallel-size 4 --expert-parallel-size 8"
    (replica,) = plan(MINIMAX, flags)["replicas"]
    ranks = replica["ranks"]
    assert sum(rank["expert_bytes"] for rank in ranks) == 57 * 128 * 3 * 6144 * 3072 * 2
    assert ranks[0]["token_bytes"] == (60 * 2 + 57) * 128 * 2
    assert (replica["key_blocks"]["layers"], len(replica["attention"])) == (57, 1)
    short, *_, long = replica["modelled"]["steps"]
    # Three layers read more keys and values, and the others only their index keys.
    added = (3 * 2 * (65536 - 2048) + 57 * 65536) * 128 * 2
    assert long["exact"]["compute_ms"] - short["exact"]["compute_ms"] == pytest.approx(
        added / (3.15e9 * 4.8 / 3.35), rel=0.01
    )


def test_deepseek_v4_flash_caches_under_ten_kilobytes_a_token():
    flags = "--hardware 2xH200 --tensor-parallel-size 2 --expert-parallel-size 2"
    (replica,) = plan(FLASH, flags)["replicas"]
    rank = replica["ranks"][0]
    assert rank["expert_bytes"] == 43 * 128 * 3 * 4096 * 2048 * 17 // 32
    # A page of 16 tokens has four rows and index keys at 4:1, and room for one row at 128:1.
    assert rank["token_bytes"] == (21 * 4 * (512 + 128) + 20 * 512) * 2 // 16 < 10_000
    most = rank["kv_cache_bytes"] // rank["token_bytes"]
    assert most / 2 < replica["kv_cache_tokens"] < most
    kinds = [(kind["layers"], kind["rate"], kind["rows"]) for kind in replica["pooled_attention"]]
    assert kinds == [(2, 0, 128), (21, 4, 128 + 512), (20, 128, 128 + 2**20 // 128)]


def test_only_the_low_rank_rows_of_deepseek_v4_are_gathered():
    (replica,) = plan(FLASH, "--hardware 8xH100 --tensor-parallel-size 8")["replicas"]
    attention, shared, routed = 8 * 1024 + 4096, 2048 + 4096, 6 * 2048 + 4096
    gathered = 43 * (attention + shared + routed) * 2 * 7 // 8
    assert replica["traffic"]["exact"]["bytes_per_token"] == gathered


@pytest.mark.parametrize(
    ("model", "line"),
    [
        (MINIMAX, "16 blocks of 128 +8 +1 +whole lists +lists in 8 pieces"),
        (FLASH, "21 layers, 4:1 +640 "),
    ],
)
def test_tables_show_each_kind_of_attention(model, line):
    result = run_plan(model, "--hardware 8xH200 --tensor-parallel-size 8")
    assert result.returncode == 0, result.stderr
    assert re.search(f"^{line}", result.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (FLASH, "--tensor-parallel-size 16", "8 output groups (o_groups) splits over 1 to 8"),
        (FLASH, "--kv-cache-dtype fp8", "not implemented for pooled attention"),
        (FLASH, "--speculative mtp", "this deepseek_v4 model has none that can be served"),
        (MINIMAX, "--kv-cache-dtype fp8", "not implemented for block-sparse attention"),
        (MINIMAX, "--speculative mtp", "this minimax_m3_vl model has none that can be served"),
        (MINIMAX, "", "would fit"),
    ],
)
def test_refusals_name_their_cause(model, flags, words):
    result = run_plan(model, f"--hardware 2x8xH200 {flags}")
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (KEY_BLOCKS | {"index_block_size": 5}, "a key block must be a multiple of 16"),
        (
            KEY_BLOCKS | {"partial_rotary_factor": 0.2, "layer_types": ["full_attention"] * 3},
            "the rotated part of a head must be a multiple of 4, not 6",
        ),
        (POOLED | {"hc_mult": 16}, "there are 16 residual streams"),
    ],
)
def test_a_shape_with_no_kernel_is_refused(tmp_path, config, words):
    folder = folder_with(tmp_path, config | {"intermediate_size": 128})
    result = run_plan(folder, "--hardware H100")
    assert result.returncode == 1
    assert words in result.stderr
