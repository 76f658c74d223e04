"""Data files for a tiny model."""

import json


def chat(*texts, **fields):
    """A line whose messages take turns, from the user's."""
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return json.dumps({"messages": messages, **fields}, ensure_ascii=False)


LINES = [chat(f"is {number} it", "the thing") for number in range(10)]
