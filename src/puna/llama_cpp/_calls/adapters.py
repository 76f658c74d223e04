"""LoRA adapters and control vectors. Each change loads the context's model anew."""

import ctypes
from pathlib import Path
from typing import Any

from puna.errors import InputError
from puna.formats.adapters import Adapter, read_adapter
from puna.formats.reader import read_gguf
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.handles import ContextHandle, ModelHandle
from puna.llama_cpp._calls.metadata import listed, print_into
from puna.llama_cpp._calls.pointers import view

llama_adapter_lora_p, llama_adapter_lora_p_ctypes = ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)

# Scripts put adapters in C arrays, so each is the address of a cell. Those stay, so that none is used twice.
_cells: list[ctypes.c_void_p] = []
_adapters: dict[int, Adapter] = {}


def _address(adapter: Any) -> int:
    return ctypes.cast(adapter, ctypes.c_void_p).value or 0


def _find(adapter: Any) -> Adapter:
    if _address(adapter) not in _adapters:
        raise InputError("the adapter has been freed, or did not come from llama_adapter_lora_init")
    return _adapters[_address(adapter)]


@call
@on_failure(None)
def llama_adapter_lora_init(model: ModelHandle, path_lora: Path) -> Any:
    (adapter := read_adapter(path_lora.absolute())).check_fits(read_gguf(model.path))
    _cells.append(cell := ctypes.c_void_p())
    _adapters[ctypes.addressof(cell)] = adapter
    return ctypes.pointer(cell)


def llama_adapter_lora_free(adapter: Any) -> None:
    _adapters.pop(_address(adapter), None)


@call
@on_failure(-1)
def llama_set_adapters_lora(ctx: ContextHandle, adapters: Any, n_adapters: int, scales: Any) -> int:
    chosen = view(scales, ctypes.c_float, n_adapters, "scales").tolist()
    lora = [(_find(adapters[index]).file.path, scale) for index, scale in enumerate(chosen) if scale]
    ctx.adapt(lora, ctx.directions)
    return 0


@call
def llama_set_adapter_lora(ctx: ContextHandle, adapter: Any, scale: float) -> int:
    return llama_set_adapters_lora(ctx, [adapter], 1, (ctypes.c_float * 1)(scale))


@call
@on_failure(-1)
def llama_set_adapter_cvec(
    ctx: ContextHandle, data: Any, len: int, n_embd: int, il_start: int, il_end: int
) -> int:
    """`data` has a row for each layer from 1 on. Without it, the control vector is removed."""
    directions = {}
    if data is not None:
        if n_embd != (width := ctx.source.setting("embedding_length")):
            raise InputError(f"n_embd is {n_embd}, but the model's is {width}")
        rows = view(data, ctypes.c_float, len - len % width, "data").reshape(-1, width)
        layers = range(il_start, min(il_end + 1, ctx.source.setting("block_count")))
        directions = {layer: row.tobytes() for layer, row in enumerate(rows, 1) if layer in layers}
    ctx.adapt(ctx.lora, directions)
    return 0


llama_apply_adapter_cvec = llama_set_adapter_cvec


def llama_adapter_meta_count(adapter: Any) -> int:
    return len(_listed(adapter))


@call
def llama_adapter_meta_val_str(adapter: Any, key: str, buf: Any, buf_size: int) -> int:
    return print_into(_listed(adapter).get(key), buf, buf_size)


@call
def llama_adapter_meta_key_by_index(adapter: Any, i: int, buf: Any, buf_size: int) -> int:
    return print_into(dict(enumerate(_listed(adapter))).get(i), buf, buf_size)


@call
def llama_adapter_meta_val_str_by_index(adapter: Any, i: int, buf: Any, buf_size: int) -> int:
    return print_into(dict(enumerate(_listed(adapter).values())).get(i), buf, buf_size)


def _listed(adapter: Any) -> dict[str, str]:
    return listed(_find(adapter).file.metadata)
