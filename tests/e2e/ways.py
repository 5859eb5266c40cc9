"""Ways to serve a model, and checks that they give the bits of one rank that serves each prompt
alone and guesses nothing."""

import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from killed_streams import Pace, streams_through_a_kill, undisturbed_streams
from seeded_requests import (
    NO_CACHE,
    PAGE_TOKENS,
    SAMPLING,
    SCORES,
    answers,
    cached_tokens,
    random_prompts,
)
from server import Server

SCORED = SAMPLING | SCORES | {"max_tokens": 32}
# A random predictor is often right when heat lets the noise that it shares with the model decide,
# and an n-gram is when one token is favoured.
HOT = {"temperature": 4, "top_p": 1}
REPETITIVE = HOT | {"logit_bias": {"40": 100, "41": 94}, "max_tokens": 64}
# Drafts cost a GPU its overlap of steps, so it makes only those that are likelier still.
PREDICTABLE = HOT | {"logit_bias": {"40": 100, "41": 90}, "max_tokens": 128}
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True, "max_tokens": 6}
DRAFTED, ACCEPTED = "lockstep_drafted_tokens_total", "lockstep_accepted_drafts_total"


@dataclass(frozen=True)
class Way:
    """Only `peer` and `nccl` replay graphs on several ranks. But where ranks share a GPU, each of
    their exchanges costs a time slice for every rank but one."""

    model: str
    speculative: str = "off"
    tensor: int = 1
    expert: int = 1
    transport: str = "ucx"  # on a GPU
    chunk: int = 64
    victim: int | None = None  # the rank to kill

    def __str__(self):
        return f"{self.model}-{self.speculative}-t{self.tensor}-e{self.expert}-chunk{self.chunk}"


def as_parameters(ways):
    """Those of a model that do not spin go to one pytest-xdist worker, and share its baseline."""

    def mark_of(way):
        return pytest.mark.xdist_group(way.model) if way.transport == "ucx" else pytest.mark.spins

    return [pytest.param(way, id=str(way), marks=mark_of(way)) for way in ways]


class Baselines(ExitStack):
    """Each model's files, plain server and answers, made when first asked for.

    `write(model, folder)` returns what is to be served.
    """

    def __init__(self, write, folders, device):
        super().__init__()
        self._write, self._folders, self._device = write, folders, device
        self._paths, self._servers, self._answers = {}, {}, {}

    def path(self, model):
        if model not in self._paths:
            self._paths[model] = self._write(model, self._folders.mktemp(model))
        return self._paths[model]

    def words(self, way):
        """The path and the flags that serve a model in that way."""
        words = [self.path(way.model), "--max-num-batched-tokens", way.chunk]
        words += ["--tensor-parallel-size", way.tensor, "--expert-parallel-size", way.expert]
        words += ["--transport", "ucx" if self._device == "cpu" else way.transport]
        return words + ["--speculative", way.speculative] * (way.speculative != "off")

    def server(self, model):
        if model not in self._servers:
            words = (*self.words(Way(model, chunk=320)), NO_CACHE, "--max-num-seqs", 1)
            self._servers[model] = self.enter_context(Server(*words, device=self._device))
        return self._servers[model]

    def answers(self, model, prompts, fields):
        key = json.dumps([model, prompts, fields])
        if key not in self._answers:
            self._answers[key] = answers(self.server(model), prompts, fields)
        return self._answers[key]


def check_drafts_went_both_ways(server):
    server.await_idle()
    assert 0 < server.metric(ACCEPTED) < server.metric(DRAFTED)


def check_way(way, plain, serve, prompts, streamed):
    """`prompts` are three. Those `streamed` are under way when the victim is killed."""
    server = serve(*plain.words(way), NO_CACHE, "--max-num-seqs", 8)
    for request in [
        (prompts[:1], SCORED | HOT),
        (prompts[2:], SCORED | (PREDICTABLE if way.speculative == "ngram" else REPETITIVE)),
        (prompts + random_prompts([1, 2, 5, 17, 64]), SCORED | HOT | {"max_tokens": 8}),
        (random_prompts([3, 14]), GREEDY),
    ]:
        assert answers(server, *request) == plain.answers(way.model, *request)
    if way.speculative != "off":
        check_drafts_went_both_ways(server)
    if way.victim is not None:
        pace = Pace(tokens_a_step=2 if way.speculative == "mtp" else 1, before=8, longest=8000)
        streams = streams_through_a_kill(server, way.victim, pace, streamed, **HOT)
        alone = undisturbed_streams(plain.server(way.model), len(streams[0]), streamed, **HOT)
        assert streams == alone


def check_prefix_hits(server, prompt, shared, fields, alone):
    """The first hit is on pages that another prompt wrote, which had `shared` of this one's tokens,
    and the second on the request's own."""
    server.complete(prompt[:shared] + [5] * 9, max_tokens=1)
    for known in (shared, len(prompt) - 1):
        warm = server.complete(prompt, **fields)
        assert cached_tokens(warm["usage"]) == known // PAGE_TOKENS * PAGE_TOKENS
        assert (warm["choices"][0]["token_ids"], warm["choices"][0]["logprobs"]) == alone


def check_output_scored_again(server, prompt):
    ((ids, scores),) = answers(server, [prompt], SCORED)
    ((_, again),) = answers(server, [prompt + ids], SCORES | {"max_tokens": 0, "echo": True})
    for key in ("token_logprobs", "top_logprobs"):
        assert again[key][-len(ids) :] == scores[key]


def refusal(serve, *words):
    """The last line of a server that must not start."""
    with pytest.raises(RuntimeError, match=r"\(exit 1\)") as failure:
        serve(*words)
    return str(failure.value).splitlines()[-1]
