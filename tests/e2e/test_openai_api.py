"""The HTTP port of a real server, through the openai client and through raw sockets."""

import http.client
import json
import random
import shutil
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from odd_requests import SOUND, odd_requests
from server import Server
from tokenizers import Tokenizer

KEY = "sesame"
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}
PROMPT = "The ferry leaves the café 東京"
HELLO = [{"role": "user", "content": "hello"}]
CONTEXT = 2048
# Far more work than a test waits for.
ENDLESS = {"prompt": [5, 6], "max_tokens": 2000, "n": 32, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(bare_model, device):
    flags = ["--load-format", "dummy", "--api-key", KEY, "--served-model-name", "org/model"]
    flags += ["--tool-call-parser", "hermes", "--log-level", "debug"]
    with Server(bare_model, *flags, device=device) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    direct = httpx.Client(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, http_client=direct) as client:
        yield client


def complete(client, prompt=PROMPT, stream=False, **fields):
    fields = {"seed": 1, "ignore_eos": True, "return_token_ids": True, **fields}
    return client.completions.create(
        model="org/model", prompt=prompt, stream=stream, extra_body=fields
    )


def chat(client, messages=HELLO, stream=False, **fields):
    fields = {"seed": 1, "max_completion_tokens": 12, "ignore_eos": True, **fields}
    return client.chat.completions.create(
        model="org/model", messages=messages, stream=stream, extra_body=fields
    )


def connect(server):
    host, port = server.http.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


def head(length, *lines, version="1.1"):
    first = [f"POST /v1/completions HTTP/{version}", "Host: test", f"Authorization: Bearer {KEY}"]
    size = [] if length is None else [f"Content-Length: {length}"]
    return "\r\n".join([*first, *size, *lines, "", ""]).encode()


def message(body, *lines, **options):
    data = json.dumps(body).encode()
    return head(len(data), *lines, **options) + data


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def test_a_stream_joins_to_the_unstreamed_reply(client):
    whole = complete(client, max_tokens=200, n=2, logprobs=3, echo=True)
    options = {"include_usage": True}
    *chunks, last = complete(
        client, stream=True, max_tokens=200, n=2, logprobs=3, echo=True, stream_options=options
    )
    assert last.choices == [] and last.usage.completion_tokens == 400
    assert all(chunk.usage is None for chunk in chunks)
    assert whole.choices[0].token_ids != whole.choices[1].token_ids
    for choice in whole.choices:
        parts = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert all(part.token_ids for part in parts)
        assert "".join(part.text for part in parts) == choice.text
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + ["length"]
        for column, values in choice.logprobs:
            assert [v for part in parts for v in getattr(part.logprobs, column)] == values


def test_a_chat_stream_joins_to_the_unstreamed_reply(client):
    (whole,) = chat(client, logprobs=True, top_logprobs=2).choices
    parts = [c.choices[0] for c in chat(client, stream=True, logprobs=True, top_logprobs=2)]
    assert parts[0].delta.role == whole.message.role == "assistant"
    assert "".join(part.delta.content for part in parts) == whole.message.content
    assert [entry for part in parts for entry in part.logprobs.content] == whole.logprobs.content
    assert [len(entry.top_logprobs) for entry in whole.logprobs.content] == [2] * 12


@pytest.mark.parametrize("options", [None, {}, {"include_usage": False}], ids=str)
def test_a_stream_has_no_usage_unless_asked(client, options):
    for create in (complete, chat):
        chunks = list(create(client, stream=True, stream_options=options))
        assert chunks and all(chunk.choices and "usage" not in chunk.to_dict() for chunk in chunks)


def test_continuous_usage(client):
    options = {"include_usage": True, "continuous_usage_stats": True}
    tokens = 0
    for chunk in complete(client, stream=True, stream_options=options):
        tokens += sum(len(choice.token_ids) for choice in chunk.choices)
        assert chunk.usage.completion_tokens == tokens
    assert tokens == 16


def test_the_reported_seed_repeats_an_unseeded_answer(client):
    first, second = complete(client, seed=None), complete(client, seed=None)
    assert first.seed != second.seed and first.system_fingerprint
    assert complete(client, seed=first.seed).choices == first.choices
    assert complete(client, seed=-7).seed == -7


def test_a_batch_answers_each_prompt_as_if_alone(client):
    batch = complete(client, ["one", "the harbour"], n=2)
    alone = [complete(client, prompt, n=2) for prompt in ["one", "the harbour"]]
    assert [c.index for c in batch.choices] == [0, 1, 2, 3]
    assert [c.text for c in batch.choices] == [c.text for reply in alone for c in reply.choices]
    assert batch.usage.prompt_tokens == sum(reply.usage.prompt_tokens for reply in alone)


def test_an_unseeded_batch_gives_each_prompt_a_seed(client):
    batch = complete(client, [PROMPT, PROMPT], seed=None, n=2)
    assert len({choice.text for choice in batch.choices}) == 4 and "seed" not in batch.model_extra
    alone = complete(client, seed=batch.choices[2].seed, n=2)
    assert [c.text for c in alone.choices] == [c.text for c in batch.choices[2:]]


@pytest.mark.parametrize("prompt", ["The<|end|> ferry café", [9], [40] * CONTEXT], ids=len)
def test_echo_scores_the_prompt(client, prompt):
    reply = complete(client, prompt, echo=True, logprobs=5, max_tokens=0)
    (choice,) = reply.choices
    scores = choice.logprobs
    assert len(scores.token_logprobs) == reply.usage.prompt_tokens
    assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
    rows = list(zip(scores.tokens, scores.token_logprobs, scores.top_logprobs, strict=True))
    for token, logprob, top in rows[1:]:
        assert top[token] == logprob == struct.unpack("f", struct.pack("f", logprob))[0]
        assert len(top) in (5, 6)
    if isinstance(prompt, str):
        assert choice.text == prompt
        for token, offset in zip(scores.tokens, scores.text_offset, strict=True):
            assert token.startswith("bytes:") or prompt.startswith(token, offset)


def test_stops(client):
    (free,) = complete(client, max_tokens=40).choices
    stop = free.text[20:24]
    (cut,) = complete(client, max_tokens=40, stop=["never said", stop]).choices
    assert (cut.text, cut.finish_reason) == (free.text[: free.text.index(stop)], "stop")
    chunks = complete(client, stream=True, max_tokens=40, stop=stop)
    assert "".join(chunk.choices[0].text for chunk in chunks) == cut.text
    token = free.token_ids[9]
    (cut,) = complete(client, max_tokens=40, stop_token_ids=[token]).choices
    assert cut.token_ids == free.token_ids[: free.token_ids.index(token) + 1]
    assert cut.stop_reason == token


def tokens_of(client, **fields):
    return complete(client, **{"max_tokens": 40, **fields}).choices[0].token_ids


def test_biases_penalties_and_min_p_shape_the_answer(client):
    greedy = tokens_of(client, temperature=0)
    assert tokens_of(client, min_p=1) == greedy != tokens_of(client)
    assert greedy[0] not in tokens_of(client, temperature=0, logit_bias={greedy[0]: -1e9})
    (forced,) = complete(client, logit_bias={"9": 100}, logprobs=0).choices
    assert set(forced.token_ids) == {9} and max(forced.logprobs.token_logprobs) < -1
    # With these biases, each count of 8 costs it 2 of its lead of 31, and a presence only once.
    race = {"temperature": 0, "logit_bias": {"8": 100, "9": 69}}
    assert tokens_of(client, **race, frequency_penalty=2)[:8] == [8] * 8
    assert set(tokens_of(client, **race, frequency_penalty=2)) == {8, 9}
    assert set(tokens_of(client, **race, presence_penalty=2)) == {8}
    for penalty in [{"presence_penalty": 2}, {"repetition_penalty": 100}]:
        assert len(set(tokens_of(client, temperature=0, **penalty))) > len(set(greedy))


def test_min_tokens_puts_off_every_stop(client):
    eager = {"ignore_eos": False, "logit_bias": {"2": 100}}
    assert [len(tokens_of(client, **eager, min_tokens=least)) for least in (0, 5)] == [1, 6]
    letter = {"logit_bias": {"67": 100}, "stop": "a"}
    assert complete(client, **letter, min_tokens=3).choices[0].text == "aaa"


def test_a_cache_salt_keeps_prefixes_apart(client):
    prompt = list(range(200, 300))
    replies = [complete(client, prompt, cache_salt=salt) for salt in ["a", "b", None, "a"]]
    assert [r.usage.prompt_tokens_details.cached_tokens for r in replies] == [0, 0, 0, 96]
    assert all(reply.choices == replies[0].choices for reply in replies)


def test_tokenize_and_detokenize(server, client, bare_model):
    def post(path, **body):
        return server.post(path, body, headers=AUTHORIZED).json()

    ids = Tokenizer.from_file(str(bare_model / "tokenizer.json")).encode(PROMPT).ids
    expected = {"count": len(ids), "max_model_len": CONTEXT, "tokens": ids, "token_strs": None}
    assert post("/tokenize", prompt=PROMPT) == expected
    assert post("/detokenize", tokens=[*ids, 2]) == {"prompt": PROMPT + "<|end|>"}
    named = post("/tokenize", messages=HELLO, return_token_strs=True)
    assert named["tokens"] == chat(client, return_token_ids=True).prompt_token_ids
    assert "".join(named["token_strs"]) == "<|start|>user\nhello<|end|>\n<|start|>assistant\n"
    assert post("/tokenize", prompt="東" * CONTEXT * 2)["count"] > CONTEXT
    assert "403" in post("/detokenize", tokens=[403])["error"]["message"]
    assert "prompt and messages" in post("/tokenize")["error"]["message"]
    assert [server.post(path, {}).status_code for path in ("/tokenize", "/detokenize")] == [401] * 2


def test_no_value_of_any_field_ends_the_server_or_disturbs_a_stream(server, client):
    def neighbour():
        chunks = complete(client, stream=True, max_tokens=300, logprobs=0, frequency_penalty=0.1)
        return [score for chunk in chunks for score in chunk.choices[0].logprobs.token_logprobs]

    def send_all():
        statuses = []
        for route, body in odd_requests(random.Random(6), rounds=12):
            response = server.post(route, body, headers=AUTHORIZED)
            assert response.status_code in (200, 400, 404), (route, body, response.text)
            assert response.ok or response.json()["error"]["message"]
            statuses.append(response.status_code)
        return statuses

    alone, series = neighbour(), server.series()
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send_all)
        while not sending.done():
            assert neighbour() == alone
    assert sending.result().count(200) > 80 and sending.result().count(400) > 80
    server.await_idle()
    assert server.series() == series and server.metric("lockstep_failovers_total") == 0
    # None of these is hexadecimal, so no random request id can spell one.
    assert [text for text in ["ferry", "zzzz", "tenant"] if text in server.log()] == []


