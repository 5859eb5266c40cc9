"""Seeded streams, read through the death of one of their replica's workers."""

import os
import signal
from contextlib import closing
from dataclasses import dataclass

from processes import bits_of
from seeded_requests import SAMPLING, SCORES, random_prompts

STREAMED = random_prompts([6, 11, 20])
STEPS = "lockstep_steps_total"


@dataclass(frozen=True)
class Pace:
    tokens_a_step: int = 1  # of one stream, at most
    before: int = 1  # tokens that each stream has read before the kill
    longest: int = 2000  # what they ask for


def streamed_body(prompts, length, fields):
    return SAMPLING | SCORES | fields | {"model": "model", "prompt": prompts, "max_tokens": length}


def undisturbed_streams(server, length, prompts=STREAMED, **fields):
    bodies = (streamed_body(prompt, length, fields) for prompt in prompts)
    return [bits_of([server.post("/v1/completions", body).json()]) for body in bodies]


def streams_through_a_kill(server, rank, pace, prompts=STREAMED, **fields):
    """Their bits, until a few tokens after any that the first replica can have made. They ask for
    far more, so as to be under way at the kill at any replica's pace."""
    (victim,) = (w["pid"] for w in server.status()["workers"] if w.get("rank") == rank)
    steps = server.metric(STEPS)
    streams = [[] for _ in prompts]
    with closing(server.stream(streamed_body(prompts, pace.longest, fields))) as chunks:

        def read_to(length):
            while min(map(len, streams)) < length:
                chunk = next(chunks)
                assert "error" not in chunk, chunk
                streams[chunk["choices"][0]["index"]] += bits_of([chunk])

        read_to(pace.before)
        os.kill(victim, signal.SIGKILL)
        server.await_metric("lockstep_failovers_total", lambda count: count == 1, seconds=60)
        length = pace.tokens_a_step * int(server.metric(STEPS) - steps) + 6
        assert 6 < length <= pace.longest, "the fault missed the streams"
        read_to(length)
    assert server.status()["replays"] == len(prompts)
    return [stream[:length] for stream in streams]
