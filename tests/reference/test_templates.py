"""Chat templates against transformers: the text of published ones, and the ids of real models."""

import json
import random
from datetime import datetime

import jinja2
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from puna.chat import sandbox
from puna.errors import TemplateError
from tests.chat.samples import PUBLISHED, conversations, published, template, user
from tests.chat.turns import TOOLS, speaker
from tests.tokenizers.samples import load, prefixed, random_text


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    class Fixed(datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(2025, 3, 4)

    monkeypatch.setattr(sandbox, "datetime", Fixed)
    monkeypatch.setattr(chat_template_utils, "datetime", Fixed)


@pytest.fixture
def changeable_lists(monkeypatch):
    """Kimi's template appends to a list, so transformers renders its calls only with this rule lifted."""
    monkeypatch.setattr(
        ImmutableSandboxedEnvironment, "is_safe_attribute", SandboxedEnvironment.is_safe_attribute
    )


def reference_text(source, messages, variables):
    names = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True, **variables}
    texts, _ = chat_template_utils.render_jinja_template([messages], chat_template=source, **names)
    return texts[0]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_template_renders_the_same_text(name, changeable_lists):
    chat, _, control = published(name)
    rendered = 0
    for messages, variables in [*conversations(), *conversations("".join(control))]:
        try:
            expected = reference_text(chat.source, messages, variables)
        except (jinja2.TemplateError, TypeError):
            with pytest.raises(TemplateError):
                chat.render(messages, **variables)
        else:
            assert chat.render(messages, **variables) == expected
            rendered += 1
    assert rendered >= 3


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("as_text", [False, True])
def test_a_turn_with_tools_calls_and_results_has_the_same_prompt(name, as_text, changeable_lists):
    model = speaker(name)
    source = published(name)[0].source
    if "tool_calls" not in source:
        assert (
            "<tool_call>" in model.prompt(tools=TOOLS) or "granite" in name
        )  # Puna writes the calls itself.
        return
    arguments = {"city": 'Zürich "old"', "days": [0, 1], "exact": True, "near": {"lat": 1.5}}

    def messages(given):
        call = {"function": {"name": "weather", "arguments": given}, "id": "a1b2c3d4e", "type": "function"}
        calling = {"role": "assistant", "content": "", "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "21 <b>°C</b>"}
        reasoning = {"reasoning_content": "Hm.", "thinking": "Hm."}
        return [{"role": "system", "content": "Be brief."}, *user(), calling | reasoning, result]

    # DeepSeek's templates never describe tools, so there Puna adds to the system message.
    options = {} if "DeepSeek" in name else {"tools": TOOLS}
    given = messages(json.dumps(arguments) if as_text else arguments)
    assert model.prompt(given, **options) == reference_text(source, messages(arguments), options)


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("content", ["It is", "It is "])
def test_a_message_is_continued_from_the_same_text(name, content):
    messages = [*user(), {"role": "assistant", "content": content}]
    tools = TOOLS if "Hermes" in name else None
    variables = {"add_generation_prompt": False, "continue_final_message": True, "tools": tools}
    expected = reference_text(published(name)[0].source, messages, variables)
    assert speaker(name).prompt(messages, tools=tools, continue_final_message=True) == expected


@pytest.mark.parametrize(
    ("repository", "pre"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", "gpt-2"),
    ],
)
def test_a_real_model_gets_the_same_ids(repository, pre):
    # This class runs the publisher's tokenizer.json as it is. AutoTokenizer drops SmolLM2's split at digits.
    reference = PreTrainedTokenizerFast.from_pretrained(repository)
    tokens = reference.convert_ids_to_tokens(range(len(reference)))
    added = reference.added_tokens_decoder
    keys = prefixed(
        model="gpt2",
        pre=pre,
        tokens=tokens,
        token_type=[3 if token in added else 1 for token in range(len(tokens))],
        merges=[
            " ".join(pair) for pair in json.loads(reference.backend_tokenizer.to_str())["model"]["merges"]
        ],
        bos_token_id=reference.bos_token_id,
        eos_token_id=reference.eos_token_id,
    )
    chat, rng = template(reference.chat_template, load(keys)), random.Random(2)
    for messages, variables in [*conversations(), *((user(random_text(rng)), {}) for _ in range(500))]:
        options = {"add_generation_prompt": True, **variables}
        assert chat.encode(messages, **options) == reference.apply_chat_template(
            messages, return_dict=False, **options
        ), ascii(messages)