@pytest.mark.parametrize("route", ["/v1/completions", "/v1/chat/completions"])
def test_null_in_every_field_is_the_same_as_leaving_it_out(server, route):
    plain = {"prompt": PROMPT, "messages": HELLO, "seed": 1, "max_completion_tokens": 12}
    nulls = dict.fromkeys([*SOUND, "suffix", "functions", "prompt_logprobs", "guided_choice"])
    omitted, null = (server.post(route, b, headers=AUTHORIZED) for b in (plain, nulls | plain))
    assert null.json()["choices"] == omitted.json()["choices"]


def test_variations_of_a_request_give_the_same_answer(client):
    plain = chat(client, [{"role": "user", "content": "a\nb"}]).choices
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    nulls = dict.fromkeys(["temperature", "top_p", "n", "stop", "tools", "logprobs", "max_tokens"])
    neutral = {"presence_penalty": 0.0, "logit_bias": {}, "response_format": {"type": "text"}}
    nulls |= dict.fromkeys(["tool_choice", "min_p", "min_tokens", "cache_salt", "response_format"])
    neutral |= {"store": False, "metadata": {"a": "b"}, "prompt_cache_key": "k", "priority": 1}
    extras = {**nulls, **neutral, "top_k": -1, "user": "me", "max_completion_tokens": 12.0}
    messages = [{"role": "user", "content": parts, "name": None}]
    assert chat(client, messages, **extras).choices == plain


