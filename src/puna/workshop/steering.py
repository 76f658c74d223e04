"""A control vector, from pairs of prompts that differ in one quality."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna import hub
from puna.api import loading
from puna.api.prompts import Prompts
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
from puna.workshop.measuring.soundness import require_finite

Floats = NDArray[np.float32]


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
    if method not in _METHODS:
        raise InputError(f"the method must be {' or '.join(_METHODS)}, not {method!r}")
    pairs = _pairs(_prompts(positive), _prompts(negative))
    check_gguf_output(
        output, [Path(each) for each in (positive, negative) if isinstance(each, str | os.PathLike)]
    )
    file = loading.read(hub.resolve(model, report), options)
    check_gguf_output(output, [file.path])
    network = build_network(file)
    network.traits.require_generation()
    prompts = Prompts(file.metadata, network.traits.vocabulary_size)
    texts = [prompts.encode(prompt) for pair in pairs for prompt in pair]
    if (longest := max(map(len, texts))) > (context := network.traits.trained_context):
        raise PromptTooLongError(f"a prompt has {longest} tokens, but the context is {context}")
    require_finite(file, threads)
    states = _last_states(
        file, network, texts, replace(options, context=longest, cache_size=longest + 1024), report
    )
    if not np.isfinite(states).all():
        raise ModelFileError(f"{file.path}: the model's hidden states are not finite")
    by_layer = (states[::2] - states[1::2]).swapaxes(0, 1)
    directions = {layer: _unit(_METHODS[method](each)) for layer, each in enumerate(by_layer, 1)}
    write_control_vector(output, file.metadata.text("general.architecture"), directions, made_for=file)
    return output


def _prompts(given: Any) -> list[str]:
    if isinstance(given, str | os.PathLike):
        try:
            lines = Path(given).read_text(encoding="utf-8-sig").split("\n")
        except UnicodeDecodeError as error:
            raise InputError(f"{given} is not UTF-8 ({error.reason}); save or convert it as UTF-8") from None
        return [
            re.sub(r"\\(.)", lambda found: ESCAPES.get(found[1], found[0]), line)
            for line in lines
            if line.strip()
        ]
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


def _last_states(
    file: GGUFFile, network: Network, texts: list[list[int]], options: LoadOptions, report: Reporter
) -> Floats:
    """(texts, layers, width): what leaves each layer but the first, at each text's last token."""
    if not (outputs := layer_outputs(network.results)[1:]):
        raise InputError("a control vector needs a model with at least two layers")
    joined = join(*(x.selected() if x.rows.kind == "tokens" else x for x in outputs))
    network.results = {"states": joined}
    requests = [Encoding(text, "states", joined.width, range(len(text) - 1, len(text))) for text in texts]
    with closing(loading.start(file, network, options, Stats(), report).engine) as engine:
        for request in requests:
            engine.submit(request)
        for done, request in enumerate(requests, 1):
            engine.finish(request)
            report(Progress("measure", done, len(requests)))
    return np.stack([request.rows.reshape(len(outputs), -1) for request in requests])


def _mean(differences: Floats) -> Floats:
    return np.asarray(differences.mean(0))


def _principal(differences: Floats) -> Floats:
    """They are not centred, since what they share is the point. It is turned to agree with their mean."""
    axis = np.linalg.svd(differences, full_matrices=False).Vh[0] * differences.any()
    return np.asarray(axis if axis @ _mean(differences) >= 0 else -axis)


def _unit(direction: Floats) -> Floats:
    return direction / np.float32(np.linalg.norm(direction) or 1)


_METHODS = {"pca": _principal, "mean": _mean}
