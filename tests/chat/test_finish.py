"""How a model's reply with calls ends."""

import puna
from tests.chat.samples import user
from tests.chat.turns import named, tool
from tests.tiny_models import write_tiny_model


def test_a_call_that_a_stop_string_cuts_off_is_not_reported_as_one_to_run(tmp_path):
    options = {
        "tools": [tool("go", {"to": {"const": "Oslo"}}, ["to"])],
        "tool_choice": named("go"),
        "seed": 0,
    }
    with puna.Model(write_tiny_model(tmp_path / "m.gguf", context=2048), threads=1) as model:
        whole, cut = (model.chat(user(), stop=stop, **options) for stop in ("</tool_call>", "Oslo"))
    assert (whole.finish_reason, cut.finish_reason) == ("tool_calls", "stop")
    assert whole.tool_calls[0].arguments.startswith(cut.tool_calls[0].arguments + "Oslo")
