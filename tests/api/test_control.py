"""Each kind of control, through the public interface."""

import json

import numpy as np
import pydantic
import pytest

import puna
from tests.tiny_models import TOKENS, tiny_model, write_gguf

HELLO = [{"role": "user", "content": "hello"}]


def test_logprobs_are_the_models_own_and_come_from_the_position_before(model):
    prompt = list(range(10, 50))
    model.generate(prompt, max_tokens=1)  # A cached prefix must not hide any.
    reply = model.generate(
        prompt, max_tokens=5, seed=0, top_k=9, temperature=3, logprobs=2, prompt_logprobs=3
    )
    first, *entries = reply.prompt_logprobs + reply.logprobs
    assert (first.token, first.logprob, first.alternatives) == (10, None, [])
    assert [each.token for each in entries] == prompt[1:] + reply.tokens
    for entry, logits in zip(entries, model.logits(prompt + reply.tokens).astype(float), strict=False):
        wanted = logits - np.logaddexp.reduce(logits)
        assert [each.token for each in entry.alternatives] == list(
            np.argsort(-wanted)[: len(entry.alternatives)]
        )
        for each in [entry, *entry.alternatives]:
            assert each.logprob == pytest.approx(wanted[each.token], abs=1e-5)
    assert (len(entries[0].alternatives), len(entries[-1].alternatives), first.data) == (3, 2, b"\x05")
    assert model.generate(prompt, max_tokens=0, prompt_logprobs=3).prompt_logprobs == reply.prompt_logprobs


def test_a_criterion_ends_the_reply_and_a_processor_steers_it(model):
    def count_up(tokens, logits):
        logits[tokens[-1] + 1] += 1000

    reply = model.generate(
        [20], logits_processors=[count_up], stopping_criteria=lambda tokens, _: tokens[-1] == 24
    )
    assert (reply.tokens, reply.finish_reason) == ([21, 22, 23, 24], "stop")


@pytest.mark.parametrize("option", ["logits_processors", "stopping_criteria"])
def test_a_callbacks_error_fails_its_reply_alone(model, option):
    broken = model.stream("the", **{option: [lambda tokens, logits: 1 / 0]})
    assert len(model.generate("the", max_tokens=5).tokens) == 5
    with pytest.raises(ZeroDivisionError):
        list(broken)
    with pytest.raises(puna.InputError, match="within its own step"):
        model.generate("the", **{option: [lambda tokens, logits: model.generate("a")]})


def test_a_literal_grammar_streams_whole_characters_up_to_a_stop(model):
    stream = model.stream(HELLO, grammar='root ::= "红🙂 green blue"', stop="blue sky")
    pieces = list(stream)
    assert "".join(pieces) == stream.result().text == "红🙂 green blue"
    assert stream.result().finish_reason == "stop"


def test_a_pydantic_class_gives_an_instance(model):
    class Answer(pydantic.BaseModel):
        sure: bool
        count: int = pydantic.Field(ge=0, le=99)

    reply = model.chat(HELLO, json_schema=Answer, seed=0)
    assert reply.parsed == Answer(**json.loads(reply.text))
    assert model.chat(HELLO, json_schema=Answer, max_tokens=2).parsed is None


def test_a_required_tool_is_called_and_streamed(path):
    schema = {
        "type": "object",
        "properties": {"on": {"type": "boolean"}},
        "required": ["on"],
        "additionalProperties": False,
    }
    tools = [{"type": "function", "function": {"name": "lamp", "parameters": schema}}]
    with puna.Model(path, context=2048) as model:
        stream = model.stream(HELLO, tools=tools, tool_choice="required", parallel_tool_calls=False, seed=0)
        pieces, reply = [each.tool_call for each in stream.deltas() if each.tool_call], stream.result()
        [call] = reply.tool_calls
        assert (reply.finish_reason, call.name, pieces[0].name) == ("tool_calls", "lamp", "lamp")
        assert "".join(each.arguments for each in pieces) == call.arguments
        assert json.loads(call.arguments) in ({"on": True}, {"on": False})
        result = {"role": "tool", "tool_call_id": call.id, "content": "done"}
        assert model.chat([*HELLO, reply.message, result], tools=tools, max_tokens=1).tokens


def test_special_writes_control_tokens_out(model):
    options = {"logit_bias": {TOKENS.index("<|im_start|>"): 100}, "max_tokens": 1}
    assert (model.generate("a", **options).text, model.generate("a", special=True, **options).text) == (
        "",
        "<|im_start|>",
    )


def test_infill_in_both_orders(tmp_path, model):
    metadata, tensors = tiny_model()
    metadata |= {
        f"tokenizer.ggml.fim_{role}_token_id": id for role, id in [("pre", 0), ("suf", 3), ("mid", 4)]
    }
    with puna.Model(write_gguf(tmp_path / "fim.gguf", metadata, tensors)) as coder:
        before, after = (coder.tokenize(text, add_bos=False) for text in ("a<|im_end|>", "b"))
        assert coder.special_tokens.fim_middle == 4
        assert coder.score(puna.Infill("a<|im_end|>", "b")).tokens == [1, 0, *before, 3, *after, 4]
        assert coder.score(puna.Infill("a<|im_end|>", "b", spm_infill=True)).tokens == [
            1,
            3,
            *after,
            0,
            *before,
            4,
        ]
    with pytest.raises(puna.UnsupportedError, match="cannot infill"):
        model.generate(puna.Infill("a", "b"))


def test_options_for_chat_are_refused_on_a_text(model):
    with pytest.raises(puna.InputError, match="chat_template needs messages"):
        model.generate("a", chat_template="{{ 1 }}")
