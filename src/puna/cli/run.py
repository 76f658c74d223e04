"""`puna run`"""

import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from puna.cli.flags import ModelName, Verbose, chosen, flag, parse_override, with_flags_of
from puna.cli.progress_bar import progress_bar
from puna.cli.prompt import gather_infill, gather_prompt, read_text
from puna.errors import InputError
from puna.options import GenerationOptions, LoadOptions
from puna.options.sampling_lists import ESCAPES


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


_text, _file = partial(flag, metavar="TEXT"), partial(flag, metavar="FILE")


@with_flags_of(GenerationOptions, LoadOptions)
def run(
    name: ModelName,
    prompt: Annotated[str | None, _text("Reply to this, and exit.", "--prompt", "-p")] = None,
    file: Annotated[Path | None, _file("Read the prompt from here; - is stdin.", "--file", "-f")] = None,
    system: Annotated[str | None, _text("The system message.", "--system", "--system-prompt", "-sys")] = None,
    system_file: Annotated[
        Path | None, _file("Read --system from here.", "--system-prompt-file", "-sysf")
    ] = None,
    prefill: Annotated[str | None, _text("The reply's first words, for the model to go on from.")] = None,
    raw: Annotated[
        bool, flag("Continue the text, with no chat template.", "--raw", "--no-conversation", "-no-cnv")
    ] = False,
    escape: Annotated[
        bool, flag(r"Read \n, \t and so on in typed prompts and in --stop.", "--escape/--no-escape", "-e")
    ] = False,
    suffix: Annotated[str | None, _text("Infill: write what lies between the prompt and this.")] = None,
    suffix_file: Annotated[Path | None, _file("Read --suffix from here.")] = None,
    spm_infill: Annotated[bool, flag("Show the model the suffix first.", "--spm-infill")] = False,
    prompt_cache: Annotated[
        Path | None, _file("Start from the state in this file, and save the new one.")
    ] = None,
    prompt_cache_ro: Annotated[bool, flag("Do not save it.", "--prompt-cache-ro")] = False,
    model_draft: Annotated[
        str | None,
        flag(
            "A smaller model that guesses ahead.",
            "--model-draft",
            "-md",
            metavar="MODEL",
            under="Speculation",
        ),
    ] = None,
    override_kv: Annotated[
        list[str] | None,
        flag(
            "Replace a metadata key. TYPE is int, float, bool or str.",
            metavar="KEY=TYPE:VALUE",
            under="Loading",
        ),
    ] = None,
    diffusion_visual: Annotated[
        bool, flag("Show the reply as it fills in.", "--diffusion-visual", under="Diffusion")
    ] = False,
    output_format: Annotated[
        Format, flag("json prints all about each reply, on one line.", under="Reply")
    ] = Format.TEXT,
    stats: Annotated[bool, flag("Print counts and timings to stderr.", "--stats", under="Reply")] = False,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Chat with a model, or reply to one prompt."""
    if escape:
        prompt, system, prefill, suffix = (
            text and _unescaped(text) for text in (prompt, system, prefill, suffix)
        )
        keywords["stop"] = list(map(_unescaped, keywords["stop"] or ()))
    if system_file is not None:
        if system is not None:
            raise InputError("--system and --system-prompt-file cannot both be given")
        system = read_text(system_file).rstrip()
    generation, loading = chosen(GenerationOptions, keywords), chosen(LoadOptions, keywords)
    options, overrides = GenerationOptions(**generation), dict(map(parse_override, override_kv or []))
    infill = gather_infill(prompt, file, suffix, suffix_file)
    given = None if infill else gather_prompt(prompt, file)
    for_chat = "--system" if system is not None else "--prefill" if prefill is not None else None
    if for_chat and (raw or infill):
        raise InputError(
            f"{for_chat} needs the chat template, which {'--raw' if raw else '--suffix'} leaves out"
        )
    if spm_infill and not infill:
        raise InputError("--spm-infill needs --suffix or --suffix-file")
    if prompt_cache_ro and not prompt_cache:
        raise InputError("--prompt-cache-ro needs --prompt-cache")

    from puna.api import Infill, Model
    from puna.api.hosting import Hosted
    from puna.cli.reply import Replier
    from puna.formats.state import place_for_state

    if prompt_cache and not prompt_cache_ro:
        place_for_state(prompt_cache)  # Refuse it now, and not after the reply.
    with progress_bar() as report:
        model = Model(name, draft_model=model_draft, progress=report, overrides=overrides, **loading)
    with model:
        raw = raw or not (model.has_chat_template or options.chat_template)
        if for_chat and raw:
            raise InputError(f"{for_chat} needs a chat template, and the model has none")
        if diffusion_visual and Hosted(model).traits.masking is None:
            raise InputError("--diffusion-visual applies only to a diffusion model, such as Dream or LLaDA")
        sequence = model.sequence() if prompt_cache else None
        if sequence is not None and prompt_cache and (prompt_cache_ro or _has_content(prompt_cache)):
            sequence.load(prompt_cache)
        generation |= {"sequence": sequence, "continue_final_message": prefill is not None}
        as_json = output_format is Format.JSON
        replier = Replier(model, generation, system, prefill, raw, as_json, stats, diffusion_visual)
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


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[0]), text)


def _has_content(path: Path) -> bool:
    """An empty file, as `mktemp` leaves one, holds no state yet."""
    return path.exists() and path.stat().st_size > 0
