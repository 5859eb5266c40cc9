"""Renders cases with Lockstep and with transformers. driver/render_chat.cc describes a case."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path
from unittest import mock

from transformers.utils import chat_template_utils

DRIVER = Path(os.environ.get("LOCKSTEP_BIN", "build/bin")) / "render_chat"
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
