"""Tokenizers and chat templates from GGUF files, against the originals and llama.cpp's cases."""

import json
import os
import re
import subprocess
from pathlib import Path

import gguf
import pytest
import tokenizer_styles
from gguf import TokenType
from test_tokenizer_reference import real_folder
from tokenizer_texts import texts
from tokenizers import Tokenizer
from transformers import AutoTokenizer

BIN = Path(os.environ.get("LOCKSTEP_BIN", "build/bin"))
VOCABULARIES = Path(__file__).resolve().parents[5] / "shared" / "vocab"
CHAT = [{"role": "user", "content": "Où est la gare n° 12 ?"}]

BYTE_LEVEL = {
    "model": "gpt2",
    "pre": "gpt-2",
    "tokens": ["a", "b", "ab", ",", "<s>", "</s>", "ü", "[PAD7]"],
    "token_type": [1, 1, 1, 1, TokenType.CONTROL, 1, TokenType.USER_DEFINED, TokenType.UNUSED],
    "merges": ["a b"],
    "bos_token_id": 4,
    "eos_token_id": 5,
}
SCORED = {
    "model": "llama",
    "tokens": [
        "<unk>",
        "<s>",
        "</s>",
        "<0x21>",
        "▁",
        "a",
        "b",
        "ab",
        "ba",
        "▁a",
        "<",
        "s>",
        "s",
        ">",
    ],
    "token_type": [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, TokenType.BYTE]
    + [1] * 10,
    "scores": [0.0] * 7 + [-1.0, -1.0, -2.0] + [-3.0] * 4,
}


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def write_fields(path, fields, template=None):
    """`fields` go under tokenizer.ggml, but for those that are None."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in fields.items():
        if value is not None:
            writer.add_key_value(
                f"tokenizer.ggml.{name}", value, gguf.GGUFValueType.get_type(value)
            )
    if template is not None:
        writer.add_chat_template(template)
    finish(writer)
    return path


def convert(folder, path, pre):
    """Returns the folder's tokenizer.json, as written, and a GGUF file of it."""
    original = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = range(original.get_vocab_size())
    added = original.get_added_tokens_decoder()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([original.id_to_token(id) for id in ids])
    writer.add_token_types([TokenType.CONTROL if id in added else TokenType.NORMAL for id in ids])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    finish(writer)
    return original, path


