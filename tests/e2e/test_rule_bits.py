"""Penalties, biases and grammars give the same bits in a crowd, in any layout, and after a kill.

The model is a mixture of experts with dummy weights. On a GPU its head is as wide as Qwen's.
"""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import tiny_models
from processes import bits_of
from server import Server

pytestmark = pytest.mark.xdist_group("rule_bits")

CONFIG = {
    "model_type": "qwen3_moe",
    "hidden_size": 256,
    "head_dim": 64,
    "moe_intermediate_size": 256,
    "num_experts": 8,
    "num_experts_per_tok": 2,
}
FLAGS = ("--load-format", "dummy", "--max-num-seqs", 8, "--kv-cache-memory-bytes", "32M")
# Tensor and expert ranks, the transport on a GPU, and the rank to kill.
LAYOUTS = [(2, 1, "peer", 1), (1, 2, "nccl", 0), (2, 4, "peer", 2)]

LONGEST = 2000
COMMON = {"model": "model", "seed": 3, "logprobs": 1, "return_token_ids": True, "max_tokens": 24}
WORDS = "([a-f]{2,5} [0-9]-)+"
SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": ["yes", "no"]}, "b": {"type": "boolean"}},
    "required": ["a", "b"],
    "additionalProperties": False,
}
# Tokens repeat, so penalties have something to count.
FEW = {"ignore_eos": True, "logit_bias": {str(id): 30 for id in range(40, 52)}}
PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.4, "presence_penalty": -0.3}
SHAPED = {"ignore_eos": True, "structured_outputs": {"regex": WORDS}}
REQUESTS = {
    "plain": {"ignore_eos": True},
    "biased": FEW,
    "min_p": FEW | {"min_p": 0.8},
    "penalised": FEW | PENALTIES,
    "greedy": FEW | PENALTIES | {"temperature": 0},
    "regex": SHAPED,
    "penalised regex": SHAPED | PENALTIES,
    "min_tokens": {"logit_bias": {"2": 100}, "min_tokens": 9},
    "schema": {"structured_outputs": {"json": SCHEMA}, "max_tokens": 100},
}
ENDLESS = ["penalised", "penalised regex", "greedy"]


def body_of(name, **fields):
    return COMMON | {"prompt": list(range(35, 45))} | REQUESTS[name] | fields


def answer(server, name, **fields):
    return server.complete(**body_of(name, **fields))["choices"][0]


def crowd(server):
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        answers = pool.map(lambda name: answer(server, name), REQUESTS)
        return dict(zip(REQUESTS, answers, strict=True))


@pytest.fixture(scope="module")
def mixture(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("mixture")
    head = {"vocab_size": 151_936} if device == "cuda" else {}
    tiny_models.write_config(folder, tiny_models.Recipe(CONFIG | head))
    tiny_models.write_tokenizer(folder)
    return folder


@pytest.fixture(scope="module")
def single(mixture, device):
    with Server(mixture, *FLAGS, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def alone(single):
    return {name: answer(single, name) for name in REQUESTS}


def test_each_rule_takes_effect(alone):
    assert len({tuple(choice["token_ids"]) for choice in alone.values()}) == len(REQUESTS)
    assert set(alone["penalised"]["token_ids"]) <= set(range(40, 52))
    assert alone["min_tokens"]["token_ids"].index(2) == 9
    assert re.fullmatch(WORDS, alone["penalised regex"]["text"].rpartition("-")[0] + "-")
    value = json.loads(alone["schema"]["text"])
    assert value in [{"a": a, "b": b} for a in ("yes", "no") for b in (True, False)]


def test_in_a_crowd(single, alone):
    assert crowd(single) == alone


def streams_through_a_kill(server, victim):
    """Their bits, until a few tokens after any that the first replica can have made."""
    steps = server.metric("lockstep_steps_total")
    with ExitStack() as stack, ThreadPoolExecutor(len(ENDLESS)) as pool:
        bodies = [body_of(name, max_tokens=LONGEST) for name in ENDLESS]
        streams = [stack.enter_context(closing(s)) for s in pool.map(server.stream, bodies)]
        bits = [[] for _ in streams]

        def read_to(length):
            for stream, read in zip(streams, bits, strict=True):
                while len(read) < length:
                    read += bits_of([next(stream)])

        read_to(12)
        os.kill(victim, signal.SIGKILL)
        server.await_metric("lockstep_failovers_total", lambda count: count == 1, seconds=60)
        length = int(server.metric("lockstep_steps_total") - steps) + 12
        assert length <= LONGEST, "the fault missed the streams"
        read_to(length)
    assert server.status()["replays"] == len(ENDLESS)
    return [read[:length] for read in bits]


@pytest.mark.parametrize(("tensor", "expert", "transport", "rank"), LAYOUTS)
def test_in_a_layout_that_loses_a_worker(
    mixture, single, alone, serve, device, tensor, expert, transport, rank
):
    flags = ["--tensor-parallel-size", tensor, "--expert-parallel-size", expert]
    server = serve(mixture, *FLAGS, *flags, "--transport", "ucx" if device == "cpu" else transport)
    assert crowd(server) == alone

    (victim,) = (w["pid"] for w in server.status()["workers"] if w.get("rank") == rank)
    for name, bits in zip(ENDLESS, streams_through_a_kill(server, victim), strict=True):
        assert bits == bits_of([{"choices": [answer(single, name, max_tokens=len(bits))]}]), name
