"""A recurrent state cannot be cut back, yet all that a KV cache offers must work."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import puna
from puna import llama_cpp
from tests.designs import TINY
from tests.designs.recurrent import granite, state_space
from tests.tensors import stored
from tests.tiny_models import TEMPLATE, write_gguf

PROMPT = np.random.default_rng(0).integers(5, 290, 150).tolist()
REPLY = {"max_tokens": 40, "seed": 1, "ignore_eos": True, "logprobs": 0}
# As reasoning models' templates do, it opens the reply with something that it leaves out later.
REWRITING = TEMPLATE.replace("assistant\n{% endif %}", "assistant\nhm\n{% endif %}")
RESUMING = """
import json, sys, puna
model = puna.Model(sys.argv[1], threads=1, batch_size=3)
(sequence := model.sequence()).load(sys.argv[2])
reply = model.generate([*sequence.tokens, 7], sequence=sequence, **json.loads(sys.argv[3]))
print(json.dumps([reply.usage.cached_tokens, [each.logprob for each in reply.logprobs]]))
"""


@pytest.fixture(scope="module", params=["granitehybrid", "rwkv6"])
def path(request, tmp_path_factory):
    return TINY[request.param].write(tmp_path_factory.mktemp("recurrent") / "model.gguf")


@pytest.fixture
def model(path):
    with puna.Model(path, threads=1, context=1000) as model:
        yield model


@pytest.fixture(scope="module")
def afresh(path):
    """A reply by a model that has seen nothing else."""

    def reply(prompt, **options):
        with (
            puna.Model(path, threads=1, context=1000) as model,
            model.stream(prompt, **options, draft_max=0) as stream,
        ):
            return stream.result()

    return reply


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("template", [TEMPLATE, REWRITING], ids=["plain", "rewriting"])
def test_a_later_turn_reads_little_again(model, afresh, template, keeps):
    options = {"chat_template": template, "regex": "[x-z]{70}", "seed": 1, "logprobs": 0}
    messages, sequence, shared = [], model.sequence() if keeps else None, 0
    for text in ("xyz" * 60, "and", "zyx" * 20):
        messages.append({"role": "user", "content": text})
        reply = model.chat(messages, sequence=sequence, **options)
        assert reply.usage.cached_tokens > shared - 40
        shared = reply.usage.prompt_tokens
        messages.append({"role": "assistant", "content": reply.text})
    assert reply.logprobs == afresh(messages[:-1], **options).logprobs


def test_going_on_from_a_reply_reads_at_most_a_page_again(model):
    tokens = PROMPT + model.generate(PROMPT, **REPLY | {"max_tokens": 100}).tokens
    assert model.generate([*tokens, 7], max_tokens=1).usage.cached_tokens == 224


def test_a_saved_sequence_goes_on_with_the_same_bits_in_a_new_process(path, model, tmp_path):
    model.generate(PROMPT, sequence=(sequence := model.sequence()), **REPLY)
    sequence.save(tmp_path / "state")
    command = [sys.executable, "-c", RESUMING, path, tmp_path / "state", json.dumps(REPLY)]
    resumed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    wanted = model.generate([*sequence.tokens, 7], **REPLY)
    assert resumed == [len(sequence), [each.logprob for each in wanted.logprobs]]


def write_fixed_model(path):
    """Its numbers owe nothing to a random generator, so a state that was saved with it stays valid."""
    settings = {
        "block_count": 2, "context_length": 64, "embedding_length": 8, "feed_forward_length": 8,
        "attention.head_count": 2, "attention.head_count_kv": [0, 1],
        "attention.layer_norm_rms_epsilon": 1e-5,
        **state_space(width=16, heads=2, groups=1, key_size=3), "ssm.conv_kernel": 2,
    }  # fmt: skip
    metadata, tensors = granite(settings).parts()
    for name, tensor in tensors.items():
        numbers = (np.arange(np.prod(tensor.shape)) ** 2 + len(name)) % 61 / 32 - 1
        tensors[name] = stored(numbers.reshape(tensor.shape) / (8 if name.endswith("ssm_a") else 1))
    return write_gguf(path, metadata, tensors)


def test_a_state_of_version_2_loads(tmp_path):
    with puna.Model(write_fixed_model(tmp_path / "model.gguf")) as model:
        (sequence := model.sequence()).load(Path(__file__).with_name("version-2.state"))
        assert sequence.tokens == [1, 20, 30]
        loaded, fresh = (model.generate([1, 20, 30, 40], sequence=each, **REPLY) for each in (sequence, None))
    assert loaded.usage.cached_tokens == 3
    assert [each.logprob for each in loaded.logprobs[:3]] == pytest.approx(
        [each.logprob for each in fresh.logprobs[:3]], abs=1e-4
    )


def test_lookup_gives_the_plain_reply(model, afresh):
    options = REPLY | {"regex": "(xyzzy[xy]){30}", "max_tokens": 150, "ignore_eos": False}
    fast = model.generate(PROMPT, lookup=True, **options)
    assert fast.logprobs == afresh(PROMPT, **options).logprobs
    assert fast.usage.drafted_tokens > fast.usage.accepted_tokens > 30


@pytest.mark.parametrize("slots", [2, 8])
def test_a_draft_model_gives_the_plain_reply(path, afresh, slots):
    options = REPLY | {"max_tokens": 150, "temperature": 0.3, "top_k": 2}
    with puna.Model(path, threads=1, context=1000, draft_model=path, state_slots=slots) as model:
        fast = model.generate(PROMPT, lookup=False, draft_p_min=0, **options)
    assert fast.logprobs == afresh(PROMPT, **options).logprobs
    assert fast.usage.drafted_tokens > fast.usage.accepted_tokens > 15


def test_a_copy_and_its_original_go_separate_ways(model, afresh):
    (sequence := model.sequence()).extend(PROMPT)
    for each, token in [(sequence.copy(), 7), (sequence, 8)]:
        reply = model.generate([*PROMPT, token], sequence=each, **REPLY)
        assert (reply.usage.cached_tokens, reply.logprobs) == (
            150,
            afresh([*PROMPT, token], **REPLY).logprobs,
        )


def test_an_edit_is_as_if_the_tokens_had_always_been_so(model, afresh):
    (sequence := model.sequence()).extend(PROMPT)
    sequence.remove(140)
    sequence.remove(50, 60)
    sequence.shift(-10, 50)
    prompt = [*PROMPT[:50], *PROMPT[60:140], 7]
    assert model.generate(prompt, sequence=sequence, **REPLY).logprobs == afresh(prompt, **REPLY).logprobs


def test_a_context_shift_reads_the_kept_tokens_again(path, afresh):
    options = REPLY | {"temperature": 0, "max_tokens": 150}
    with puna.Model(path, threads=1, context=64) as model:
        reply = model.generate(
            PROMPT[:30], sequence=(sequence := model.sequence()), context_shift=True, **options
        )
        kept = sequence.tokens
    assert (len(reply.tokens), len(kept) <= 64) == (150, True)
    assert afresh(kept[:-1], **options | {"max_tokens": 1}).logprobs == reply.logprobs[-1:]


@pytest.mark.parametrize("slots", [2, 5])
def test_many_requests_share_few_states(path, model, slots):
    prompts = [[*PROMPT[: 20 * n], n + 5] for n in range(8)]
    with puna.Model(path, threads=2, context=1000, state_slots=slots, batch_size=50) as crowded:
        (sequence := crowded.sequence()).extend(PROMPT)
        replies = [
            *crowded.generate_many(prompts, **REPLY),
            crowded.generate([*PROMPT, 7], sequence=sequence, **REPLY),
        ]
    wanted = [model.generate(prompt, **REPLY) for prompt in [*prompts, [*PROMPT, 7]]]
    assert [each.logprobs for each in replies] == [each.logprobs for each in wanted]


def test_the_drop_in_goes_back_and_restores_its_state(path, model):
    llama = llama_cpp.Llama(path, n_threads=1, verbose=False)
    wanted = model.logits(PROMPT)
    llama.eval(PROMPT)
    state, text = llama.save_state(), llama(PROMPT, max_tokens=20, seed=1)["choices"][0]["text"]
    llama.n_tokens = 99
    llama.eval(PROMPT[99:100])
    np.testing.assert_array_equal(llama.scores[99], wanted[99])
    llama.load_state(state)
    assert llama(PROMPT, max_tokens=20, seed=1)["choices"][0]["text"] == text
    llama.close()


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("llama", (False, False, 2)),
        ("rwkv6", (True, False, 0)),
        ("granitehybrid", (False, True, 0)),
        ("qwen35moe", (False, True, 2)),
    ],
)
def test_the_drop_in_says_what_kind_of_model_it_has(tmp_path, name, facts):
    path = TINY[name].write(tmp_path / "model.gguf")
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    calls = (
        llama_cpp.llama_model_is_recurrent,
        llama_cpp.llama_model_is_hybrid,
        llama_cpp.llama_model_n_head_kv,
    )
    assert tuple(call(model) for call in calls) == facts
