"""Ways to reach a server whose key is KEY, for the tests of its gRPC port."""

import subprocess

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from server import lockstep_binary

KEY = "sesame"
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}
SERVICE = "lockstep.v1.Inference"
DIRECT = [("grpc.enable_http_proxy", 0)]


def open_channel(server, *options):
    return grpc.insecure_channel(server.grpc, [*DIRECT, *options])


def reflect(channel):
    return DescriptorPool(ProtoReflectionDescriptorDatabase(channel))


def caller(channel):
    """caller(channel)("Generate", text="hi") is a response, or an iterator of them."""
    pool = reflect(channel)

    def call(name, key=KEY, timeout=120, compression=None, **fields):
        method = pool.FindServiceByName(SERVICE).FindMethodByName(name)
        request = GetMessageClass(method.input_type)
        stub = (channel.unary_stream if method.server_streaming else channel.unary_unary)(
            f"/{SERVICE}/{name}",
            request.SerializeToString,
            GetMessageClass(method.output_type).FromString,
        )
        metadata = [("authorization", f"Bearer {key}")]
        return stub(request(**fields), metadata=metadata, timeout=timeout, compression=compression)

    return call


def over_http(server, route, **body):
    response = server.post(f"/v1/{route}", body, headers=AUTHORIZATION)
    assert response.status_code == 200, response.text
    return response.json()


def run(server, *words, **options):
    command = [lockstep_binary(), *map(str, words), "--address", server.grpc, "--api-key", KEY]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(command, timeout=120, **options)
