"""A GGUF file as the model or the tokenizer of each command, and the flags of number formats."""

import json
import subprocess

import gguf
import numpy as np
import pytest
import tiny_models
from server import lockstep_binary

HIDDEN = 128
LAYER_SHAPES = {
    "attn_norm": [HIDDEN],
    "ffn_norm": [HIDDEN],
    **{f"attn_{name}": [HIDDEN, HIDDEN] for name in ["q", "k", "v", "output"]},
    **{f"ffn_{name}": [HIDDEN, HIDDEN] for name in ["gate", "up", "down"]},
}
SHAPES = {
    "token_embd": [tiny_models.VOCAB_SIZE, HIDDEN],
    "output_norm": [HIDDEN],
    **{f"blk.0.{name}": shape for name, shape in LAYER_SHAPES.items()},
}


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def wordless(tmp_path_factory):
    """A Q8_0 model with no vocabulary."""
    path = tmp_path_factory.mktemp("wordless") / "wordless.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(1024)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(tiny_models.VOCAB_SIZE)
    writer.add_tokenizer_model("none")
    random = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        kind = gguf.GGMLQuantizationType["Q8_0" if len(shape) == 2 else "F32"]
        values = random.normal(0, 0.1, shape).astype(np.float32)
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    finish(writer)
    return path


def run(*words):
    command = [lockstep_binary(), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_without_a_vocabulary_ids_are_served_and_measured(serve, wordless):
    server = serve(wordless, "--max-num-seqs", 512)
    assert server.complete([5, 6], max_tokens=3)["usage"]["completion_tokens"] == 3
    refused = server.post("/v1/completions", {"model": server.name, "prompt": "a"})
    assert refused.status_code == 400 and "--tokenizer" in refused.text

    load = ["--input-len=4", "--output-len=3", "--concurrency=512", "--requests=600", "--warmup=0"]
    done = run("bench", "--address", server.grpc, "--json", *load)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert figures["output_tokens"] == 1800
    assert figures["output_tokens_per_s"] == pytest.approx(1800 / figures["seconds"])


def test_a_gguf_model_takes_a_folders_tokenizer(serve, wordless, bare_model):
    server = serve(wordless, "--tokenizer", bare_model)
    assert server.chat("hello", max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2


def test_a_folder_takes_a_gguf_files_tokenizer_and_named_template(serve, bare_model, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "words.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", "▁", "a"])
    template = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    writer.add_chat_template([{"name": "short", "template": template}])
    finish(writer)
    flags = ["--tokenizer", tmp_path / "words.gguf", "--chat-template", "short"]
    server = serve(bare_model, "--load-format", "dummy", *flags)
    assert server.chat("aaa", max_tokens=1)["usage"]["prompt_tokens"] == 6


def test_each_number_format_has_its_own_bits_and_fingerprint(serve, bare_model, tmp_path):
    config = tmp_path / "flags.json"
    config.write_text(json.dumps({"quantization": "q8_0", "vendor_library": "off"}))
    choices = [[], ["--config", config], ["--quantization", "fp8"], ["--kv-cache-dtype", "fp8"]]
    replies = [
        serve(bare_model, "--load-format", "dummy", *flags).complete(
            [5, 6, 7], max_tokens=2, temperature=0, logprobs=0, ignore_eos=True
        )
        for flags in choices
    ]
    logprobs = {tuple(reply["choices"][0]["logprobs"]["token_logprobs"]) for reply in replies}
    assert len(logprobs) == len({reply["system_fingerprint"] for reply in replies}) == len(choices)


def test_plan_and_verify_take_the_file_and_the_flags(wordless, device):
    flags = ["--kv-cache-dtype=fp8", "--admission=experimental", "--vendor-library=off"]
    for words in (["plan", "--hardware=H100"], ["verify", "--ranks=1,2", f"--device={device}"]):
        done = run(*words, wordless, *flags)
        assert done.returncode == 0, done.stdout + done.stderr
        refused = run(*words, wordless, "--quantization=fp8")
        assert refused.returncode == 1 and "already q8_0" in refused.stderr
