"""The benchmark of DeepSeek V4: its arithmetic, and a trial at a tiny size on the CPU."""

import json

import pytest
from benchmark_runs import run

from bench.card import Card
from bench.pooled import TARGETS
from bench.pooled_ceilings import PooledWork
from bench.pooled_shape import PooledShape
from bench.server import MODELS

CONFIG = json.loads((MODELS / "deepseek-v4-flash" / "config.json").read_text())
FLASH = PooledShape(CONFIG, 43)
# Every token takes both experts, so what a step reads does not depend on which streams share it.
TINY = CONFIG | {
    "vocab_size": 512,
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "head_dim": 128,
    "q_lora_rank": 64,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 16,
    "compress_ratios": [0, 4, 16, 4],
    "index_n_heads": 2,
    "index_topk": 16,
    "num_hash_layers": 1,
    "moe_intermediate_size": 256,
    "n_routed_experts": 2,
    "num_experts_per_tok": 2,
}


def test_every_row_is_filled(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    flags = ("--model", tmp_path, "--layers=3", f"--cache-bytes={64 << 20}")
    status, report = run("bench.pooled", tmp_path, *flags)
    assert (status, report["failures"], report["layers"]) == (0, {}, 3)
    rows = report["rows"]
    assert rows.keys() == TARGETS.keys()
    assert all(row["result"] > 0 for row in rows.values())
    assert "read 2.0 experts" in rows["streams"]["note"]
    # Of float32: a row and an index key for 4 tokens, a row for 16, and a little for the windows.
    growing = 4 * ((128 + 128) / 4 + 128 / 16) * 4 / 3 / 1e3
    assert growing < rows["cache"]["ours"] < 1.1 * growing


def test_flash_has_its_published_size():
    assert round(sum(each.values for _, each in FLASH.tensors()) / 1e9) == 284
    assert round(FLASH.bytes / 2**30) == 81


def test_a_smaller_card_gets_the_layers_that_fit():
    room = PooledShape(CONFIG, 30).bytes
    assert [FLASH.cut_to_fit(each).layers for each in (room - 1, room, 1e12)] == [29, 30, 43]
    with pytest.raises(ValueError, match="not one layer"):
        FLASH.cut_to_fit(1e9)


def test_the_ceilings_count_only_what_a_step_needs():
    card, work = Card("", bytes_per_second=4e12, flops_per_second=7e14), PooledWork(FLASH)
    expert = 43 * 2048 * 4096 // 256 * (66 + 66 + 84)
    q8_0 = 43 * 4096 * (1024 + 8192 + 512 + 8192 + 8192 + 3 * 2048) + 129_280 * 4096
    f16 = 4096 * (43 * (2 * 24 * 4 + 256) + 4 * 4 + 21 * 4 * (512 + 128) + 20 * 2 * 512)
    always = q8_0 // 32 * 34 + 2 * f16
    rows = 43 * 128 + 21 * 128 + 20 * 4
    assert work.decode_rate(card, 1, 512, 6) == 4e12 / (always + 6 * expert + rows * 1024)

    indexers = 2 * 21 * 64 * (128 * 1024 + 4096)
    assert work.weight_bytes(2052, 0) - work.weight_bytes(2051, 0) == indexers
    assert work.cache_values(4096) == (512 * (43 * 128 + 21 * 512 + 20 * 32), 128 * 21 * 1024)

    matrices = 2 * (q8_0 + f16 + 6 * 43 * 3 * 2048 * 4096)
    assert 0.9 < work.prefill_rate(card, 4096, 256) / (7e14 / matrices) < 1
