"""Bring a repository's model into the cache, by downloading it or by converting its checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from puna.errors import ModelFileError, ModelNotFoundError, UnsupportedError
from puna.formats.checkpoints import CONFIG, WEIGHT_INDEX, WEIGHTS, settings_files
from puna.formats.file_types import FileType, file_type_of
from puna.formats.signature import is_gguf
from puna.hub.cache import Entry, Record
from puna.hub.repository import Repository
from puna.hub.source import RemoteSource
from puna.hub.variants import Variant, choose_variant, default_variant, find_variants
from puna.progress import Reporter, silent


def fetch_model(source: RemoteSource, report: Reporter) -> Path:
    repository = Repository.look_up(source.repository)
    ggufs = [name for name in repository.sizes if name.lower().endswith(".gguf")]
    with TemporaryDirectory() as folder:
        fetched = repository.fetch([CONFIG], Path(folder), silent) if _has_checkpoint(repository) else {}
        variants = find_variants(ggufs, fetched.get(CONFIG))
    variant = choose_variant(variants, source.tag, repository.name)
    name = f"{repository.name}:{variant.tag}"
    entry = Entry.named(name)
    with entry.locked():
        if entry.model() is None:
            with _filling(entry, name, repository) as downloads:
                paths = _obtain(repository, variant, entry.folder, downloads, report)
                sizes = {path.name: path.stat().st_size for path in paths}
                entry.write(Record(name, files=sizes, revision=repository.commit))
        record = entry.read()
        aliases = {
            *record.aliases,
            str(source),
            repository.name if variant == default_variant(variants) else name,
        }
        entry.write(replace(record, aliases=sorted(aliases - {record.name})))
        return entry.folder / next(iter(record.files))


def convert_repository(name: str, output: Path, file_type: FileType, report: Reporter) -> None:
    """The checkpoint passes through the cache, where it stays only if the work is interrupted."""
    repository = Repository.look_up(name)
    if not _has_checkpoint(repository):
        raise ModelNotFoundError(f"{name} has no safetensors checkpoint to convert")
    entry = Entry.named(f"{name}:checkpoint")
    with entry.locked():
        with _filling(entry, f"{name}:checkpoint", repository) as downloads:
            _convert(repository, output, file_type, downloads, report)
        entry.clear()


def _has_checkpoint(repository: Repository) -> bool:
    return CONFIG in repository.sizes and bool(repository.sizes.keys() & {WEIGHTS, WEIGHT_INDEX})


@contextmanager
def _filling(entry: Entry, name: str, repository: Repository) -> Iterator[Path]:
    """Give a folder to download into. Only weights that have arrived whole outlast an interruption."""
    downloads = entry.folder / "downloads"
    if entry.read() != (unfinished := Record(name, revision=repository.commit)):
        entry.clear()
    entry.write(unfinished)
    for leftover in downloads.rglob("*.incomplete"):  # A killed process leaves these.
        leftover.unlink()
    try:
        yield downloads
    except BaseException as error:
        worth_keeping = any(path.suffix in (".gguf", ".safetensors") for path in downloads.rglob("*"))
        if isinstance(error, ModelFileError | UnsupportedError) or not worth_keeping:
            entry.clear()
        raise
    shutil.rmtree(downloads, ignore_errors=True)


def _obtain(
    repository: Repository, variant: Variant, folder: Path, downloads: Path, report: Reporter
) -> list[Path]:
    if not variant.files:
        _convert(repository, folder / "model.gguf", file_type_of(variant.tag), downloads, report)
        return [folder / "model.gguf"]
    paths = []
    for name, fetched in repository.fetch(variant.files, downloads, report).items():
        if not is_gguf(fetched):  # A proxy's error page must not be cached as a model.
            raise ModelFileError(f"what arrived as {name} of {repository.name} is not a GGUF file")
        paths.append(folder / Path(name).name)
        _link(fetched, paths[-1])
    return paths


def _link(target: Path, path: Path) -> None:
    """A hard link takes no space, and keeps the model here when the Hugging Face cache lets go of it."""
    path.unlink(missing_ok=True)
    try:
        path.hardlink_to(target.resolve())
    except OSError:  # Another disk, or one that has no links.
        (shutil.move if target.is_relative_to(path.parent) else shutil.copyfile)(target, path)


def _convert(
    repository: Repository, output: Path, file_type: FileType, downloads: Path, report: Reporter
) -> None:
    from puna.convert import Checkpoint, check_convertible, convert

    name = repository.name.partition("/")[2]
    settings = repository.fetch(settings_files(lambda each: each in repository.sizes), downloads, silent)
    # Better to refuse now than after gigabytes of downloading.
    check_convertible(without_weights := Checkpoint(name, settings), output)
    weights = repository.fetch(without_weights.weight_files(), downloads, report)
    convert(Checkpoint(name, settings | weights), output, file_type, report)
