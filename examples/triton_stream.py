"""Streams a continuation with Triton's client. A key is taken from LOCKSTEP_API_KEY.

pip install 'tritonclient[grpc]'
python examples/triton_stream.py 127.0.0.1:8001 MODEL "The sky is blue because"
"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator

import numpy as np
from tritonclient.grpc.aio import InferenceServerClient, InferInput


def tensor(name: str, value: str | bool) -> InferInput:
    if isinstance(value, bool):
        return InferInput(name, [1], "BOOL").set_data_from_numpy(np.array([value]))
    return InferInput(name, [1], "BYTES").set_data_from_numpy(np.array([value], dtype=object))


async def complete(address: str, model: str, prompt: str) -> None:
    async def requests() -> AsyncIterator[dict[str, object]]:
        inputs = [
            tensor("text_input", prompt),
            tensor("stream", True),
            tensor("sampling_parameters", json.dumps({"max_tokens": 128, "seed": 1})),
        ]
        yield {"model_name": model, "inputs": inputs}

    key = os.environ.get("LOCKSTEP_API_KEY")
    headers = {"authorization": f"Bearer {key}"} if key else None
    async with InferenceServerClient(address) as client:
        async for result, error in client.stream_infer(requests(), headers=headers):
            if error:
                raise error
            print(result.as_numpy("text_output")[0].decode(), end="", flush=True)
    print()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: triton_stream.py HOST:PORT MODEL PROMPT")
    asyncio.run(complete(*sys.argv[1:]))
