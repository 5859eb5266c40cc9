"""Small tokenizers, trained here, whose files are laid out as each model family's are."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tokenizer_texts import AWKWARD, texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

SPECIALS = ["<unk>", "<s>", "</s>", "<|end|>"]
NAMED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}

SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    + SPACES
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
DEEPSEEK3_WORDS = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
    r" ?[\p{P}\p{S}]+[\r\n]*|" + SPACES
)


@dataclass
class Style:
    pre_tokenizer: Any
    decoder: Any
    normalizer: Any = None
    template: str | None = None
    model: dict = field(default_factory=dict)
    added: list[AddedToken] = field(default_factory=list)
    model_type: str = "llama"
    config: dict = field(default_factory=lambda: config("PreTrainedTokenizerFast"))
    tokens_map: dict | None = None  # the older layout, which also writes a merge as "a b"


def config(tokenizer_class: str, **fields) -> dict:
    return {"tokenizer_class": tokenizer_class, **NAMED, **fields}


def byte_level(*steps, use_regex=False, prefix=False, **fields) -> Style:
    splits = [pre.Split(Regex(s), "isolated") if isinstance(s, str) else s for s in steps]
    last = pre.ByteLevel(add_prefix_space=prefix, use_regex=use_regex)
    return Style(pre.Sequence([*splits, last]), decoders.ByteLevel(), **fields)


def byte_fallback(pre_tokenizer=None, **fields) -> Style:
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    model = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    return Style(pre_tokenizer, decoder, template="<s> $A", model=model, **fields)


def metaspace(scheme: str, **model) -> Style:
    step, decoder = pre.Metaspace(prepend_scheme=scheme), decoders.Metaspace(prepend_scheme=scheme)
    return Style(step, decoder, model=model, added=FLAGGED)


def token_object(content: str, **flags) -> dict:
    return {"content": content, "lstrip": False, "rstrip": False, "normalized": False, **flags}


FLAGGED = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, special=True),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("cafe\u0301s", normalized=True),
    AddedToken("<s>s", normalized=False),
    AddedToken("<\uff5cUser\u2581\uff5c>", normalized=False),
]
LLAMA2 = byte_fallback(normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]))
QWEN = byte_level(LLAMA3_WORDS.replace("{1,3}", ""), normalizer=norm.NFC(), added=FLAGGED)

FAMILIES = {
    "gpt2": byte_level(use_regex=True, model_type="gpt2", config={}, tokens_map={}),
    "smollm2": byte_level(pre.Digits(True), use_regex=True, config=config("GPT2Tokenizer")),
    "llama2": replace(LLAMA2, config=config("LlamaTokenizer", legacy=False, add_bos_token=True)),
    "llama3": byte_level(LLAMA3_WORDS, template="<s> $A", model={"ignore_merges": True}),
    "mistral": byte_fallback(
        pre.Metaspace(prepend_scheme="first", split=False),
        model_type="mistral",
        config=config("LlamaTokenizer", legacy=True),
    ),
    "tekken": byte_level(TEKKEN_WORDS, template="<s> $A", model_type="mistral"),
    "qwen3": replace(
        QWEN,
        model_type="qwen3",
        config=config("Qwen2Tokenizer", bos_token=None, additional_special_tokens=["<left>"]),
    ),
    "deepseek2": byte_level(
        "[\r\n]",
        "\\s?[A-Za-z\u00c0-\u00d6]+",
        "\\s?[!-/:-~\uff01-\uff0f\u3000-\u3002]+",
        r"\s+$",
        "[\u4e00-\u9fa5\uac00-\ud7ff]+",
        pre.Digits(True),
        model_type="deepseek_v2",
        config=config("LlamaTokenizerFast"),
    ),
    "deepseek3": byte_level(
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        DEEPSEEK3_WORDS,
        normalizer=norm.Sequence([]),
        model_type="deepseek_v3",
        config=config("LlamaTokenizerFast", add_bos_token=True),
    ),
}

# By tokenizer.ggml.pre.
GGUF_NAMES = {
    "gpt-2": FAMILIES["gpt2"],
    "smollm": FAMILIES["smollm2"],
    "llama-bpe": FAMILIES["llama3"],
    "glm4": replace(FAMILIES["llama3"], template=None),
    "tekken": replace(FAMILIES["tekken"], model={"ignore_merges": True}),
    "qwen2": replace(QWEN, added=[]),
    "deepseek-v3": replace(FAMILIES["deepseek3"], config=config("LlamaTokenizerFast")),
    "joyai-llm": replace(FAMILIES["deepseek3"], config=config("PreTrainedTokenizerFast")),
}

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]

VARIATIONS = {
    "llama2-as-written": replace(LLAMA2, added=FLAGGED),
    "llama2-legacy": replace(LLAMA2, config=config("LlamaTokenizer", legacy=True), added=FLAGGED),
    "llama2-no-prefix": replace(LLAMA2, config=config("LlamaTokenizer", add_prefix_space=False)),
    "llama2-flags": replace(
        LLAMA2, config=config("LlamaTokenizer", add_bos_token=False, add_eos_token=True)
    ),
    "llama2-token-objects": replace(
        LLAMA2,
        config=config("LlamaTokenizer", pad_token=token_object("<pad>", __type="AddedToken")),
        tokens_map={
            "eos_token": token_object("<|end|>"),
            "mask_token": token_object("<mask>", lstrip=True),
            "additional_special_tokens": ["<extra>"],
        },
    ),
    "qwen2-named-llama": replace(QWEN, model_type="qwen2", config=config("LlamaTokenizerFast")),
    "gpt2-prefix": replace(QWEN, config=config("GPT2TokenizerFast", add_prefix_space=True)),
    "own-names": replace(
        QWEN, config=config("PreTrainedTokenizerFast", extra_special_tokens={"image_token": "<i>"})
    ),
    "prefix-each-piece": byte_level(pre.Digits(False), prefix=True, template="<s> <s> $A </s>"),
    "regex-replace": byte_level(normalizer=norm.Replace(Regex(r"\s{2,}|^-"), "_"), added=FLAGGED),
    "empty-matches": byte_level(pre.Split(Regex(r"\d*|[^\S\n]"), "merged_with_next")),
    "no-decoder": Style(pre.Split(" ", "removed"), None),
    "metaspace-always": metaspace("always", unk_token="<unk>"),
    "metaspace-first": metaspace("first", unk_token="<unk>", fuse_unk=True),
    "metaspace-never": metaspace("never"),
    **{
        form.__name__: byte_level(use_regex=True, normalizer=form())
        for form in (norm.NFD, norm.NFKC, norm.NFKD)
    },
    **{
        f"{behavior}-{invert=}": byte_level(pre.Split(Regex(r"[\s-]"), behavior, invert))
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
}


def train(style: Style) -> dict:
    """The vocabulary is trained on unsplit text, so that a wrong split changes the ids."""
    bytewise = isinstance(style.decoder, decoders.ByteLevel)
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = (
        pre.ByteLevel(add_prefix_space=False, use_regex=False)
        if bytewise
        else pre.Metaspace(split=False)
    )
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=SPECIALS,
        initial_alphabet=pre.ByteLevel.alphabet() if bytewise else [],
        limit_alphabet=256,
        max_token_length=8,
        show_progress=False,
    )
    learner.train_from_iterator(AWKWARD * 3 + texts(0, 300, []), trainer)
    model = json.loads(learner.to_str())["model"]
    # No merge makes "world", so only ignore_merges can reach it.
    extra = ["\u0120world"] if bytewise else []
    if style.model.get("byte_fallback"):
        extra += [f"<0x{byte:02X}>" for byte in range(256)]
    for token in extra:
        model["vocab"].setdefault(token, len(model["vocab"]))
    merges = [tuple(merge) for merge in model["merges"] if "".join(merge) != "\u0120world"]
    return {"vocab": model["vocab"], "merges": merges}


def write(style: Style, folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE(**train(style), **style.model))
    tokenizer.normalizer = style.normalizer
    tokenizer.pre_tokenizer = style.pre_tokenizer
    tokenizer.decoder = style.decoder
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.add_tokens(style.added)
    if style.template:
        ids = [(token, tokenizer.token_to_id(token)) for token in SPECIALS]
        template = processors.TemplateProcessing(single=style.template, special_tokens=ids)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])

    main = json.loads(tokenizer.to_str())
    files = {
        "tokenizer.json": main,
        "tokenizer_config.json": dict(style.config),
        "config.json": {"model_type": style.model_type},
    }
    if style.tokens_map is None:
        files["tokenizer_config.json"]["added_tokens_decoder"] = {
            token["id"]: {key: value for key, value in token.items() if key != "id"}
            for token in main["added_tokens"]
        }
    else:
        files["special_tokens_map.json"] = style.tokens_map
        main["model"]["merges"] = [" ".join(merge) for merge in main["model"]["merges"]]
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
