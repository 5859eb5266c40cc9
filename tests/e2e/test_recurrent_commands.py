"""`plan`, `verify` and the flags of `serve`, for Mamba-3."""

import json

import pytest
import tiny_models
from server import Server
from test_plan import LLAMA_8B, MODELS, plan, run_plan, scratch_of_a_worker
from test_verify import rows, verify

MIMO_1_5B, SISO_1_5B = MODELS / "mamba3-mimo-1.5b", MODELS / "mamba3-siso-1.5b"
# Eight heads in two groups, which three ranks cut.
SSM = {"layer": "Mamba3", "d_state": 64, "headdim": 32, "ngroups": 2}
MIMO = {"is_mimo": True, "mimo_rank": 2, "is_outproj_norm": True, "chunk_size": 12}


def write_config(folder, ssm, **changes):
    config = {"d_model": 128, "n_layer": 2, "vocab_size": 500, "pad_vocab_size_multiple": 64}
    (folder / "config.json").write_text(json.dumps(config | {"ssm_cfg": SSM | ssm} | changes))
    return folder


@pytest.mark.parametrize(("model", "rank", "width"), [(MIMO_1_5B, 4, 3840), (SISO_1_5B, 1, 4096)])
def test_the_plan_of_the_published_sizes(model, rank, width):
    (replica,) = plan(model, "--hardware H100")["replicas"]
    (planned,) = replica["ranks"]
    projected = 2 * 4096 + 2 * rank * 128 + 3 * 64 + 32
    matrices = 2048 * (128256 + 24 * (projected + 4096 + 3 * width))
    by_head = 2 + 2 * rank * 128 + (3 * rank * 64 if rank > 1 else 0)
    vectors = 2048 + 24 * (2 * 2048 + 2 * 128 + 64 * by_head)
    assert round((matrices + vectors) / 1e9, 1) == 1.5
    assert planned["weight_bytes"] == 2 * matrices + 4 * vectors

    slot = 24 * 64 * (64 * 128 + rank * 128 + 64 + 32) * 4
    assert (planned["slot_bytes"], replica["state_slots"]) == (slot, 256 + 1024)
    assert planned["kv_cache_bytes"] == slot * replica["state_slots"]
    assert replica["max_model_len"] == 2**20
    kernels = replica["recurrence"]
    assert kernels["chunk_state"] == kernels["chunk_scan"] == "tensor-core"
    decode = replica["modelled"]["steps"][0]["exact"]
    assert decode["compute_ms"] == pytest.approx((2 * matrices + 2 * slot) / 3.15e9, rel=1e-6)


def test_the_plan_has_slots_whatever_the_context():
    flags = "--hardware 2xH100 --tensor-parallel-size 2 --kv-cache-memory-bytes 1G"
    for context in "1K", "1M":
        result = run_plan(MIMO_1_5B, f"{flags} --max-model-len {context}")
        assert "There are 39 slots of state" in result.stdout, result.stderr


def test_layers_with_no_mlp_exchange_half_as_often(tmp_path):
    flags = "--hardware 2xH100 --tensor-parallel-size 2"
    (replica,) = plan(write_config(tmp_path, {}), flags)["replicas"]
    counts = [replica["traffic"][each]["exchanges_per_step"] for each in ("exact", "fast")]
    assert counts == [2 * 2 + 1, 2 + 1]


def test_a_geometry_with_no_gpu_kernel_is_planned_only_for_a_cpu(tmp_path):
    write_config(tmp_path, {"d_state": 12})
    assert "d_state is 12" in run_plan(tmp_path, "--hardware H100").stderr
    assert plan(tmp_path, "--hardware cpu:8G")["replicas"]


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (MIMO_1_5B, "--speculative ngram", "--speculative is not implemented for recurrent"),
        (MIMO_1_5B, "--speculative mtp", "--speculative is not implemented for recurrent"),
        (MIMO_1_5B, "--kv-cache-dtype fp8", "--kv-cache-dtype fp8 needs a KV cache"),
        (MIMO_1_5B, "--max-num-batched-tokens 15", "chunk_size, 16; got 15"),
        (MIMO_1_5B, "--kv-cache-memory-bytes 50M", "holds no sequence's state"),
        (MIMO_1_5B, "--gpu-memory-utilization 0.04", "for the state of a sequence"),
        (MIMO_1_5B, "--tensor-parallel-size 65", "64 heads splits over 1 to 64 ranks"),
        (LLAMA_8B, "--mamba-decay softplus", "--mamba-decay softplus is for Mamba-3"),
    ],
)
def test_refusals_name_their_cause(model, flags, words):
    result = run_plan(model, f"--hardware H100 {flags}")
    assert result.returncode == 1
    assert words in result.stderr


