"""Templates over a small vocabulary, and conversations that reach their branches."""

import re
from functools import cache

from puna.chat import ChatTemplate, load_template
from puna.formats.metadata import Metadata
from tests.tokenizers.samples import CONTROL, DATA, byte_level_keys, data_path, load

TOKENIZER = load(byte_level_keys((*CONTROL, "<|user|>", "<|end|>")))
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# One name that skips, where the folder is absent.
PUBLISHED = sorted(path.name for path in DATA.glob("templates/*.jinja")) or ["any.jinja"]
LIKE_A_CONTROL_TOKEN = r"<[|｜][^<>\s{}'\"]*>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"


def template(source, tokenizer=TOKENIZER) -> ChatTemplate:
    loaded = load_template(Metadata({"tokenizer.chat_template": source}), tokenizer)
    assert loaded is not None
    return loaded


@cache
def published(name):
    """The template, a vocabulary that has its control tokens, and their texts in the order of their ids."""
    source = data_path(f"templates/{name}").read_text(encoding="utf-8")
    control = list(dict.fromkeys([*CONTROL, *re.findall(LIKE_A_CONTROL_TOKEN, source), "<|user|>"]))
    tokenizer = load(byte_level_keys(control))
    return template(source, tokenizer), tokenizer, control


def user(content="Hi"):
    return [{"role": "user", "content": content}]


def conversations(extra=""):
    """Pairs of messages and variables, with `extra` in every place where a user may write."""

    def say(role, content, **fields):
        return {"role": role, "content": content + extra, **fields}

    parameters = {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Its name & <country>" + extra},
            "unit": {"type": "string", "description": "Scale", "enum": ["°C", "°F" + extra], "default": "°C"},
            "days": {"type": "array", "description": "Offsets", "items": {"type": "integer"}},
        },
        "required": ["city"],
    }
    function = {
        "name": "weather" + extra,
        "description": "Tells it's sunny" + extra,
        "parameters": parameters,
    }
    tools = [{"type": "function", "function": function}]
    arguments = {"city": "Zürich" + extra, "days": [0, 1], "exact": True}
    call = {
        "id": "a1b2c3d4e",
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }
    question, answer = (
        say("user", " Is it <b>warm</b>? 😀\n"),
        say("assistant", "<think>\nHm.\n</think>\n\nYes. "),
    )
    calling = [question, say("assistant", "", tool_calls=[call]), say("tool", "21", tool_call_id=call["id"])]
    return [
        ([question], {}),
        ([question], {"enable_thinking": False}),
        ([say("system", "Be brief."), question, answer, question], {"enable_thinking": True}),
        ([question, answer], {"add_generation_prompt": False}),
        ([question], {"documents": [{"doc_id": 1, "title": "Climate", "text": "Mild." + extra}]}),
        ([say("system", "Be brief."), question], {"tools": tools}),
        (calling, {"tools": tools}),
        ([*calling, answer, question], {"tools": tools}),
    ]
