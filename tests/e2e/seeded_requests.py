"""Seeded requests whose answers are compared bit for bit.

Logprobs are printed so that they read back as the same float, so `==` compares their bits.
"""

import json
import random

GENERATED = 32
LENGTH_LIMIT = 144
PAGE_TOKENS = 16
LIMITS = ("--max-model-len", LENGTH_LIMIT, "--max-num-seqs", 32)
NO_CACHE = "--no-enable-prefix-caching"
SCORES = {"logprobs": 5, "return_token_ids": True}
SAMPLING = {"seed": 7, "temperature": 0.9, "top_p": 0.95, "ignore_eos": True}


def random_prompts(lengths):
    return [random.Random(length).choices(range(3, 400), k=length) for length in lengths]


# The first crosses an attention segment's border as it generates.
PROMPTS = random_prompts([107, 47, 30])


def bits_of(choice):
    scores = choice["logprobs"]
    assert len(choice["token_ids"]) == len(scores["token_logprobs"]) == GENERATED
    return choice["token_ids"], scores["token_logprobs"], scores["top_logprobs"]


def generate(server, prompts):
    """One request for all the prompts, so that they reach the scheduler together."""
    answer = server.complete(prompts, max_tokens=GENERATED, **SAMPLING, **SCORES)
    choices = sorted(answer["choices"], key=lambda choice: choice["index"])
    return [bits_of(choice) for choice in choices], answer["usage"]


def answers(server, prompts, fields):
    choices = sorted(server.complete(prompts, **fields)["choices"], key=lambda one: one["index"])
    return [(choice["token_ids"], choice.get("logprobs")) for choice in choices]


def cached_tokens(usage):
    return usage["prompt_tokens_details"]["cached_tokens"]


def tight_cache_bytes(model, device, value_bytes=None):
    """Room for one sequence of full length, and one more page."""
    config = json.loads((model / "config.json").read_text())
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    values = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * head_dim
    token_bytes = values * (value_bytes or (4 if device == "cpu" else 2))
    return (LENGTH_LIMIT + PAGE_TOKENS) * token_bytes
