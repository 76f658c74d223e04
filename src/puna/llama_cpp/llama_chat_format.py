"""The named chat formats, and the ways to add one."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from puna.llama_cpp._chat.formats import (
    format_alpaca,
    format_chatml,
    format_gemma,
    format_llama2,
    format_llama3,
    format_mistral_instruct,
    format_qwen,
    format_vicuna,
    format_zephyr,
)
from puna.llama_cpp._chat.function_calling import chatml_function_calling
from puna.llama_cpp._chat.handlers import (
    ChatFormatter,
    ChatFormatterResponse,
    Jinja2ChatFormatter,
    chat_formatter_to_chat_completion_handler,
)
from puna.llama_cpp._chat.registry import (
    LlamaChatCompletionHandler,
    LlamaChatCompletionHandlerNotFoundException,
    LlamaChatCompletionHandlerRegistry,
    get_chat_completion_handler,
    register_chat_completion_handler,
)

__all__ = [
    "ChatFormatter", "ChatFormatterResponse", "Jinja2ChatFormatter", "LlamaChatCompletionHandler",
    "LlamaChatCompletionHandlerNotFoundException", "LlamaChatCompletionHandlerRegistry",
    "chat_formatter_to_chat_completion_handler", "chatml_function_calling", "format_alpaca", "format_chatml",
    "format_gemma", "format_llama2", "format_llama3", "format_mistral_instruct", "format_qwen",
    "format_zephyr", "get_chat_completion_handler", "hf_tokenizer_config_to_chat_completion_handler",
    "hf_tokenizer_config_to_chat_formatter", "register_chat_completion_handler", "register_chat_format",
]  # fmt: skip

_Formatter = TypeVar("_Formatter", bound=ChatFormatter)


def register_chat_format(name: str) -> Callable[[_Formatter], _Formatter]:
    def register(formatter: _Formatter) -> _Formatter:
        register_chat_completion_handler(name)(chat_formatter_to_chat_completion_handler(formatter))
        return formatter

    return register


def hf_tokenizer_config_to_chat_formatter(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> Jinja2ChatFormatter:
    template, eos, bos = (tokenizer_config[key] or "" for key in ("chat_template", "eos_token", "bos_token"))
    return Jinja2ChatFormatter(template, eos, bos, add_generation_prompt)


def hf_tokenizer_config_to_chat_completion_handler(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> LlamaChatCompletionHandler:
    return hf_tokenizer_config_to_chat_formatter(tokenizer_config, add_generation_prompt).to_chat_handler()


register_chat_format("alpaca")(format_alpaca)
register_chat_format("chatml")(format_chatml)
register_chat_completion_handler("chatml-function-calling")(chatml_function_calling)
register_chat_format("gemma")(format_gemma)
register_chat_format("llama-2")(format_llama2)
register_chat_format("llama-3")(format_llama3)
register_chat_format("mistral-instruct")(format_mistral_instruct)
register_chat_format("qwen")(format_qwen)
register_chat_format("vicuna")(format_vicuna)
register_chat_format("zephyr")(format_zephyr)
