"""The data file: JSON lines of conversations and texts, or one plain text."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from puna.api.prompts import Prompts
from puna.errors import InputError, TemplateError
from puna.options.json_text import parse_json
from puna.options.training import TrainingOptions
from puna.workshop.finetuning.conversations import conversation_examples
from puna.workshop.finetuning.examples import Dataset, Example, windows
from puna.workshop.finetuning.schedule import shuffled

logger = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_STARTS_AS_JSON = re.compile(r'\s*\{\s*"')
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_SHAPES = '{"messages": [...]} or {"text": "..."}'


def read_data(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if found := _NOT_TEXT.search(text):
        number = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{path}, line {number}: this is not UTF-8 text; save the file as UTF-8")
    return text


def dataset_of(path: Path, text: str, prompts: Prompts, context: int, options: TrainingOptions) -> Dataset:
    """The examples of one conversation are held out together, since they repeat each other."""
    if path.suffix.lower() in JSON_SUFFIXES or _STARTS_AS_JSON.match(text):
        groups = list(_groups_of_lines(path, text, prompts, context))
    else:
        groups = [[each] for each in windows(text.strip(), prompts.with_vocabulary(), context, closed=False)]
    if not groups:
        raise InputError(f"{path} is too short: it has nothing to learn from")
    count = min(round(len(groups) * options.held_out), len(groups) - 1)
    if options.held_out and not count:
        logger.warning("The data is too short to hold any of it out, so there is no held-out loss")
    mixed = [groups[at] for at in shuffled(len(groups), f"{options.seed} held out")]
    return Dataset(*([each for group in part for each in group] for part in (mixed[count:], mixed[:count])))


def _groups_of_lines(path: Path, text: str, prompts: Prompts, context: int) -> Iterator[list[Example]]:
    # `splitlines` would also part at characters that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), start=1):
        if line := line.removeprefix("\ufeff").strip():  # Files that were joined keep their BOMs.
            try:
                yield from _groups_of_line(line, prompts, context)
            except (InputError, TemplateError) as error:
                raise InputError(f"{path}, line {number}: {error}") from None


def _groups_of_line(line: str, prompts: Prompts, context: int) -> list[list[Example]]:
    fields = parse_json(line, "each line must be one JSON object, but this one")
    if isinstance(fields, dict) and "messages" in fields:
        examples = list(conversation_examples(fields, prompts.chat))
        if (longest := max(len(each.tokens) for each in examples)) > context:
            raise InputError(
                f"the conversation has {longest} tokens, but the context is {context}; "
                "shorten it, or ask for a larger context"
            )
        return [examples]
    if not (isinstance(fields, dict) and isinstance(text := fields.get("text"), str)):
        raise InputError(f"each line must be like {_SHAPES}, not {line:.60}")
    if not text.strip():
        raise InputError("the text is empty")
    return [[each] for each in windows(text, prompts.with_vocabulary(), context, closed=True)]
