"""From an adapter that PEFT saved to a GGUF one."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from puna import hub
from puna.errors import InputError, UnsupportedError
from puna.formats.adapters import EMBEDDING, OUTPUT, adapted_tensor, changed_shape, write_adapter
from puna.formats.copying import check_gguf_output
from puna.formats.kinds import FileKind, require_kind
from puna.formats.reader import read_gguf
from puna.formats.tensor import StoredTensor
from puna.options.adapting import File
from puna.progress import Progress, reporter_for
from puna.workshop.adapters.peft_folder import CONFIG, WEIGHTS, read_config, read_factors
from puna.workshop.adapters.peft_modules import ARCHITECTURES, Change, Floats, changes_of

logger = logging.getLogger(__name__)


def convert_lora(
    folder: File, output: File, *, base: File, progress: Callable[[Progress], object] | None = None
) -> Path:
    """`base` is the model that it was trained on, named as for `Model`, in any quantization."""
    report, folder, output = reporter_for(progress), Path(folder), Path(output)
    config = read_config(folder)
    check_gguf_output(output, [folder / CONFIG, folder / WEIGHTS])
    model = require_kind(read_gguf(hub.resolve(base, report)), FileKind.MODEL)
    check_gguf_output(output, [model.path])
    if (architecture := model.metadata.text("general.architecture")) not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise UnsupportedError(
            f"adapters for {architecture!r:.80} cannot be converted, only those for {known}"
        )
    modules, done = read_factors(folder), 0
    total = sum(a.nbytes + b.nbytes for a, b in modules.values())
    factors: dict[str, tuple[Floats, Floats]] = {}
    for module, (a, b) in modules.items():
        for change in changes_of(module, a, b, config, model):
            if not (tensor := adapted_tensor(model, change.name)) or not _fits(change, tensor):
                raise InputError(
                    f"{folder} is an adapter for another model: {module} fits no matrix of {base}"
                )
            factors[change.name] = _joined(change, factors.get(change.name), experts=tensor.shape[0])
        report(Progress("convert", done := done + a.nbytes + b.nbytes, total))
    if OUTPUT not in model.tensors and factors.keys() & {EMBEDDING, OUTPUT}:
        logger.warning(
            "llama.cpp cannot apply this adapter, since it changes an embedding that also gives the logits. "
            "Puna can, and `puna lora merge` makes a model of the two"
        )
    write_adapter(output, architecture, config.positive("lora_alpha"), factors, made_for=model)
    return output


def _fits(change: Change, tensor: StoredTensor) -> bool:
    shape = changed_shape(change.name, change.a.shape, change.b.shape)
    if change.expert is None:
        return shape == tensor.shape
    return shape == tensor.shape[1:] and change.expert < tensor.shape[0]


def _joined(change: Change, earlier: tuple[Floats, Floats] | None, experts: int) -> tuple[Floats, Floats]:
    """A tensor's factors with this change among them. Experts that get none keep zeros."""
    if change.expert is None:
        return change.a, change.b
    a, b = earlier or (np.zeros((experts, *each.shape), np.float32) for each in (change.a, change.b))
    if a.shape[1:] != change.a.shape:
        raise UnsupportedError(f"the experts of {change.name} differ in rank, which GGUF cannot hold")
    a[change.expert], b[change.expert] = change.a, change.b
    return a, b
