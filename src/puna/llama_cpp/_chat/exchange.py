"""What all handlers share: reading a request, and answering it once it has a prompt."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from puna.chat import Turn
from puna.chat.markers import MARKER, markup_tokens
from puna.chat.messages import Message, checked_messages, checked_value
from puna.chat.origin import Marked
from puna.chat.template import with_reply_tags
from puna.chat.turns import callable_schemas
from puna.errors import InputError
from puna.llama_cpp._llama.arguments import OPTIONS, Arguments, listed
from puna.llama_cpp._llama.request import plain_turn
from puna.llama_cpp.llama_tokenizer import LlamaTokenizer
from puna.options.chat import TOOL_CHOICES

if TYPE_CHECKING:
    from puna.llama_cpp._llama.completing import Completing

ABOUT_TOOLS = ("functions", "function_call", "tools", "tool_choice")
_ABOUT_THE_REPLY = {*OPTIONS, "stream", "stop", "response_format", "model", "grammar", "top_logprobs"}


class Exchange:
    """`variables` are the keywords for a formatter or a template: those about tools, and any unknown ones."""

    def __init__(self, llama: "Completing", arguments: Arguments) -> None:
        self.llama, self._arguments = llama, arguments
        self.variables = dict.fromkeys(ABOUT_TOOLS) | {
            name: value for name, value in arguments.items() if name not in _ABOUT_THE_REPLY
        }
        logprobs = (arguments.get("top_logprobs") or 0) if arguments.get("logprobs") else None
        options = llama._options({"temperature": 0.2, **arguments, "logprobs": logprobs})
        self.options = replace(options, **_tool_options(arguments), reasoning_format="none")
        self.schemas = callable_schemas(self.options)

    def tokens(self, prompt: str) -> list[int]:
        """In a marked prompt, only the format's own text makes control tokens, or tags such as `<think>`."""
        tokenizer, indent = self.llama.model.tokenizer, len(prompt) - len(prompt.lstrip())
        bos = tokenizer.decode(tokenizer.encode("", add_bos=True), special=True)
        if bos and prompt.startswith(bos, indent):
            prompt = prompt[indent:]  # Spaces before its BOS would earn it a second one.
        if isinstance(prompt, Marked) and type(self.llama.tokenizer_) is LlamaTokenizer:
            tags = "".join(found[0] for found in MARKER.finditer(prompt) if prompt.is_own(*found.span()))
            markup = markup_tokens(tokenizer, tags)
            return tokenizer.encode_mixed(prompt.plain(), prompt.is_own, add_bos=True, markup=markup)
        return self.llama._tokens_of(prompt)

    def turn(self, prompt: list[int], *, calls: bool) -> Turn:
        """The reply to this prompt is either all calls or all content."""
        if not calls:
            return plain_turn(prompt, self.options)
        from puna.llama_cpp._chat.calls import calling_turn  # Plain chat needs no dialects.

        return calling_turn(self.llama.model.tokenizer, prompt, self.schemas, self.options.named_tool)

    def answer(self, turn: Turn, stop: Any = None, criteria: Any = None) -> Any:
        options = replace(self.options, stop=[*self.options.stop, *filter(None, listed(stop))])
        responses = self.llama._respond(turn, options, criteria, self._arguments.get("model"))
        return responses.chat_chunks() if self._arguments.get("stream") else responses.chat(turn.reader)


def conversation(messages: Any) -> list[Message]:
    """Checked copies, from OpenAI's objects too."""
    return list(map(with_reply_tags, checked_messages(list(map(_plain, listed(messages))))))


def json_part(values: Mapping[str, Any]) -> dict[str, Any]:
    """Programs pass along objects of their own, such as a message's time, which no template may see."""
    kept = {}
    for name, value in values.items():
        try:
            kept[name] = checked_value(value, name)
        except InputError:
            if name in (*ABOUT_TOOLS, "role", "content", "tool_calls"):
                raise
    return kept


def _plain(message: Any) -> Any:
    message = message.model_dump(exclude_none=True) if hasattr(message, "model_dump") else message
    return json_part(message) if isinstance(message, Mapping) else message


def with_tool_calls(messages: Any) -> list[Message]:
    """The conversation, with OpenAI's older shape of calls put in the usual one."""
    checked = conversation(messages)
    for message in checked:
        if (call := message.pop("function_call", None)) and not message.get("tool_calls"):
            message["tool_calls"] = [{"type": "function", "function": call}]
        if message["role"] == "function":
            message["role"] = "tool"
    return checked


def _tool_options(arguments: Arguments) -> dict[str, Any]:
    functions, call, tools, choice = map(arguments.get, ABOUT_TOOLS)
    if functions is not None:
        tools = [{"type": "function", "function": function} for function in functions]
    choice = call or choice or "auto"
    if isinstance(choice, str) and choice not in TOOL_CHOICES:  # LangChain passes a bare name.
        choice = {"name": choice}
    if isinstance(choice, Mapping) and "function" not in choice:
        choice = {"type": "function", "function": choice}
    return {"tools": tools or None, "tool_choice": choice}
