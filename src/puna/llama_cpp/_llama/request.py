"""A reply on the engine's own path, with what llama-cpp-python adds to one."""

import codecs
import weakref
from itertools import takewhile
from typing import Any, cast

import numpy as np

from puna.chat import PlainReader, Turn
from puna.engine.drafting import Lookup
from puna.engine.engine import Engine
from puna.engine.generation import Generation, Recipe
from puna.grammar import grammar_of
from puna.llama_cpp._llama.drawing import ReplySampler, is_met
from puna.llama_cpp._llama.evaluated import Evaluated
from puna.llama_cpp._llama.loaded import Loaded
from puna.llama_cpp.llama_speculative import LlamaDraftModel
from puna.llama_cpp.llama_tokenizer import BaseLlamaTokenizer, LlamaTokenizer
from puna.options import GenerationOptions
from puna.sampling.logits import Logits
from puna.tokenizers import TextStream, Tokenizer

LONGEST_CHARACTER = 4  # In bytes, and so in tokens.


class RecordedGeneration(Generation):
    """It takes over sequence 0, and keeps `n_tokens`, `input_ids` and the logits up to date."""

    def __init__(self, prompt: list[int], recipe: Recipe, evaluated: Evaluated, criteria: Any) -> None:
        sequence = None if recipe.encoded else evaluated.sequence()  # An encoder-decoder has none.
        super().__init__(prompt.copy(), recipe, None if sequence is None else sequence._history)
        self._evaluated: Evaluated = weakref.proxy(evaluated)  # A cycle would keep its logits in memory.
        self._criteria, self._paused = criteria, False
        if sequence is not None:
            sequence._claim(self)
            evaluated.reply = self
            evaluated.hand_to(self, prompt)

    def receive(self, logits: Logits) -> None:
        if self.wanted + 1 >= self.prompt_length:
            if (evaluated := self._evaluated).writer is self:
                evaluated.record(self.tokens[evaluated.count :], logits[None].copy())
            if is_met(self._criteria, self.tokens, logits):
                self.finish_reason, self.done = "stop", True
                return
        super().receive(logits)

    def pause(self) -> None:
        """Leave the engine, so that other calls neither draw its tokens nor wait for its pages."""
        if not self.done:
            self._paused = self.history.kept = self.done = True

    def resume(self, engine: Engine) -> None:
        if self._paused:
            self._paused = self.done = False
            if self not in engine.scheduler.requests:
                engine.submit(self)
            self.history.kept = False

    def cancel(self) -> None:
        self.done = True
        if self._paused:
            self.history.kept = False


def plain_turn(tokens: list[int], options: GenerationOptions) -> Turn:
    return Turn(tokens=tokens, grammar=grammar_of(options), shown=frozenset(), reader=PlainReader())


def recipe_for(llama: Loaded, turn: Turn, options: GenerationOptions, encoded: int) -> Recipe:
    runtime, prompts, room = (
        llama.ctx.model._generating(),
        llama.model.prompts,
        llama.n_ctx() - len(turn.tokens),
    )
    tokenizer = spelling = prompts.with_vocabulary()
    if type(llama.tokenizer_) is not LlamaTokenizer:
        spelling = cast(Tokenizer, _Spelling(llama.tokenizer_, turn.tokens))
    drafter = Lookup() if llama.draft_model is None else _Drafter(llama.draft_model, tokenizer.size)
    # A reply keeps SentencePiece's first space, unless it is searched for calls or is a text of its own.
    strips = encoded > 0 or (bool(options.tools) and not isinstance(turn.reader, PlainReader))
    return Recipe(
        options=options,
        isa=runtime.isa,
        most_tokens=min(options.max_tokens or room, room),
        sampler=ReplySampler(llama.ctx, options, turn.tokens),
        end_tokens=tokenizer.end_tokens,
        text=_Text(spelling, options.stop, strip_leading_space=strips, special=turn.shown),
        constraint=prompts.masks.start(turn.grammar, strip_leading_space=strips) if turn.grammar else None,
        # A step that accepts guesses would put several tokens' logprobs in its first chunk.
        drafters=[drafter] if options.logprobs is None else [],
        encoded=encoded,
    )


class _Text(TextStream):
    """Bytes that make no character are dropped."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")


class _Spelling:
    """A program's own tokenizer, in the form that a text stream takes."""

    adds_space = False

    def __init__(self, tokenizer: BaseLlamaTokenizer, prompt: list[int]) -> None:
        self._tokenizer, self._spelled, self._waiting = tokenizer, prompt, list[int]()

    def piece(self, token: int, *, special: bool) -> bytes:
        self._waiting.append(token)
        data = self._tokenizer.detokenize(self._waiting, prev_tokens=self._spelled, special=special)
        if data.endswith("\ufffd".encode()) and len(self._waiting) < LONGEST_CHARACTER:
            return b""  # That is how it shows part of a character.
        self._spelled, self._waiting = self._spelled + self._waiting, []
        return data


class _Drafter:
    def __init__(self, model: LlamaDraftModel, vocabulary_size: int) -> None:
        self._model, self._known = model, range(vocabulary_size)

    def guess(self, tokens: list[int], most: int) -> list[int]:
        """A kernel must never see an id that is outside the vocabulary."""
        guesses = map(int, self._model(np.array(tokens, np.intc))[:most])
        return list(takewhile(self._known.__contains__, guesses))
