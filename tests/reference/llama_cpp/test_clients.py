"""LangChain and LlamaIndex, unmodified, on the drop-in and on the real package."""

import sys
from contextlib import contextmanager
from typing import Literal

import llama_cpp
import numpy as np
import pytest
from langchain_community.chat_models import ChatLlamaCpp
from langchain_community.embeddings import LlamaCppEmbeddings
from langchain_community.llms import LlamaCpp
from langchain_core.messages import ToolMessage
from pydantic import BaseModel

import puna.llama_cpp
from benchmarks.files import model_file

ONE_THREAD = {"n_threads": 1, "verbose": False}
QUESTION = "What is the capital of France?"


class Weather(BaseModel):
    """Get the weather in a city."""

    city: Literal["Oslo", "Lima"]


@contextmanager
def imports_afresh():
    """As in a process that has imported neither llama_cpp nor the client that imports it at its top."""

    def take():
        names = [name for name in sys.modules if name.startswith(("llama_cpp", "llama_index.llms.llama_cpp"))]
        return {name: sys.modules.pop(name) for name in names}

    before = take()
    try:
        yield
    finally:
        take()
        sys.modules.update(before)


def on_both(use):
    """`use` returns the client's `Llama`, and then its results."""
    with imports_afresh():
        puna.llama_cpp.install()
        our_llama, *got = use()
    their_llama, *wanted = use()
    assert (type(our_llama), type(their_llama)) == (puna.llama_cpp.Llama, llama_cpp.Llama)
    return got, wanted


@pytest.fixture(scope="module")
def settings():
    path = str(model_file("SmolLM2-135M", "F16"))
    extra = {"rope_freq_base": 0, "n_batch": 512, "model_kwargs": {"n_threads_batch": 1}}
    return {"model_path": path, "temperature": 0, "max_tokens": 10, **ONE_THREAD, **extra}


def test_langchains_llm(settings):
    def use():
        llm, prompt = LlamaCpp(**settings), "The capital of France is"
        results = [llm.invoke(prompt, stop=["."]), list(llm.stream(prompt)), llm.get_num_tokens(prompt)]
        chooser = LlamaCpp(**settings, streaming=False, grammar='root ::= " Rome" | " Paris"')
        return llm.client, *results, chooser.invoke(prompt)

    got, wanted = on_both(use)
    assert got == wanted
    assert got[0] == got[-1] == " Paris"


def test_langchains_chat(settings):
    def use():
        chat = ChatLlamaCpp(**settings | {"max_tokens": 20})
        said = [chat.invoke(QUESTION).content, [chunk.content for chunk in chat.stream(QUESTION)]]
        return chat.client, *said, chat.with_structured_output(Weather).invoke("Is it raining in Oslo?")

    got, wanted = on_both(use)
    assert got == wanted
    assert "Paris" in got[0]


def test_langchains_tool_calls_stream_and_are_answered(settings):
    with imports_afresh():
        puna.llama_cpp.install()
        chat, question = ChatLlamaCpp(**settings | {"max_tokens": 60}), ("user", "Is it raining in Oslo?")
    first, *rest = chat.bind_tools([Weather], tool_choice="Weather").stream([question])
    [call] = (message := sum(rest, first)).tool_calls
    assert (call["name"], call["args"]) == ("Weather", {"city": "Oslo"})
    assert chat.invoke([question, message, ToolMessage("Yes", tool_call_id=call["id"])], max_tokens=3).content


def test_langchains_embeddings():
    def use():
        embedder = LlamaCppEmbeddings(model_path=str(model_file("MiniLM-L6", "F16")), **ONE_THREAD)
        return (
            embedder.client,
            *embedder.embed_documents(["A llama.", QUESTION]),
            embedder.embed_query("Paris"),
        )

    got, wanted = map(np.array, on_both(use))
    assert got.shape == wanted.shape == (3, 384)
    assert (np.linalg.norm(got - wanted, axis=1) < 0.01 * np.linalg.norm(wanted, axis=1)).all()


def test_llamaindex(settings):
    def use():
        from llama_index.core.llms import ChatMessage
        from llama_index.llms.llama_cpp import LlamaCPP

        llm = LlamaCPP(
            model_path=settings["model_path"],
            temperature=0,
            max_new_tokens=6,
            context_window=512,
            model_kwargs={**ONE_THREAD, "n_threads_batch": 1},
        )
        prompt, messages = "The capital of France is", [ChatMessage(role="user", content=QUESTION)]
        streamed = [each.delta for each in llm.stream_complete(prompt)]
        return llm._model, llm.complete(prompt).text, streamed, str(llm.chat(messages)), llm.metadata

    got, wanted = on_both(use)
    assert got == wanted
    assert "Paris" in got[0]
