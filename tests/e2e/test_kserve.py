"""KServe v2 on a real server, with Triton's own client and messages."""

import json
import queue
import struct
import time

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_calls import AUTHORIZATION, DIRECT, KEY, open_channel, over_http, reflect
from server import Server
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

METADATA = list(AUTHORIZATION.items())
SAMPLING = {"max_tokens": 20, "seed": 4, "temperature": 0.8, "frequency_penalty": 0.5, "n": 2}
ENDLESS = json.dumps({"max_tokens": 2000, "n": 32, "ignore_eos": True})
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def server(bare_model, device):
    with Server(bare_model, "--load-format", "dummy", "--api-key", KEY, device=device) as server:
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.grpc, channel_args=DIRECT) as client:
        yield client


@pytest.fixture
def stub(server):
    with open_channel(server) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


@pytest.fixture(scope="module")
def choices(server):
    fields = {"prompt": "Café 東京", "return_token_ids": True, **SAMPLING}
    return over_http(server, "completions", **fields)["choices"]


def raw(**values):
    """Inputs for Triton's client, which sends raw contents."""
    inputs = []
    for name, value in values.items():
        datatype, dtype = ("BOOL", bool) if isinstance(value, bool) else ("BYTES", object)
        inputs.append(triton.InferInput(name, [1], datatype))
        inputs[-1].set_data_from_numpy(np.array([value], dtype=dtype))
    return inputs


def tensor(name, value):
    if isinstance(value, bool):
        return {"name": name, "datatype": "BOOL", "contents": {"bool_contents": [value]}}
    value = value.encode() if isinstance(value, str) else value
    return {"name": name, "datatype": "BYTES", "contents": {"bytes_contents": [value]}}


def typed(**values):
    return {"inputs": [tensor(name, value) | {"shape": [1]} for name, value in values.items()]}


def request(**fields):
    return service_pb2.ModelInferRequest(**{"model_name": "model", **fields})


def texts(result, name="text_output"):
    return [element.decode() for element in result.as_numpy(name)]


def is_final(response):
    return response.parameters["triton_final_response"].bool_param


def test_our_messages_are_tritons_on_the_wire(server):
    def enum_of(field):
        return {(v.name, v.number) for v in field.enum_type.values} if field.enum_type else set()

    def form(field):
        return field.number, field.type, field.is_repeated, field.has_presence

    def compare(ours, theirs):
        assert ours.full_name == theirs.full_name
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            assert form(field) == form(other) and enum_of(field) <= enum_of(other), field.full_name
            if field.message_type:
                compare(field.message_type, other.message_type)

    theirs = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    with open_channel(server) as channel:
        methods = reflect(channel).FindServiceByName(theirs.full_name).methods
        assert len(methods) == 8
        for method in methods:
            other = theirs.methods_by_name[method.name]
            assert method.client_streaming == other.client_streaming
            assert method.server_streaming == other.server_streaming
            compare(method.input_type, other.input_type)
            compare(method.output_type, other.output_type)


