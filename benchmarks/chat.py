"""Prints the timings in docs/chat.md: python -m benchmarks.chat MODEL.gguf"""

import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from benchmarks.tool_calls import TOOLS
from puna.chat import Chat
from puna.formats.reader import read_gguf
from puna.grammar import Masks
from puna.options.chat import ChatOptions
from puna.tokenizers import load_tokenizer

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def milliseconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return (time.process_time() - start) * 1000


def main(path):
    metadata = read_gguf(path).metadata
    tokenizer = load_tokenizer(metadata)
    tokens = tokenizer.encode("".join(topics.values())[:20_000])
    pieces = [tokenizer.decode([token]) for token in tokens]
    chat, masks = Chat(metadata, tokenizer), Masks(tokenizer)

    def start(options):
        turn = chat.prepare(QUESTION, options, None, 0)
        return turn.reader, turn.grammar and masks.start(turn.grammar)

    def follow(reader, constraint):
        for token, piece in zip(tokens, pieces, strict=True):
            reader.push(piece)
            if constraint:
                constraint.mask()
                constraint.accept(token)

    for label, options in {"Plain": ChatOptions(), "Three tools": ChatOptions(tools=TOOLS)}.items():
        first, *later = (milliseconds(start, options) for _ in range(21))
        each = milliseconds(follow, *start(options)) * 1000 / len(tokens)
        print(f"| {label} | {first:.0f} ms | {median(later):.2f} ms | {each:.1f} µs |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
