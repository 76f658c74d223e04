"""The kernel calls and the memory of layers that keep something from one step to the next."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.machine import allocate
from puna.backends.cpu.records import LayerCache
from puna.backends.cpu.schedule import Argument, Buffer, Schedule, Tasks, padded_row, values_of
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS, Records
from puna.graph.tensor import Tensor
from puna.jit.types import LANES
from puna.kernels import latent_attention as latent
from puna.kernels import recurrence
from puna.kernels.attention import attend, heads_in_a_task
from puna.kernels.kv_cache import SLAB_PAGES, store_kv
from puna.kernels.tasks import row_stride


@dataclass(frozen=True)
class KeptBytes:
    token: int  # In the layers that keep every token.
    window_token: int  # In those that have a window.
    state: int


def kept_bytes(tensors: Sequence[Tensor], cache_types: CacheTypes) -> KeptBytes:
    layers = {_cache_of(each, each.op): each.op for each in tensors if isinstance(each.op, ops.Attention)}
    slabs = [(op.window > 0, cache_types.layout(op).size(SLAB_PAGES)) for op in layers.values()]
    full, windowed = (sum(size for has, size in slabs if has == kind) for kind in (False, True))
    floats = sum(recurrence.state_floats(each.op) for each in tensors if isinstance(each.op, ops.Recurrent))
    return KeptBytes(full // (SLAB_PAGES * PAGE_TOKENS), windowed // (SLAB_PAGES * PAGE_TOKENS), 4 * floats)


def _cache_of(tensor: Tensor, op: ops.Attention) -> Hashable:
    """Full attention keeps nothing for later steps, so its layers take turns in the same pages."""
    lasts = op.causal or op.sees == "prompt"
    return (tensor.inputs[1:3], op.window) if lasts else (op.kv_heads, op.key_size, op.value_size)


@dataclass(frozen=True)
class Kept:
    """All programs of a plan share it."""

    caches: dict[Hashable, LayerCache] = field(default_factory=dict)
    window_caches: dict[Hashable, LayerCache] = field(default_factory=dict)
    states: list[Records] = field(default_factory=list)


class Keeping:
    def __init__(self, schedule: Schedule, inputs: Inputs, settings: Settings, kept: Kept) -> None:
        self._schedule, self._inputs, self._settings, self._kept = schedule, inputs, settings, kept
        self._stored: dict[Hashable, Buffer] = {}

    def store(self, tensor: Tensor, op: ops.Attention, keys: Buffer, values: Buffer) -> Buffer:
        if (stored := (keys, values, op.window)) not in self._stored:
            kernel, cache = store_kv(self._settings.cache_types.layout(op)), self._cache(tensor, op)
            tasks = Tasks(self._inputs.count("segments"), op.kv_heads, most=self._settings.max_tokens)
            # A decoder's layers take their prompt one after another, or a stage could have too many tasks.
            after = list(self._stored.values())[-1:] if op.sees == "prompt" else []
            arguments = keys, values, *self._segments(op), *after
            self._stored[stored] = self._schedule.add(kernel, tasks, cache, *arguments)
        return self._stored[stored]

    def attention(self, tensor: Tensor, op: ops.Attention, out: Buffer, inputs: Sequence[Buffer]) -> Buffer:
        """Given only queries, it reads what another program has stored."""
        (queries, *fresh), settings = inputs, self._settings
        cache = self.store(tensor, op, *fresh) if fresh else self._cache(tensor, op)
        if op.is_latent:
            return self._latent(op, out, queries, cache, *self._segments(op))
        segments = self._segments(op, "segments" if tensor.rows.kind == "tokens" else "selected_segments")
        extras = [values_of(each) for each in tensor.inputs[3:]]
        if op.bias == "table":
            extras[0] = np.pad(extras[0].reshape(op.heads, -1), [(0, 0), (LANES, LANES)], "edge").ravel()
        group = heads_in_a_task(op, settings.threads)
        kernel = attend(settings.cache_types.layout(op), op, group)
        tasks = Tasks(segments[0], op.heads // group, most=settings.max_tokens)
        return self._schedule.add(kernel, tasks, out, queries, cache, *segments, *extras)

    def _latent(self, op: ops.Attention, out: Buffer, *arguments: Argument) -> Buffer:
        layout, add = self._settings.cache_types.layout(op), self._schedule.add
        tasks = Tasks(
            self._inputs.count("segments"), latent.tasks_of_a_segment(op), most=self._settings.max_tokens
        )
        stripes = add(
            latent.attend_in_stripes(layout, op), tasks, Buffer(latent.stripes_bytes(op)), *arguments
        )
        return add(latent.attend_and_merge(layout, op), tasks, out, *arguments, stripes)

    def recurrence(self, tensor: Tensor, op: ops.Recurrent, out: Buffer, inputs: Sequence[Buffer]) -> Buffer:
        size, slots = 4 * recurrence.state_floats(op), self._settings.state_count + 1
        self._kept.states.append(states := allocate(slots * size).reshape(slots, size))
        arguments: list[Argument] = [
            states,
            self._inputs.lists["chunks"],
            self._inputs.lists["legs"],
            *inputs,
        ]
        if isinstance(op, ops.Convolve):
            kernel = recurrence.convolve(*op.taps.shape)
            arguments.append(
                np.pad(op.taps.to_floats().T, [(0, 0), (0, row_stride(tensor.width) - tensor.width)]).ravel()
            )
        else:
            kernel = recurrence.recur(op)
            arguments += [padded_row(values_of(tensor.inputs[4]))] if op.rule == "bonus" else []
        tasks = Tasks(self._inputs.count("chunks"), recurrence.stripes(op), most=self._settings.max_tokens)
        return self._schedule.add(kernel, tasks, out, *arguments)

    def _cache(self, tensor: Tensor, op: ops.Attention) -> Buffer:
        settings, slides, name = self._settings, self._slides(op), _cache_of(tensor, op)
        caches = self._kept.window_caches if slides else self._kept.caches
        if name not in caches:
            rope = tensor.inputs[1].op if isinstance(tensor.inputs[1].op, ops.Rope) else None
            layout = settings.cache_types.layout(op)
            page_count = settings.window_page_count if slides else settings.page_count
            caches[name] = LayerCache(layout, allocate(layout.size(page_count)), rope)
        return Buffer(caches[name].pages.size, lasting=True, address=caches[name].pages.ctypes.data)

    def _segments(self, op: ops.Attention, kind: str = "segments") -> list[Argument]:
        pages = self._inputs.lists["window_pages" if self._slides(op) else "pages"]
        return [self._inputs.count(kind), self._inputs.lists[kind], pages]

    def _slides(self, op: ops.Attention) -> bool:
        return op.window > 0 and self._settings.window_page_count > 0