def test_only_probes_need_no_key(client, stub):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("model") and client.is_model_ready("model", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("model", "2")
    for call in [
        lambda: stub.ServerMetadata(service_pb2.ServerMetadataRequest()),
        lambda: stub.ModelMetadata(service_pb2.ModelMetadataRequest()),
        lambda: stub.ModelConfig(service_pb2.ModelConfigRequest()),
        lambda: stub.ModelInfer(request(), metadata=[("authorization", "Bearer sesam")]),
        lambda: next(stub.ModelStreamInfer(iter([request()]))),
    ]:
        with pytest.raises(grpc.RpcError) as failure:
            call()
        assert failure.value.code() == Code.UNAUTHENTICATED


def test_metadata_and_config_describe_the_tensors(client):
    assert client.get_server_metadata(headers=AUTHORIZATION).name == "lockstep"
    metadata = client.get_model_metadata("model", headers=AUTHORIZATION)
    config = client.get_model_config("model", headers=AUTHORIZATION).config
    assert [(t.name, t.datatype, t.shape) for t in metadata.inputs[:2]] == [
        ("text_input", "BYTES", [1]),
        ("stream", "BOOL", [1]),
    ]
    assert [t.name for t in config.input] == [t.name for t in metadata.inputs]
    assert [t.name for t in config.input if not t.optional] == ["text_input"]
    assert (config.output[0].name, config.output[0].dims) == ("text_output", [-1])
    assert config.model_transaction_policy.decoupled and config.max_batch_size == 0
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        client.get_model_config("other", headers=AUTHORIZATION)


@pytest.mark.parametrize("form", ["json", "strings", "parameters", "gzip", "deflate", "typed"])
def test_infer_equals_http(client, stub, choices, form):
    sampling = {k: str(v) for k, v in SAMPLING.items()} if form == "strings" else SAMPLING
    inputs = {"text_input": "Café 東京", "return_finish_reason": True}
    inputs |= {"return_num_input_tokens": True, "return_num_output_tokens": True}
    if form != "parameters":
        inputs["sampling_parameters"] = json.dumps(sampling) + " " * 1000  # worth compressing
    if form == "typed":
        sent = request(id="r", **typed(**inputs))
        result = triton.InferResult(stub.ModelInfer(sent, metadata=METADATA))
    else:
        result = client.infer(
            "model",
            raw(**inputs),
            request_id="r",
            headers=AUTHORIZATION,
            parameters=SAMPLING if form == "parameters" else None,
            compression_algorithm=form if form in ("gzip", "deflate") else None,
        )
    assert texts(result) == ["Café 東京" + choice["text"] for choice in choices]
    assert texts(result, "finish_reason") == [choice["finish_reason"] for choice in choices]
    assert list(result.as_numpy("num_input_tokens")) == [len(choices[0]["prompt_token_ids"])]
    assert list(result.as_numpy("num_output_tokens")) == [len(c["token_ids"]) for c in choices]
    response = result.get_response()
    assert (response.id, response.model_name) == ("r", "model")
    assert response.parameters["seed"].int64_param == SAMPLING["seed"]


def test_the_input_can_be_left_out_and_outputs_chosen(client, choices):
    inputs = {"text_input": "Café 東京", "sampling_parameters": json.dumps(SAMPLING)}
    inputs = raw(**inputs, exclude_input_in_output=True)
    result = client.infer("model", inputs, headers=AUTHORIZATION)
    assert texts(result) == [choice["text"] for choice in choices]
    assert [output.name for output in result.get_response().outputs] == ["text_output"]
    outputs = [triton.InferRequestedOutput("num_output_tokens")]
    inputs = raw(text_input="a", sampling_parameters='{"ignore_eos": "True"}')
    result = client.infer("model", inputs, outputs=outputs, headers=AUTHORIZATION)
    assert result.as_numpy("text_output") is None
    assert list(result.as_numpy("num_output_tokens")) == [16]


@pytest.mark.parametrize("empty_final", [False, True])
def test_requests_share_a_stream(client, choices, empty_final):
    arrivals = queue.Queue()
    client.start_stream(lambda result, error: arrivals.put(result or error), headers=AUTHORIZATION)
    for number in range(6):
        inputs = {"text_input": "Café 東京", "sampling_parameters": json.dumps(SAMPLING)}
        client.async_stream_infer(
            "model",
            raw(**inputs, stream=number > 0),
            request_id=str(number),
            enable_empty_final_response=empty_final,
        )
    client.stop_stream()  # returns when the server has answered all, and ended the call
    for number in range(6):
        own = [r for r in arrivals.queue if r.get_response().id == str(number)]
        assert [is_final(r.get_response()) for r in own] == [False] * (len(own) - 1) + [True]
        if empty_final:
            assert not own.pop().get_response().outputs
        joined = ["".join(pieces) for pieces in zip(*map(texts, own), strict=True)]
        assert joined == [("" if number else "Café 東京") + choice["text"] for choice in choices]


BARE = {"inputs": [{"name": "text_input", "datatype": "BYTES", "shape": [1]}]}
WRONG_REQUESTS = [
    ({}, "text_input is required"),
    (typed(text_input="a", image="b"), 'no input "image"'),
    (typed(text_input=True), "datatype BYTES"),
    (typed(text_input=b"\xff"), "UTF-8"),
    (typed(text_input="a", stream=True, exclude_input_in_output=False), "must not be false"),
    (typed(text_input="a", sampling_parameters="{é"), "sampling_parameters"),
    (typed(text_input="a", sampling_parameters='{"top_p": "high"}'), "top_p"),
    (typed(text_input="a", sampling_parameters='{"max_tokens": 9999}'), "2048"),
    (typed(text_input="a", sampling_parameters='{"lora_name": "x"}'), "lora_name"),
    (typed(text_input="a") | {"outputs": [{"name": "logits"}]}, 'no output "logits"'),
    (typed(text_input="a") | {"raw_input_contents": [b""]}, "has contents"),
    (typed(text_input="a") | {"model_name": "other"}, "does not exist"),
    (typed(text_input="a") | {"model_version": "2"}, "no version"),
    ({"inputs": [tensor("text_input", "a")] * 2}, "twice"),
    ({"inputs": [tensor("text_input", "a") | {"shape": [2]}]}, "shape"),
    (BARE, "exactly one"),
    (BARE | {"raw_input_contents": [b"\x01"]}, "exactly one"),
    (BARE | {"raw_input_contents": [struct.pack("<I", 2**32 - 1) + b"a"]}, "exactly one"),
    (BARE | {"raw_input_contents": [b"", b""]}, "raw_input_contents"),
]


def test_a_wrong_request_fails_alone(stub):
    sent = [request(id=str(i), **fields) for i, (fields, _) in enumerate(WRONG_REQUESTS)]
    good = request(id="good", **typed(text_input="a"))
    replies = list(stub.ModelStreamInfer(iter([*sent, good]), metadata=METADATA))
    errors = {reply.infer_response.id: reply.error_message for reply in replies}
    assert len(replies) == len(errors) and errors["good"] == ""
    assert all(is_final(reply.infer_response) for reply in replies)
    for wrong, (_, cause) in zip(sent, WRONG_REQUESTS, strict=True):
        assert cause in errors[wrong.id]
        with pytest.raises(grpc.RpcError) as failure:
            stub.ModelInfer(wrong, metadata=METADATA)
        unknown = wrong.model_name == "other" or wrong.model_version
        assert failure.value.code() == (Code.NOT_FOUND if unknown else Code.INVALID_ARGUMENT)


@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_a_client_that_leaves_frees_everything(server, client, how):
    completed = 'lockstep_requests_total{outcome="completed"}'
    before = server.metrics()[completed]
    inputs = raw(text_input="a", sampling_parameters=ENDLESS, stream=True)
    if how == "deadline":
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            client.infer("model", inputs, headers=AUTHORIZATION, client_timeout=0.3)
    else:
        client.start_stream(lambda result, error: None, headers=AUTHORIZATION)
        for _ in range(3):
            client.async_stream_infer("model", inputs)
        server.await_metric("lockstep_requests_open", lambda value: value == 3)
        client.stop_stream(cancel_requests=True)
    server.await_idle()
    assert server.metrics()[completed] == before


def test_a_client_that_stops_reading_is_held_back_and_loses_nothing(server, client):
    """Each request fails at once, and its long id comes back, so a fixed window soon fills."""
    sent = [request(id=str(number).ljust(1000)) for number in range(1500)]
    with open_channel(server, ("grpc.http2.bdp_probe", 0)) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        replies = stub.ModelStreamInfer(iter(sent), metadata=METADATA, timeout=120)
        server.await_metric("lockstep_requests_open", lambda value: value >= 1024)
        assert texts(client.infer("model", raw(text_input="a"), headers=AUTHORIZATION))
        time.sleep(0.1)
        server.await_metric("lockstep_requests_open", lambda value: value == 1024)
        assert sorted(r.infer_response.id for r in replies) == sorted(r.id for r in sent)
    server.await_idle()
