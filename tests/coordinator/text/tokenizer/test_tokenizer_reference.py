"""Our tokenizer against transformers' AutoTokenizer."""

import itertools
import json
import os
import random
import subprocess
from pathlib import Path

import pytest
import tokenizer_styles
from huggingface_hub import snapshot_download
from tokenizer_texts import texts
from transformers import AutoTokenizer

DRIVER = Path(os.environ.get("LOCKSTEP_BIN", "build/bin")) / "tokenizer_driver"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STYLES = tokenizer_styles.FAMILIES | tokenizer_styles.VARIATIONS


class Pair:
    """One folder, as both implementations read it."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.reference = AutoTokenizer.from_pretrained(folder)
        self.markers = [token.content for token in self.reference.added_tokens_decoder.values()]

    def ask(self, requests: list[dict]) -> list:
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        done = subprocess.run(
            [DRIVER, self.folder], input=lines.encode(), capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr.decode()
        return [json.loads(line) for line in done.stdout.splitlines()]

    def check_ids(self, cases: list[str], add: bool = True, parse: bool = True) -> None:
        ours = self.ask([{"text": t, "add_special": add, "parse_special": parse} for t in cases])
        theirs = self.reference(cases, add_special_tokens=add, split_special_tokens=not parse)
        for text, ids, expected in zip(cases, ours, theirs["input_ids"], strict=True):
            assert ids == expected, ascii(text[:200])

    def check_streams(self, cases: list[tuple[list[int], list[int]]], skip: bool) -> None:
        ours = self.ask([{"prompt": p, "ids": ids, "skip_special": skip} for p, ids in cases])
        for (prompt, ids), pieces in zip(cases, ours, strict=True):
            before = self.reference.decode(prompt, skip_special_tokens=skip)
            whole = self.reference.decode(prompt + ids, skip_special_tokens=skip)
            assert before + "".join(pieces) == whole, (prompt, ids)


def real_folder() -> Path:
    for offline in (True, False):
        try:
            found = snapshot_download(REAL_MODEL, allow_patterns="*.json", local_files_only=offline)
        except OSError:
            continue
        if (Path(found) / "tokenizer.json").exists():
            return Path(found)
    pytest.skip(f"{REAL_MODEL} is not in the hub cache and could not be downloaded")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    made = {}

    def get(name: str) -> Pair:
        if name not in made:
            folder = real_folder() if name == "real" else tmp_path_factory.mktemp("tokenizer")
            if name != "real":
                tokenizer_styles.write(STYLES[name], folder)
            made[name] = Pair(folder)
        return made[name]

    return get


every_style = pytest.mark.parametrize("name", ["real", *STYLES])


@every_style
def test_vocabulary_and_named_tokens(pairs, name):
    pair = pairs(name)
    expected = {
        "vocab_size": len(pair.reference),
        "named_tokens": pair.reference.special_tokens_map,
    }
    assert pair.ask([{}]) == [expected]


@every_style
def test_ids(pairs, name):
    pair = pairs(name)
    pair.check_ids(texts(1, 400, pair.markers))
    pair.check_ids(texts(2, 50, pair.markers), add=False, parse=False)


@every_style
@pytest.mark.parametrize("skip", [False, True])
def test_streamed_text(pairs, name, skip):
    pair = pairs(name)
    rng = random.Random(3)
    cases = []
    for ids in pair.reference(texts(4, 100, pair.markers))["input_ids"]:
        cut = rng.randint(0, len(ids))
        # The reference has no answer for a prompt that ends inside a character.
        while cut and pair.reference.decode(ids[:cut]).endswith("\ufffd"):
            cut -= 1
        cases.append((ids[:cut], ids[cut:]))
    pair.check_streams(cases, skip)


@pytest.mark.parametrize("name", ["real", "llama3", "qwen3"])
def test_random_ids_with_broken_characters_and_padding(pairs, name):
    pair = pairs(name)
    rng = random.Random(5)
    size = len(pair.reference)
    pool = [*range(300), *rng.sample(range(size), 100), *range(size - 10, size + 10)]
    cases = [([], rng.choices(pool, k=20)) for _ in range(500)]
    for skip in (False, True):
        pair.check_streams(cases, skip)


@pytest.mark.parametrize("name", tokenizer_styles.FAMILIES)
def test_long_runs(pairs, name):
    units = ["a", "A", " ", "\n", " \n", "7", "\u4f60", "\u0301\u0323"]
    pairs(name).check_ids([unit * 5_000 + "x" for unit in units])


@pytest.mark.parametrize(
    ("name", "unit"), list(itertools.product(["llama2", "qwen3", "deepseek2"], "a "))
)
def test_a_megabyte_of_one_character_comes_back_whole(pairs, name, unit):
    pair = pairs(name)
    text = "x" + unit * 2**20 + "7"
    [ids] = pair.ask([{"text": text, "add_special": False, "parse_special": True}])
    same = pair.reference.backend_tokenizer.decode(ids) == text
    assert same  # named, so that a failure does not diff megabytes
