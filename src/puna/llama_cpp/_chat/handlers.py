"""Handlers for a Jinja template, which get all of Puna's chat, and for any function that makes a prompt."""

import json
import logging
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from puna.chat import Turn
from puna.chat.template import Messages
from puna.grammar import grammar_of
from puna.llama_cpp._chat.exchange import Exchange, conversation, json_part, with_tool_calls
from puna.llama_cpp._chat.registry import LlamaChatCompletionHandler
from puna.llama_cpp._llama.callbacks import StoppingCriteriaList
from puna.llama_cpp._llama.refusals import refusals

if TYPE_CHECKING:
    from puna.chat.sandbox import Sandbox

logger = logging.getLogger(__name__)


@dataclass
class ChatFormatterResponse:
    """Whatever `added_special` says, the prompt gets one BOS if the model needs one."""

    prompt: str
    stop: str | list[str] | None = None
    stopping_criteria: StoppingCriteriaList | None = None
    added_special: bool = False


class ChatFormatter(Protocol):
    def __call__(self, *, messages: Any, **kwargs: Any) -> ChatFormatterResponse: ...


class Jinja2ChatFormatter:
    def __init__(
        self,
        template: str,
        eos_token: str,
        bos_token: str,
        add_generation_prompt: bool = True,
        stop_token_ids: list[int] | None = None,
    ) -> None:
        self.template, self.eos_token, self.bos_token = template, eos_token, bos_token
        self.add_generation_prompt = add_generation_prompt
        self.stop_token_ids = None if stop_token_ids is None else set(stop_token_ids)

    @refusals()
    def __call__(self, *, messages: Any, **kwargs: Any) -> ChatFormatterResponse:
        variables = {"tools": None, **json_part(kwargs), "messages": conversation(messages)}
        prompt = _sandbox(self._source()).render(variables)
        return ChatFormatterResponse(prompt, [self.eos_token], self._criteria(), added_special=True)

    def to_chat_handler(self) -> LlamaChatCompletionHandler:
        if type(self).__call__ is not Jinja2ChatFormatter.__call__:
            return chat_formatter_to_chat_completion_handler(self)
        return _template_handler(self._source(), self.eos_token, self._criteria())

    def _source(self) -> str:
        """It sets these itself, since only a template's own text can make control tokens."""
        names = ("bos_token", "eos_token", "add_generation_prompt")
        values = ", ".join(json.dumps(getattr(self, name), ensure_ascii=False) for name in names)
        return f"{{% set {', '.join(names)} = {values} %}}\n{self.template}"

    def _criteria(self) -> StoppingCriteriaList | None:
        ids = self.stop_token_ids
        return None if ids is None else StoppingCriteriaList([lambda tokens, logits: tokens[-1] in ids])


def chat_formatter_to_chat_completion_handler(chat_formatter: ChatFormatter) -> LlamaChatCompletionHandler:
    @refusals()
    def handle(*, llama: Any, messages: Any, **kwargs: Any) -> Any:
        exchange = Exchange(llama, kwargs)
        formatted = chat_formatter(messages=messages, **exchange.variables)
        if exchange.schemas and not exchange.options.must_call:
            logger.warning("This chat format calls a tool only if tool_choice demands that")
        turn = exchange.turn(exchange.tokens(formatted.prompt), calls=exchange.options.must_call)
        return exchange.answer(turn, formatted.stop, formatted.stopping_criteria)

    return handle


def file_handlers(metadata: Mapping[str, str]) -> dict[str, LlamaChatCompletionHandler]:
    """For the templates in a model's file, by the names that `chat_format` knows them by."""
    handlers = {
        key.removeprefix("tokenizer."): _template_handler(source)
        for key, source in metadata.items()
        if key.startswith("tokenizer.chat_template.")
    }
    return handlers | {"chat_template.default": _template_handler(None)}


def _template_handler(
    source: str | None, stop: Any = None, criteria: Any = None
) -> LlamaChatCompletionHandler:
    @refusals()
    def handle(*, llama: Any, messages: Any, **kwargs: Any) -> Any:
        exchange = Exchange(llama, kwargs)
        return exchange.answer(_template_turn(exchange, source, with_tool_calls(messages)), stop, criteria)

    return handle


def _template_turn(exchange: Exchange, source: str | None, messages: Messages) -> Turn:
    variables = {name: value for name, value in json_part(exchange.variables).items() if name != "tools"}
    chat = exchange.llama.model.prompts.chat
    options = replace(exchange.options, chat_template=source, chat_template_kwargs=variables)
    if options.named_tool is None:
        return chat.prepare(messages, options, grammar_of(options), seed=secrets.randbits(64))
    # Programs leave room in `max_tokens` for a named tool's arguments alone, and none for a call's markup.
    return exchange.turn(chat.prompt_for_arguments(messages, options), calls=True)


@lru_cache(8)
def _sandbox(source: str) -> "Sandbox":
    from puna.chat.sandbox import Sandbox  # Jinja is slow to import, and completions need none.

    return Sandbox(source)
