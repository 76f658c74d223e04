"""`puna run`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from puna.cli.flags import ModelName, Verbose, chosen, parse_override, with_flags_of
from puna.cli.progress_bar import progress_bar
from puna.cli.prompt import gather_prompt
from puna.errors import InputError
from puna.options import GenerationOptions, LoadOptions


@with_flags_of(GenerationOptions, LoadOptions)
def run(
    name: ModelName,
    prompt: Annotated[
        str | None, typer.Option("--prompt", "-p", metavar="TEXT", help="Reply to this, and exit.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", metavar="FILE", help="Read the prompt from here; - is stdin."),
    ] = None,
    system: Annotated[
        str | None, typer.Option("--system", metavar="TEXT", help="The system message.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue the text, with no chat template.")] = False,
    override_kv: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=TYPE:VALUE", help="Replace a metadata key. TYPE is int, float, bool or str."
        ),
    ] = None,
    stats: Annotated[bool, typer.Option("--stats", help="Print counts and timings to stderr.")] = False,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Chat with a model, or reply to one prompt."""
    generation, loading = chosen(GenerationOptions, keywords), chosen(LoadOptions, keywords)
    overrides = dict(map(parse_override, override_kv or []))
    if raw and system is not None:
        raise InputError("--system needs the chat template, which --raw leaves out")
    given = gather_prompt(prompt, file)

    from puna.api import Model
    from puna.cli.reply import Replier

    with progress_bar() as report:
        model = Model(name, progress=report, overrides=overrides, **loading)
    with model:
        if system is not None and not model.has_chat_template:
            raise InputError("--system needs a chat template, and the model has none")
        replier = Replier(model, generation, system, raw=raw or not model.has_chat_template, stats=stats)
        if given is None:
            from puna.cli.chat import chat

            return chat(replier)
        _, interrupted = replier.reply(replier.opening(), given.text(replier.raw))
    raise typer.Exit(130 if interrupted else 0)
