"""The models among the files of a folder or repository, and which of them a tag means."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from puna.errors import ModelNotFoundError
from puna.formats.checkpoints import default_file_type
from puna.formats.file_types import CONVERTED_TYPES
from puna.formats.shards import ShardName

# Good for their size first, and only types that Puna runs.
PREFERRED = "Q4_K_M Q4_K_S Q4_0 Q5_K_M Q5_K_S Q5_0 Q6_K Q8_0 F16 FP16 BF16 F32 FP32".split()  # noqa: SIM905

_TYPE = re.compile(r"(?<![A-Z0-9])((UD-)?([IT]?Q\d(_[A-Z0-9]+)*|B?FP?(16|32)|(MX|NV)FP4(_MOE)?))(?![A-Z0-9])")
_IMATRIX = re.compile(r"(^|[-_.])imatrix(_\w+)?\.gguf$", re.IGNORECASE)


@dataclass(frozen=True)
class Variant:
    """One model: the GGUF `files` that hold it, or none if it is to be converted."""

    tag: str
    files: tuple[str, ...] = ()
    stem: str = ""  # Its path, less the shard's number and the extension.


def find_variants(gguf_files: Iterable[str], config: Path | None) -> list[Variant]:
    """A GGUF model's tag is the type in its name. Where that is absent or shared, it is the whole name.

    `config` is that of a checkpoint beside them. Its conversions come last, the default one first.
    """
    found: dict[str, Variant] = {}
    for file in sorted(gguf_files):
        path = PurePosixPath(file)
        shard = ShardName.parse(path.name)
        stem = str(path.parent / shard.stem) if shard else re.sub(r"(?i)\.gguf$", "", file)
        types = [match[1] for match in _TYPE.finditer(stem.upper())]
        # Projectors and importance matrices are GGUF files too, but no models.
        if "mmproj" in path.name.lower() or (_IMATRIX.search(path.name) and not types):
            continue
        files = tuple(str(path.with_name(name)) for name in shard.siblings()) if shard else (file,)
        if files and (stem not in found or not shard):  # One file is handier than the same model in shards.
            found[stem] = Variant(types[-1] if types else stem, files, stem)
    uses = Counter(variant.tag for variant in found.values())
    variants = [each if uses[each.tag] == 1 else replace(each, tag=each.stem) for each in found.values()]
    conversions = (
        dict.fromkeys(each.upper() for each in [default_file_type(config), *CONVERTED_TYPES])
        if config
        else {}
    )
    return variants + [Variant(tag) for tag in conversions if tag not in uses]


def default_variant(variants: list[Variant]) -> Variant | None:
    ready = [each for each in variants if each.files]
    if len(ready) <= 1:
        return next(iter(variants), None)
    by_tag = {each.tag: each for each in ready}
    return next((by_tag[tag] for tag in PREFERRED if tag in by_tag), None)


def choose_variant(variants: list[Variant], tag: str | None, place: str) -> Variant:
    """`tag` may also be a file's name. `place` is what errors call the folder or repository."""
    if not variants:
        raise ModelNotFoundError(f"{place} holds neither a GGUF model nor a safetensors checkpoint")
    tags = ", ".join(each.tag for each in variants)
    if tag is None:
        if default := default_variant(variants):
            return default
        raise ModelNotFoundError(f"{place} holds several models; add a colon and one of {tags}")
    for each in variants:
        if tag.casefold() in map(str.casefold, (each.tag, each.stem, *each.files)):
            return each
    raise ModelNotFoundError(f"{place} has no {tag}; it has {tags}")
