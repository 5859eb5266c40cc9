import sys
from pathlib import Path

import pytest

# These tests start servers and a hub with the helpers of other tests.
sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("e2e", "checkpoint")]


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny model with random weights, written without torch."""
    import numpy
    import tiny_models
    from safetensors.numpy import save_file

    folder = tmp_path_factory.mktemp("checkpoint")
    recipe = tiny_models.Recipe(
        {"model_type": "llama", "tie_word_embeddings": True, "max_position_embeddings": 4096},
        dtype="float32",
    )
    tiny_models.write_config(folder, recipe)
    tiny_models.write_tokenizer(folder)
    config = tiny_models.COMMON_CONFIG
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [hidden, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, hidden],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [inner, hidden],
        "mlp.up_proj": [inner, hidden],
        "mlp.down_proj": [hidden, inner],
    }
    shapes = {"embed_tokens": [config["vocab_size"], hidden], "norm": [hidden]}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    random = numpy.random.default_rng(0)
    weights = {
        f"model.{name}.weight": random.normal(0, 0.1, shape).astype("float32")
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture
def node(tmp_path):
    from local_node import LocalNode

    with LocalNode(tmp_path) as started:
        yield started
