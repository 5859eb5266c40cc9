"""JSON logs, and the id that leads from a client's answer to every line about its request."""

import json
import os
import re
import signal
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from grpc_calls import caller, open_channel
from processes import wait_until
from server import Server
from tritonclient.grpc import service_pb2, service_pb2_grpc

SECRET = "canary-in-the-prompt"
MESSAGES = [{"role": "user", "content": SECRET}]


@pytest.fixture(scope="module")
def server(slow_model):
    flags = ("--load-format", "dummy", "--log-format", "json", "--log-level", "debug")
    with Server(slow_model, *flags, "--spare-workers", 1) as server:
        yield server


def lines_of(server):
    """Every whole line, of the coordinator and of its workers."""
    return [json.loads(line) for line in server.log().split("\n")[:-1]]


def story_of(server, request_id, ending):
    """The messages about a request, as "process: message", once one of them matches `ending`."""

    def told():
        lines = [line for line in lines_of(server) if line.get("request_id") == request_id]
        story = "\n".join(f"{line['process']}: {line['message']}" for line in lines)
        return re.search(ending, story) and story

    return wait_until(told, server.log)


def over_openai(server):
    return server.complete(SECRET, max_tokens=1)["id"]


def over_chat(server):
    return server.chat(MESSAGES, max_tokens=1)["id"]


def over_anthropic(server):
    body = {"model": server.name, "messages": MESSAGES, "max_tokens": 1}
    return server.post("/v1/messages", body).json()["id"]


def over_grpc(server):
    with open_channel(server) as channel:
        call = caller(channel)("Generate", text=SECRET, options={"max_tokens": 1})
        assert list(call)
        return dict(call.initial_metadata())["x-request-id"]


def over_kserve(server):
    """Here the client chooses the id, and so it may hold anything."""
    texts = {"text_input": SECRET, "sampling_parameters": '{"max_tokens": 1}'}
    inputs = [
        {
            "name": name,
            "datatype": "BYTES",
            "shape": [1],
            "contents": {"bytes_contents": [text.encode()]},
        }
        for name, text in texts.items()
    ]
    request = service_pb2.ModelInferRequest(
        model_name=server.name, id='mine "}\n\\ %v \x1b\x85 東京', inputs=inputs
    )
    with open_channel(server) as channel:
        return service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request).id


@pytest.mark.parametrize("ask", [over_openai, over_chat, over_anthropic, over_grpc, over_kserve])
def test_coordinator_and_worker_name_the_id_that_the_client_sees(server, ask):
    story = story_of(server, ask(server), "serve: completed after .* 1 generated")
    assert re.search(r"worker\[\d+\]: sequence \d+ finished after .* 1 generated", story)
    assert SECRET not in server.log() and server.log().isascii()


def test_a_refusal_is_logged_without_its_reason(server):
    with open_channel(server) as channel, pytest.raises(grpc.RpcError) as refusal:
        list(caller(channel)("Generate", text="hi", model=SECRET))
    assert SECRET in refusal.value.details()
    story_of(server, dict(refusal.value.initial_metadata())["x-request-id"], "serve: invalid after")
    assert SECRET not in server.log()


def test_one_id_follows_a_request_through_a_failover_to_its_cancelling(server):
    stream = server.stream({"prompt": [5], "max_tokens": 2000, "ignore_eos": True})
    request_id = next(stream)["id"]
    first = re.search(r"worker\[(\d+)\]", story_of(server, request_id, "arrived"))[1]
    os.kill(int(first), signal.SIGKILL)
    story_of(server, request_id, "serve: choice 0 was replayed")
    stream.close()
    story_of(server, request_id, "serve: cancelled after")
    story_of(server, request_id, rf"worker\[(?!{first}\])\d+\]: sequence \d+ was cancelled")
    assert server.metric("lockstep_queue_time_seconds_count") == server.metric(
        "lockstep_time_to_first_token_seconds_count"
    )


def test_every_line_has_a_time_a_level_and_a_process(server):
    lines = lines_of(server)
    assert {line["process"].partition("[")[0] for line in lines} == {"serve", "worker"}
    for line in lines:
        assert line.keys() - {"request_id"} == {"time", "level", "process", "message"}
        assert line["level"] in ("debug", "info", "warning", "error")
        assert abs(datetime.now(UTC) - datetime.fromisoformat(line["time"])) < timedelta(hours=1)
