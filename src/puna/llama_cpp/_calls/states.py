"""Saving and loading a context or one sequence, in memory or in a file. A failed load changes nothing."""

import sys
from ctypes import c_size_t, c_uint8
from pathlib import Path
from typing import Any

from puna.errors import InputError, StateError
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.handles import ContextHandle, Outputs
from puna.llama_cpp._calls.pointers import view, write
from puna.llama_cpp._calls.snapshot import HEADER, Snapshot, snapshot_size
from puna.llama_cpp._calls.structures import llama_token
from puna.paths import written_whole

WHOLE = None  # In place of a sequence's id.


@call
def llama_state_get_size(ctx: ContextHandle) -> int:
    return len(_saved(ctx, WHOLE))


@call
def llama_state_seq_get_size(ctx: ContextHandle, seq_id: int) -> int:
    return len(_saved(ctx, seq_id))


@call
@on_failure(0)
def llama_state_get_data(ctx: ContextHandle, dst: Any, size: int = sys.maxsize) -> int:
    return _copy_out(_saved(ctx, WHOLE), dst, size)


@call
@on_failure(0)
def llama_state_seq_get_data(ctx: ContextHandle, dst: Any, size: int, seq_id: int) -> int:
    return _copy_out(_saved(ctx, seq_id), dst, size)


@call
@on_failure(0)
def llama_state_set_data(ctx: ContextHandle, src: Any, size: int = sys.maxsize) -> int:
    return _copy_in(ctx, WHOLE, src, size)


@call
@on_failure(0)
def llama_state_seq_set_data(ctx: ContextHandle, src: Any, size: int, dest_seq_id: int) -> int:
    return _copy_in(ctx, dest_seq_id, src, size)


@call
@on_failure(False)
def llama_state_save_file(ctx: ContextHandle, path_session: Path, tokens: Any, n_token_count: int) -> bool:
    return _write_file(ctx, WHOLE, path_session, tokens, n_token_count) > 0


@call
@on_failure(0)
def llama_state_seq_save_file(ctx: ContextHandle, path: Path, seq_id: int, tokens: Any, count: int) -> int:
    return _write_file(ctx, seq_id, path, tokens, count)


@call
@on_failure(False)
def llama_state_load_file(
    ctx: ContextHandle, path_session: Path, tokens_out: Any, n_token_capacity: int, n_token_count_out: Any
) -> bool:
    return _read_file(ctx, WHOLE, path_session, tokens_out, n_token_capacity, n_token_count_out) > 0


@call
@on_failure(0)
def llama_state_seq_load_file(
    ctx: ContextHandle, path: Path, dest_seq_id: int, tokens_out: Any, capacity: int, count_out: Any
) -> int:
    return _read_file(ctx, dest_seq_id, path, tokens_out, capacity, count_out)


llama_get_state_size = llama_state_get_size
llama_copy_state_data, llama_set_state_data = llama_state_get_data, llama_state_set_data
llama_save_session_file, llama_load_session_file = llama_state_save_file, llama_state_load_file


def _saved(ctx: ContextHandle, id: int | None, tokens: tuple[int, ...] = ()) -> bytes:
    if id is not WHOLE:
        return Snapshot(sequences={0: ctx.sequence(id).to_bytes()}, tokens=list(tokens)).to_bytes()
    states = {number: each.to_bytes() for number, each in ctx.sequences.items() if len(each)}
    snapshot = Snapshot(sequences=states, tokens=list(tokens), seed=ctx.seed, draws=ctx.draws)
    if (logits := ctx.outputs.row(ctx.outputs.logits, -1)) is not None:
        snapshot.logits, snapshot.index = logits, ctx.outputs.indices[-1]
    return snapshot.to_bytes()


def _restore(ctx: ContextHandle, id: int | None, snapshot: Snapshot) -> None:
    if id is not WHOLE:
        if len(snapshot.sequences) != 1:
            raise StateError(f"the state has {len(snapshot.sequences)} sequences, and not one")
        ctx.sequence(id).load(*snapshot.sequences.values())
        return
    if len(snapshot.logits) not in (0, ctx.source.prompts.vocabulary_size):
        raise StateError("the state was saved with another model")
    loaded = {number: ctx.model.sequence() for number in snapshot.sequences}
    for number, state in snapshot.sequences.items():
        loaded[number].load(state)
    ctx.sequences, ctx.seed, ctx.draws = loaded, snapshot.seed, snapshot.draws
    ctx.outputs = Outputs(snapshot.logits[None] if len(snapshot.logits) else None, [snapshot.index])


def _copy_out(data: bytes, dst: Any, size: int) -> int:
    if len(data) > size:
        raise InputError(f"the state has {len(data)} bytes, but there is room for {size}")
    write(dst, data, "dst")
    return len(data)


def _copy_in(ctx: ContextHandle, id: int | None, src: Any, size: int) -> int:
    length = min(size, snapshot_size(view(src, c_uint8, min(size, HEADER.size), "src").tobytes()))
    _restore(ctx, id, Snapshot.from_bytes(view(src, c_uint8, length, "src").tobytes()))
    return length


def _write_file(ctx: ContextHandle, id: int | None, path: Path, tokens: Any, count: int) -> int:
    if (path := path.resolve()).exists() and not path.is_file():
        raise InputError(f"{path} is not a file")
    data = _saved(ctx, id, tuple(view(tokens, llama_token, count, "tokens").tolist()))
    with written_whole(path) as unfinished:
        unfinished.touch(path.stat().st_mode if path.exists() else 0o666)  # Its tokens may be private.
        return unfinished.write_bytes(data)


def _read_file(ctx: ContextHandle, id: int | None, path: Path, tokens: Any, capacity: int, count: Any) -> int:
    with path.open("rb") as file:
        snapshot_size(header := file.read(HEADER.size))  # Before reading gigabytes.
        snapshot = Snapshot.from_bytes(header + file.read())
        size = file.tell()
    if len(snapshot.tokens) > capacity:
        raise InputError(f"{path} has {len(snapshot.tokens)} tokens, but there is room for {capacity}")
    tokens_out = view(tokens, llama_token, len(snapshot.tokens), "tokens_out")
    count_out = view(count, c_size_t, 1, "n_token_count_out")
    _restore(ctx, id, snapshot)
    tokens_out[:], count_out[0] = snapshot.tokens, len(snapshot.tokens)
    return size
