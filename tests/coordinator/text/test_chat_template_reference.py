"""Chat templates render byte for byte as they do in transformers."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path
from unittest import mock

import chat_cases
import jinja_cases
import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

DRIVER = Path(os.environ.get("LOCKSTEP_BIN", "build/bin")) / "render_chat"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOW = datetime(2025, 3, 7, 23, 4, 5, 60)


def ours(cases):
    now = int(NOW.timestamp()) * 10**6 + NOW.microsecond
    lines = "".join(json.dumps(case | {"now": now}) + "\n" for case in cases)
    output = subprocess.run([DRIVER], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def theirs(case):
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: NOW)):
        try:
            texts, _ = chat_template_utils.render_jinja_template(
                [case["messages"]],
                tools=case.get("tools"),
                chat_template=case["template"],
                add_generation_prompt=case.get("add_generation_prompt", False),
                continue_final_message=case.get("continue_final_message", False),
                **(case.get("special_tokens", {}) | case.get("variables", {})),
            )
        except Exception as error:
            return {"error": str(error)}
    return {"text": texts[0]}


def assert_same_text(cases):
    for case, answer in zip(cases, ours(cases), strict=True):
        assert "text" in answer, (case["template"], answer)
        assert answer == theirs(case), case["template"]


def small_case(template):
    return {
        "template": template,
        "messages": [chat_cases.QUESTION],
        "variables": jinja_cases.VARIABLES,
    }


@pytest.mark.parametrize(
    "group",
    ["LITERALS", "OPERATORS", "ACCESS", "METHODS", "FILTERS", "TESTS", "STATEMENTS", "WHITE_SPACE"],
)
def test_constructs(group):
    assert_same_text([small_case(template) for template in getattr(jinja_cases, group)])


def test_what_jinja_refuses_is_refused_with_its_line():
    cases = [small_case("\n\n" + template) for template in jinja_cases.FAILING]
    for case, answer in zip(cases, ours(cases), strict=True):
        assert "error" in theirs(case), case["template"]
        assert "line 3: " in answer.get("error", ""), (case["template"], answer)


def test_raise_exception_keeps_its_message():
    case = small_case("{{ raise_exception('No ' ~ messages[0].role ~ ' {here}') }}")
    assert ours([case]) == [theirs(case)] == [{"error": "No user {here}"}]


@pytest.mark.parametrize("ending", ["add_generation_prompt", "continue_final_message", "neither"])
def test_conversations(ending):
    assert_same_text(
        [
            {
                "template": chat_cases.TEMPLATE,
                "messages": messages,
                "tools": tools,
                "special_tokens": {"bos_token": "<s>", "eos_token": "</s>"},
                "variables": variables,
                ending: True,
            }
            for messages in chat_cases.CONVERSATIONS
            for tools in [None, chat_cases.TOOLS]
            for variables in [{}, {"tidy": True, "eos_token": "<end>", "documents": [{"a": 1}]}]
        ]
    )


def real_folder():
    for offline in (True, False):
        try:
            found = snapshot_download(REAL_MODEL, allow_patterns="*.json", local_files_only=offline)
        except OSError:
            continue
        if (Path(found) / "tokenizer.json").exists():
            return found
    pytest.skip(f"{REAL_MODEL} is not in the hub cache and could not be downloaded")


def test_real_model():
    folder = real_folder()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    cases = [
        {"folder": folder, "messages": messages, ending: True}
        for messages in chat_cases.CONVERSATIONS
        if all(isinstance(message["content"], str) for message in messages)
        for ending in ["add_generation_prompt", "continue_final_message"]
    ]
    for case, answer in zip(cases, ours(cases), strict=True):
        expected = tokenizer.apply_chat_template(
            case["messages"],
            tokenize=False,
            add_generation_prompt="add_generation_prompt" in case,
            continue_final_message="continue_final_message" in case,
        )
        assert answer == {"text": expected}