def test_variables_and_tool_calls_reach_the_template(serve, bare_model):
    # Refusing is the shortest way for a template to show what it saw.
    template = "{{ raise_exception([effort, messages] | tojson) }}"
    server = serve(bare_model, "--load-format", "dummy", "--chat-template", template)
    function = {"name": "f", "arguments": {"z": "é<", "a": 1.0}}
    sent = {"id": "1", "function": {**function, "arguments": '{"z":"é<","a":1.0}'}}
    result = {"role": "tool", "content": "sunny", "tool_call_id": "1"}
    messages = [{"role": "assistant", "content": None, "tool_calls": [sent]}, result]
    body = {"messages": messages, "chat_template_kwargs": {"effort": "low"}}
    response = server.post("/v1/chat/completions", body)
    call = {"id": "1", "type": "function", "function": function}
    seen = {"role": "assistant", "content": "", "tool_calls": [call]}
    assert response.status_code == 400
    expected = json.dumps(["low", [seen, result]], ensure_ascii=False)
    assert expected in response.json()["error"]["message"]


WIDE = dict.fromkeys(map(str, range(1024)), 0)
WIDE_CALLS = [{"function": {"arguments": json.dumps(WIDE)}}] * 70
TOOL = {"type": "function", "function": {"name": "f"}}

