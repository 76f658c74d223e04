"""Options for the server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from puna.errors import InputError
from puna.options.base import Options, option


def _keys(typed: str) -> list[str]:
    """Parted by commas, or in a file by lines."""
    if not (keys := re.findall(r"[^\s,]+", re.sub(r"(?m)^#.*", "", typed))):
        raise InputError("api_keys is empty, which would leave the server open")
    return keys


def _origins(typed: Sequence[str]) -> list[str]:
    return [origin.strip().rstrip("/").lower() for each in typed for origin in each.split(",")]


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Options):
    """Who may use the server, and how much."""

    host: str = option("127.0.0.1", str, "The address to listen on.", "--host")
    port: int = option(8080, int, "0 picks a free one.", "--port", least=0, most=65535)
    api_keys: Sequence[str] = option(
        (), str, "Demand one of these keys, parted by commas. Default: $PUNA_API_KEY.", "--api-key",
        parse=_keys, file_flag="--api-key-file",
    )  # fmt: skip
    allowed_origins: Sequence[str] = option(
        (), list, "Let pages from this origin, or from * for any, use the server. May be repeated.",
        "--allow-origin", "--cors-origins", parse=_origins,
    )  # fmt: skip
    parallel: int | None = option(
        None, int, "Most requests that run at once on each model. Default: 32.",
        "--parallel", "-np", least=1, most=1024,
    )  # fmt: skip
    has_page: bool = option(True, bool, "Serve the chat page.", "--webui/--no-webui", "--ui/--no-ui")
    max_queue: int = option(256, int, "Most that may wait for their turn.", "--max-queue", least=0)
    max_body: int = option(8_000_000, int, "Most bytes in a request's body.", "--max-body", least=1)
    drain_seconds: int = option(
        120, int, "How long requests may go on after SIGTERM.", "--drain-seconds", least=0, most=86_400
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for origin in self.allowed_origins:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
                raise InputError(f"allowed_origins takes * or one like https://example.com, not {origin!r}")
