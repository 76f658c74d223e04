"""A model and a text, checked and ready to run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from puna.api import fitting, loading
from puna.api.prompts import Prompts
from puna.backends.cpu.parts import Observer
from puna.backends.cpu.plan import Plan, memory_needs
from puna.backends.cpu.settings import CacheTypes
from puna.backends.cpu.weights import check_types
from puna.errors import InputError, ModelFileError, UnsupportedError
from puna.formats.copying import files_of
from puna.graph.batch import Chunk, Leg
from puna.graph.tensor import in_order
from puna.models import build_network
from puna.options.measuring import MeasuringOptions
from puna.progress import Reporter
from puna.workshop.measuring.soundness import require_finite


def read_text(path: Path) -> str:
    """Without the last newline, as llama.cpp reads it."""
    try:
        return path.read_text(encoding="utf-8-sig").removesuffix("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 ({error.reason}); save or convert it as UTF-8") from None


class Subject:
    """`chunks` are whole ones only, and each starts with BOS in place of its first token if BOS is used."""

    def __init__(self, path: Path, text: str, options: MeasuringOptions) -> None:
        try:
            self.file, self._loading = loading.read(path, options.loading), options.loading
            self.network = build_network(self.file)
            check_types(in_order(*self.network.results.values()))
        except (ModelFileError, UnsupportedError) as error:
            named = f"{path}: "  # It may be one of several.
            raise type(error)(named + str(error).removeprefix(named)) from None
        self.traits = traits = self.network.traits
        traits.require_one_stack("way to be measured on a plain text")
        if (size := options.context) > traits.positions:
            raise InputError(f"{path} has only {traits.positions} positions, too few for chunks of {size}")
        tokenizer = Prompts(self.file.metadata, traits.vocabulary_size).with_vocabulary()
        tokens = tokenizer.encode(text, add_bos=True, special=options.parse_special)
        starts = range(options.from_chunk * size, len(tokens) - size + 1, size)[: options.chunks]
        if not starts:
            skipped = f" after the {options.from_chunk} that are skipped" if options.from_chunk else ""
            raise InputError(
                f"the text is too short: it has {len(tokens)} tokens, and needs "
                f"{(options.from_chunk + 1) * size} to fill a chunk of {size}{skipped}"
            )
        opening = tokenizer.encode("", add_bos=True)
        self.chunks = [opening + tokens[start + len(opening) : start + size] for start in starts]
        require_finite(self.file, options.threads)

    @property
    def paths(self) -> list[Path]:
        """All files of the model."""
        return files_of(self.file)

    @property
    def size(self) -> int:
        return sum(tensor.data.size for tensor in self.file.tensors.values())

    @property
    def memory(self) -> int:
        """About the bytes that it takes while it runs."""
        weights, kept = memory_needs(self.network.results, CacheTypes("f16", "f16"))
        caches = len(self.chunks[0]) * (kept.token + kept.window_token) + 2 * kept.state
        return weights + caches + fitting.WORKING_BYTES

    def start(self, result: str, report: Reporter, observer: Observer | None = None) -> Plan:
        settings, _, _ = fitting.fitted(self.network, self._loading)
        return Plan({result: self.network.results[result]}, settings, report, observer)


def steps(tokens: Sequence[int], plan: Plan, first_output: int) -> Iterator[Chunk]:
    """A sequence that has the plan to itself, and wants the logits of all tokens from `first_output` on."""
    start = 0
    while start < len(tokens):
        end = min(len(tokens), start + plan.max_tokens)
        if end > first_output:
            end = min(end, max(start, first_output) + plan.max_outputs)
        yield Chunk(
            tokens[start:end],
            positions=range(start, end),
            first_slot=start,
            pages=range(plan.page_count),
            outputs=max(end - max(start, first_output), 0),
            legs=[Leg(end - start, 0 if start else None, 0)],
        )
        start = end