REFUSED = [
    ("completions", {"prompt": None}, "prompt is required"),
    ("completions", {"prompt": []}, "at least one token"),
    ("completions", {"prompt": [403]}, "403"),
    ("completions", {"prompt": [[1], [-1]]}, "prompt[1]"),
    ("completions", {"prompt": [2**40]}, "token ids"),
    ("completions", {"prompt": [1] * CONTEXT}, "maximum context length"),
    ("completions", {"prompt": "a" * 10_000_000}, "at least"),
    ("completions", {"max_tokens": 2**63 - 1}, "maximum context length"),
    ("completions", {"max_tokens": 0}, "max_tokens"),
    ("completions", {"max_tokens": 1.5}, "max_tokens"),
    ("completions", {"temperature": -1}, "temperature"),
    ("completions", {"temperature": 1e300}, "temperature"),
    ("completions", {"temperature": "hot"}, "temperature"),
    ("completions", {"top_p": 0}, "top_p"),
    ("completions", {"n": 2**62}, "n must"),
    ("completions", {"logprobs": 21}, "logprobs"),
    ("completions", {"stop": ["x"] * 65}, "stop"),
    ("completions", {"stop": "\ud800"}, "not valid JSON"),
    ("completions", {"stop_token_ids": [403]}, "stop_token_ids"),
    ("completions", {"frequency_penalty": 2.5}, "frequency_penalty"),
    ("completions", {"repetition_penalty": 0}, "repetition_penalty"),
    ("completions", {"min_p": 2}, "min_p"),
    ("completions", {"min_tokens": 5, "max_tokens": 4}, "min_tokens"),
    ("completions", {"logit_bias": {"403": 2}}, "logit_bias has the token id 403"),
    ("completions", {"logit_bias": {"one": 2}}, "logit_bias must"),
    ("completions", {"logit_bias": {"1": 2, "01": 3}}, "twice"),
    ("completions", {"cache_salt": "s" * 1025}, "cache_salt"),
    ("completions", {"tools": [TOOL]}, "only by /v1/chat"),
    ("completions", {"guided_regex": "a", "guided_choice": ["a"]}, "only one format"),
    ("completions", {"structured_outputs": {"regex": "("}}, "output format"),
    ("completions", {"structured_outputs": {"structural_tag": "{}"}}, "structural_tag"),
    ("completions", {"best_of": 2}, "best_of"),
    ("completions", {"extra": json.loads("[" * 99 + "]" * 99)}, "deeper"),
    ("completions", {"extra": {**WIDE, "more": 0}}, "1024 keys"),
    ("completions", {"extra": [WIDE] * 70}, "many keys"),
    ("completions", {"extra": [0] * (1 << 22)}, "values"),
    ("completions", {"no_repeat_ngram_size": 2}, "no_repeat_ngram_size"),
    ("chat/completions", {"messages": [{"role": "a", "tool_calls": WIDE_CALLS}]}, "arguments has"),
    ("chat/completions", {"messages": []}, "messages"),
    ("chat/completions", {"messages": [{"content": "hi"}]}, "messages[0].role"),
    ("chat/completions", {"messages": [{"role": "user", "content": [{"type": "file"}]}]}, "file"),
    ("chat/completions", {"top_logprobs": 2}, "top_logprobs"),
    ("chat/completions", {"tools": [{"type": "function"}]}, "tools[0].function"),
    ("chat/completions", {"tools": [{"type": "custom"}]}, "custom"),
    ("chat/completions", {"tools": [TOOL] * 1025}, "1025 tools"),
    ("chat/completions", {"tool_choice": "required"}, "needs tools"),
    ("chat/completions", {"tools": [TOOL], "tool_choice": {"function": {"name": "g"}}}, "among"),
    ("chat/completions", {"response_format": {"type": "yaml"}}, "response_format.type"),
    ("chat/completions", {"functions": [{"name": "f"}]}, "functions"),
]


