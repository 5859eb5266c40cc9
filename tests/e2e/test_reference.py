"""The server's logprobs against those of transformers in float32."""

import random

import pytest
import tiny_models
import torch
from references import Reference, compare
from transformers import AutoModelForCausalLM, AutoTokenizer


@pytest.fixture
def check(serve, device, record_property):
    def check_logprobs(folder, prompt):
        server = serve(folder, "--max-num-batched-tokens", 200)
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        within, report = compare(server, prompt, Reference(model), device)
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
