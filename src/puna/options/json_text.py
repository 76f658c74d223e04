"""JSON that a user wrote."""

import json
from typing import Any

from puna.errors import InputError


def parse_json(text: str, name: str) -> Any:
    """An error begins with `name`, and gives the place of the fault."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise InputError(f"{name} is not JSON: {error.msg} ({line}column {error.colno})") from None
    except (RecursionError, ValueError) as error:  # Too deep, or a number with too many digits.
        raise InputError(f"{name} cannot be read: {error}") from None
