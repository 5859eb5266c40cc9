"""`lockstep plan`, against arithmetic done here and against real workers."""

import json
import math
import re
import subprocess
from pathlib import Path

import pytest
import tiny_models
from server import Server, lockstep_binary

MODELS = Path(__file__).parents[2] / "bench" / "models"
LLAMA_8B, LLAMA_70B = MODELS / "llama-3.1-8b", MODELS / "llama-3.1-70b"
QWEN_30B = MODELS / "qwen3-30b-a3b"
GLM_5 = MODELS / "glm-5"

# A dense layer, and then two with 64 routed experts and a shared one.
MIXTURE = {
    "model_type": "dots1",
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "n_routed_experts": 64,
    "n_shared_experts": 1,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 64,
}
# Only the first layer, the last and the predictor have an indexer.
LATENT = MIXTURE | {
    "model_type": "glm_moe_dsa",
    "vocab_size": 400,  # whole tiles of rows
    "n_group": 1,
    "topk_group": 1,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
    "index_n_heads": 4,
    "index_head_dim": 32,
    "index_topk_pattern": "FSF",
    "num_nextn_predict_layers": 1,
    "attention_bias": True,
}


def run_plan(model, flags):
    command = [lockstep_binary(), "plan", model, *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def scratch_of_a_worker(model, flags, too_small):
    """In bytes, from the breakdown that a worker gives when its cache is too small."""
    flags += f" --load-format dummy --device cpu --kv-cache-memory-bytes {too_small}"
    flags += " --port 0 --grpc-port 0 --cluster-port 0"
    command = [lockstep_binary(), "serve", model, *flags.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return float(re.search(r"and scratch (\S+) MiB", result.stderr)[1]) * 2**20


def plan(model, flags):
    result = run_plan(model, f"{flags} --json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_one_rank_holds_the_published_parameters():
    (replica,) = plan(LLAMA_70B, "--hardware H200:200G")["replicas"]
    norms = 161 * 8192  # held as float32
    assert replica["ranks"][0]["weight_bytes"] == 2 * (70_553_706_496 + norms)
    assert replica["traffic"]["exact"]["exchanges_per_step"] == 0


@pytest.mark.parametrize(
    ("recipe", "numerics"), [("llama-biases", "exact"), ("qwen3-yarn", "fast")]
)
def test_workers_load_the_weights_that_were_planned(tmp_path, recipe, numerics):
    tiny_models.write_config(tmp_path, tiny_models.RECIPES[recipe])
    flags = f"--tensor-parallel-size 3 --numerics {numerics}"
    (replica,) = plan(tmp_path, f"{flags} --hardware 3xcpu:64G")["replicas"]
    with Server(tmp_path, *flags.split(), "--load-format", "dummy") as server:
        lines = re.findall(r"loaded (\S+) KiB .* as rank (\d)", server.log())
    loaded = {int(rank): size for size, rank in lines}
    assert loaded == {i: f"{r['weight_bytes'] / 1024:.2f}" for i, r in enumerate(replica["ranks"])}


@pytest.mark.parametrize(("quantization", "value_bytes"), [("none", 2), ("q8_0", 34 / 32)])
@pytest.mark.parametrize(("tensor", "expert"), [(1, 1), (2, 2), (1, 3), (2, 4), (2, 1)])
def test_workers_hold_their_planned_share_of_the_experts(
    tmp_path, tensor, expert, quantization, value_bytes
):
    tiny_models.write_config(tmp_path, tiny_models.Recipe(MIXTURE))
    flags = f"--tensor-parallel-size {tensor} --expert-parallel-size {expert}"
    flags += f" --quantization {quantization}"
    (replica,) = plan(tmp_path, f"{flags} --hardware 4xcpu:64G")["replicas"]
    with Server(tmp_path, *flags.split(), "--load-format", "dummy") as server:
        workers = sorted(server.status()["workers"], key=lambda worker: worker["rank"])
    assert len(workers) == max(tensor, expert)
    share = 2 * 64 * 3 * 128 * 64 * value_bytes / len(workers)
    for planned, worker in zip(replica["ranks"], workers, strict=True):
        held = int(worker["weight_bytes"])
        assert planned["weight_bytes"] == pytest.approx(held, rel=0.05)
        assert planned["expert_bytes"] == pytest.approx(share, rel=0.05)
        others = planned["weight_bytes"] - planned["expert_bytes"]
        assert held - others == pytest.approx(share, rel=0.05)
        assert worker["attention_group"] == planned["attention_group"]
        assert worker["experts"] == {key: planned["experts"][key] for key in ("first", "count")}


@pytest.mark.parametrize(
    ("changes", "flags", "cached"),
    [
        ({}, "--quantization q8_0 --speculative mtp", 4 * 80 + 3 * 32),
        ({"model_type": "deepseek_v3", "q_lora_rank": None}, "--numerics fast", 3 * 80),
    ],
)
def test_workers_hold_what_was_planned_of_latent_attention(tmp_path, changes, flags, cached):
    tiny_models.write_config(tmp_path, tiny_models.Recipe(LATENT | changes))
    flags += " --tensor-parallel-size 3 --kv-cache-memory-bytes 8M"
    (replica,) = plan(tmp_path, f"{flags} --hardware 3xcpu:64G")["replicas"]
    with Server(tmp_path, *flags.split(), "--load-format", "dummy") as server:
        workers = sorted(server.status()["workers"], key=lambda worker: worker["rank"])
    held = [int(worker["weight_bytes"]) for worker in workers]
    assert held == [rank["weight_bytes"] for rank in replica["ranks"]]
    assert replica["kv_cache_tokens"] == replica["ranks"][0]["kv_cache_bytes"] // (4 * cached)


def test_a_worker_takes_the_planned_scratch_for_a_long_context(tmp_path):
    tiny_models.write_config(
        tmp_path, tiny_models.Recipe(LATENT | {"max_position_embeddings": 2**17})
    )
    flags = "--max-model-len 128K --speculative mtp"
    (replica,) = plan(tmp_path, f"{flags} --hardware cpu:64G")["replicas"]
    taken = scratch_of_a_worker(tmp_path, flags, too_small="1M")
    assert replica["ranks"][0]["scratch_bytes"] == pytest.approx(taken, rel=0.01)


@pytest.mark.parametrize(
    ("card", "tensor", "expert"), [("H100", 16, 1), ("H100", 8, 16), ("H200", 1, 16)]
)
def test_glm_5_fits_sixteen_gpus_with_a_long_context(card, tensor, expert):
    flags = f"--hardware 2x8x{card} --tensor-parallel-size {tensor} --expert-parallel-size {expert}"
    report = plan(GLM_5, f"{flags} --max-model-len 128K --speculative mtp")
    (replica,) = report["replicas"]
    ranks = replica["ranks"]
    assert (len(ranks), report["spares"], replica["max_model_len"]) == (16, [], 131072)
    # An FP8 row holds a scale of four bytes for every 128 values.
    experts = 76 * 256 * 3 * 2048 * 6144
    assert sum(rank["expert_bytes"] for rank in ranks) == experts * 132 // 128
    assert all(rank["scratch_bytes"] < rank["working_bytes"] < 4e9 for rank in ranks)
    position = 79 * (512 + 64 + 128) * 2
    assert replica["kv_cache_tokens"] == 16 // tensor * (ranks[0]["kv_cache_bytes"] // position)
    latent = replica["latent_attention"]
    assert (latent["heads"], latent["rows"]) == (64 // tensor, 2048)
    assert latent["indexer"].endswith("32x128")
    first, *_, prefill = (each["attention"].split("-")[0] for each in latent["plans"])
    assert (first, prefill) == ("staged", "fused")


def test_one_rank_holds_the_published_parameters_of_glm_5():
    (replica,) = plan(GLM_5, "--hardware H200:1T --speculative mtp")["replicas"]
    vectors = 79 * (2 * 6144 + 2048 + 512 + 2 * 128) + 76 * 256 + 4 * 6144
    unconverted = (2 * 154880 + 76 * 256 + 79 * 32 + 2 * 6144) * 6144
    fp8 = 753_864_139_008 - vectors - unconverted
    assert replica["ranks"][0]["weight_bytes"] == 4 * vectors + 2 * unconverted + fp8 * 132 // 128


def test_a_long_context_costs_sparse_attention_only_its_indexer():
    (replica,) = plan(GLM_5, "--hardware H200:1T")["replicas"]
    short, *_, long = replica["modelled"]["steps"]
    assert (short["context"], long["context"]) == (2048, 65536)
    # Each key is read, and each score is written and read.
    added = 78 * 65536 * (128 * 2 + 2 * 4)
    rate = 3.15e9 * 4.8 / 3.35
    assert long["exact"]["compute_ms"] - short["exact"]["compute_ms"] == pytest.approx(
        added / rate, rel=0.01
    )


def test_tables_show_latent_attention_and_drafts():
    result = run_plan(GLM_5, "--hardware 2x8xH100 --tensor-parallel-size 16 --speculative mtp")
    assert result.returncode == 0, result.stderr
    for words in ["4 heads over 2048 rows", "tokens, with 1 drafted"]:
        assert words in result.stdout
    # Four gathers in each of 79 layers, two for each shared expert, and the predictor's input.
    assert re.search(rf"^exact +{79 * 4 + 76 * 2 + 1 + 2} ", result.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (GLM_5, "--hardware 2x8xH100", "or --expert-parallel-size 16 would fit"),
        (GLM_5, "--hardware H200:1T --kv-cache-dtype fp8", "not implemented for latent attention"),
        (LLAMA_8B, "--hardware H100 --speculative mtp", "this llama model has none"),
    ],
)
def test_refusals_for_latent_attention_and_drafts_name_their_cause(model, flags, words):
    result = run_plan(model, flags)
    assert result.returncode == 1
    assert words in result.stderr


def test_a_step_reads_only_the_experts_that_it_touches():
    (replica,) = plan(QWEN_30B, "--hardware H100")["replicas"]
    dense = 48 * 2048 * (2 * 4096 + 2 * 512 + 128) + 151936 * 2048
    experts, cache = 48 * 128 * 3 * 2048 * 768, 2048 * 48 * 2 * 512
    for step in replica["modelled"]["steps"][:2]:
        tokens = step["sequences"]
        read = 2 * (dense + experts * (1 - (1 - 8 / 128) ** tokens) + cache * tokens)
        assert step["exact"]["compute_ms"] == pytest.approx(read / 3.15e9, rel=1e-6)
    assert "router" in [matmul["name"] for matmul in replica["matmuls"]]
    kernels = {each["tokens"]: each["execution"] for each in replica["experts"]["plans"]}
    assert (kernels[1], kernels[2048]) == ("vector", "grouped")


def test_traffic_of_dispatch_and_return():
    (replica,) = plan(QWEN_30B, "--hardware 4xH100 --expert-parallel-size 4")["replicas"]
    traffic = replica["traffic"]["exact"]
    needs_this_rank = 1 - math.comb(96, 8) / math.comb(128, 8)
    record = 16 + 8 * 8 + 2048 * 2
    layer = 3 * needs_this_rank * record + 8 * 3 / 4 * 2048 * 2
    assert traffic["bytes_per_token"] == round(48 * layer)
    assert traffic["exchanges_per_step"] == 48 * 2


def test_tables_show_each_ranks_experts():
    result = run_plan(QWEN_30B, "--hardware 3xH100 --expert-parallel-size 3")
    assert result.returncode == 0, result.stderr
    assert re.search(r"^2 +2 +86-127 +768 +17.72 GiB$", result.stdout, re.MULTILINE)
    for words in ["router", "8 chosen of 128", "Modelled as if tokens chose experts at random"]:
        assert words in result.stdout


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--hardware 8xL40S", 1, "or --expert-parallel-size 2 would fit"),
        ("--hardware 8xH100 --expert-parallel-size 129", 2, "at most 128 ranks"),
        ("--hardware 8xH100 --expert-parallel-size 3 --tensor-parallel-size 2", 2, "a multiple"),
    ],
)
def test_refusals_for_experts_name_their_cause(flags, status, words):
    result = run_plan(QWEN_30B, flags)
    assert result.returncode == status
    assert words in result.stderr


def test_traffic_and_modelled_time_of_eight_ranks():
    flags = "--hardware 8xH100 --tensor-parallel-size 8 --link-bandwidth 100 --link-latency 10"
    (replica,) = plan(LLAMA_70B, flags)["replicas"]
    exact, fast = replica["traffic"]["exact"], replica["traffic"]["fast"]
    assert (exact["exchanges_per_step"], fast["exchanges_per_step"]) == (321, 161)
    assert exact["bytes_per_token"] == 80 * (3 * 8192 + 28672) * 2 * 7 // 8
    assert fast["bytes_per_token"] == 80 * 4 * 8192 * 2 * 7 // 8
    assert exact["bytes_per_sampled_draw"] == 128256 * 4 * 7 // 8
    assert exact["bytes_per_greedy_draw"] == 7 * 8

    decode = replica["modelled"]["steps"][0]["exact"]
    assert decode["exchange_ms"] == pytest.approx(3.21 + (exact["bytes_per_token"] + 56) / 1e8)
    read = (70_553_706_496 - 128256 * 8192 + 2048 * 80 * 2 * 8 * 128) * 2 / 8
    assert decode["compute_ms"] == pytest.approx(read / 3.15e9, rel=1e-3)


def executions(replica, name):
    """By token count, the first launch of the first matmul in that role."""
    matmul = next(m for m in replica["matmuls"] if m["name"] == name)
    return {
        p["tokens"]: (p["launches"][0]["execution"], p["launches"][0]["source"], p["fused"])
        for p in matmul["plans"]
    }


@pytest.mark.parametrize(
    ("flags", "one", "many"),
    [
        ("H100", ("vector", "heuristic", True), ("cuBLASLt", "heuristic", False)),
        ("H100 --quantization fp8", ("matrix", "heuristic", True), ("matrix", "heuristic", True)),
        (
            "A100 --quantization fp8",
            ("vector", "heuristic", False),
            ("cuBLASLt", "heuristic", False),
        ),
        (
            "A100 --admission experimental --vendor-library off",
            ("vector", "heuristic", True),
            ("vector", "explicit policy", True),
        ),
    ],
)
def test_kernels_follow_the_card_the_format_and_the_policies(flags, one, many):
    (replica,) = plan(LLAMA_8B, f"--hardware {flags}")["replicas"]
    chosen = executions(replica, "gate_up")
    assert (chosen[1], chosen[2048]) == (one, many)
    assert ("wgmma" in replica["attention"][0]["prefill"]) == flags.startswith("H100")


def test_modelled_time_counts_quantised_bytes():
    flags = "--hardware H100 --quantization q8_0 --kv-cache-dtype fp8"
    (replica,) = plan(LLAMA_8B, flags)["replicas"]
    matrices = 8_030_261_248 - 128256 * 4096 - 65 * 4096
    read = matrices * 34 / 32 + 2048 * 32 * 2 * 8 * 128
    decode = replica["modelled"]["steps"][0]["exact"]
    assert decode["compute_ms"] == pytest.approx(read / 3.15e9, rel=1e-6)
    assert replica["attention"][0]["decode"].endswith("e4m3")


def test_hardware_may_be_repeated_and_mixed():
    flags = "--hardware 2x1xh100 --hardware H200+H100:48GiB,cpu:1T --tensor-parallel-size 2"
    report = plan(LLAMA_70B, flags)
    (replica,) = report["replicas"]
    assert [(r["host"], r["kv_heads"]) for r in replica["ranks"]] == [("host2", 6), ("host2", 2)]
    assert [spare["host"] for spare in report["spares"]] == ["host0", "host1", "host3"]


def test_auto_plans_as_many_replicas_as_fit():
    report = plan(LLAMA_8B, "--hardware 7xH100 --tensor-parallel-size 2 --data-parallel-size auto")
    assert (len(report["replicas"]), len(report["spares"]), report["shortfall"]) == (3, 1, None)


def test_tables_say_what_is_modelled():
    result = run_plan(
        LLAMA_8B, "--hardware 128x8xH100 --tensor-parallel-size 2 --data-parallel-size 512"
    )
    assert result.returncode == 0, result.stderr
    for words in ["gate_up", "Modelled, not measured", "Replica 511, likewise", "Spares: none"]:
        assert words in result.stdout


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--hardware 8xH100", 1, "--tensor-parallel-size 2 would fit"),
        ("--hardware 8xH100 --data-parallel-size auto", 1, "--tensor-parallel-size 2 would fit"),
        ("--hardware 2xH100 --tensor-parallel-size 4", 1, "needs 4 free workers"),
        ("--hardware H200:200G --max-model-len 8K --kv-cache-memory-bytes 1G", 1, "holds only"),
        ("--hardware H100 --max-model-len 1M", 1, "the model's limit"),
        ("--hardware 8xH100 --expert-parallel-size 2", 1, "has no experts"),
        ("", 1, "needs --hardware"),
        ("--hardware 8xV100", 2, "got 'V100'"),
        ("--hardware 2x2x2xH100", 2, "got '2xH100'"),
        ("--hardware 0xH100", 2, "--hardware"),
        ("--hardware H100,", 2, "got ''"),
        ("--hardware 9999x9999xH100", 2, "at most"),
        ("--hardware cpu", 2, "memory"),
    ],
)
def test_refusals_name_their_cause(flags, status, words):
    result = run_plan(LLAMA_70B, flags)
    assert result.returncode == status
    assert words in result.stderr