@pytest.mark.parametrize(("route", "fields", "cause"), REFUSED, ids=[row[2] for row in REFUSED])
def test_bad_requests_are_http_errors_even_when_streamed(server, route, fields, cause):
    body = {"prompt": "hi", "messages": HELLO, "stream": True, **fields}
    response = server.post(f"/v1/{route}", body, headers=AUTHORIZED)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_models_routes_and_keys(server, client):
    assert [(m.id, m.max_model_len) for m in client.models.list()] == [("org/model", CONTEXT)]
    assert client.models.retrieve("org/model").id == "org/model"
    with pytest.raises(openai.NotFoundError, match="org/model"):
        client.completions.create(model="other", prompt="hi")
    with pytest.raises(openai.AuthenticationError):
        complete(client.with_options(api_key="sesamE"), "a" * 5_000_000)
    statuses = {"/health?x=1": 200, "/livez": 200, "/metrics": 200, "/v1/models": 401, "/x": 404}
    assert {path: server.get(path).status_code for path in statuses} == statuses
    assert server.get("/v1/completions", headers=AUTHORIZED).status_code == 405


def test_one_connection_takes_continue_chunks_and_pipelining(server):
    body = json.dumps({"prompt": "hi", "max_tokens": 1}).encode()
    with connect(server) as connection:
        connection.sendall(head(len(body), "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert response_on(connection)[0] == 200
        chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n"
        connection.sendall(head(None, "Transfer-Encoding: chunked") + chunks)
        assert response_on(connection)[0] == 200
        last = b"HEAD /livez HTTP/1.1\r\nConnection: close\r\n\r\n"
        connection.sendall(head(len(body)) + body + last)
        rest = connection.makefile("rb").read()
    assert rest.count(b"HTTP/1.1 200") == 2 and rest.endswith(b"\r\n\r\n")


def test_an_http_1_0_stream_ends_by_closing(server):
    with connect(server) as connection:
        connection.sendall(message({"prompt": "hi", "stream": True}, version="1.0"))
        reply = connection.makefile("rb").read()
    assert b"chunked" not in reply and reply.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (head(1 << 30), 413),
        (head(2, "Padding: " + "x" * 70_000), 431),
        (b"what is this\r\n\r\n", 400),
        (head(3) + b'"\xff"', 400),
        (head(0), 400),
    ],
    ids=["large body", "large head", "not HTTP", "not UTF-8", "no body"],
)
def test_bad_messages_get_an_answer(server, data, status):
    with connect(server) as connection:
        connection.sendall(data)
        found, body = response_on(connection)
    assert found == status and body["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_everything(server, stream):
    cancelled = 'lockstep_requests_total{outcome="cancelled"}'
    before = server.metrics()[cancelled]
    with connect(server) as connection:
        connection.sendall(message({**ENDLESS, "stream": stream}))
        server.await_metric("lockstep_sequences_running", lambda value: value > 0)
    server.await_idle()
    assert server.metrics()[cancelled] == before + 1


def test_metrics_equal_summed_usage_and_no_tokenizer_is_needed(serve, bare_model, tmp_path):
    shutil.copy(bare_model / "config.json", tmp_path)
    server = serve(tmp_path, "--load-format", "dummy")
    series = server.series()
    replies = [server.complete(list(range(100)), n=n, ignore_eos=True) for n in (1, 3)]
    assert replies[0]["choices"][0]["text"] == ""
    assert replies[1]["usage"]["prompt_tokens_details"]["cached_tokens"] == 96
    refusal = server.post("/v1/completions", {"prompt": "text"})
    assert refusal.status_code == 400 and "--tokenizer" in refusal.text
    assert server.series() == series
    assert server.metric("lockstep_prompt_tokens_total") == 200
    assert server.metric("lockstep_cached_tokens_total") == 96
    assert server.metric("lockstep_generation_tokens_total") == 64
    assert sum(reply["usage"]["total_tokens"] for reply in replies) == 264
