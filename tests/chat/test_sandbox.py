"""A template is untrusted: it reaches no internals, and runs and allocates only so much."""

import tracemalloc

import pytest

from puna.chat import budget
from puna.errors import TemplateError
from tests.chat.samples import CHATML, template, user

# BIG is a string just under the limit that these tests set.
SETUP = "{% set BIG = 'ж ' * 30000 %}{% set n = namespace(v='ab') %}"


def repeated(body, start="'ab'"):
    return f"{{% set n.v = {start} %}}{{% for i in range(1000) %}}{body}{{% endfor %}}"


GREEDY_EXPRESSIONS = [
    *(
        "'a' * 10**9",
        "10**9 * [1]",
        "(1,) * 10**9",
        "[BIG] * 9",
        "[BIG, BIG, BIG]",
        "{1: BIG, 2: BIG, 3: BIG}",
    ),
    *("9 ** (9 ** 9)", "2 ** 60 * 2 ** 60", "('f' * 9999) | int(base=16)", "1 | round(-10**9)"),
    *("'a' | center(10**9)", "'a'.center(10**9)", "'a'.ljust(10**9)", "'a'.rjust(10**9)", "'a'.zfill(10**9)"),
    *(
        "'%999999999s' % 1",
        "'%.999999999f' | format(1)",
        "'%999999999d' is odd",
        "('%(a)s' * 999) % {'a': BIG}",
    ),
    *("'{:999999999}'.format(1)", "('{0}' * 999).format(BIG)", "strftime_now('%999Y' * 9999)"),
    *(
        "'a\nb' | indent(10**9)",
        "('a\n' * 999) | indent(BIG)",
        "range(999) | join(BIG)",
        "BIG.join('a' * 999)",
    ),
    *(
        "BIG | replace('', BIG)",
        "('a' * 999).replace('a', BIG)",
        "BIG.split()",
        "('\n' * 60000).splitlines()",
    ),
    *("[[1]] | tojson(indent=10**9)", "range(999) | list | tojson(separators=(BIG, BIG))"),
    *(
        "[1] | batch(10**9, 0) | list",
        "[1] | slice(10**9) | list",
        "BIG | list",
        "BIG | sort",
        "cycler(*BIG)",
    ),
    *("['a'] | map('center', 10**9) | list", "range(999) | map(attribute='x', default=BIG) | list"),
    *(
        "[{'a': BIG}] | sort(attribute='a,' * 999 + 'a')",
        "range(10**5) | list",
        "range(2**60, 2**63 * 9, 2**61)",
    ),
]
GREEDY_STATEMENTS = [
    repeated("{% set n.v = n.v + n.v %}"),
    repeated("{% set n.v = n.v ~ n.v %}"),
    repeated("{% set n.v = n.v * n.v %}", "3"),
    repeated("{% set n.v = [n.v, n.v] %}"),
    repeated("{% set n.v = [n.v] | string %}", "'\\\\'"),
    repeated("{% set n.v = n.v | tojson %}"),
    repeated("{% set w %}{{ n.v }}{{ n.v }}{% endset %}{% set n.v = w %}"),
    repeated("{{ BIG }}"),
    "{% for c in BIG %}{{ loop | list }}{% endfor %}",
    repeated("{% set n.v = namespace(rest=n.v, kept=BIG[1:]) %}"),
    "{% set d = dict(range(1000) | batch(2)) %}" + repeated("{% set n.v = namespace(d, rest=n.v) %}"),
    "{% set w %}" + repeated("{{ BIG }}") + "{% endset %}",
    "{% macro m() %}{{ m(varargs, varargs) }}{% endmacro %}{{ m() }}",
    "{% macro m(v) %}{{ m(v.upper()) }}{% endmacro %}{{ m(BIG) }}",
]


@pytest.mark.parametrize(
    "source", [*(f"{{{{ {each} }}}}" for each in GREEDY_EXPRESSIONS), *GREEDY_STATEMENTS]
)
def test_allocation_is_refused_before_it_happens(source, monkeypatch):
    monkeypatch.setattr(budget, "BASE_SIZE", 2**16)
    assert template(SETUP).render(user()) == ""
    tracemalloc.start()
    try:
        with pytest.raises(TemplateError, match=r"too much memory|more than 64 bits"):
            template(SETUP + source).render(user())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**22


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}",
        "{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}",
        "{% for a in r %}{% for b in r %}{% continue %}{% endfor %}{% endfor %}",
        "{% macro m(d) %}{% if d %}{{ m(d - 1) }}{{ m(d - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{% for a in r recursive %}{% if loop.depth < 9 %}{{ loop(r) }}{% endif %}{% endfor %}",
        "{{ r | select('in', r | list) | list }}",
        "{{ ('a' * 99999) | map(attribute='0.' * 9999 + '0') | list }}",
    ],
)
def test_endless_work_is_stopped(source, monkeypatch):
    monkeypatch.setattr(budget, "BASE_SECONDS", 0.05)
    with pytest.raises(TemplateError, match="ran for more than"):
        template("{% set r = range(99999) %}" + source).render(user())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply"),
        ("{{" + "(" * 9999 + "1" + ")" * 9999 + "}}", "too deeply"),
        ("{{ 1" + " + 1" * 2000 + "}}", "too deeply"),
        (SETUP + repeated("{% set n.v = (n.v,) %}") + "{{ {n.v: 1} }}", "too deeply"),
        ("{% for a in b %}" * 30 + "{% endfor %}" * 30, "too many statically nested blocks"),
        ("a" * 100_001, "longer than"),
        ("{{a}}" * 6001, "parts"),
        ("{{ 'a'.rfind('b' * 999) }}", "seeks more than"),
        ("{{ range(10**9) }}", "Range too big"),
        ("{% autoescape 'a' | center(999999999) %}{% endautoescape %}", "not allowed"),
        ("{% include 'other' %}", "not allowed"),
    ],
    ids=lambda value: value[:30],
)
def test_other_excesses_are_refused(source, cause):
    with pytest.raises(TemplateError, match=cause):
        template(source).render(user())


def test_nothing_is_evaluated_while_compiling():
    assert template("{% if false %}{{ 'a' * 10**12 }}{{ 9 ** (9 ** 9) }}{% endif %}ok").render(user()) == "ok"


def test_a_namespace_does_not_print_what_it_holds():
    source = SETUP + repeated("{% set n.v = namespace(a=n.v, b=n.v) %}") + "{{ n }}"
    assert template(source).render(user()) == "<Namespace>"


@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__.__mro__",
        "messages['__class__']()",
        "(messages | attr('__class__'))()",
        "raise_exception.__globals__.keys()",
        "cycler.__init__.__globals__",
        "([] | select).gi_frame.f_globals",
        "self._TemplateReference__context.environment",
        "'{0.__class__}'.format(1)",
        "'{a.__class__}'.format_map({'a': 1})",
        "messages.append(1)",
        "messages[0].update(a=1)",
        "bos_token.marks.hex()",
        "(1).to_bytes(999999999, 'big')",
        "'\t'.expandtabs(999999999)",
        "lipsum(999999999)",
    ],
)
def test_internals_are_out_of_reach(expression):
    with pytest.raises(TemplateError, match=r"unsafe|UndefinedError|format field"):
        template(f"{{{{ {expression} }}}}").render(user())


def test_the_budget_grows_with_the_conversation():
    assert len(template(CHATML).render(user("a" * 10**7))) > 10**7
    assert template(CHATML).render(user() * 3000).count("Hi") == 3000
