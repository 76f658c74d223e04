"""Everything that one turn of a conversation needs before its first token."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from puna.chat.exchanges import exchange
from puna.chat.layout import Layout, Schemas
from puna.chat.markers import control_tokens
from puna.chat.offers import enforceable, loose_names, offered
from puna.chat.prompting import Prompter
from puna.chat.readers import PlainReader, Reader
from puna.chat.template import DEFAULT_KEY, ChatTemplate, Messages, load_template, named_tokens
from puna.chat.thinking import Start
from puna.errors import InputError, TemplateError
from puna.formats.metadata import Metadata
from puna.options.chat import ChatOptions
from puna.tokenizers import Tokenizer

if TYPE_CHECKING:
    from puna.grammar import Grammar

# Overriding templates, and grammars. An agent sends the same tools with every turn.
KEPT = 8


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
        usual = load_template(metadata, tokenizer)
        for_tools = load_template(metadata, tokenizer, f"{DEFAULT_KEY}.tool_use")
        self.has_template = usual is not None
        self._tokenizer = tokenizer
        self._usual = Prompter(usual) if usual else None
        self._for_tools = Prompter(for_tools) if for_tools else self._usual
        tokens = named_tokens(metadata, tokenizer)
        # These hold no reference to the chat, so a dropped model is freed at once.
        self._override = lru_cache(KEPT)(lambda source: Prompter(ChatTemplate(source, tokenizer, tokens)))
        self._enforceable = lru_cache(KEPT)(partial(enforceable, tokenizer))
        self._grammar = lru_cache(KEPT)(partial(_reply_grammar, tokenizer))

    def prepare(
        self, messages: Messages, options: ChatOptions, constraint: "Grammar | None", seed: int
    ) -> Turn:
        """`constraint` is for the reply's content. `seed` makes the ids of its calls repeatable."""
        tools = offered(options)
        is_lazy = constraint is not None and bool(constraint.triggers)
        if tools and is_lazy:
            raise InputError("grammar_triggers cannot be used with tools")
        prompter = self._prompter(options.chat_template, bool(tools))
        variables = options.template_variables
        prompt, start = prompter.prompt(messages, tools, variables, continuing=options.continue_final_message)
        tokens = prompter.template.tokenize(prompt)
        if not tools and not prompter.thinking:
            return Turn(tokens=tokens, grammar=constraint, shown=frozenset(), reader=PlainReader())

        from puna.chat.reading.reader import ParsingReader

        schemas = callable_schemas(options)
        if tools and (loose := loose_names(options)):
            schemas = self._enforceable(prompter.support.dialect, schemas, loose)
        is_strict = constraint is not None and not is_lazy
        layout = Layout(
            thinking=prompter.thinking,
            start=_under_a_constraint(start, options) if is_strict else start,
            dialect=prompter.support.dialect if tools else None,
            tools=schemas,
            must_call=options.must_call,
            several_calls=options.parallel_tool_calls and not options.named_tool,
        )
        return Turn(
            tokens=tokens,
            grammar=self._grammar(layout, constraint) if tools or is_strict else constraint,
            shown=control_tokens(self._tokenizer, layout.markup),
            # With one seed for a whole conversation, each turn still gets ids of its own.
            reader=ParsingReader(layout, options.reasoning_format, f"{seed} {len(messages)}"),
        )

    def render(self, messages: Messages, options: ChatOptions, *, opens_reply: bool = True) -> str:
        """The text that `prepare` tokenizes. It no longer tells a user's words from the template's."""
        tools = offered(options)
        variables = options.template_variables | {"add_generation_prompt": opens_reply}
        prompter = self._prompter(options.chat_template, bool(tools))
        prompt, _ = prompter.prompt(messages, tools, variables, continuing=options.continue_final_message)
        return prompt.plain()

    def prompt_for_arguments(self, messages: Messages, options: ChatOptions) -> list[int]:
        """For a reply that is one tool's bare arguments. It teaches no markup that the template lacks."""
        prompter = self._prompter(options.chat_template, has_tools=True)
        tools = offered(options) if prompter.support.describes_tools else ()
        prompt, _ = prompter.prompt(messages, tools, options.template_variables, continuing=False)
        return prompter.template.tokenize(prompt)

    def exchange(self, messages: Messages, options: ChatOptions) -> tuple[list[int], list[int]]:
        """For training: the prompt that `prepare` gives for all but the last message, and that reply."""
        tools = offered(options)
        prompter = self._prompter(options.chat_template, bool(tools))
        return exchange(prompter, self._tokenizer, messages, tools, options.template_variables)

    def _prompter(self, override: str | None, has_tools: bool) -> Prompter:
        if override is not None:
            return self._override(override)
        if (prompter := self._for_tools if has_tools else self._usual) is None:
            raise TemplateError("the model has no chat template, so it can only continue a text")
        return prompter


def _reply_grammar(tokenizer: Tokenizer, layout: Layout, constraint: "Grammar | None") -> "Grammar":
    from puna.chat.reply_grammar import (
        reply_grammar,
    )  # This loads the dialects, which plain chat never needs.

    return reply_grammar(tokenizer, layout, constraint)


def _under_a_constraint(start: Start, options: ChatOptions) -> Start:
    """Content is exactly what the constraint allows: no reasoning joins it, and no blank line is dropped."""
    is_inline = options.reasoning_format == "none" and start is not Start.MID_ANSWER
    return Start.ANSWER if is_inline or start is Start.AFTER_THOUGHT else start


def callable_schemas(options: ChatOptions) -> Schemas:
    """The schema of each tool that the reply may call."""
    given = {tool["function"]["name"]: tool["function"].get("parameters") for tool in offered(options)}
    return Schemas(
        (name, {"type": "object"} | (schema or {"properties": {}}))
        for name, schema in given.items()
        if options.named_tool in (None, name)
    )
