"""The server's logprobs against those of transformers in float32."""

import random

import pytest
import tiny_models
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

CPU_BOUND = 1e-3
GENERATED = 16


def reference_logprobs(folder, ids, dtype):
    """For each token after the first: its logprob, and that of the likeliest in its place."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    tokens = torch.tensor(ids)
    with torch.inference_mode():
        rows = model(tokens[None, :-1], use_cache=False).logits[0].double().log_softmax(-1)
    return torch.stack([rows.gather(1, tokens[1:, None])[:, 0], rows.max(1).values])


def served_logprobs(server, prompt):
    """The prompt and a sampled continuation, so that prefill and decode are both scored."""
    fields = {"echo": True, "logprobs": 1, "seed": 1, "ignore_eos": True, "return_token_ids": True}
    choice = server.complete(prompt, max_tokens=GENERATED, **fields)["choices"][0]
    chosen, top = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
    assert len(chosen) == len(prompt) + GENERATED and chosen[0] is None
    likeliest = [max(entries.values()) for entries in top[1:]]
    ids = prompt + choice["token_ids"][-GENERATED:]
    return ids, torch.tensor([chosen[1:], likeliest], dtype=torch.float64)


@pytest.fixture
def check(serve, device, record_property):
    def check_logprobs(folder, prompt):
        ids, served = served_logprobs(serve(folder, "--max-num-batched-tokens", 200), prompt)
        exact = reference_logprobs(folder, ids, torch.float32)
        error = (served - exact).abs()
        report = f"error on {device}: max {error.max():.2e}, mean {error.mean():.2e}"
        if device == "cpu":
            within = error.max() <= CPU_BOUND
        else:
            theirs = (reference_logprobs(folder, ids, torch.bfloat16) - exact).abs()
            report += f"; transformers in bf16: max {theirs.max():.2e}, mean {theirs.mean():.2e}"
            within = error.max() <= 2 * theirs.max() and error.mean() <= 2 * theirs.mean()
        record_property("measured", report)
        assert within, report

    return check_logprobs


@pytest.mark.parametrize("name", tiny_models.RECIPES)
def test_tiny_model_matches_transformers(name, tiny_model, check):
    # Several windows, chunks and attention segments long.
    check(tiny_model(name), random.Random(0).choices(range(tiny_models.VOCAB_SIZE), k=330))


def test_real_model_matches_transformers(real_model, check):
    text = tiny_models.TRAINING_TEXT + "def mean(values):\n    return sum(values) / len(values)\n"
    check(real_model, AutoTokenizer.from_pretrained(real_model).encode(text))


def test_real_model_answers_a_question(real_model, serve, record_property):
    answer = serve(real_model).chat("What is the capital of France?", temperature=0, max_tokens=200)
    choice = answer["choices"][0]
    record_property("measured", repr(choice["message"]["content"]))
    assert "Paris" in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"
