"""Streams an answer from lockstep.v1.Inference. A key is taken from LOCKSTEP_API_KEY.

    pip install grpcio grpcio-reflection
    python examples/chat.py 127.0.0.1:8001 "Why is the sky blue?"

It learns the messages from the server, so it needs no generated code.
"""

import os
import sys
from typing import Any

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


def message_type(pool: Any, name: str) -> Any:
    return GetMessageClass(pool.FindMessageTypeByName(f"lockstep.v1.{name}"))


def chat(channel: grpc.Channel, message: str) -> None:
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    request_type = message_type(pool, "ChatRequest")
    response_type = message_type(pool, "GenerateResponse")
    call = channel.unary_stream(
        "/lockstep.v1.Inference/Chat", request_type.SerializeToString, response_type.FromString
    )
    request = request_type(
        messages=[{"role": "user", "content": message}], options={"max_tokens": 128, "seed": 1}
    )
    key = os.environ.get("LOCKSTEP_API_KEY")
    metadata = (("authorization", f"Bearer {key}"),) if key else ()
    for response in call(request, metadata=metadata, timeout=300):
        print(response.reasoning, end="", file=sys.stderr, flush=True)
        print(response.output.text, end="", flush=True)
    print()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: chat.py HOST:PORT MESSAGE")
    with grpc.insecure_channel(sys.argv[1]) as opened:
        chat(opened, sys.argv[2])
