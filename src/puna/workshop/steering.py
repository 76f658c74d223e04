"""A control vector, from pairs of prompts that differ in one quality."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from puna import hub
from puna.api import loading
from puna.api.prompts import Prompts
from puna.backends.cpu import machine
from puna.engine.encoding import Encoding
from puna.engine.stats import Stats
from puna.errors import InputError, ModelFileError, PromptTooLongError
from puna.formats.control_vectors import write_control_vector
from puna.formats.copying import check_gguf_output
from puna.formats.reader import GGUFFile
from puna.graph.tensor import join
from puna.models import Network, build_network
from puna.models.steering import layer_outputs
from puna.options import LoadOptions
from puna.options.adapting import File
from puna.options.sampling_lists import ESCAPES
from puna.progress import Progress, Reporter, reporter_for
from puna.workshop.matrices import Floats, principal_axis
from puna.workshop.measuring.soundness import require_finite

METHODS = ("pca", "mean")


def control_vector(
    model: File,
    positive: File | Sequence[str],
    negative: File | Sequence[str],
    output: File,
    *,
    method: str = "pca",
    threads: int | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Path:
    """`positive` and `negative` are lists of prompts, or files with one a line. They pair up in order."""
    report, output, options = reporter_for(progress), Path(output), LoadOptions(threads=threads)
    if method not in METHODS:
        raise InputError(f"the method must be {' or '.join(METHODS)}, not {method!r}")
    pairs = _pairs(_prompts(positive), _prompts(negative))
    lists = [Path(each) for each in (positive, negative) if isinstance(each, str | os.PathLike)]
    check_gguf_output(output, lists)  # Before any download.
    file = loading.read(hub.resolve(model, report), options)
    check_gguf_output(output, [file.path])
    network = build_network(file)
    network.traits.require_generation()
    texts = _encoded(pairs, file, network)
    require_finite(file, threads)
    states = _last_states(file, network, texts, options, report)
    if not np.isfinite(states).all():
        raise ModelFileError(f"{file.path}: the model's hidden states are not finite")
    directions = {
        layer: _direction(each[::2] - each[1::2], method, threads or machine.default_threads())
        for layer, each in enumerate(states.swapaxes(0, 1), 1)
    }
    write_control_vector(output, file.metadata.text("general.architecture"), directions, made_for=file)
    return output


def _prompts(given: Any) -> list[str]:
    if isinstance(given, str | os.PathLike):
        try:
            lines = Path(given).read_text(encoding="utf-8-sig").split("\n")
        except UnicodeDecodeError as error:
            raise InputError(f"{given} is not UTF-8 ({error.reason}); save or convert it as UTF-8") from None
        # A space that nobody sees would be the last token, which is the one that is measured.
        prompts = filter(None, map(str.rstrip, lines))
        return [re.sub(r"\\(.)", lambda found: ESCAPES.get(found[1], found[0]), each) for each in prompts]
    if not isinstance(given, Sequence) or not all(isinstance(each, str) and each for each in given):
        raise InputError("prompts are a file's path, or a list of texts, none of them empty")
    return list(given)


def _pairs(positive: list[str], negative: list[str]) -> list[tuple[str, str]]:
    if not 0 < len(positive) == len(negative):
        raise InputError(
            f"prompts must come in pairs, but {len(positive)} are positive and {len(negative)} negative"
        )
    if positive == negative:
        raise InputError("the positive and the negative prompts are the same")
    return list(zip(positive, negative, strict=True))


def _encoded(pairs: list[tuple[str, str]], file: GGUFFile, network: Network) -> list[list[int]]:
    """Each positive prompt is followed by its negative one."""
    prompts, context = Prompts(file.metadata, network.traits.vocabulary_size), network.traits.trained_context
    texts = [prompts.encode(prompt) for pair in pairs for prompt in pair]
    for index, text in enumerate(texts):
        if len(text) > context:
            raise PromptTooLongError(
                f"a prompt of pair {index // 2 + 1} has {len(text)} tokens, but the context is {context}"
            )
    return texts


def _last_states(
    file: GGUFFile, network: Network, texts: list[list[int]], options: LoadOptions, report: Reporter
) -> Floats:
    """(texts, layers, width): what leaves each layer but the first, at each text's last token."""
    if not (outputs := layer_outputs(network.results)[1:]):
        raise InputError("a control vector needs a model with at least two layers")
    joined = join(*(x.selected() if x.rows.kind == "tokens" else x for x in outputs))
    network.results = {"states": joined}
    requests = [Encoding(text, "states", joined.width, range(len(text) - 1, len(text))) for text in texts]
    longest = max(map(len, texts))
    options = replace(
        options, context=longest, cache_size=longest + 1024
    )  # Room for short ones to share steps.
    with closing(loading.start(file, network, options, Stats(), report).engine) as engine:
        for request in requests:
            engine.submit(request)
        for done, request in enumerate(requests, 1):
            engine.finish(request)
            report(Progress("measure", done, len(requests)))
    return np.stack([request.rows.reshape(len(outputs), -1) for request in requests])


def _direction(differences: Floats, method: str, threads: int) -> Floats:
    """Of length 1, unless the layer sees no difference."""
    direction: Floats = differences.mean(0)
    if method == "pca" and differences.any():
        axis = principal_axis(
            differences, threads
        )  # They are not centred, since what they share is the point.
        direction = axis if axis @ direction >= 0 else -axis
    return direction / np.float32(np.linalg.norm(direction) or 1)
