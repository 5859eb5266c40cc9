"""Tiny random checkpoints, written by transformers, that between them use every model feature."""

import json
from dataclasses import dataclass

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

VOCAB_SIZE = 403  # odd, and more than the tokenizer has, as in models with padded heads
SPECIAL_TOKENS = ["<|pad|>", "<|start|>", "<|end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
TRAINING_TEXT = """
The ferry leaves the harbour at seven and reaches the northern island before noon. Its passengers
read, sleep or watch the water, while the crew checks the engines and the weather. In winter the
crossing takes longer, and the same question is asked at every window: when will we arrive? The
user asks, the assistant answers, and the system keeps count: 1, 2, 3, 10, 100. Café, naïve, 東京.
"""

COMMON_CONFIG = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 128,
    "intermediate_size": 200,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-3,  # large enough to show
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@dataclass(frozen=True)
class Recipe:
    config: dict  # in the spelling of transformers 4
    dtype: str = "bfloat16"
    new_spelling: bool = False  # keep config.json as transformers 5 writes it
    sharded: bool = False


LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN_ROPE = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA3 = {"model_type": "llama", "head_dim": 64, "rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE}
UPPER_WINDOWS = {"use_sliding_window": True, "num_hidden_layers": 3, "max_window_layers": 1}

RECIPES = {
    "llama": Recipe({"model_type": "llama", "tie_word_embeddings": True}),
    "llama-biases": Recipe(
        {"model_type": "llama", "num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True},
        dtype="float32",
    ),
    "llama3-old-config": Recipe(LLAMA3, sharded=True),
    "llama3-new-config": Recipe(LLAMA3, dtype="float16", new_spelling=True),
    "mistral-windowed": Recipe(
        {"model_type": "mistral", "head_dim": 128, "num_key_value_heads": 1, "sliding_window": 37}
    ),
    "mistral-full": Recipe(
        {"model_type": "mistral", "sliding_window": None}, dtype="float16", sharded=True
    ),
    "qwen2-yarn": Recipe(
        {
            "model_type": "qwen2",
            "hidden_size": 448,
            "num_attention_heads": 7,
            "num_key_value_heads": 1,
            "rope_theta": 1e6,
            "rope_scaling": YARN_ROPE,
            "sliding_window": 16,  # unused without use_sliding_window
            "tie_word_embeddings": True,
        }
    ),
    "qwen2-mixed-windows": Recipe(
        {"model_type": "qwen2", "sliding_window": 64, **UPPER_WINDOWS}, dtype="float32"
    ),
    "qwen3-yarn": Recipe(
        {
            "model_type": "qwen3",
            "head_dim": 128,
            "rope_scaling": YARN_ROPE,
            "tie_word_embeddings": True,
        },
        new_spelling=True,
    ),
    "qwen3-mixed-windows": Recipe(
        {"model_type": "qwen3", "head_dim": 64, "sliding_window": 24, **UPPER_WINDOWS},
        new_spelling=True,
        sharded=True,
    ),
}


def write_tokenizer(folder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE - 3,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TRAINING_TEXT], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|start|>",
        "eos_token": "<|end|>",
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_config(folder, recipe):
    config = {**COMMON_CONFIG, **recipe.config, "torch_dtype": recipe.dtype}
    (folder / "config.json").write_text(json.dumps(config))


def randomise(name, weight):
    """At transformers' own initial values, attention is flat and norms and biases do nothing."""
    if "norm" in name:
        weight.uniform_(0.5, 1.5)
    elif name.endswith("bias"):
        weight.normal_(0, 0.3)
    else:
        gain = 1 if any(part in name for part in ("v_proj", "o_proj", "mlp")) else 1.5
        weight.normal_(0, gain / weight.shape[-1] ** 0.5)


def write_checkpoint(folder, recipe, adjust=None):
    """`adjust(model)` may change the random weights before they are saved."""
    # Imported here, since it takes seconds and tests with dummy weights need neither.
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    write_config(folder, recipe)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        randomise(name, weight.data)
    for name, buffer in model.named_buffers():
        if name.endswith("correction_bias"):
            buffer.copy_(0.1 * torch.randn(buffer.shape).bfloat16())
    if adjust:
        adjust(model)
    model.save_pretrained(folder, max_shard_size="300KB" if recipe.sharded else "1GB")
    assert (folder / "model.safetensors.index.json").exists() == recipe.sharded
    if not recipe.new_spelling:
        write_config(folder, recipe)
    write_tokenizer(folder)
