"""A model's graph with its trained tensors marked: its own, or those of an adapter."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from puna.backends.cpu.weights import check_types, matrices_of
from puna.errors import InputError, UnsupportedError
from puna.formats.reader import GGUFFile
from puna.graph import ops
from puna.graph.tensor import Tensor, in_order
from puna.kernels.unpack import FLOAT_FORMATS
from puna.models import Network, build_network
from puna.options.training import TrainerOptions
from puna.train.gradients import obstacle
from puna.train.parameters import Parameters

USUAL_MATRICES = re.compile(r"blk\.\d+\.(attn_(q|k|v|qkv|output)|ffn_(gate|up|down))\.weight")


def trainable_network(file: GGUFFile) -> Network:
    network = build_network(file)
    tensors = in_order(*network.results.values())
    obstacles = [
        *filter(None, map(obstacle, tensors)),
        *([] if "logits" in network.results else ["no logits"]),
    ]
    if obstacles:
        name = file.metadata.text("general.architecture")
        raise UnsupportedError(f"Puna cannot train this {name} model, which has {obstacles[0]}")
    check_types(tensors)
    return network


def with_own_trained(file: GGUFFile, targets: Sequence[str] | None) -> tuple[Tensor, Parameters]:
    """The logits of the same model, whose targets are read from a copy. Tied tensors stay one parameter."""
    names = _targeted(file.tensors, targets) if targets else list(file.tensors)
    for name in names:
        if (kind := file.tensors[name].format.name) not in FLOAT_FORMATS:
            raise UnsupportedError(f"full training needs weights in F32, F16 or BF16, but {name} is {kind}")
    parameters = Parameters({name: file.tensors[name].shape for name in names})
    for name, values in parameters.named(parameters.weights).items():
        values[:] = file.tensors[name].to_floats()
        file.tensors[name].release()
    copy = replace(file, tensors={**file.tensors, **{name: parameters.tensor(name) for name in names}})
    return build_network(copy).results["logits"], parameters


def with_adapter(file: GGUFFile, logits: Tensor, options: TrainerOptions) -> tuple[Tensor, Parameters]:
    """Each targeted product gains `alpha / rank * x @ a.T @ b.T`, with `a` random and `b` zero."""
    matrices = dict.fromkeys(each.name for each in matrices_of(in_order(logits)))
    matrices.pop("token_embd.weight", None)  # An adapter of that name would be applied to the embedding.
    targets = options.targets or list(filter(USUAL_MATRICES.fullmatch, matrices))
    names, shapes = _targeted(matrices, targets), dict[str, tuple[int, ...]]()
    rank, alpha = options.adapter_rank, options.adapter_alpha
    for name in names:
        rows, columns = file.tensors[name].shape
        shapes |= {f"{name}.lora_a": (rank, columns), f"{name}.lora_b": (rows, rank)}
    parameters, generator = Parameters(shapes), np.random.default_rng(options.seed)
    for name, values in parameters.named(parameters.weights).items():
        if name.endswith(".lora_a"):
            values[:] = generator.uniform(-1, 1, values.shape) * values.shape[1] ** -0.5

    adapted: dict[Tensor, Tensor] = {}
    for tensor in in_order(logits):
        adapted[tensor] = y = replace(tensor, inputs=tuple(adapted[each] for each in tensor.inputs))
        if isinstance(y.op, ops.MatMul) and (weight := y.op.weight).name in names:
            a, b = (parameters.tensor(f"{weight.name}.lora_{part}") for part in "ab")
            # The weight may be some rows of a fused matrix, whose adapter is for the whole.
            skipped = weight.data.ctypes.data - file.tensors[weight.name].data.ctypes.data
            first = skipped // weight.format.row_bytes(weight.shape[1])
            adapted[tensor] += (y.inputs[0].matmul(a) * (alpha / rank)).matmul(b.part(first, first + y.width))
    return adapted[logits], parameters


def _targeted(names: Collection[str], targets: Sequence[str]) -> list[str]:
    """A target is a part of a name, from dot to dot. Where Q, K and V are fused, each means all three."""

    def meant_by(target: str) -> list[str]:
        return [name for name in names if f".{target}." in f".{name}."]

    chosen = set[str]()
    for target in targets:
        if not (found := meant_by(target) or meant_by(re.sub(r"attn_[qkv]\b", "attn_qkv", target))):
            known = ", ".join(dict.fromkeys(name.split(".")[-2:][0] for name in names))
            raise InputError(f"the model has no tensor to train named {target!r:.80}; it has {known}")
        chosen.update(found)
    return [name for name in names if name in chosen]