# The estimate leaves out that a CPU pads quantised matrices to whole tiles of 16 rows. Only each
# layer's input projection is not whole tiles here.
@pytest.mark.parametrize(
    ("ssm", "width", "flags", "padded_row_bytes"),
    [
        (MIMO, 100, "--numerics fast", 0),
        (MIMO, 100, "--quantization q8_0", 136),
        ({}, 0, "--quantization fp8", 132),
    ],
)
def test_workers_hold_what_was_planned(tmp_path, ssm, width, flags, padded_row_bytes):
    write_config(tmp_path, ssm, d_intermediate=width)
    flags += " --tensor-parallel-size 3 --kv-cache-memory-bytes 1M"
    (replica,) = plan(tmp_path, f"{flags} --hardware 3xcpu:64G")["replicas"]
    with Server(tmp_path, *flags.split(), "--load-format", "dummy") as server:
        reply = server.complete([1, 2, 3], max_tokens=2, ignore_eos=True)
        server.await_metric("lockstep_kv_pages", bool)  # readiness may precede the first report
        status = server.status()
    workers = sorted(status["workers"], key=lambda worker: worker["rank"])
    for planned, worker in zip(replica["ranks"], workers, strict=True):
        # The rows of B, C and the angles, and of each head's z and x, are whole tiles.
        padding = 2 * (-3 * planned["heads"] % 16) * padded_row_bytes
        assert int(worker["weight_bytes"]) == planned["weight_bytes"] + padding
    assert status["replicas"][0]["kv_pages"] == replica["state_slots"]
    assert reply["usage"]["completion_tokens"] == 2


def test_a_worker_takes_the_planned_scratch(tmp_path):
    write_config(tmp_path, MIMO, d_intermediate=100)
    flags = "--max-num-batched-tokens 8K"
    (replica,) = plan(tmp_path, f"{flags} --hardware cpu:64G")["replicas"]
    taken = scratch_of_a_worker(tmp_path, flags, too_small="1K")
    assert replica["ranks"][0]["scratch_bytes"] == pytest.approx(taken, rel=0.01)


def test_the_decay_and_the_tokenizer_come_from_flags(tmp_path, device):
    tokenizer = tmp_path / "tokenizer"
    tokenizer.mkdir()
    tiny_models.write_tokenizer(tokenizer)
    end = json.loads((tokenizer / "tokenizer_config.json").read_text())["eos_token"]
    flags = ["--load-format", "dummy", "--tokenizer", tokenizer]
    replies = []
    for decay in "heavy-tail", "softplus":
        with Server(
            write_config(tmp_path, MIMO), *flags, "--mamba-decay", decay, device=device
        ) as server:
            replies.append(server.complete("Some words", max_tokens=1, logprobs=1, temperature=0))
            end_id = server.post("/tokenize", {"prompt": end}).json()["tokens"][-1]
            ended = server.complete("Some words", temperature=0, logit_bias={end_id: 100})
        assert ended["choices"][0]["finish_reason"] == "stop"
    first, second = replies
    assert first["system_fingerprint"] != second["system_fingerprint"]
    assert first["choices"][0]["logprobs"] != second["choices"][0]["logprobs"]


def test_verify_allows_a_gap_only_between_generating_and_rescoring(tmp_path, device):
    write_config(tmp_path, {"chunk_size": 128})
    flags = ["--load-format", "dummy", "--ranks", "1,3", "--device", device]
    tolerance = 1e-4 if device == "cpu" else 0.25  # float32 against bf16
    result = verify(tmp_path, *flags, "--tolerance", str(tolerance))
    assert result.returncode == 0, result.stdout + result.stderr
    reference, other = rows(result)
    assert reference[4:-1] == ["reference", "-", "same", "same"]
    assert reference[-1] == "same" or float(reference[-1]) <= tolerance
    assert other[3:] == ["203"] + ["same"] * 5
