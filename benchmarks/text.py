"""Prints the figures in docs/tokenizers.md: python -m benchmarks.text [MODEL.gguf ...]"""

import random
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp

from puna.formats.reader import read_gguf
from puna.formats.writer import write_gguf
from puna.tokenizers import TextStream, load_tokenizer
from tests.tokenizers.large import converted, large_plamo, large_rwkv
from tests.tokenizers.samples import data_path, random_unicode

PROSE = "".join(topics.values())
RANDOM = random.Random(0)
TEXTS = {
    "Prose": PROSE,
    "Random Unicode": "".join(random_unicode(RANDOM) for _ in range(4000)),
    "50,000 equal letters": "a" * 50_000,
    "1,000 characters": PROSE[:1000],
}
# llama.cpp matches this vocabulary's patterns recursively, and so long a word kills the process.
CRASHES = ("ggml-vocab-deepseek-llm", TEXTS["50,000 equal letters"])
QUESTION = "What is the capital of France?"


def milliseconds(*works, runs=7):
    """The best time of each. They take turns, so that a busy moment slows them alike."""

    def once(work):
        start = time.process_time()
        work()
        return (time.process_time() - start) * 1000

    rounds = [list(map(once, works)) for _ in range(runs)]
    return list(map(min, zip(*rounds, strict=True)))


def vocabularies(folder):
    for name in ("llama-spm", "gpt-2", "starcoder", "mpt", "deepseek-llm", "bert-bge"):
        yield data_path(f"vocab/ggml-vocab-{name}.gguf")
    made = {"flan-t5": converted("google/flan-t5-small"), "rwkv": large_rwkv(), "plamo2": large_plamo()}
    for name, keys in made.items():
        write_gguf(folder / f"{name}.gguf", {"general.architecture": "llama", **keys}, [])
        yield folder / f"{name}.gguf"


def their_encoder(model, text):
    """One call of the C function, into a buffer that is large enough and made beforehand."""
    vocabulary = llama_cpp.llama_model_get_vocab(model.model)
    buffer = (llama_cpp.llama_token * (16 * len(text)))()

    def encode():
        data = text.encode()
        count = llama_cpp.llama_tokenize(vocabulary, data, len(data), buffer, len(buffer), False, False)
        return buffer[:count]

    return encode


def first_prompt_in_puna(path):
    load_tokenizer(read_gguf(path).metadata).encode(QUESTION)


def first_prompt_in_llama_cpp(path):
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as model:
        model.tokenize(QUESTION.encode())


def growth(tokenizer, run):
    short, long = milliseconds(*(partial(tokenizer.encode, run * count) for count in (10**4, 10**5)), runs=3)
    return long / short


def row(path):
    loads = partial(first_prompt_in_puna, path), partial(first_prompt_in_llama_cpp, path)
    cells = ["{:.0f} / {:.0f}".format(*milliseconds(*loads, runs=3))]
    tokenizer = load_tokenizer(read_gguf(path).metadata)
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as model:
        for text in TEXTS.values():
            ours = partial(tokenizer.encode, text)
            if (path.stem, text) == CRASHES:
                cells.append("{:.3g} / crashes".format(*milliseconds(ours)))
            else:
                cells.append("{:.3g} / {:.3g}".format(*milliseconds(ours, their_encoder(model, text))))
    worst = max(growth(tokenizer, run) for run in ("a", " ", "\n", "1", "中", "😀", "a "))
    return [path.stem.removeprefix("ggml-vocab-"), *cells, f"{worst:.0f}x"]


def main(paths):
    print({name: len(text) for name, text in TEXTS.items()}, "characters. Milliseconds, Puna / llama.cpp:")
    print("| Vocabulary | Load |", " | ".join(TEXTS), "| Ten times the run |")
    with tempfile.TemporaryDirectory() as folder:
        for path in paths or vocabularies(Path(folder)):
            print("|", " | ".join(row(path)), "|")
    tokenizer = load_tokenizer(read_gguf(data_path("vocab/ggml-vocab-gpt-2.gguf")).metadata)
    tokens, stream = tokenizer.encode(PROSE), TextStream(tokenizer, ["\nUser:", "blue sky"])
    (total,) = milliseconds(lambda: list(map(stream.push, tokens)))
    print(f"Stream one token past two stop strings: {total * 1000 / len(tokens):.2f} µs")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
