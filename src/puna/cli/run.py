"""`puna run`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from puna.cli.flags import ModelName, Verbose, chosen, parse_override, with_flags_of
from puna.cli.progress_bar import progress_bar
from puna.cli.prompt import gather_infill, gather_prompt
from puna.errors import InputError
from puna.options import GenerationOptions, LoadOptions


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def _text(help: str, *flags: str, metavar: str = "TEXT") -> Any:
    return typer.Option(*flags, metavar=metavar, help=help)


def _file(help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="FILE", help=help)


@with_flags_of(GenerationOptions, LoadOptions)
def run(
    name: ModelName,
    prompt: Annotated[str | None, _text("Reply to this, and exit.", "--prompt", "-p")] = None,
    file: Annotated[Path | None, _file("Read the prompt from here; - is stdin.", "--file", "-f")] = None,
    system: Annotated[str | None, _text("The system message.", "--system")] = None,
    prefill: Annotated[str | None, _text("The reply's first words, for the model to go on from.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue the text, with no chat template.")] = False,
    suffix: Annotated[str | None, _text("Infill: write what lies between the prompt and this.")] = None,
    suffix_file: Annotated[Path | None, _file("Read --suffix from here.")] = None,
    spm_infill: Annotated[
        bool, typer.Option("--spm-infill", help="Show the model the suffix first.")
    ] = False,
    prompt_cache: Annotated[
        Path | None, _file("Start from the state in this file, and save the new one.")
    ] = None,
    prompt_cache_ro: Annotated[bool, typer.Option("--prompt-cache-ro", help="Do not save it.")] = False,
    model_draft: Annotated[
        str | None, _text("A smaller model that guesses ahead.", "--model-draft", "-md", metavar="MODEL")
    ] = None,
    override_kv: Annotated[
        list[str] | None,
        _text("Replace a metadata key. TYPE is int, float, bool or str.", metavar="KEY=TYPE:VALUE"),
    ] = None,
    output_format: Annotated[
        Format, typer.Option(help="json prints all about each reply, on one line.")
    ] = Format.TEXT,
    stats: Annotated[bool, typer.Option("--stats", help="Print counts and timings to stderr.")] = False,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Chat with a model, or reply to one prompt."""
    generation, loading = chosen(GenerationOptions, keywords), chosen(LoadOptions, keywords)
    options, overrides = GenerationOptions(**generation), dict(map(parse_override, override_kv or []))
    infill = gather_infill(prompt, file, suffix, suffix_file)
    given = None if infill else gather_prompt(prompt, file)
    for_chat = "--system" if system is not None else "--prefill" if prefill is not None else None
    if for_chat and (raw or infill):
        raise InputError(
            f"{for_chat} needs the chat template, which {'--raw' if raw else '--suffix'} leaves out"
        )
    if prompt_cache and not prompt_cache.parent.is_dir():
        raise InputError(f"--prompt-cache: the folder {prompt_cache.parent} does not exist")

    from puna.api import Infill, Model
    from puna.cli.reply import Replier

    with progress_bar() as report:
        model = Model(name, draft_model=model_draft, progress=report, overrides=overrides, **loading)
    with model:
        raw = raw or not (model.has_chat_template or options.chat_template)
        if for_chat and raw:
            raise InputError(f"{for_chat} needs a chat template, and the model has none")
        sequence = model.sequence() if prompt_cache else None
        if sequence is not None and prompt_cache and prompt_cache.exists():
            sequence.load(prompt_cache)
        generation |= {"sequence": sequence, "continue_final_message": prefill is not None}
        replier = Replier(model, generation, system, prefill, raw, output_format is Format.JSON, stats)
        interrupted = False
        if infill:
            _, interrupted = replier.reply(Infill(*infill, spm_infill=spm_infill))
        elif given:
            _, interrupted = replier.reply(replier.prompt(replier.opening(), given.text(raw)))
        else:
            from puna.cli.chat import chat

            chat(replier)
        if sequence and prompt_cache and not (prompt_cache_ro or interrupted):
            sequence.save(prompt_cache)
    raise typer.Exit(130 if interrupted else 0)
