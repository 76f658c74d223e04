"""From a reply's options to the parts that draw it."""

import sys
from dataclasses import replace

from puna.api.loading import Runtime
from puna.api.prompts import Prompt, Prompts, is_conversation
from puna.chat import Turn
from puna.engine.drafting import Drafter, DraftModel, Lookup
from puna.engine.generation import Recipe
from puna.engine.windows import ContextShift, SelfExtend, Window
from puna.errors import InputError
from puna.models.network import Traits
from puna.options import GenerationOptions
from puna.sampling.sampler import Sampler


def prepare(
    prompt: Prompt,
    options: GenerationOptions,
    prompts: Prompts,
    runtime: Runtime,
    draft: Runtime | None,
    choice: int = 0,
) -> tuple[Turn, Recipe]:
    """All that can be wrong with a request is found here, before it runs."""
    tokenizer, context = prompts.tokenizer, runtime.context
    sampler = Sampler(options, prompts.vocabulary_size, runtime.isa, tokenizer, choice)
    turn = prompts.prepare(prompt, options, sampler.seed + (choice << 64))
    turn, encoded = with_decoder_start(turn, options, prompts, runtime.traits)
    sampler.spared = encoded and encoded + 1  # A translation or a summary is meant to repeat its source.
    if options.grp_attn_n > 1 and not runtime.keeps_every_token:
        raise InputError("Self-Extend needs every token's keys: a model that is not recurrent, and swa_full")
    length = len(runtime.within_context(turn.tokens, room=1))
    room = sys.maxsize if options.context_shift else context - length
    opens_text = encoded > 0 or (is_conversation(prompt) and not options.continue_final_message)
    return turn, Recipe(
        options=options,
        isa=runtime.isa,
        most_tokens=room if options.max_tokens is None else min(room, options.max_tokens),
        sampler=sampler,
        end_tokens=tokenizer.end_tokens if tokenizer else frozenset(),
        text=prompts.text_stream(turn, options, opens_text=opens_text),
        constraint=prompts.masks.start(turn.grammar, strip_leading_space=opens_text)
        if turn.grammar
        else None,
        drafters=_drafters(options, prompts.vocabulary_size, draft),
        window=_window(options, length, tokenizer is not None and turn.tokens[0] == tokenizer.bos, context),
        encoded=encoded,
    )


def with_decoder_start(
    turn: Turn, options: GenerationOptions, prompts: Prompts, traits: Traits
) -> tuple[Turn, int]:
    """Close an encoder's text and open its decoder's. With the count of the encoder's tokens, or 0."""
    if traits.decoder_start is None or not turn.tokens:
        return turn, 0
    for feature, is_asked_for in {
        "prompt_logprobs": options.prompt_logprobs is not None,
        "context_shift": options.context_shift,
        "Self-Extend (grp_attn_n)": options.grp_attn_n > 1,
        "continue_final_message": options.continue_final_message,
    }.items():
        if is_asked_for:
            traits.require_one_stack(feature)
    closing = prompts.tokenizer.closing if prompts.tokenizer else None
    text = turn.tokens if closing is None or turn.tokens[-1:] == [closing] else [*turn.tokens, closing]
    return replace(turn, tokens=[*text, traits.decoder_start]), len(text)


def _window(
    options: GenerationOptions, prompt_length: int, opens_with_bos: bool, context: int
) -> Window | None:
    group, width = options.grp_attn_n, options.grp_attn_w
    if group > 1 and options.context_shift:
        raise InputError("context_shift and Self-Extend (grp_attn_n) cannot be used together")
    if width % group:
        raise InputError(f"grp_attn_w, {width}, must be a multiple of grp_attn_n, {group}")
    if not options.context_shift:
        return SelfExtend(group, width) if group > 1 else None
    keep = prompt_length if options.n_keep == -1 else options.n_keep + opens_with_bos
    if keep > context - 3:
        raise InputError(f"a context shift cannot keep {keep} tokens and make room in a context of {context}")
    return ContextShift(context, keep)


def _drafters(options: GenerationOptions, vocabulary_size: int, draft: Runtime | None) -> list[Drafter]:
    """Lookup costs nearly nothing, so it is asked first."""
    chosen: list[Drafter] = [Lookup()] if options.lookup and vocabulary_size <= sys.maxunicode else []
    if draft is not None:
        shared = min(vocabulary_size, draft.vocabulary_size)
        chosen.append(DraftModel(draft.engine, draft.isa, draft.context, shared, options.draft_p_min))
    return chosen
