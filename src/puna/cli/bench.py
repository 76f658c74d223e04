"""`puna bench`"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from puna.cli.flags import ModelName, Verbose, chosen, with_flags_of
from puna.cli.progress_bar import progress_bar
from puna.errors import InputError
from puna.options import LoadOptions

if TYPE_CHECKING:
    from puna.tools.bench import Timing
    from puna.tools.ceilings import Ceilings

HEADING = f"{'phase':8}{'depth':>7}{'sequences':>11}{'tokens/s':>10}{'GB/s':>15}{'T op/s':>15}"


@with_flags_of(LoadOptions)
def bench(
    model: ModelName,
    prompt_tokens: Annotated[
        int, typer.Option("--n-prompt", "-p", min=0, metavar="N", help="Tokens to prefill.")
    ] = 512,
    reply_tokens: Annotated[
        int, typer.Option("--n-gen", "-n", min=0, metavar="N", help="Tokens to decode.")
    ] = 64,
    depths: Annotated[
        str, typer.Option("--n-depth", "-d", metavar="N,N", help="Tokens of context before them.")
    ] = "0",
    sequences: Annotated[
        str, typer.Option("--parallel", "-np", metavar="N,N", help="Sequences at once.")
    ] = "1",
    repeats: Annotated[
        int, typer.Option("--repetitions", "-r", min=1, metavar="N", help="Runs to take the median of.")
    ] = 3,
    profile: Annotated[bool, typer.Option("--profile", help="Show the time by kernel.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Time a model's prefill and decode, beside what this machine can do."""
    from puna.hub import resolve
    from puna.tools.bench import Bench, Workload
    from puna.tools.ceilings import measure_ceilings

    workload = Workload(
        prompt_tokens, reply_tokens, _counts("-d", depths, 0), _counts("-np", sequences, 1), repeats
    )
    options = LoadOptions(**chosen(LoadOptions, keywords))
    with progress_bar() as report:
        loaded = Bench(resolve(model, report), options, workload, report)
    isa, threads = loaded.settings.isa, loaded.settings.threads
    ceilings = measure_ceilings(isa, threads)
    if as_json:
        results = [
            {key: value for key, value in asdict(each).items() if profile or key != "profile"}
            for each in loaded.run()
        ]
        machine = {"cpu": isa.cpu, "instruction_set": isa.name, "threads": threads, **asdict(ceilings)}
        print(json.dumps({"machine": machine, "results": results}, indent=2))
        return
    print(
        f"{isa.cpu}, {isa.name}, {threads} threads: reads {ceilings.bytes_per_second / 1e9:.1f} GB/s,"
        f" multiplies bytes at {ceilings.operations_per_second / 1e12:.2f} T op/s\n\n{HEADING}"
    )
    for timing in loaded.run():
        print(_row(timing, ceilings), flush=True)
        for name, share in sorted(timing.profile.items(), key=lambda item: -item[1]) if profile else ():
            print(f"{share:15.1%}  {name}")


def _counts(flag: str, text: str, least: int) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 10 and int(part) >= least for part in parts):
        raise InputError(
            f"{flag} takes whole numbers from {least} up, with commas between them, not {text!r}"
        )
    return [int(part) for part in parts]


def _row(timing: "Timing", ceilings: "Ceilings") -> str:
    read, operations = timing.bytes_per_second, timing.operations_per_second
    return (
        f"{timing.phase:8}{timing.depth:7}{timing.sequences:11}{timing.tokens_per_second:10.1f}"
        f"{read / 1e9:8.1f} ({read / ceilings.bytes_per_second:4.0%})"
        f"{operations / 1e12:8.2f} ({operations / ceilings.operations_per_second:4.0%})"
    )