def ask(command, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run(command, input=lines.encode(), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def encode(path, cases, add=True, parse=True):
    requests = [{"text": text, "add_special": add, "parse_special": parse} for text in cases]
    return ask([BIN / "tokenizer_driver", path], requests)


def decode(path, cases, skip=False):
    requests = [{"prompt": [], "ids": ids, "skip_special": skip} for ids in cases]
    return ["".join(pieces) for pieces in ask([BIN / "tokenizer_driver", path], requests)]


def render(path, **fields):
    return ask([BIN / "render_chat"], [{"folder": str(path), "messages": CHAT, **fields}])[0]


def tokenize(path, text, *flags):
    command = [BIN / "lockstep", "tokenize", path, *flags]
    return subprocess.run(command, input=text, capture_output=True, check=False)


def assert_same_as(original, path):
    cases = texts(1, 400, [token.content for token in original.get_added_tokens_decoder().values()])
    expected = [encoding.ids for encoding in original.encode_batch(cases)]
    for text, ids, wanted in zip(cases, encode(path, cases), expected, strict=True):
        assert ids == wanted, ascii(text[:200])
    for skip in (False, True):
        assert decode(path, expected, skip) == original.decode_batch(expected, skip)


@pytest.mark.parametrize("name", ["deepseek-coder", "gpt-2", "llama-spm"])
def test_the_cases_of_llama_cpp(name):
    path = VOCABULARIES / f"ggml-vocab-{name}.gguf"
    if not path.exists():
        pytest.skip(f"needs llama.cpp's tokenizer cases in {VOCABULARIES}")
    cases = Path(f"{path}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    expected = [line.split() for line in Path(f"{path}.out").read_bytes().splitlines()]
    assert len(cases) > 40
    for text, ids in zip(cases, expected, strict=True):
        done = tokenize(path, text, "--no-special")
        assert (done.returncode, done.stdout.split()) == (0, ids), (text, done.stderr)
    decoded = decode(path, [[int(id) for id in ids] for ids in expected])
    assert decoded == [text.decode() for text in cases]


def test_a_real_tokenizer_and_its_chat_prompt(tmp_path):
    folder = real_folder()
    original, path = convert(folder, tmp_path / "real.gguf", "smollm")
    assert_same_as(original, path)
    reference = AutoTokenizer.from_pretrained(folder)
    [described] = ask([BIN / "tokenizer_driver", path], [{}])
    assert described["named_tokens"] == reference.special_tokens_map
    prompt = reference.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
    ours = render(path, add_generation_prompt=True, special_tokens=described["named_tokens"])
    assert ours == {"text": prompt}
    assert encode(path, [prompt], add=False) == [reference.encode(prompt, add_special_tokens=False)]


@pytest.mark.parametrize("pre", tokenizer_styles.GGUF_NAMES)
def test_each_named_split(tmp_path, pre):
    tokenizer_styles.write(tokenizer_styles.GGUF_NAMES[pre], tmp_path)
    assert_same_as(*convert(tmp_path, tmp_path / "style.gguf", pre))


@pytest.mark.parametrize(
    ("fields", "text", "parse", "ids"),
    [
        (BYTE_LEVEL, "<s>abü</s>", True, [4, 2, 6, 5]),
        (BYTE_LEVEL, "<s>abü</s>", False, [2, 6]),
        (BYTE_LEVEL | {"add_bos_token": True, "add_eos_token": True}, "a", True, [4, 0, 5]),
        (BYTE_LEVEL | {"pre": "llama-bpe"}, "a", True, [4, 0]),
        (BYTE_LEVEL | {"pre": "llama-bpe", "add_bos_token": False}, "a", True, [0]),
        (BYTE_LEVEL | {"pre": None, "token_type": None}, "<s>ab", True, [4, 2]),
        (BYTE_LEVEL | {"bos_token_id": 3, "padding_token_id": -1}, "a,b", False, [0, 3, 1]),
        (SCORED, "aba", True, [1, 4, 7, 5]),  # of equal scores, the leftmost
        (SCORED, "bab", True, [1, 4, 8, 6]),
        (SCORED, "a!??a", True, [1, 9, 3, 0, 5]),
        (SCORED, "a<s>a", True, [1, 9, 1, 9]),
        (SCORED, "a<s>a", False, [1, 9, 10, 11, 5]),
        (SCORED | {"add_space_prefix": False, "add_bos_token": False}, "a a", True, [5, 9]),
    ],
)
def test_token_types_and_flags(tmp_path, fields, text, parse, ids):
    assert encode(write_fields(tmp_path / "v.gguf", fields), [text], parse=parse) == [ids]


def test_what_each_type_decodes_to(tmp_path):
    path = write_fields(tmp_path / "v.gguf", BYTE_LEVEL)
    assert decode(path, [[4, 2, 6, 7, 5]]) == ["<s>abü</s>"]
    assert decode(path, [[4, 2, 6, 7, 5]], skip=True) == ["abü"]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        (BYTE_LEVEL | {"pre": "novel"}, "is 'novel', which is not supported.*--tokenizer"),
        (BYTE_LEVEL | {"model": "t5"}, "is 't5', which is not supported.*--tokenizer"),
        ({"model": "none"}, "has no tokenizer"),
        ({"model": "no_vocab"}, "has no tokenizer"),
        (BYTE_LEVEL | {"tokens": None}, "tokenizer.ggml.tokens"),
        (BYTE_LEVEL | {"tokens": [1, 2]}, "tokenizer.ggml.tokens"),
        (BYTE_LEVEL | {"token_type": [1, 1]}, "token_type has 2 entries, and there are 8 tokens"),
        (BYTE_LEVEL | {"token_type": [1] * 7 + [9]}, "gives token 7 the unknown type 9"),
        (BYTE_LEVEL | {"eos_token_id": 8}, "eos_token_id"),
        (BYTE_LEVEL | {"bos_token_id": None, "add_bos_token": True}, "no bos_token_id"),
        (BYTE_LEVEL | {"merges": None}, "tokenizer.ggml.merges"),
        (BYTE_LEVEL | {"merges": ["a b", "ab"]}, "merges entry 1 is not two tokens"),
        (BYTE_LEVEL | {"merges": ["b a"]}, "merge 0 needs 'ba'"),
        (BYTE_LEVEL | {"tokens": [b"a"] * 7 + [b"\xff"], "token_type": None}, "7 is not valid UTF"),
        (SCORED | {"scores": [0.0]}, "scores has 1 entries, and there are 14 tokens"),
        (SCORED | {"scores": [float("nan")] * 14}, "NaN for token 0"),
        ({"model": "llama", "tokens": ["<unk>", "<s>", "</s>", "a" * 1025]}, "limit is 1024"),
    ],
)
def test_a_damaged_vocabulary_is_named(tmp_path, fields, error):
    done = tokenize(write_fields(tmp_path / "v.gguf", fields), b"a")
    assert done.returncode == 1 and not done.stdout
    assert re.search(f"v.gguf.*{error}", done.stderr.decode()), done.stderr


def test_named_templates(tmp_path):
    named = [{"name": name, "template": "{{ 1 }}" + name} for name in ["default", "tool_use"]]
    path = write_fields(tmp_path / "named.gguf", BYTE_LEVEL, named)
    assert render(path) == {"text": "1default"}
    assert render(path, tools=[{}]) == {"text": "1tool_use"}
    for template, error in [
        (None, "no chat template"),
        ("chatml", "no chat template"),
        ("\n{% if %}", "tokenizer.chat_template.*2"),
    ]:
        path = write_fields(tmp_path / "other.gguf", BYTE_LEVEL, template)
        assert re.search(error, render(path)["error"])
