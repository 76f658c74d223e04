from dataclasses import fields

import pytest
import typer

from puna.cli.app import app
from puna.cli.flags import chosen, parse_override
from puna.errors import InputError
from puna.options import GenerationOptions, LoadOptions

RUN = typer.main.get_command(app).commands["run"]


def options(line):
    keywords = RUN.make_context("run", ["model", *line.split()]).params
    return GenerationOptions(**chosen(GenerationOptions, keywords)), LoadOptions(
        **chosen(LoadOptions, keywords)
    )


def test_every_option_has_its_flags_and_no_flag_is_used_twice():
    spelled = [flag for parameter in RUN.params for flag in parameter.opts + parameter.secondary_opts]
    wanted = {
        flag
        for each in fields(GenerationOptions) + fields(LoadOptions)
        for flag in each.metadata.get("flags", ())
    }
    assert set("/".join(wanted).split("/")) <= set(spelled)
    assert len(spelled) == len(set(spelled))


def test_flags_fill_the_records():
    assert options("-n 0 -s 0 --temp 0.5 -r a --stop b -c 64") == (
        GenerationOptions(max_tokens=0, seed=0, temperature=0.5, stop=["a", "b"]),
        LoadOptions(context=64),
    )


@pytest.mark.parametrize("line", ["", "-n -1 -c 0 --seed -1 -t -1"])
def test_defaults(line):
    assert options(line) == (GenerationOptions(), LoadOptions())


@pytest.mark.parametrize("line", ["--temp -1", "--temp nan", "--top-p 2", "--n-predict -5", "--batch-size 0"])
def test_a_bad_value_is_named_by_its_flag(line):
    with pytest.raises(InputError, match=f"^{line.split()[0]} must be"):
        options(line)


def test_overrides():
    texts = ["a.b=int:-3", "c=float:1e4", "d=bool:false", "e=str:x=y:z", "f=str:"]
    assert dict(map(parse_override, texts)) == {"a.b": -3, "c": 1e4, "d": False, "e": "x=y:z", "f": ""}
    for text in ["a", "a=3", "=int:3", "a=int:x", "a=bool:yes", "a=list:1"]:
        with pytest.raises(InputError, match="--override-kv"):
            parse_override(text)


def test_the_help_has_every_flag_under_a_heading():
    sections = dict(
        each.split(":\n", 1) for each in RUN.get_help(RUN.make_context("run", ["model"])).split("\n\n")[2:]
    )
    assert "--top-k" in sections["Sampling"] and "--grammar-file" in sections["Constraints"]
    assert "--model-draft" in sections["Speculation"] and "--lookup" in sections["Speculation"]
    assert all(each.opts[0] in "".join(sections.values()) for each in RUN.params[1:])


@pytest.mark.parametrize(("name", "meant"), [("n_predict", "max_tokens"), ("temprature", "temperature")])
def test_an_unknown_option_is_met_with_the_nearest(name, meant):
    with pytest.raises(InputError, match=f"did you mean {meant}"):
        GenerationOptions.from_keywords({name: 1})
