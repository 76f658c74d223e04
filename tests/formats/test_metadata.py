import math

import numpy as np
import pytest

from puna.errors import InputError, ModelFileError
from puna.formats.metadata import Metadata

VALUES = {
    "integer": 3, "number": 0.5, "text": "a", "flag": True,
    "texts": ["a", "b"], "integers": [1, 2], "numbers": [0.5, -math.inf],
}  # fmt: skip
WIDER = [("number", "integer"), ("numbers", "integers")]


@pytest.mark.parametrize("getter", VALUES)
def test_a_getter_takes_its_own_kind_alone(getter):
    get = getattr(Metadata(VALUES), getter)
    for key, value in VALUES.items():
        if key == getter or (getter, key) in WIDER:
            assert np.array_equal(get(key), value)
        else:
            with pytest.raises(ModelFileError, match=f"'{key}' must be"):
                get(key, None)
    assert get("absent", None) is None
    with pytest.raises(ModelFileError, match="lacks the key 'absent'"):
        get("absent")


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_number_is_finite(value):
    with pytest.raises(ModelFileError, match="'x' must be a finite number"):
        Metadata({"x": value}).number("x")


def test_an_empty_list_is_of_any_kind():
    metadata = Metadata({"x": np.empty(0, np.int32)})
    assert metadata.texts("x") == [] and metadata.numbers("x").size == 0


def test_a_getters_result_is_the_callers_own():
    metadata = Metadata(VALUES)
    metadata.texts("texts").clear()
    metadata.integers("integers")[:] = 0
    assert (metadata["texts"], list(metadata["integers"])) == (["a", "b"], [1, 2])


def test_overrides_replace_and_add():
    metadata = Metadata(VALUES).overridden({"number": 2, "integers": (5,), "new": np.float32(1.5)})
    assert (metadata.number("number"), list(metadata.integers("integers")), metadata["new"]) == (2, [5], 1.5)


@pytest.mark.parametrize(
    "override", [{"integer": 0.5}, {"integer": True}, {"flag": 1}, {"texts": "a"}, {"x": None}]
)
def test_an_override_keeps_the_kind(override):
    with pytest.raises(InputError, match=next(iter(override))):
        Metadata(VALUES).overridden(override)
