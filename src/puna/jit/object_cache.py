"""Compiled objects on disk. Any process may write or delete an entry at any time."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress

from puna.paths import cache_folder, written_whole

logger = logging.getLogger(__name__)
CHECKSUM_BYTES = 32


def _checksum(key: str, code: bytes) -> bytes:
    # The key is part of it, so that a whole entry under the wrong name is refused too.
    return hashlib.sha256(key.encode() + code).digest()


def cached_object(key: str, build: Callable[[], bytes]) -> bytes:
    """The object stored under `key`, which is built and stored if it is absent or damaged."""
    path = cache_folder() / "kernels" / f"{key}.o"
    with suppress(OSError):
        entry = path.read_bytes()
        # LLVM would abort the process on a damaged object.
        if entry[:CHECKSUM_BYTES] == _checksum(key, entry[CHECKSUM_BYTES:]):
            return entry[CHECKSUM_BYTES:]
        logger.info("Compiling %s again, since it is damaged", path)
    code = build()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as partial:
            partial.write_bytes(_checksum(key, code) + code)
    except OSError as error:
        logger.info("Cannot keep a compiled kernel: %s", error)
    return code
