"""The loads that every engine is given, and Lockstep's tokens a second under each."""

from bench.server import Server

PROMPT, ANSWER = 384, 256
MEAN_CONTEXT = PROMPT + ANSWER // 2
DECODE_REQUESTS = 3
STREAMS = 64
PREFILL_TOKENS = 2048
SATURATED_TOKENS = 1000  # in, and again out
SATURATED_SEQUENCES = 512


def decode(server: Server) -> float:
    """One stream, by all the gaps between its tokens."""
    figures = server.bench(input_len=PROMPT, output_len=ANSWER, requests=DECODE_REQUESTS, warmup=0)
    return float(figures["decode_tokens_per_s"]["median"])


def streams(server: Server) -> float:
    """By the median gap between tokens, which leaves out the steps that hold a prompt."""
    figures = server.bench(
        input_len=PROMPT, output_len=ANSWER, concurrency=STREAMS, requests=STREAMS, warmup=0
    )
    return STREAMS * 1e3 / float(figures["inter_token_ms"]["median"])


def prefill(server: Server) -> float:
    """By the time from sending a request to receiving its first token."""
    figures = server.bench(input_len=PREFILL_TOKENS, output_len=1, requests=9, warmup=2)
    return float(figures["prefill_tokens_per_s"]["median"])


def saturated(server: Server, requests: int) -> float:
    """Output tokens over the whole run, from the first request sent to the last token received.
    As many requests wait as run, so that a free place is filled at once."""
    figures = server.bench(
        input_len=SATURATED_TOKENS,
        output_len=SATURATED_TOKENS,
        concurrency=2 * SATURATED_SEQUENCES,
        requests=requests,
        warmup=0,
    )
    return float(figures["output_tokens_per_s"])
