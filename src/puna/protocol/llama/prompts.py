"""The forms that a prompt may take."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import StrictInt

from puna.errors import InputError
from puna.protocol.catalog import Served
from puna.protocol.requests import Many, Shape

Mixed = str | Many[StrictInt | str]


class Wrapped(Shape):
    unsupported: ClassVar[Mapping[str, str]] = {"multimodal_data": "Puna reads only text"}

    prompt_string: str


Prompts = str | Wrapped | Many[StrictInt | Mixed | Wrapped]


def listed(given: Prompts, most: int) -> list[Mixed]:
    """A list that has an id among its items is one prompt."""
    if not isinstance(given, list):
        return listed([given], most)
    prompts = [each for each in given if not isinstance(each, int)]
    if not given or len(prompts) < len(given):
        parts = [each for each in given if isinstance(each, int | str)]
        if len(parts) < len(given):
            raise InputError("a list with token ids is one prompt, so it may hold only ids and strings")
        return [parts]
    if len(prompts) > most:
        raise InputError(f"the request has {len(prompts)} texts, and the limit is {most}")
    return [each.prompt_string if isinstance(each, Wrapped) else each for each in prompts]


def tokens_of(
    prompt: Mixed, served: Served, *, add_bos: bool, add_eos: bool = False, special: bool = True
) -> list[int]:
    """Only a string that comes first gets BOS or EOS."""
    tokens: list[int] = []
    for at, part in enumerate([prompt] if isinstance(prompt, str) else prompt):
        if isinstance(part, int):
            tokens.append(part)
        else:
            tokens += served.model.tokenize(
                part, add_bos=add_bos and at == 0, add_eos=add_eos and at == 0, special=special
            )
    return served.prompts.encode(tokens)  # This checks the ids.
