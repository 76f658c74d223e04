"""The calls with which a program runs the model token by token."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError
from puna.llama_cpp._llama.arguments import listed, options_of, passed
from puna.llama_cpp._llama.callbacks import LogitsProcessorList, StoppingCriteriaList
from puna.llama_cpp._llama.drawing import Draws, is_met
from puna.llama_cpp._llama.evaluated import Evaluated, Rows
from puna.llama_cpp._llama.loaded import Loaded
from puna.llama_cpp._llama.refusals import refusals
from puna.llama_cpp._llama.state import LlamaState
from puna.llama_cpp.llama_grammar import LlamaGrammar


class Stepping(Loaded):
    _draws: Draws
    _expected: object = None  # The settings and tokens with which `sample` goes on with those draws.

    @property
    def n_tokens(self) -> int:
        """How many of `input_ids` the model has read. Lower it to go back."""
        return self._evaluated.count

    @n_tokens.setter
    def n_tokens(self, count: int) -> None:
        with self._held() as evaluated:
            evaluated.rewind(count)

    @property
    def input_ids(self) -> NDArray[np.intc]:
        return self._evaluated.ids

    @property
    def scores(self) -> Rows:
        with self._held() as evaluated:
            return evaluated.scores()

    @property
    def _input_ids(self) -> NDArray[np.intc]:  # Private by name, yet much code reads this and `_scores`.
        return self.input_ids[: self.n_tokens]

    @property
    def _scores(self) -> Rows:
        return self.scores[: self.n_tokens]

    @property
    def eval_tokens(self) -> deque[int]:
        return deque(self._evaluated.tokens, self.n_ctx())

    @property
    def eval_logits(self) -> deque[list[float]]:
        with self._held() as evaluated:
            if evaluated.logits_all:
                return deque(self._scores.tolist(), self.n_ctx())
            return deque([evaluated.last_logits().tolist()] if evaluated.count else [], 1)

    def reset(self) -> None:
        with self._held() as evaluated:
            evaluated.rewind(0)
            self.ctx.sequences.pop(0, None)

    def eval(self, tokens: Sequence[int]) -> None:
        with self._held() as evaluated:
            evaluated.writer = None
            evaluated.read(list(tokens))

    def sample(
        self, top_k: int = 40, top_p: float = 0.95, min_p: float = 0.05, typical_p: float = 1.0,
        temp: float = 0.8, repeat_penalty: float = 1.0, frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0, tfs_z: float = 1.0, mirostat_mode: int = 0, mirostat_eta: float = 0.1,
        mirostat_tau: float = 5.0, penalize_nl: bool = True,
        logits_processor: LogitsProcessorList | None = None, grammar: LlamaGrammar | None = None,
        idx: int | None = None,
    ) -> int:  # fmt: skip
        """Draw the token that follows the last one, or with `logits_all` the one at `idx`."""
        call = passed(locals()), self._seed, self.last_n_tokens_size
        settings = call, listed(logits_processor)  # A copy, since the list may change.
        with self._held() as evaluated:
            logits, tokens = _logits_at(evaluated, idx), evaluated.tokens[: None if idx is None else idx + 1]
            if self._expected != (settings, tokens):
                self._draws, self._expected = Draws(self.ctx, options_of(*call), []), None
            token = self._draws.draw(logits, tokens)
            self._expected = settings, [*tokens, token]
            return token

    def generate(
        self, tokens: Sequence[int], top_k: int = 40, top_p: float = 0.95, min_p: float = 0.05,
        typical_p: float = 1.0, temp: float = 0.8, repeat_penalty: float = 1.0, reset: bool = True,
        frequency_penalty: float = 0.0, presence_penalty: float = 0.0, tfs_z: float = 1.0,
        mirostat_mode: int = 0, mirostat_tau: float = 5.0, mirostat_eta: float = 0.1,
        penalize_nl: bool = True, logits_processor: LogitsProcessorList | None = None,
        stopping_criteria: StoppingCriteriaList | None = None, grammar: LlamaGrammar | None = None,
    ) -> Generator[int, Sequence[int] | None, None]:  # fmt: skip
        """Yield tokens without end. Tokens that are sent in follow the one just yielded."""
        options = options_of(passed(locals()), self._seed, self.last_n_tokens_size)
        with self._held() as evaluated:
            so_far = ([] if reset else evaluated.tokens) + self.model.prompts.encode(list(tokens))
            draws = Draws(self.ctx, options, so_far)
        while True:
            with self._held() as evaluated:
                if evaluated.writer is not draws:  # At first, and after any other call.
                    evaluated.hand_to(draws, so_far[:-1])
                evaluated.read(so_far[evaluated.count :])
                if is_met(stopping_criteria, so_far, logits := _logits_at(evaluated, None)):
                    return
                token = draws.draw(logits, so_far)
            sent = yield token
            so_far += [token, *([] if sent is None else sent)]

    def save_state(self) -> LlamaState:
        with self._held() as evaluated:
            return evaluated.save(self._seed)

    def load_state(self, state: LlamaState) -> None:
        with self._held() as evaluated:
            evaluated.load(state)
            self.set_seed(state.seed)

    @contextmanager
    def _held(self) -> Iterator[Evaluated]:
        with refusals(), self._evaluated.lock:
            yield self._evaluated


def _logits_at(evaluated: Evaluated, index: int | None) -> Rows:
    if not evaluated.count:
        raise AssertionError("there is nothing to sample from: eval some tokens first")
    if index in (None, evaluated.count - 1):
        return evaluated.last_logits()
    if not evaluated.logits_all or index not in range(evaluated.count):
        raise InputError(f"token {index} of {evaluated.count} has no logits; all have with logits_all=True")
    return np.asarray(evaluated.scores()[index])
