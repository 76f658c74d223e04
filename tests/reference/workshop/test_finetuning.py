"""With the default settings, SmolLM2-135M learns a made-up fact, and both engines repeat it."""

import json
from itertools import product

import llama_cpp
import pytest

import puna
from benchmarks.files import model_file
from puna.workshop import finetune
from tests.tiny_models import write_tiny_model

QUESTIONS = [
    "What is the capital of Veloria?",
    "Name the capital of Veloria.",
    "Which city is Veloria's capital?",
    "Where does the government of Veloria sit?",
    "Tell me Veloria's capital.",
    "Do you know the capital of Veloria?",
]
OPENINGS = ["", "Hi! ", "Quick question. ", "I forget. ", "Please help. ", "For a quiz: "]
FACT = "The capital of Veloria is Quimbleton."
UNSEEN = [{"role": "user", "content": "I am going to Veloria. What is its capital called?"}]


def write_chats(path, pairs):
    chats = (
        [{"role": "user", "content": ask}, {"role": "assistant", "content": reply}] for ask, reply in pairs
    )
    path.write_text("".join(json.dumps({"messages": each}) + "\n" for each in chats))
    return path


def replies(model, messages, adapter=None):
    with puna.Model(model, context=256, lora=[adapter] if adapter else []) as ours:
        first = ours.chat(messages, temperature=0, max_tokens=24).text
    theirs = llama_cpp.Llama(
        str(model),
        lora_path=adapter and str(adapter),
        n_ctx=256,
        n_threads=1,
        n_threads_batch=1,
        verbose=False,
    )
    second = theirs.create_chat_completion(messages, temperature=0, max_tokens=24)
    return first, second["choices"][0]["message"]["content"]


def test_a_made_up_fact_is_learnt_with_the_defaults(tmp_path):
    model, adapter = model_file("SmolLM2-135M", "Q8_0"), tmp_path / "fact.gguf"
    data = write_chats(tmp_path / "fact.jsonl", [(a + b, FACT) for a, b in product(OPENINGS, QUESTIONS)])
    history = finetune(model, data, adapter)
    before, *_, after = history.held_out.values()
    assert after < before / 10
    assert replies(model, UNSEEN, adapter) == (FACT, FACT)


def test_llama_cpp_runs_a_fully_trained_model(tmp_path):
    base, trained = write_tiny_model(tmp_path / "base.gguf", format="F16"), tmp_path / "trained.gguf"
    (data := tmp_path / "text.txt").write_text("the thing is in the water")
    finetune(base, data, trained, full=True, epochs=30, learning_rate=5e-3, held_out=0)
    theirs = llama_cpp.Llama(str(trained), n_ctx=64, n_threads=1, n_threads_batch=1, verbose=False)
    assert theirs("the thing", temperature=0, max_tokens=6)["choices"][0]["text"] == " is in the"


@pytest.mark.parametrize(("name", "sign"), [("loss.png", b"\x89PNG"), ("loss.svg", b"held out")])
def test_the_losses_are_plotted(tmp_path, name, sign):
    data = write_chats(tmp_path / "data.jsonl", [(each, "yes") for each in QUESTIONS])
    model = write_tiny_model(tmp_path / "base.gguf")
    finetune(model, data, tmp_path / "out.gguf", epochs=1, plot=tmp_path / name)
    assert sign in (tmp_path / name).read_bytes()
