"""The prompts of the named formats. Each remembers which of its text the format wrote."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from puna.chat.origin import joined, own
from puna.llama_cpp._chat.exchange import conversation
from puna.llama_cpp._chat.handlers import ChatFormatterResponse


@dataclass(frozen=True, kw_only=True)
class Format:
    """The opening, then each message after its role's head, then the cue. Other roles are left out.

    In `opening`, `{}` stands for the system message.
    """

    opening: str = ""
    default_system: str = ""
    heads: Mapping[str, str]
    gap: str = ""  # After a head, unless the message is empty. Such a message is also left open.
    ends: tuple[str, ...]  # They take turns.
    cue: str | None = None  # By default, the assistant's head.
    stop: str | None = None

    def __call__(self, messages: Any, **kwargs: Any) -> ChatFormatterResponse:
        system, turns = _split(messages, self.heads)
        parts = _filled(self.opening, system or self.default_system)
        for index, (head, text) in enumerate(turns):
            end = self.ends[index % len(self.ends)]
            parts += [own(head + self.gap), text, own(end)] if text else [own(head)]
        cue = self.heads["assistant"] if self.cue is None else self.cue
        return ChatFormatterResponse(joined([*parts, own(cue)]), self.stop)


format_chatml = Format(
    opening="<|im_start|>system\n{}<|im_end|>\n",
    heads={role: f"<|im_start|>{role}\n" for role in ("user", "assistant")},
    ends=("<|im_end|>\n",),
    stop="<|im_end|>",
)
format_qwen = replace(format_chatml, default_system="You are a helpful assistant.", stop="<|endoftext|>")
format_llama3 = Format(
    heads={
        role: f"<|start_header_id|>{role}<|end_header_id|>\n\n" for role in ("system", "user", "assistant")
    },
    ends=("<|eot_id|>",),
    stop="<|eot_id|>",
)
format_gemma = Format(
    heads={"user": "<start_of_turn>user\n", "assistant": "<start_of_turn>model\n"},
    ends=("<end_of_turn>\n",),
    stop="<end_of_turn>\n",
)
format_zephyr = Format(
    opening="<|system|>\n{}</s>\n",
    heads={role: f"<|{role}|>\n\n" for role in ("user", "assistant")},
    ends=("</s>\n",),
    stop="</s>",
)
format_alpaca = Format(
    opening="{}\n\n",
    heads={"user": "### Instruction:", "assistant": "### Response:"},
    gap=" ",
    ends=("\n\n", "</s>"),
    cue="",
)
format_vicuna = Format(
    # The words that Vicuna was trained with.
    opening="A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions. ",
    heads={"user": "USER:", "assistant": "ASSISTANT:"},
    gap=" ",
    ends=(" ", "</s>"),
)


def format_llama2(messages: Any, **kwargs: Any) -> ChatFormatterResponse:
    system, turns = _split(messages, {"user": "<s>[INST]", "assistant": "[/INST]"})
    parts = _filled("[INST] <<SYS>>\n{}\n<</SYS>> " if system else " ", system)
    for index, (head, text) in enumerate(turns):
        is_opened = index == 0 and system
        end = "" if is_opened or not text else "</s>" if index % 2 else " "
        parts += [own("" if is_opened else head), text, own(" " + end)]
    return ChatFormatterResponse(joined([*parts, own("[/INST]")]))


def format_mistral_instruct(messages: Any, **kwargs: Any) -> ChatFormatterResponse:
    _, turns = _split(messages, {"user": "[INST] {}", "assistant": " [/INST]{}</s>"})
    parts = [part for form, text in turns for part in _filled(form, text)]
    return ChatFormatterResponse(joined([*parts, own(" [/INST]")]), "</s>")


def _split(messages: Any, forms: Mapping[str, str]) -> tuple[str, list[tuple[str, str]]]:
    """The first system message, and the form and text of each message whose role has a form."""
    checked = conversation(messages)
    system = next((each["content"] for each in checked if each["role"] == "system"), "")
    return system, [(forms[each["role"]], each["content"]) for each in checked if each["role"] in forms]


def _filled(form: str, text: str) -> list[str]:
    before, blank, after = form.partition("{}")
    return [own(before), text if blank else "", own(after)]
