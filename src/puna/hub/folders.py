"""The model in a folder on this machine."""

import hashlib
from pathlib import Path

from puna.errors import ModelNotFoundError
from puna.formats.checkpoints import CONFIG, settings_files
from puna.formats.file_types import file_type_of
from puna.formats.signature import is_gguf
from puna.hub.cache import Entry, Record
from puna.hub.variants import choose_variant, find_variants
from puna.progress import Reporter


def resolve_folder(folder: Path, tag: str | None, report: Reporter) -> Path:
    # A damaged file that is named like a model counts too, so that the reader can say what is wrong with it.
    ggufs = [path.name for path in folder.glob("[!.]*") if path.suffix.lower() == ".gguf" or is_gguf(path)]
    convertible = (folder / CONFIG).is_file() and any(folder.glob("*.safetensors"))
    variants = find_variants(ggufs, folder / CONFIG if convertible else None)
    ready = [each for each in variants if each.files]
    # Unlike a repository's, a folder's files need not be one model in several types.
    if tag is None and len(ready) > 1:
        tags = ", ".join(each.tag for each in ready)
        raise ModelNotFoundError(
            f"{folder} holds several models; name a file, or add a colon and one of {tags}"
        )
    variant = choose_variant(variants, tag, str(folder))
    return folder / variant.files[0] if variant.files else _converted(folder.resolve(), variant.tag, report)


def _converted(folder: Path, tag: str, report: Reporter) -> Path:
    name, state = f"{folder}:{tag}", _state(folder)
    entry = Entry.named(name)

    def current() -> Path | None:
        return entry.model() if entry.read().revision == state else None

    if path := current():
        return path
    with entry.locked():
        if path := current():
            return path
        from puna.convert import convert

        entry.clear()
        entry.write(Record(name))
        path = entry.folder / "model.gguf"
        try:
            convert(folder, path, file_type_of(tag), report)
        except BaseException:
            entry.clear()
            raise
        entry.write(Record(name, files={path.name: path.stat().st_size}, revision=state))
        return path


def _state(folder: Path) -> str:
    """Changes when any file that a conversion reads does."""
    names = settings_files(lambda name: (folder / name).exists())
    paths = [*(folder / name for name in names), *folder.glob("*.safetensors")]
    stamps = sorted(
        (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()
    )
    return hashlib.sha256(repr(stamps).encode()).hexdigest()
