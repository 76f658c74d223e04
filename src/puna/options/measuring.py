"""Options for the tools that read a text in chunks."""

from dataclasses import dataclass

from puna.options.base import Options, option
from puna.options.loading import LONGEST_CONTEXT, LoadOptions

USUAL_MATRIX = "imatrix.gguf"


@dataclass(frozen=True, kw_only=True)
class MeasuringOptions(Options):
    context: int = option(512, int, "Tokens in a chunk.", "--ctx-size", "-c", least=4, most=LONGEST_CONTEXT)
    chunks: int | None = option(None, int, "Most chunks to read. Default: all.", "--chunks", least=1)
    from_chunk: int = option(0, int, "Chunks to skip at the start.", "--from-chunk", least=0)
    parse_special: bool = option(False, bool, "Read control tokens' names as tokens.", "--parse-special")
    threads: int | None = option(
        None, int, "Threads to use. Default: the physical cores allowed.", "--threads", "-t",
        least=1, most=512,
    )  # fmt: skip
    batch_size: int = option(512, int, "Most tokens in one step.", "--batch-size", "-b", least=1, most=8192)

    @property
    def loading(self) -> LoadOptions:
        """For one chunk at a time, which needs no paging."""
        return LoadOptions(
            threads=self.threads,
            context=self.context,
            batch_size=self.batch_size,
            swa_full=True,
            state_slots=2,
        )


@dataclass(frozen=True, kw_only=True)
class ImportanceOptions(MeasuringOptions):
    process_output: bool = option(False, bool, "Include the output matrix.", "--process-output")
    output_frequency: int = option(
        10, int, "Save the output every N chunks, or with 0 only at the end.", "--output-frequency", "-ofreq",
        least=0,
    )  # fmt: skip
    save_frequency: int = option(
        0, int, "Keep a copy, OUTPUT.at_CHUNKS, every N chunks.", "--save-frequency", least=0
    )
