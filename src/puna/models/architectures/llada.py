"""LLaDA: like Dream, but with Llama's order of a head's columns."""

from functools import partial

from puna.models.architectures import dream

build = partial(dream.build, halves=False)
