"""A seeded request gives the same tokens and logprobs however the server comes to compute them."""

import pytest
from seeded_requests import (
    GENERATED,
    LIMITS,
    NO_CACHE,
    PAGE_TOKENS,
    PROMPTS,
    SCORES,
    cached_tokens,
    generate,
    random_prompts,
    tight_cache_bytes,
)
from server import Server

on_each_model = pytest.mark.parametrize(
    "model", ["real", "mistral-windowed", "qwen3-mixed-windows"], indirect=True
)


@pytest.fixture(scope="module")
def plain(model, device):
    """A server that takes each prompt in one step, and reuses nothing."""
    with Server(model, *LIMITS, NO_CACHE, "--max-num-batched-tokens", 256, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def alone(plain):
    return [generate(plain, [prompt])[0][0] for prompt in PROMPTS]


@on_each_model
def test_among_31_others(plain, alone):
    others = random_prompts(range(1, 30))
    steps = plain.metric("lockstep_steps_total")
    together, _ = generate(plain, others[:9] + PROMPTS + others[9:])
    assert len(together) == 32 and together[9:12] == alone
    assert plain.metric("lockstep_steps_total") - steps < 4 * GENERATED, "they were not batched"


@on_each_model
def test_output_scored_again_as_a_prompt(plain, alone):
    for prompt, (ids, logprobs, top) in zip(PROMPTS, alone, strict=True):
        answer = plain.complete(prompt + ids, max_tokens=0, echo=True, **SCORES)
        scores = answer["choices"][0]["logprobs"]
        assert scores["token_logprobs"][len(prompt) :] == logprobs
        assert scores["top_logprobs"][len(prompt) :] == top


@on_each_model
@pytest.mark.parametrize("chunk", [1, 7, 33])
def test_at_any_chunk_size(model, alone, serve, chunk):
    server = serve(model, *LIMITS, "--max-num-batched-tokens", chunk)
    assert generate(server, PROMPTS[:1])[0] == alone[:1]
    assert server.metric("lockstep_steps_total") >= len(PROMPTS[0]) / chunk + GENERATED - 1


@on_each_model
def test_with_a_warm_cache(model, alone, serve):
    server = serve(model, *LIMITS)
    # The first hit is on pages that another prompt wrote, and the second on the request's own.
    server.complete(PROMPTS[0][:50] + [5] * 9, max_tokens=1)
    for pages in (3, 6):
        warm, usage = generate(server, PROMPTS[:1])
        assert cached_tokens(usage) == pages * PAGE_TOKENS
        assert warm == alone[:1]
    assert server.metric("lockstep_prefix_cache_hit_tokens_total") == 9 * PAGE_TOKENS


@on_each_model
@pytest.mark.parametrize("caching", ["--enable-prefix-caching", NO_CACHE])
def test_after_preemption(model, alone, serve, device, caching):
    # Every sequence is compared, so whichever were preempted are among them.
    cache = tight_cache_bytes(model, device)
    server = serve(model, *LIMITS, caching, "--kv-cache-memory-bytes", cache)
    assert generate(server, PROMPTS[::-1] * 2)[0] == alone[::-1] * 2
    assert server.metric("lockstep_preemptions_total") > 0


def test_dummy_weights_are_the_same_at_each_start(bare_model, serve):
    servers = [serve(bare_model, *LIMITS, "--load-format", "dummy") for _ in range(2)]
    first, second = (generate(server, PROMPTS)[0] for server in servers)
    assert first == second
    assert len(set(first[0][1])) > GENERATED // 2, "the logits do not depend on the input"
