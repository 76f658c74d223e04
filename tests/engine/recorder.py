"""A back end whose logits are a checksum of what a sequence finds in its pages."""

import sys
import zlib

import numpy as np

from puna.engine.engine import Engine
from puna.engine.request import Request
from puna.engine.stats import Stats
from puna.graph.batch import PAGE_TOKENS

BOOKKEEPING = (
    "scheduler.py",
    "pages.py",
    "cache.py",
    "paging.py",
    "request.py",
    "windows.py",
    "checkpoints.py",
)


def checksum(tokens, positions):
    return (
        zlib.crc32(bytes(each % 256 for pair in zip(tokens, positions, strict=True) for each in pair)) % 256
    )


class Recorder:
    """A token's record is its id and its position, as bytes."""

    def __init__(self, page_count, max_tokens, max_outputs):
        self.page_count, self.max_tokens, self.max_outputs = page_count, max_tokens, max_outputs
        self.pages, self.batches = np.zeros((page_count, PAGE_TOKENS, 2), np.uint8), []
        self.cache, self.windows, self.states = self, None, None

    def run(self, batch):
        assert 0 < sum(len(chunk.tokens) for chunk in batch) <= self.max_tokens
        assert sum(chunk.outputs for chunk in batch) <= self.max_outputs
        self.batches.append([len(chunk.tokens) for chunk in batch])
        for chunk in batch:
            for slot, record in enumerate(zip(chunk.tokens, chunk.positions, strict=True), chunk.first_slot):
                self.pages[chunk.pages[slot // PAGE_TOKENS], slot % PAGE_TOKENS] = record[0], record[1] % 256
        ends = [
            (chunk, chunk.first_slot + len(chunk.tokens) - n)
            for chunk in batch
            for n in range(chunk.outputs)[::-1]
        ]
        return [zlib.crc32(self.pages[chunk.pages].reshape(-1, 2)[:end]) % 256 for chunk, end in ends]

    def read(self, places):
        return self.pages.reshape(-1, 2)[places]

    def write(self, places, records):
        self.pages.reshape(-1, 2)[places] = records

    def move(self, records, distances):
        records[:, 1] = (records[:, 1] + np.array(distances)) % 256


class Continuation(Request):
    """Checks that each of its logits came from just the tokens and positions that its history has."""

    def __init__(self, prompt, length, history=None, window=None):
        super().__init__(list(prompt), len(prompt) - 1, history, window)
        self.length = length

    def receive(self, logits):
        seen = self.history.tokens + self.tokens[self._given :]
        assert logits == checksum(seen, self.history.positions(0, len(seen)))
        self.tokens.append(logits)
        self.done = len(self.tokens) == self.prompt_length + self.length

    def fail(self, error):
        raise error


def started(backend, *requests):
    engine = Engine(backend, stats := Stats())
    for request in requests:
        engine.submit(request)
    return engine, stats


def interrupt_at(line, work):
    """Whether the work ran as far as that many lines of bookkeeping."""

    def trace(frame, event, argument):
        nonlocal line
        if not frame.f_code.co_filename.endswith(BOOKKEEPING) or frame.f_code.co_name == "<genexpr>":
            return None
        line -= 1
        if line == 0:
            raise KeyboardInterrupt
        return trace

    usual = sys.gettrace()
    try:
        sys.settrace(trace)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(usual)
    return False
