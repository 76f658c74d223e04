"""Everything that one turn of a conversation needs before its first token."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from puna.chat.layout import Layout
from puna.chat.markers import control_tokens
from puna.chat.prompting import Prompter, Tools
from puna.chat.readers import PlainReader, Reader
from puna.chat.template import DEFAULT_KEY, ChatTemplate, Messages, load_template, named_tokens
from puna.chat.thinking import Start
from puna.errors import InputError, TemplateError
from puna.formats.metadata import Metadata
from puna.options.chat import ChatOptions
from puna.tokenizers import Tokenizer

if TYPE_CHECKING:
    from puna.grammar import Grammar

KEPT_OVERRIDES = 8
_NO_ARGUMENTS = {"type": "object", "properties": {}}


@dataclass(frozen=True, kw_only=True)
class Turn:
    """`shown` are the control tokens whose text the reader must be given."""

    tokens: list[int]
    grammar: "Grammar | None"
    shown: frozenset[int]
    reader: Reader


class Chat:
    """A model's way of conversing. Any thread may use it."""

    def __init__(self, metadata: Metadata, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._named_tokens = named_tokens(metadata, tokenizer)
        usual, for_tools = (
            load_template(metadata, tokenizer, DEFAULT_KEY + end) for end in ("", ".tool_use")
        )
        self._usual = Prompter(usual) if usual else None
        self._for_tools = Prompter(for_tools) if for_tools else self._usual
        self._overrides: dict[str, Prompter] = {}
        self.has_template = usual is not None

    def prepare(
        self, messages: Messages, options: ChatOptions, constraint: "Grammar | None", seed: int
    ) -> Turn:
        """`constraint` is for the reply's content. `seed` makes the ids of its calls repeatable."""
        tools = _offered(options)
        if tools and constraint and constraint.triggers:
            raise InputError("grammar_triggers cannot be used with tools")
        prompter = self._prompter(options.chat_template, bool(tools))
        variables = options.chat_template_kwargs or {}
        prompt, start = prompter.prompt(messages, tools, variables, continuing=options.continue_final_message)
        tokens = prompter.template.tokenize(prompt)

        is_strict = constraint is not None and not constraint.triggers
        # Nothing but what the constraint allows may show in the content, and none of that may be dropped.
        is_inline = options.reasoning_format == "none" and start is not Start.MID_ANSWER
        if is_strict and (is_inline or start is Start.AFTER_THOUGHT):
            start = Start.ANSWER
        if not tools and not prompter.thinking:
            return Turn(tokens=tokens, grammar=constraint, shown=frozenset(), reader=PlainReader())

        from puna.chat.reading.reader import ParsingReader

        dialect = prompter.support.dialect if tools else None
        layout = Layout(prompter.thinking, start, dialect, _callable(tools, options.named_tool))
        if tools or is_strict:
            from puna.chat.reply_grammar import reply_grammar

            constraint = reply_grammar(layout, options, constraint, self._tokenizer)
        # With one seed for a whole conversation, each turn still gets ids of its own.
        reader = ParsingReader(layout, options.reasoning_format, f"{seed} {len(messages)}")
        shown = control_tokens(self._tokenizer, layout.markup)
        return Turn(tokens=tokens, grammar=constraint, shown=shown, reader=reader)

    def _prompter(self, override: str | None, has_tools: bool) -> Prompter:
        if override is None:
            if prompter := self._for_tools if has_tools else self._usual:
                return prompter
            raise TemplateError("the model has no chat template; give one, or have it continue a text")
        if not (prompter := self._overrides.get(override)):
            prompter = Prompter(ChatTemplate(override, self._tokenizer, self._named_tokens))
            # The dictionary is replaced and never changed, so threads need no lock.
            self._overrides = dict([*self._overrides.items(), (override, prompter)][-KEPT_OVERRIDES:])
        return prompter


def _offered(options: ChatOptions) -> Tools:
    """The tools that the prompt describes. A model that may call none is told of none."""
    tools = options.tools or ()
    names = [tool["function"]["name"] for tool in tools]
    if options.tool_choice not in ("auto", "none") and not tools:
        raise InputError("tool_choice demands a call, but there are no tools")
    if options.named_tool not in (None, *names):
        known = ", ".join(names)
        raise InputError(
            f"tool_choice names the unknown tool {options.named_tool!r:.80}; the tools are {known:.400}"
        )
    return () if options.tool_choice == "none" else tools


def _callable(tools: Tools, only: str | None) -> dict[str, dict[str, Any]]:
    """The schema of each tool that may be called, by its name."""
    functions = (tool["function"] for tool in tools if only in (None, tool["function"]["name"]))
    return {
        each["name"]: {"type": "object"} | (each.get("parameters") or _NO_ARGUMENTS) for each in functions
    }
