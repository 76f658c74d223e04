"""The check that a prompt gives the same logits by every route."""

import numpy as np

import puna
from puna.engine.reading import Reading


def check_same_bits(path, prompt):
    with puna.Model(path, threads=2, context=2048) as model:
        wanted = model.logits(prompt)
        assert np.isfinite(wanted).all()
        engine, rows = model._running().engine, {}

        def read_from(first):
            rows.clear()
            request = Reading(prompt, lambda index, logits: rows.update({index: logits.copy()}))
            request.wanted = first
            engine.submit(request)
            engine.run_until(lambda: request.done)
            np.testing.assert_array_equal(list(rows.values()), wanted[first:])
            return request

        assert read_from(len(prompt) - 5).cached > len(prompt) - 40
        others = [
            model.stream(prompt[start:], max_tokens=20) for start in (len(prompt) - 3, 7, len(prompt) - 50)
        ]
        read_from(0)
        assert all(other.result().tokens for other in others)
    for threads, batch_size in [(1, 37), (3, 101), (2, 1)]:
        with puna.Model(path, threads=threads, batch_size=batch_size, context=2048) as model:
            np.testing.assert_array_equal(model.logits(prompt), wanted)
