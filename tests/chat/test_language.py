"""The sandbox replaces much of Jinja and of `str`. The results must stay what plain Jinja gives."""

import random

import jinja2
import pytest

from puna.errors import TemplateError
from tests.chat.samples import template, user

PLAIN = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])

ON_STRINGS = [
    *(f"a.{name}()" for name in ("strip", "split", "rsplit", "splitlines", "title", "upper", "casefold")),
    *(f"a.{name}(b)" for name in ("strip", "lstrip", "rstrip", "split", "rsplit", "partition", "rpartition")),
    *(
        f"a.{name}(b)"
        for name in ("removeprefix", "removesuffix", "find", "rfind", "count", "join", "endswith")
    ),
    *(f"a.{name}(n + 5)" for name in ("center", "ljust", "rjust", "zfill")),
    *(f"a | {name}" for name in ("trim", "title", "capitalize", "indent", "list", "sort", "wordcount", "e")),
    *("a.split(b, n)", "a.rsplit(b, n)", "a.split(None, n)", "a.rsplit(maxsplit=n)", "a.splitlines(true)"),
    *("a.replace(b, 'xy', n)", "a | replace(b, n)", "a | indent(b, true, true)", "a | indent(n, first=true)"),
    *("a | trim(b)", "a | join(b)", "a[n:]", "a[::-1]", "a[n]", "a * n", "n * a", "a ~ n ~ [b]", "a + n"),
    *("'%s|%5s|%-3d|%%|%r' % (a, b, n, a)", "'%(k).2s' % {'k': a}", "'%s' % [a]", "'%s %s' % a", "a % n"),
    *("'{}|{:>6}|{{}}|{k!r}'.format(a, b, k=a)", "'{1:03d}{0}'.format(a, n)", "'%.2f' | format(n)"),
]


@pytest.mark.parametrize("expression", ON_STRINGS)
def test_string_operations_agree_with_plain_jinja(expression):
    source = f"{{% set a = a + ' a' * own %}}{{{{ {expression} }}}}"
    ours, plain, rng = template(source), PLAIN.from_string(source), random.Random(7)
    for _ in range(100):
        a, b = ("".join(rng.choices("aaB \n\r-ß", k=rng.randint(0, most))) for most in (9, 2))
        variables = {"a": a, "b": b, "n": rng.randint(-1, 3), "own": rng.randint(0, 1)}
        try:
            expected = plain.render(variables)
        except (TypeError, ValueError):
            with pytest.raises(TemplateError):
                ours.render(user(), **variables)
        else:
            assert ours.render(user(), **variables) == expected, variables


@pytest.mark.parametrize(
    "source",
    [
        "  {% if true %}\n a\n  {% endif %}\n{# note #}\n{% raw %}{{ b }}{% endraw %}\n",
        "{% for i in range(9) if i % 2 %}{% if i > 5 %}{% break %}{% endif %}{{ loop.length }}{% endfor %}",
        "{% for i in 'abc' %}{% if loop.first %}{% continue %}{% endif %}{{ loop.previtem }}{% endfor %}",
        "{% for i in [] %}{% else %}none{% endfor %}{% for a, b in {'k': 1}.items() %}{{ a, b }}{% endfor %}",
        "{% for i in [[[]], []] recursive %}{{ loop.depth }}{{ loop(i) }}{{ loop.cycle(1, 2) }}{% endfor %}",
        "{% set n = namespace(v=[]) %}{% for i in 'ab' %}{% set n.v = n.v + [i] %}{% endfor %}{{ n.v }}",
        "{% macro m(a, b=2) %}{{ a, b, varargs, kwargs }}{% endmacro %}{{ m(*'abc', **{'k': 1}), m(1) }}",
        "{% macro m() %}[{{ caller(1) }}]{% endmacro %}{% call(v) m() %}{{ v }}{% endcall %}",
        "{% filter upper %}a{% endfilter %}{% set v | trim %} b {% endset %}",
        "{% with w = 1 %}{{ w }}{% endwith %}",
        "{% set c, j = cycler(1, 2), joiner() %}{% for i in 'abc' %}{{ j() }}{{ c.next() }}{% endfor %}",
        "{{ 2 ** 10, 7 // 2, 7 / 2, -7 % 3, 1 - 2, 2.55 | round(1), '3' | int }}",
        "{{ 6 is divisibleby 3, 1 < 2 < 3 }}",
        "{{ [3, 1, 3] | unique | sort(reverse=true) }}{{ [[1], [2]] | sum(start=[]) }}",
        "{{ dict(b=1, a=2) | dictsort }}{{ dict(a=1) | items | list }}",
        "{{ 'abc' | batch(2, 0) | list }}{{ 'abc' | slice(2) | list }}{{ 'abcdefghijklmno' | truncate(5) }}",
        "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | list }}",
        "{{ gone }}{{ gone | length }}{{ gone | default('d') }}{{ gone ~ none }}{{ 'a' if gone }}",
        "{{ 'yes' if [] | select }}{{ 'a'.upper is callable }}{{ 'a'.text is defined }}",
    ],
)
def test_statements_agree_with_plain_jinja(source):
    assert template(source).render(user()) == PLAIN.from_string(source).render(messages=user())


def test_tojson_keeps_order_and_does_not_escape():
    chat = template("{{ v | tojson }} {{ v | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}")
    expected = '{"b": "<é\'&>", "a": null} {\n "a": null,\n "b": "<\\u00e9\'&>"\n}'
    assert chat.render(user(), v={"b": "<é'&>", "a": None}) == expected


def test_a_generation_block_renders_its_body():
    assert template("a{% generation %}{{ 1 }}{% endgeneration %}b").render(user()) == "a1b"
