"""Llama 3.1 to 3.3: the whole reply is one JSON object, which nothing has to announce."""

from puna.chat.dialects.dialect import Dialect

LLAMA = Dialect(
    heads=tuple(
        f'{tag}{{{kind}"name": "$name", "parameters": '
        for tag in ("", "<|python_tag|>")
        for kind in ("", '"type": "function", ')
    ),
    tails=("}",),
)
