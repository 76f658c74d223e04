"""Calls about the process: starting up, what it supports, and the log."""

import logging
import sys
import time
from typing import Any

from puna.jit import host
from puna.llama_cpp._calls.constants import LLAMA_MAX_DEVICES
from puna.llama_cpp._calls.parameters import MOST_SEQUENCES

_LEVELS = {logging.DEBUG: 1, logging.INFO: 2, logging.WARNING: 3}  # As ggml numbers them. An error is 4.
_logger = logging.getLogger("puna")


class _Forwarder(logging.Handler):
    def __init__(self, callback: Any, user_data: Any) -> None:
        super().__init__()
        self.callback, self.user_data, self.level_before = callback, user_data, _logger.level

    def emit(self, record: logging.LogRecord) -> None:
        text = f"{record.getMessage()}\n".encode(errors="replace")
        self.callback(_LEVELS.get(record.levelno, 4), text, self.user_data)


def _forwarders() -> list[_Forwarder]:
    return [each for each in _logger.handlers if isinstance(each, _Forwarder)]


def llama_log_set(log_callback: Any, user_data: Any) -> None:
    """The callback gets what the `puna` logger does. None ends that."""
    if log_callback and not callable(log_callback):
        raise TypeError(f"log_callback must be a llama_log_callback, not {type(log_callback).__name__}")
    for forwarder in _forwarders():
        _logger.removeHandler(forwarder)
        _logger.setLevel(forwarder.level_before)
    if log_callback:
        _logger.addHandler(_Forwarder(log_callback, user_data))
        _logger.setLevel(_logger.level or logging.INFO)


def show(text: str) -> None:
    """What a script asks to have printed goes to its callback, or else to stderr."""
    if forwarders := _forwarders():
        forwarders[0].emit(logging.makeLogRecord({"msg": text, "levelno": logging.INFO}))
    else:
        print(text, file=sys.stderr)


def llama_backend_init(numa: Any = False) -> None:
    """Puna has no state to set up for the whole process."""
    llama_numa_init(numa)


def llama_backend_free() -> None:
    """Nor any to free."""


def llama_numa_init(numa: Any) -> None:
    if numa:
        _logger.warning("Ignoring numa, which would only tune llama.cpp's speed")


def llama_print_system_info() -> bytes:
    return f"CPU : {host.selected().name.upper()} = 1 | ".encode()


def llama_time_us() -> int:
    return time.monotonic_ns() // 1000


def llama_max_devices() -> int:
    return LLAMA_MAX_DEVICES


def llama_max_parallel_sequences() -> int:
    return MOST_SEQUENCES


def llama_supports_mmap() -> bool:
    return True


def llama_supports_gpu_offload() -> bool:
    return False


llama_supports_mlock = llama_mmap_supported = llama_mlock_supported = llama_supports_mmap
llama_supports_rpc = llama_supports_gpu_offload
