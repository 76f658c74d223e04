"""Flags that several commands share, and those made from the fields of an options record."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from puna.cli.messages import show_everything
from puna.cli.prompt import read_text
from puna.errors import InputError
from puna.options import GenerationOptions, LoadOptions, Options
from puna.options.adapting import AdapterOptions
from puna.options.chat import ChatOptions
from puna.options.constraints import ConstraintOptions
from puna.options.diffusion import DiffusionOptions
from puna.options.generation import SpeculationOptions, WindowOptions
from puna.options.measuring import ImportanceOptions, MeasuringOptions
from puna.options.quantizing import QuantizingOptions
from puna.options.rope import RopeOptions
from puna.options.sampling import SamplingOptions
from puna.options.serving import ServerOptions
from puna.options.training import TrainerOptions, TrainingOptions

Command = TypeVar("Command", bound=Callable[..., None])

# In the order of the help. A flag goes under the record that declares its field.
HEADINGS: dict[type[Options], str] = {
    ServerOptions: "Server",
    QuantizingOptions: "Quantizing",
    GenerationOptions: "Reply",
    LoadOptions: "Loading",
    AdapterOptions: "Adapters",
    RopeOptions: "Positions",
    SamplingOptions: "Sampling",
    ConstraintOptions: "Constraints",
    ChatOptions: "Chat and tools",
    WindowOptions: "Long replies",
    SpeculationOptions: "Speculation",
    DiffusionOptions: "Diffusion",
    MeasuringOptions: "Reading the text",
    ImportanceOptions: "The matrix",
    TrainerOptions: "Training",
    TrainingOptions: "Training",
}


class CommandWithHeadings(TyperCommand):
    """Groups flags by `rich_help_panel`, which typer itself does only in its slower, boxed help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Arguments", "Options", *HEADINGS.values())
        }
        for each in self.get_params(ctx):
            usual = "Arguments" if each.param_type_name == "argument" else "Options"
            if record := each.get_help_record(ctx):
                sections[getattr(each, "rich_help_panel", None) or usual].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def flag(help: str, *flags: str, metavar: str | None = None, under: str | None = None) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel=under)


def _set_verbose(asked: bool) -> bool:
    if asked:
        show_everything()
    return asked


Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log to stderr.", callback=_set_verbose)]
Threads = Annotated[int | None, flag("Threads to use.", "--threads", "-t", metavar="N")]
ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A GGUF file, a folder, owner/repo or owner/repo:Q4_K_M.")
]


def with_flags_of(*records: type[Options]) -> Callable[[Command], Command]:
    """Give a command one flag for each field that names any. They arrive in its `**keywords`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        made = [
            each for record in records for field in _flagged(record) for each in _parameters(record, field)
        ]
        command.__signature__ = signature.replace(parameters=own + made)  # type: ignore[attr-defined]
        return command

    return decorate


def chosen(record: type[Options], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The checked values that the flags gave to this record's fields."""
    values = {}
    for field in _flagged(record):
        value, named = keywords[field.name], field.metadata["flags"][0]
        if (path := keywords.get(f"{field.name}_file")) is not None:
            if value is not None:
                raise InputError(f"{named} and {field.metadata['file_flag'].split()[0]} cannot both be given")
            value, named = read_text(path), str(path)
        # As in llama.cpp, -1 asks for the default, and so does 0 where it cannot be meant.
        if value in (None, [], ()) or (field.default is None and value in (-1, field.metadata["least"] - 1)):
            continue
        try:
            value = field.metadata["parse"](value) if field.metadata["parse"] else value
            record(**{field.name: value})
        except InputError as error:
            raise InputError(str(error).replace(field.name, named, 1)) from None
        values[field.name] = value
    return values


def _flagged(record: type[Options]) -> list[Field[Any]]:
    return [field for field in fields(record) if field.metadata.get("flags")]


def _parameters(record: type[Options], field: Field[Any]) -> Iterator[inspect.Parameter]:
    about, repeated = field.metadata, field.metadata["kind"] is list
    metavar = {int: "N", float: "X", bool: None, Path: "FILE", tuple[int, int]: "N N"}.get(
        about["kind"], "TEXT"
    )
    heading = next(HEADINGS[base] for base in record.__mro__ if field.name in inspect.get_annotations(base))
    option = typer.Option(*about["flags"], help=about["help"], metavar=metavar, rich_help_panel=heading)
    default = None if repeated or about["parse"] else field.default
    yield _parameter(field.name, list[str] if repeated else about["kind"], option, default)
    if about["file_flag"]:
        help = f"Read {about['flags'][0]} from here."
        option = typer.Option(*about["file_flag"].split(), help=help, metavar="FILE", rich_help_panel=heading)
        yield _parameter(f"{field.name}_file", Path, option, None)


def _parameter(name: str, kind: Any, option: Any, default: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


_OVERRIDE_TYPES: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "bool": {"true": True, "false": False}.__getitem__,
    "str": str,
}


def parse_override(text: str) -> tuple[str, Any]:
    key, _, typed = text.partition("=")
    kind, colon, value = typed.partition(":")
    if not (key and colon and kind in _OVERRIDE_TYPES):
        types = ", ".join(_OVERRIDE_TYPES)
        raise InputError(f"--override-kv takes KEY=TYPE:VALUE with a TYPE among {types}, not {text!r}")
    try:
        return key, _OVERRIDE_TYPES[kind](value)
    except (ValueError, KeyError):
        raise InputError(f"--override-kv gives {key} the value {value!r}, which is no {kind}") from None
