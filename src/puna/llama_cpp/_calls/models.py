"""Loading a model, and the facts about it."""

from collections.abc import Callable
from ctypes import c_float
from pathlib import Path
from typing import Any

from puna.errors import CancelledError
from puna.llama_cpp._calls import constants
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.handles import ModelHandle
from puna.llama_cpp._calls.metadata import listed, print_into
from puna.llama_cpp._calls.structures import llama_model_params

_FILE_TYPES = {
    number: name.split("_", 3)[3]
    for name, number in vars(constants).items()
    if name.startswith(("LLAMA_FTYPE_ALL_", "LLAMA_FTYPE_MOSTLY_"))
}


@call
@on_failure(None)
def llama_model_load_from_file(path_model: Path, params: llama_model_params) -> ModelHandle | None:
    def report(share: float) -> None:
        if params.progress_callback and not params.progress_callback(
            share, params.progress_callback_user_data
        ):
            raise CancelledError("the progress callback cancelled loading")

    report(0.0)
    model = ModelHandle(path_model, params)
    report(1.0)
    return model


def llama_model_free(model: ModelHandle | None) -> None:
    if model is not None:
        model.close()


@call
def llama_model_get_vocab(model: ModelHandle) -> ModelHandle:
    return model


def _fact(read: Callable[[ModelHandle], Any]) -> Callable[..., Any]:
    @call
    def fact(model: ModelHandle) -> Any:
        return read(model)

    return fact


def _rope_scale(model: ModelHandle) -> float:
    return c_float(
        1 / (model.setting("rope.scaling.factor") or model.setting("rope.scale_linear") or 1)
    ).value


def _class_count(model: ModelHandle) -> int:
    return model.traits.widths.get("ranks", 1) if model.traits else 1


llama_model_n_ctx_train = llama_n_ctx_train = _fact(lambda model: model.setting("context_length"))
llama_model_n_embd = llama_n_embd = _fact(lambda model: model.setting("embedding_length"))
llama_model_n_embd_inp = llama_model_n_embd_out = llama_model_n_embd
llama_model_n_layer = llama_n_layer = _fact(lambda model: model.setting("block_count"))
llama_model_n_head = llama_n_head = _fact(lambda model: model.setting("attention.head_count"))
llama_model_n_head_kv = _fact(lambda model: model.setting("attention.head_count_kv", llama_n_head(model)))
llama_model_n_swa = _fact(lambda model: model.setting("attention.sliding_window"))
llama_model_n_cls_out = _fact(_class_count)
llama_model_rope_freq_scale_train = llama_rope_freq_scale_train = _fact(_rope_scale)
llama_model_size = _fact(lambda model: model.size)
llama_model_n_params = _fact(lambda model: model.parameter_count)
llama_model_meta_count = _fact(lambda model: len(listed(model.metadata)))
# llama.cpp calls any other single stack of layers a decoder, even BERT's.
llama_model_has_decoder = _fact(lambda model: model.metadata.get("general.architecture") != "t5encoder")
llama_model_has_encoder = _fact(
    lambda model: model.metadata.get("general.architecture") in ("t5", "t5encoder")
)
llama_model_is_recurrent = _fact(lambda model: model.metadata.get("general.architecture") == "rwkv6")
llama_model_is_hybrid = _fact(
    lambda model: model.metadata.get("general.architecture") in ("granitehybrid", "qwen35", "qwen35moe")
)
llama_model_is_diffusion = _fact(
    lambda model: model.metadata.get("general.architecture") in ("dream", "llada")
)
llama_load_model_from_file, llama_free_model = llama_model_load_from_file, llama_model_free


@call
def llama_model_meta_val_str(model: ModelHandle, key: str, buf: Any, buf_size: int) -> int:
    return print_into(listed(model.metadata).get(key), buf, buf_size)


@call
def llama_model_meta_key_by_index(model: ModelHandle, i: int, buf: Any, buf_size: int) -> int:
    return print_into(dict(enumerate(listed(model.metadata))).get(i), buf, buf_size)


@call
def llama_model_meta_val_str_by_index(model: ModelHandle, i: int, buf: Any, buf_size: int) -> int:
    return print_into(dict(enumerate(listed(model.metadata).values())).get(i), buf, buf_size)


@call
def llama_model_desc(model: ModelHandle, buf: Any, buf_size: int) -> int:
    count, metadata = model.parameter_count, model.metadata
    size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M"
    file_type = _FILE_TYPES.get(metadata.integer("general.file_type", -1), "unknown")
    return print_into(f"{metadata.text('general.architecture', '')} {size} {file_type}", buf, buf_size)


@call
def llama_model_chat_template(model: ModelHandle, name: Any) -> bytes | None:
    template = model.metadata.text("tokenizer.chat_template" + (f".{name.decode()}" if name else ""), None)
    return None if template is None else template.encode(errors="surrogateescape")
