"""A reply in pieces, from which every shape of response is made."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from puna.api.recipes import with_decoder_start
from puna.api.stream import Stream
from puna.chat import Delta, Turn
from puna.errors import InputError, PromptTooLongError, StateError
from puna.llama_cpp._llama.logprobs import Odds
from puna.llama_cpp._llama.request import RecordedGeneration, recipe_for
from puna.llama_cpp._llama.stepping import Stepping
from puna.llama_cpp.llama_types import CompletionLogprobs, CompletionUsage
from puna.memory.history import common_length
from puna.options import GenerationOptions

logger = logging.getLogger(__name__)


class Piece(NamedTuple):
    """Only a reply's last piece has the last two."""

    delta: Delta
    logprobs: CompletionLogprobs | None = None
    finish_reason: str | None = None
    usage: CompletionUsage | None = None


def reply(
    llama: Stepping, turn: Turn, options: GenerationOptions, criteria: Any, offset: int | None = None
) -> Iterator[Piece]:
    """The lock is free between pieces, and the next call pauses a stream that nobody is reading.

    The logprobs' offsets start at `offset`, or by default at the count of the prompt's tokens.
    """
    with llama._held() as evaluated:
        runtime = llama.ctx.model._generating()
        turn, encoded = with_decoder_start(turn, options, llama.model.prompts, runtime.traits)
        _check(llama, turn.tokens, options)
        recipe = recipe_for(llama, turn, options, encoded)
        _recall(llama, turn.tokens)
        request = RecordedGeneration(turn.tokens, recipe, evaluated, criteria)
        engine = runtime.engine
        stream = Stream(engine, request, turn.reader, llama.model.prompts.piece)
    try:
        odds, deltas = Odds(request, llama.model.tokenizer, offset), stream.deltas()
        while True:
            with llama._held():
                request.resume(engine)
                delta, logprobs = next(deltas, None), odds.take()
            if delta is None:
                break
            evaluated.unread.add(request.pause)
            yield Piece(delta, logprobs)
            evaluated.unread.remove(request.pause)
        with llama._held():
            last = _finish(llama, stream, request, odds.end - request.prompt_length)
    finally:
        evaluated.unread.discard(request.pause)
        request.cancel()
    if logprobs is not None and logprobs["tokens"]:  # Such as those of a stop string.
        yield Piece(Delta(), logprobs)
    yield last


def _check(llama: Stepping, tokens: list[int], options: GenerationOptions) -> None:
    if len(tokens) >= llama.n_ctx():  # Programs look for these words.
        raise PromptTooLongError(f"Requested tokens ({len(tokens)}) exceed context window of {llama.n_ctx()}")
    if not tokens:
        raise InputError("the prompt is empty, and the model has no token to start a text with")
    if options.logprobs is not None and not llama._evaluated.logits_all and llama.draft_model is None:
        raise InputError("logprobs needs a model that was created with logits_all=True")


def _recall(llama: Stepping, prompt: list[int]) -> None:
    """Start from a cached state, if that has more of the prompt. Its seed stays out of it."""
    if llama.cache is None:
        return
    evaluated = llama._evaluated
    try:
        with suppress(KeyError):
            state = llama.cache[prompt]
            if common_length(list(state.input_ids), prompt) > common_length(evaluated.tokens, prompt):
                evaluated.load(state)
    except StateError as error:
        logger.warning("Passing over a cached state: %s", error)


def _finish(llama: Stepping, stream: Stream, request: RecordedGeneration, count: int) -> Piece:
    result, evaluated, length = stream.result(), llama._evaluated, request.prompt_length
    if evaluated.writer is request:
        evaluated.catch_up([], 0)  # The last token was never read, so low-level calls must not find it.
        if llama.cache is not None:
            llama.cache[request.tokens[: length + count]] = llama.save_state()
    usage = result.usage
    llama._tell(
        f"Puna read {length} tokens ({usage.cached_tokens} cached) in {usage.prompt_seconds:.2f} s, "
        f"and drew {usage.generated_tokens} in {usage.generation_seconds:.2f} s"
    )
    counts: CompletionUsage = {
        "prompt_tokens": length,
        "completion_tokens": count,
        "total_tokens": length + count,
    }
    return Piece(Delta(), None, result.finish_reason, counts)
