import json
import os

import pytest

from puna import Model
from puna.cli.prompt import gather_prompt
from puna.errors import InputError
from tests.tiny_models import tiny_model, write_gguf

SHORT, OPTIONS = ["--temp", 0, "-n", 12], {"temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module")
def model(model_path):
    with Model(model_path) as model:
        yield model


def user(text):
    return {"role": "user", "content": text}


def test_stdout_has_the_reply_alone(puna, model, model_path):
    reply = model.chat([{"role": "system", "content": "be brief"}, user("hi")], **OPTIONS)
    status, out, err = puna("run", model_path, "-p", "hi", "--system", "be brief", "--stats", "-v", *SHORT)
    assert (status, out) == (0, reply.text + "\n")
    assert f"prompt  {reply.usage.prompt_tokens} tokens, 0 cached" in err and "info: Loaded" in err


def test_a_file_a_pipe_and_a_typed_prompt_are_joined(puna, model, model_path, tmp_path):
    (tmp_path / "prompt").write_bytes("\ufeffone\r\né\r\n \r\n\r\n".encode())
    done = puna("run", model_path, "-f", tmp_path / "prompt", "-p", "three", *SHORT, stdin=b"two\n")
    assert done == (0, model.chat([user("one\né\n\ntwo\n\nthree")], **OPTIONS).text + "\n", "")


def test_an_idle_stdin_is_not_waited_for(puna, model, model_path):
    reading, writing = os.pipe()
    status, out, err = puna("run", model_path, "--raw", "-p", "the", *SHORT, stdin=reading)
    os.close(reading)
    os.close(writing)
    assert (status, out) == (0, model.generate("the", **OPTIONS).text + "\n") and "-f - waits" in err


def test_a_model_with_no_template_continues_the_text(puna, model, tmp_path):
    metadata, tensors = tiny_model()
    del metadata["tokenizer.chat_template"]
    path = write_gguf(tmp_path / "base.gguf", metadata, tensors)
    assert puna("run", path, *SHORT, stdin=b"the\n") == (0, model.generate("the", **OPTIONS).text + "\n", "")


def test_a_prompt_that_does_not_fit_an_overridden_context(puna, model_path):
    status, out, err = puna(
        "run", model_path, "-p", "word " * 20, "--override-kv", "llama.context_length=int:32"
    )
    assert (status, out, err.count("\n")) == (1, "", 1) and "the context is 32" in err


def test_an_empty_pipe_is_refused_before_the_model_is_looked_for(puna):
    assert puna("run", "absent.gguf") == (1, "", "error: the prompt is empty\n")


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "prompt").write_text("é", encoding="utf-16")
    with pytest.raises(InputError, match="prompt is not UTF-8"):
        gather_prompt(None, tmp_path / "prompt")


def test_a_prompt_cache_is_saved_used_and_never_overwritten_when_foreign(puna, model_path, tmp_path):
    command = [
        "run",
        model_path,
        "-p",
        "hello",
        "--prompt-cache",
        tmp_path / "state",
        "--output-format",
        "json",
        *SHORT,
    ]
    first, second = (json.loads(puna(*command, "--logprobs", 1)[1]) for _ in range(2))
    assert first["logprobs"] == second["logprobs"] and len(first["logprobs"]) == 12
    assert (first["usage"]["cached_tokens"], second["usage"]["cached_tokens"] + 1) == (
        0,
        first["usage"]["prompt_tokens"],
    )
    (tmp_path / "state").write_text("notes")
    status, _, err = puna(*command)
    assert (status, (tmp_path / "state").read_text()) == (1, "notes") and "not a sequence" in err


def test_a_grammar_file_as_windows_saves_it_and_a_prefilled_reply(puna, model_path, tmp_path):
    (tmp_path / "g").write_bytes('\ufeffroot ::= a "é"\r\na ::= "x" # one\r\n'.encode())
    assert puna("run", model_path, "-p", "hi", "--prefill", "so", "--grammar-file", tmp_path / "g") == (
        0,
        "xé\n",
        "",
    )


def test_infill_takes_its_texts_as_they_are(puna, model_path, tmp_path):
    (tmp_path / "before").write_text("a\n")
    marks = [
        f"--override-kv=tokenizer.ggml.fim_{role}_token_id=int:{id}"
        for role, id in [("pre", 0), ("suf", 3), ("mid", 4)]
    ]
    flags = ["--suffix", "b", "--spm-infill", "--prompt-logprobs", 0, "-n", 0, "--output-format", "json"]
    reply = json.loads(puna("run", model_path, "-f", tmp_path / "before", *marks, *flags)[1])
    assert (
        "".join(each["text"] for each in reply["prompt_logprobs"]) == "<s><|im_start|> b<unk> a\n<|im_end|>"
    )


def test_a_prompt_cache_may_start_as_an_empty_file_and_is_not_changed_when_read_only(
    puna, model_path, tmp_path
):
    (state := tmp_path / "state").touch()
    assert puna("run", model_path, "-p", "hello", "--prompt-cache", state, "-n", 0)[0] == 0
    saved = state.read_bytes()
    _, _, err = puna(
        "run", model_path, "-p", "hello", "--prompt-cache", state, "--prompt-cache-ro", "--stats", *SHORT
    )
    assert " 0 cached" not in err and " cached" in err and state.read_bytes() == saved


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt-cache", "."], "not an ordinary file"),
        (["--prompt-cache-ro"], "needs --prompt-cache"),
        (["--spm-infill"], "needs --suffix"),
        (["-sys", "a", "-sysf", "b"], "cannot both be given"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_the_model_is_looked_for(puna, flags, message):
    status, _, err = puna("run", "absent.gguf", "-p", "hi", *flags)
    assert status == 1 and message in err


def test_escapes_and_a_system_file(puna, model, model_path, tmp_path):
    (tmp_path / "system").write_bytes("\ufeffa\\n\r\n".encode())
    flags = ["-sysf", tmp_path / "system", "-e", "-p", r"b\tc\\n\d", "--reverse-prompt", r"\n"]
    _, out, _ = puna(
        "run", model_path, *flags, "--choice", "x\ny", "--output-format", "json", "--prompt-logprobs", 0
    )
    messages = [{"role": "system", "content": "a\\n"}, user("b\tc\\n\\d")]
    assert [each["token"] for each in json.loads(out)["prompt_logprobs"]] == model.score(messages).tokens
    assert json.loads(out)["text"] == "x"
