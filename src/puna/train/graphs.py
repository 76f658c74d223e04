"""A model's graph with its trained tensors marked: all of them, or those of an adapter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from puna.backends.cpu.weights import check_types, matrices_of
from puna.errors import InputError, UnsupportedError
from puna.formats.reader import GGUFFile
from puna.graph import ops
from puna.graph.tensor import Tensor, in_order
from puna.kernels.unpack import FLOAT_FORMATS
from puna.models import Network, build_network
from puna.train.gradients import obstacle
from puna.train.parameters import Parameters

USUAL_TARGETS = {"attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}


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


def with_all_trained(file: GGUFFile) -> tuple[Tensor, Parameters]:
    """The logits of the same model, read from a copy in floats. Tied tensors are thus one parameter."""
    for name, tensor in file.tensors.items():
        if tensor.format.name not in FLOAT_FORMATS:
            raise UnsupportedError(
                f"training all weights needs a model in F32, F16 or BF16, but {name} is {tensor.format.name}"
            )
    parameters = Parameters({name: tensor.shape for name, tensor in file.tensors.items()})
    for name, values in parameters.named(parameters.weights).items():
        values[:] = file.tensors[name].to_floats()
        file.tensors[name].release()
    copy = replace(file, tensors={name: parameters.tensor(name) for name in file.tensors})
    return build_network(copy).results["logits"], parameters


def with_adapter(
    file: GGUFFile, logits: Tensor, rank: int, alpha: float, targets: Sequence[str], seed: int
) -> tuple[Tensor, Parameters]:
    """Each targeted product gains `alpha / rank * x @ a.T @ b.T`, with `a` random and `b` zero."""
    names, shapes = _targeted(logits, targets), dict[str, tuple[int, ...]]()
    for name in names:
        rows, columns = file.tensors[name].shape
        shapes |= {f"{name}.lora_a": (rank, columns), f"{name}.lora_b": (rows, rank)}
    parameters, generator = Parameters(shapes), np.random.default_rng(seed)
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


def _targeted(logits: Tensor, targets: Sequence[str]) -> list[str]:
    """A target is a matrix's name without its layer. Any of a fused matrix's parts stands for all of it."""
    kinds = {each.name: each.name.split(".")[-2] for each in matrices_of(in_order(logits))}
    kinds.pop("token_embd.weight", None)  # An adapter of that name would be applied to the embedding.
    wanted = {*targets, *(["attn_qkv"] if {"attn_q", "attn_k", "attn_v"} & {*targets} else [])}
    names = [name for name, kind in kinds.items() if kind in wanted]
    unknown = [each for each in targets if each not in USUAL_TARGETS and each not in kinds.values()]
    if unknown or not names:
        listed, known = ", ".join(unknown or targets), ", ".join(dict.fromkeys(kinds.values()))
        raise InputError(f"the model has no matrix to adapt named {listed!r}; it has {known}")
    return names
