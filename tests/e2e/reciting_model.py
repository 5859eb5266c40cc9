"""A checkpoint that recites chosen texts, for tests of what becomes of a model's words.

Its layer does nothing, so a token alone decides the next. Each script is a chain of tokens that
belong to it alone, and starts after its cue: the token "<cue NAME>". After any other token the
model babbles. Writing it needs no torch.
"""

import json
import random

import numpy as np
import tiny_models
from safetensors.numpy import save_file

HIDDEN = 512
BABBLING = 32  # the last dimensions; each of the others stands for one token of a script
END = 2

# Byte-level vocabularies spell the bytes that do not print with characters from U+0100 on.
PRINTING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
OTHERS = [byte for byte in range(256) if byte not in PRINTING]
SPELLING = {b: chr(b) for b in PRINTING} | {b: chr(0x100 + i) for i, b in enumerate(OTHERS)}


def spelled(data):
    return "".join(SPELLING[byte] for byte in data)


def add_pieces(text, vocabulary, rng):
    """Cuts the text at random, even inside characters, into new tokens, and returns their ids."""
    data, ids = text.encode(), []
    while data:
        size = rng.randint(2, 7)
        while spelled(data[:size]) in vocabulary or spelled(data[size:]) in vocabulary:
            size += 1
            assert size <= len(data), f"{data} is a token already"
        ids.append(vocabulary.setdefault(spelled(data[:size]), len(vocabulary)))
        data = data[size:]
    return ids


def add_token(text, tokenizer, special):
    vocabulary = tokenizer["model"]["vocab"]
    token = {"id": vocabulary.setdefault(text, len(vocabulary)), "content": text}
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | token | {"special": special})
    return token["id"]


def write_weights(folder, chains, vocab_size):
    rng = np.random.default_rng(0)
    embedding, head = np.zeros((2, vocab_size, HIDDEN), np.float32)
    embedding[:, -BABBLING:] = rng.normal(0, 1, (vocab_size, BABBLING))
    head[:, -BABBLING:] = rng.normal(0, 1.5 / HIDDEN**0.5, (vocab_size, BABBLING))
    links = [link for chain in chains for link in zip(chain, [*chain[1:], END], strict=True)]
    assert len(links) <= HIDDEN - BABBLING
    for dimension, (token, successor) in enumerate(links):
        embedding[token] = 0
        embedding[token, dimension] = 1
        head[successor, dimension] = 3
        head[token, -BABBLING:] = 0
    shapes = {"self_attn.q": (64, HIDDEN), "self_attn.k": (64, HIDDEN), "self_attn.v": (64, HIDDEN)}
    shapes |= {"self_attn.o": (HIDDEN, 64), "mlp.down": (HIDDEN, 64)}
    shapes |= {"mlp.gate": (64, HIDDEN), "mlp.up": (64, HIDDEN)}
    tensors = {f"model.layers.0.{n}_proj": np.zeros(s, np.float32) for n, s in shapes.items()}
    for norm in ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]:
        tensors[f"model.{norm}"] = np.ones(HIDDEN, np.float32)
    tensors |= {"model.embed_tokens": embedding, "lm_head": head}
    save_file({f"{name}.weight": t for name, t in tensors.items()}, folder / "model.safetensors")


def write_reciting_model(folder, scripts, template, special=()):
    """`scripts` maps names to lists of texts. One in `special` is one special token, used once."""
    tiny_models.write_tokenizer(folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, rng, chains = tokenizer["model"]["vocab"], random.Random(0), []
    for name, texts in scripts.items():
        chains.append([add_token(f"<cue {name}>", tokenizer, special=False)])
        for text in texts:
            if text in special:
                chains[-1].append(add_token(text, tokenizer, special=True))
            else:
                chains[-1] += add_pieces(text, vocabulary, rng)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(template)
    sizes = {"vocab_size": len(vocabulary), "hidden_size": HIDDEN, "intermediate_size": 64}
    layer = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = {"model_type": "llama", "head_dim": 64, "rms_norm_eps": 1e-6, **sizes, **layer}
    tiny_models.write_config(folder, tiny_models.Recipe(config, dtype="float32"))
    write_weights(folder, chains, len(vocabulary))
