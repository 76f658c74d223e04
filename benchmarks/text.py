"""Prints the figures in docs/text.md: python -m benchmarks.text MODEL.gguf"""

import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

from puna.chat import load_template
from puna.formats.reader import read_gguf
from puna.tokenizers import TextStream, load_tokenizer


def timed(label, work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    print(f"{label}: {(time.process_time() - start) * 1000:.1f} ms")
    return result


def main(path):
    metadata = read_gguf(path).metadata
    prose = "".join(topics.values())
    tokenizer = timed("Load the vocabulary", load_tokenizer, metadata)
    template = load_template(metadata, tokenizer)
    for label in ("First chat prompt", "Next chat prompt"):
        timed(label, template.encode, [{"role": "user", "content": "What is the capital of France?"}])
    tokens = timed(f"Encode {len(prose):,} characters of prose", tokenizer.encode, prose)
    timed("Encode 50,000 equal letters", tokenizer.encode, "a" * 50_000)
    stream = TextStream(tokenizer, ["\nUser:", "blue sky"])
    timed(f"Stream {len(tokens):,} tokens past two stop strings", list, map(stream.push, tokens))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
