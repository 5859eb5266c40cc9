"""Requests with seeded random values, sound and unsound, in every field that the server reads."""

import copy

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
SOUND = {
    "model": "org/model",
    "prompt": ["one", [5, 6]],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "hi"}], "name": "me"},
        {"role": "assistant", "content": None, "reasoning": "so", "tool_calls": [CALL]},
        {"role": "tool", "content": "2", "tool_call_id": "1"},
    ],
    "tokens": [5, 6],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
    "structured_outputs": {"choice": ["a", "b"]},
    "guided_regex": "a+",
    "guided_grammar": 'root ::= "a"',
    "guided_json": SCHEMA,
    "chat_template_kwargs": {"bos_token": "x"},
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    "logit_bias": {"5": 1.5, "6": -100},
    "stop": ["x", "yz"],
    "stop_token_ids": [7],
    "cache_salt": "tenant",
    "reasoning_effort": "low",
    **dict.fromkeys(["temperature", "top_p", "min_p", "repetition_penalty"], 0.5),
    **dict.fromkeys(["frequency_penalty", "presence_penalty"], -2),
    **dict.fromkeys(["max_tokens", "min_tokens", "top_k", "n", "seed", "best_of"], 2),
    **dict.fromkeys(["logprobs", "top_logprobs"], 1),
    **dict.fromkeys(["stream", "echo", "ignore_eos", "include_stop_str_in_output"], True),
    **dict.fromkeys(["return_token_ids", "return_tokens_as_token_ids", "return_token_strs"], True),
    **dict.fromkeys(["add_special_tokens", "continue_final_message"], True),
    **dict.fromkeys(["skip_special_tokens", "add_generation_prompt", "parallel_tool_calls"], False),
}
ODD = [
    *[None, True, False, 0, 1, -1, 20, 402, 403, 2**31 - 1, 2**31, 2**63, 2**64, -(2**63)],
    *[0.0, -0.0, 0.01, 1e-45, 1e-320, 3e38, 1e308, -1e308, 100.0],
    *["", "\0", "é\u2028", "<|end|>", "{", "{}", "(", "required", "#", "z" * 5000],
    *[[], [[]], [None], [""], [0, 402], list(range(250)), {}, {"": None}, {"$ref": "#"}],
    dict.fromkeys(map(str, range(403)), -100),
]
ROUTES = {
    "/v1/completions": "prompt",
    "/v1/chat/completions": "messages",
    "/tokenize": "messages",
    "/detokenize": "tokens",
}


def spoiled(value, rng):
    """The value with one part, at any depth, replaced."""
    if not isinstance(value, dict | list) or rng.random() < 0.25:
        return rng.choice(ODD)
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoiled(value[key], rng)
    return value


def odd_requests(rng, rounds):
    """Yields (route, body): each field spoiled, among a few sound ones, `rounds` times."""
    for name in list(SOUND) * rounds:
        (route,) = rng.choices(list(ROUTES), weights=[8, 10, 1, 1])
        names = [ROUTES[route], "max_tokens", *rng.sample(list(SOUND), 2)]
        if name in ("tools", "tool_choice", "parallel_tool_calls"):
            names += ["tools", "tool_choice"]
        body = {key: SOUND[key] for key in names} | {name: spoiled(SOUND[name], rng)}
        yield route, body
