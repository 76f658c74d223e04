"""Errors of the types that programs written for llama-cpp-python catch."""

from collections.abc import Iterator
from contextlib import contextmanager

from puna.errors import InputError, PunaError


class RefusedError(InputError, RuntimeError):
    """There, a fault is a ValueError if Python finds it, and a RuntimeError if llama.cpp does."""


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except RefusedError:
        raise
    except PunaError as error:
        raise RefusedError(str(error)) from error
