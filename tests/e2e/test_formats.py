"""Every format of weights and cache matches transformers, and keeps the promise of the same bits.

With pytest-xdist, `--dist loadgroup` lets a format's tests share one server.
"""

import random
from dataclasses import dataclass

import pytest
import tiny_models
from format_cases import CASES, RAGGED, Case, make_case
from gguf_models import Type, write_gguf
from references import compare
from seeded_requests import (
    GENERATED,
    LIMITS,
    NO_CACHE,
    PAGE_TOKENS,
    PROMPTS,
    SAMPLING,
    SCORES,
    cached_tokens,
    generate,
    random_prompts,
    tight_cache_bytes,
)
from server import Server
from transformers import AutoTokenizer

pytestmark = pytest.mark.usefixtures("one_torch_thread")

PLAIN = (NO_CACHE, "--max-num-seqs", 32, "--max-num-batched-tokens", 256)
GREEDY = {"temperature": 0, "seed": 7, "ignore_eos": True, "return_token_ids": True}


@dataclass(frozen=True)
class Served:
    name: str
    case: Case
    plain: Server  # takes each of PROMPTS in one step, and reuses nothing
    alone: list  # its answers to them


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in CASES]
)
def served(request, tmp_path_factory, device):
    case = make_case(request.param, tmp_path_factory.mktemp(request.param))
    with Server(case.model, *case.flags, *PLAIN, device=device) as plain:
        alone = [generate(plain, [prompt])[0][0] for prompt in PROMPTS]
        yield Served(request.param, case, plain, alone)


def choices(server, prompts, **fields):
    return sorted(server.complete(prompts, **fields)["choices"], key=lambda choice: choice["index"])


def test_it_matches_transformers(served, device, record_property):
    prompt = random.Random(0).choices(range(tiny_models.VOCAB_SIZE), k=330)
    within, report = compare(served.plain, prompt, served.case.reference, device)
    held = served.plain.weight_bytes() / served.case.weight_bytes
    record_property("measured", f"{report}; weights take {held:.2f} of their format's size")
    assert within, report
    # Ragged rows are padded to whole blocks and tiles, and a GPU narrows float32.
    ragged = RAGGED.items() <= CASES[served.name][0].items()
    if not ragged and (device == "cpu" or served.name != "gguf-f32"):
        assert 0.99 < held < 1.12, "the weights are not held in their format"


def test_same_bits_in_any_batch(served):
    plain, others = served.plain, random_prompts(range(1, 30))
    steps = plain.metric("lockstep_steps_total")
    assert generate(plain, others[:9] + PROMPTS + others[9:])[0][9:12] == served.alone
    assert plain.metric("lockstep_steps_total") - steps < 4 * GENERATED, "they were not batched"

    ids, logprobs, _ = served.alone[0]
    (again,) = choices(plain, PROMPTS[0] + ids, max_tokens=0, echo=True, **SCORES)
    assert again["logprobs"]["token_logprobs"][-GENERATED:] == logprobs

    # Without logprobs, the head picks the token and writes no logits.
    for prompts in (PROMPTS[:1], others):
        fused = choices(plain, prompts, max_tokens=8, **GREEDY)
        scored = choices(plain, prompts, max_tokens=8, logprobs=1, **GREEDY)
        assert [one["token_ids"] for one in fused] == [one["token_ids"] for one in scored]


def test_same_bits_in_chunks_from_a_warm_cache_and_after_preemption(served, serve, device):
    case = served.case
    cache = tight_cache_bytes(case.folder, device, 1 if case.reference.cache_scales else None)
    flags = ("--max-num-batched-tokens", 7, "--kv-cache-memory-bytes", cache)
    server = serve(case.model, *case.flags, *LIMITS, *flags)
    for pages in (0, 6):
        answer, usage = generate(server, PROMPTS[:1])
        assert (answer, cached_tokens(usage)) == (served.alone[:1], pages * PAGE_TOKENS)
    assert server.metric("lockstep_steps_total") >= len(PROMPTS[0]) / 7 + 2 * GENERATED - 1
    assert generate(server, PROMPTS[::-1] * 2)[0] == served.alone[::-1] * 2
    assert server.metric("lockstep_preemptions_total") > 0


@pytest.mark.parametrize("ranks", [2, 3])
def test_same_bits_on_several_ranks(served, serve, ranks):
    # Ranks that share a GPU take turns at every exchange, so the answers are short.
    flags = ("--tensor-parallel-size", ranks, "--max-num-seqs", 2, "--max-num-batched-tokens", 256)
    server = serve(served.case.model, *served.case.flags, NO_CACHE, *flags)
    for fields in (SAMPLING | SCORES, GREEDY):
        one, several = (
            choices(each, PROMPTS[:2], max_tokens=3, **fields) for each in (served.plain, server)
        )
        assert several == one


@pytest.mark.parametrize("name", ["gguf-bf16", "gguf-q4_k_m-split", "load-fp8"])
def test_same_bits_with_or_without_the_vendor_library(name, serve, device, tmp_path):
    if device == "cpu":
        pytest.skip("cuBLASLt needs --device cuda")
    case = make_case(name, tmp_path)
    answers = []
    for use in ("off", "tuned", "forced"):
        server = serve(case.model, *case.flags, *PLAIN, "--vendor-library", use)
        answers.append([generate(server, prompts)[0] for prompts in (PROMPTS[:1], PROMPTS * 4)])
    assert answers[0] == answers[1] == answers[2]


def test_real_model_in_q8_0_chats_with_its_own_tokenizer_and_template(
    real_model, serve, tmp_path, record_property
):
    file, _ = write_gguf(real_model, tmp_path / "real.gguf", lambda _: Type.Q8_0, "smollm")
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    answer = serve(file).chat(messages, temperature=0, max_tokens=200)
    choice = answer["choices"][0]
    record_property("measured", repr(choice["message"]["content"]))
    assert "Paris" in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert answer["usage"]["prompt_tokens"] == len(prompt)
