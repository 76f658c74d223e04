"""The calls that give a whole reply, or stream one."""

import random
from collections.abc import Iterator
from functools import cached_property, wraps
from importlib import import_module
from typing import Any, cast

from puna.api import Infill
from puna.chat import Turn
from puna.llama_cpp import llama_types as types
from puna.llama_cpp._calls.constants import LLAMA_DEFAULT_SEED
from puna.llama_cpp._chat.handlers import file_handlers
from puna.llama_cpp._chat.registry import LlamaChatCompletionHandler, get_chat_completion_handler
from puna.llama_cpp._llama.arguments import Arguments, options_of, passed
from puna.llama_cpp._llama.callbacks import LogitsProcessorList, StoppingCriteriaList
from puna.llama_cpp._llama.refusals import refusals
from puna.llama_cpp._llama.replies import reply
from puna.llama_cpp._llama.request import plain_turn
from puna.llama_cpp._llama.responses import Responses
from puna.llama_cpp._llama.stepping import Stepping
from puna.llama_cpp.llama_grammar import LlamaGrammar
from puna.options import GenerationOptions

Completion = types.Completion | Iterator[types.CompletionChunk]
ChatCompletion = types.ChatCompletion | Iterator[types.ChatCompletionChunk]


class Completing(Stepping):
    def create_completion(
        self, prompt: str | list[int], suffix: str | None = None, max_tokens: int | None = 16,
        temperature: float = 0.8, top_p: float = 0.95, min_p: float = 0.05, typical_p: float = 1.0,
        logprobs: int | None = None, echo: bool = False, stop: str | list[str] | None = [],  # noqa: B006
        frequency_penalty: float = 0.0, presence_penalty: float = 0.0, repeat_penalty: float = 1.0,
        top_k: int = 40, stream: bool = False, seed: int | None = None, tfs_z: float = 1.0,
        mirostat_mode: int = 0, mirostat_tau: float = 5.0, mirostat_eta: float = 0.1,
        model: str | None = None, stopping_criteria: StoppingCriteriaList | None = None,
        logits_processor: LogitsProcessorList | None = None, grammar: LlamaGrammar | None = None,
        logit_bias: dict[int, float] | None = None,
    ) -> Completion:  # fmt: skip
        """Continue a text or a list of ids. With no `max_tokens` above 0, only the context limits it."""
        options = self._options(passed(locals()))
        with refusals():
            tokens, after = self._prompt_tokens(prompt, suffix)
            turn = plain_turn(tokens, options)
        before = self._text_of(prompt) if echo else ""
        responses = self._respond(turn, options, stopping_criteria, model, len(prompt))
        return cast(Completion, (responses.text_chunks if stream else responses.text)(before, after))

    @wraps(create_completion, assigned=["__doc__"])
    def __call__(self, *args: Any, **kwargs: Any) -> Completion:
        return self.create_completion(*args, **kwargs)

    def create_chat_completion(
        self, messages: list[types.ChatCompletionRequestMessage],
        functions: list[types.ChatCompletionFunction] | None = None,
        function_call: types.ChatCompletionRequestFunctionCall | None = None,
        tools: list[types.ChatCompletionTool] | None = None,
        tool_choice: types.ChatCompletionToolChoiceOption | None = None,
        temperature: float = 0.2, top_p: float = 0.95, top_k: int = 40, min_p: float = 0.05,
        typical_p: float = 1.0, stream: bool = False, stop: str | list[str] | None = [],  # noqa: B006
        seed: int | None = None, response_format: types.ChatCompletionRequestResponseFormat | None = None,
        max_tokens: int | None = None, presence_penalty: float = 0.0, frequency_penalty: float = 0.0,
        repeat_penalty: float = 1.0, tfs_z: float = 1.0, mirostat_mode: int = 0, mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1, model: str | None = None,
        logits_processor: LogitsProcessorList | None = None, grammar: LlamaGrammar | None = None,
        logit_bias: dict[int, float] | None = None, logprobs: bool | None = None,
        top_logprobs: int | None = None,
    ) -> ChatCompletion:  # fmt: skip
        """Reply to a conversation, through `chat_handler` or the handler that `chat_format` names."""
        arguments = passed(locals())
        handler = self.chat_handler or self._chat_handlers.get(name := str(self.chat_format))
        return cast(ChatCompletion, (handler or get_chat_completion_handler(name))(llama=self, **arguments))

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """The same as objects of the openai package, which Puna does not install."""
        shapes, result = import_module("openai.types.chat"), self.create_chat_completion(*args, **kwargs)
        if isinstance(result, dict):
            return shapes.ChatCompletion(**result)
        return (shapes.ChatCompletionChunk(**chunk) for chunk in result)

    @cached_property
    def _chat_handlers(self) -> dict[str, LlamaChatCompletionHandler]:
        return file_handlers(self.metadata)

    def _options(self, arguments: Arguments) -> GenerationOptions:
        """A model's seed gives a series of seeds, one for each reply that has none of its own."""
        seed = arguments.get("seed")
        with self._held():
            if seed is None and self._seed != LLAMA_DEFAULT_SEED:
                self._seed = int(random.Random(self._seed).random() * LLAMA_DEFAULT_SEED)
            return options_of(arguments, self._seed if seed is None else seed, self.last_n_tokens_size)

    def _respond(
        self,
        turn: Turn,
        options: GenerationOptions,
        criteria: Any,
        model: str | None,
        offset: int | None = None,
    ) -> Responses:
        name = self.model_path if model is None else model
        return Responses(reply(self, turn, options, criteria, offset), name, options.logprobs is not None)

    def _prompt_tokens(self, prompt: str | list[int], suffix: str | None) -> tuple[list[int], str]:
        """And what follows the reply: the suffix, unless the model can fill in the text before it."""
        prompts, special = self.model.prompts, self.model.tokenizer.special
        if suffix is not None and None not in (special.fim_prefix, special.fim_suffix, special.fim_middle):
            return prompts.encode(Infill(self._text_of(prompt), suffix, spm_infill=self.spm_infill)), ""
        tokens = self._tokens_of(prompt) if isinstance(prompt, str) else prompts.encode(prompt)
        return tokens or [token for token in [special.bos] if token is not None], suffix or ""

    def _tokens_of(self, text: str) -> list[int]:
        """Through `tokenize`, which may be a program's own."""
        tokens = self.tokenize(text.encode(errors="replace"), add_bos=False, special=True)
        return self.model.tokenizer._with_one_bos(self.model.prompts.encode(tokens))

    def _text_of(self, prompt: str | list[int]) -> str:
        return prompt if isinstance(prompt, str) else self.detokenize(prompt).decode(errors="ignore")
