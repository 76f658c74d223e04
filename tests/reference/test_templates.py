"""Chat templates against transformers: the text of published ones, and the ids of real models."""

import json
import random
from datetime import datetime

import jinja2
import pytest
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from puna.chat import sandbox
from puna.errors import TemplateError
from tests.chat.samples import PUBLISHED, conversations, published, template, user
from tests.tokenizers.samples import load, prefixed, random_text


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    class Fixed(datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(2025, 3, 4)

    monkeypatch.setattr(sandbox, "datetime", Fixed)
    monkeypatch.setattr(chat_template_utils, "datetime", Fixed)


def reference_text(source, messages, variables):
    names = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True, **variables}
    texts, _ = chat_template_utils.render_jinja_template([messages], chat_template=source, **names)
    return texts[0]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_template_renders_the_same_text(name):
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
