"""A repository on the Hugging Face Hub: what it holds, and getting its files."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import HfApi, constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.utils.tqdm import tqdm

from puna.errors import ModelNotFoundError, PunaError
from puna.progress import Progress, Reporter

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Repository:
    """One commit of it, so that files fetched at different times belong together."""

    name: str
    commit: str
    sizes: dict[str, int]  # Of its files, by name. Some mirrors list no sizes, and then they are 0.

    @classmethod
    def look_up(cls, name: str) -> "Repository":
        try:
            with _explained(name):
                info = HfApi().model_info(name, files_metadata=True, timeout=TIMEOUT_SECONDS)
        except _UnreachableError:
            if (cached := _from_shared_cache(name)) is None:
                raise
            logger.info("the Hub cannot be reached, so %s comes from the Hugging Face cache", name)
            return cached
        sizes = {
            each.rfilename: each.size or 0 for each in info.siblings or [] if _stays_inside(each.rfilename)
        }
        return cls(name, info.sha or "main", sizes)

    def fetch(self, names: Sequence[str], folder: Path, report: Reporter) -> dict[str, Path]:
        """Files in the Hugging Face cache are used where they lie. The others come into `folder`."""
        if absent := [name for name in names if name not in self.sizes]:
            raise ModelNotFoundError(f"{self.name} lacks the file {absent[0]}")
        paths = {name: _shared_folder(self.name) / "snapshots" / self.commit / name for name in names}
        needed = [name for name in names if not paths[name].is_file()]
        sizes = {name: self.sizes[name] or self._ask_size(name) for name in needed}
        done, total = 0, sum(sizes.values())
        for name in needed:

            def advanced(received: int, before: int = done) -> None:
                report(Progress("download", min(before + received, total), total))

            advanced(0)
            paths[name] = self._download(name, folder, advanced)
            advanced(sizes[name])
            done += sizes[name]
        return paths

    def _ask_size(self, name: str) -> int:
        with _explained(self.name):
            return get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.commit)).size or 0

    def _download(self, name: str, folder: Path, advanced: Callable[[int], None]) -> Path:
        stops: list[BaseException] = []

        class Relay(tqdm):
            """The client reports only to a progress bar, so this poses as one."""

            def __init__(self, *args: Any, **keywords: Any) -> None:
                super().__init__(*args, **keywords | {"disable": True})  # type: ignore[no-untyped-call]

            def update(self, n: int = 1) -> None:
                self.n += n
                try:
                    advanced(self.n)
                except BaseException as stop:
                    stops.append(stop)
                    raise

            def update_transfer(self, *args: Any, **keywords: Any) -> None:
                """With these two methods, a Xet download counts its bytes on one bar and not on two."""

            set_transfer_postfix_str = update_transfer

        try:
            with _explained(self.name):
                path = hf_hub_download(
                    self.name, name, revision=self.commit, local_dir=folder, tqdm_class=Relay
                )
        finally:
            if stops:  # The reporter's own exception, even where the client has wrapped or swallowed it.
                raise stops[0]
        return Path(path)


class _UnreachableError(ModelNotFoundError):
    """The Hub gave no answer."""


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn the client's many-lined errors into one line that says what to do."""
    try:
        yield
    except errors.GatedRepoError:
        advice = f"ask for access at {constants.ENDPOINT}/{name}, then set HF_TOKEN"
        raise ModelNotFoundError(f"{name} is gated: {advice}") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ModelNotFoundError(
            f"{name}: no such file or repository; for a private one, set HF_TOKEN"
        ) from None
    except errors.OfflineModeIsEnabled:
        raise _UnreachableError(f"{name} is not cached, and HF_HUB_OFFLINE is set") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        kind = _UnreachableError if status >= 500 or status == 429 else ModelNotFoundError
        raise kind(
            f"cannot download {name}: the Hub answered {status} {error.response.reason_phrase}"
        ) from error
    except PunaError:
        raise
    except (
        Exception
    ) as error:  # The client's HTTP libraries share no base class, and change between versions.
        if isinstance(error, OSError) and error.errno is not None:
            raise  # This machine's own trouble, such as a full disk.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise _UnreachableError(f"cannot download {name} from {constants.ENDPOINT}: {reason}") from error


def _stays_inside(name: str) -> bool:
    return not PurePosixPath(name).is_absolute() and ".." not in name.replace("\\", "/").split("/")


def _shared_folder(name: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"


def _from_shared_cache(name: str) -> Repository | None:
    with suppress(OSError):
        commit = (_shared_folder(name) / "refs" / "main").read_text().strip()
        snapshot = _shared_folder(name) / "snapshots" / commit
        files = [path for path in snapshot.rglob("*") if path.is_file()]
        if any(path.suffix in (".gguf", ".safetensors") for path in files):
            return Repository(
                name, commit, {each.relative_to(snapshot).as_posix(): each.stat().st_size for each in files}
            )
    return None
