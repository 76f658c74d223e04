import gc
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

from puna.llama_cpp import LLAMA_POOLING_TYPE_MEAN, Llama, LlamaTokenizer
from tests.hub.conftest import hub  # noqa: F401
from tests.llama_cpp.llama.calls import BOS, text


def test_install_answers_every_import():
    program = """
import importlib.util, puna.llama_cpp as ours
ours.install(), ours.install()
import llama_cpp.llama_cpp, llama_cpp.llama_speculative
from llama_cpp.llama_chat_format import Jinja2ChatFormatter
from llama_cpp import Llama, llama_types
assert Llama is ours.Llama is llama_cpp.llama.Llama and llama_types is ours.llama_types
assert Jinja2ChatFormatter is ours.llama_chat_format.Jinja2ChatFormatter
assert llama_cpp.llama_cpp is ours.llama_cpp is not ours and importlib.util.find_spec("llama_cpp")
assert not importlib.util.find_spec("llama_cpp.server")
import sys
assert not {"jinja2", "huggingface_hub", "llguidance"} & sys.modules.keys()
sys.modules["llama_cpp"] = sys
ours.install()
"""
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].startswith("RuntimeError: another llama_cpp"), errors


def test_options_for_speed_get_one_notice(load, caplog, capsys):
    reply = text(
        load(n_gpu_layers=20, kv_unified=True, mul_mat_q=False, tensor_split=[1, 1], n_parts=-1)("a", seed=1)
    )
    [notice] = caplog.messages
    assert all(name in notice for name in ("n_gpu_layers", "kv_unified", "mul_mat_q", "tensor_split"))
    assert reply == text(load()("a", seed=1))
    assert (len(caplog.messages), capsys.readouterr()) == (1, ("", ""))


def test_asking_for_every_layer_on_a_gpu_gets_a_notice(load, caplog):
    load(n_gpu_layers=-1)
    [notice] = caplog.messages
    assert "n_gpu_layers" in notice


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"file": "absent.gguf"}, "does not exist"),
        ({"file": __file__}, "GGUF"),
        ({"lora_path": "adapter.gguf"}, "adapter.gguf"),
        ({"type_k": 3}, "type_k"),
        ({"n_ctx": -1}, "n_ctx"),
        ({"kv_overrides": {"llama.block_count": "two"}}, "block_count"),
    ],
)
def test_what_cannot_load_says_why(load, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        load(**arguments)


def test_overrides_and_the_models_own_context(load):
    llama = load(n_ctx=0, kv_overrides={"llama.context_length": 768, "tokenizer.ggml.add_bos_token": False})
    assert (llama.n_ctx(), llama.context_params.n_ctx, BOS in llama.tokenize(b"a")) == (768, 768, False)


def test_a_vocabulary_alone(load, path):
    llama = load(vocab_only=True)
    assert llama.detokenize(llama.tokenize("é the".encode()[1:])) == b"\xa9 the"
    tokenizer = LlamaTokenizer.from_ggml_file(path)
    assert tokenizer.decode(tokenizer.encode(" " * 100)) == " " * 100
    with pytest.raises(ValueError, match="vocab_only"):
        llama("a")


def test_closing_and_dropping_free_the_model(path, llama):
    dropped = Llama(path, verbose=False)
    dropped("a")
    dropped.sample()
    plan = weakref.ref(dropped.ctx.model._runtime.plan)
    gc.disable()
    try:
        del dropped
        assert plan() is None
    finally:
        gc.enable()
    llama.close()
    for call in (lambda: llama("a"), lambda: llama.eval([BOS]), llama.save_state):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_a_list_embeds_as_its_items_do_in_any_batch(load):
    texts = ["the thing", "", "a longer thing in the list"]
    one, other = (
        load(embedding=True, pooling_type=LLAMA_POOLING_TYPE_MEAN, n_batch=size) for size in (4, 512)
    )
    assert one.embed(texts) == [other.embed(each) for each in texts]
    assert np.linalg.norm(one.embed("a", normalize=True)) == pytest.approx(1)
    assert one.create_embedding("7" * 600)["usage"]["total_tokens"] == 512
    assert one.embed([]) == []
    with pytest.raises(ValueError, match="602"):
        one.embed("7" * 600, truncate=False)
    with pytest.raises(RuntimeError, match="embedding=True"):
        load().embed("a")


def test_from_pretrained(hub, path, tmp_path):  # noqa: F811
    hub.repositories["o/r"] = {"q8/m.gguf": Path(path).read_bytes(), "other.gguf": b"", "notes.txt": b"hi"}
    llama = Llama.from_pretrained("o/r", "*m.gguf", ["*.txt"], local_dir=tmp_path, n_ctx=256, verbose=False)
    assert (llama.model_path, llama.n_ctx()) == (str(tmp_path / "q8" / "m.gguf"), 256)
    assert (tmp_path / "notes.txt").read_text() == "hi"
    for pattern, cause in [("*.gguf", "Multiple files"), ("*.bin", "No file")]:
        with pytest.raises(ValueError, match=cause):
            Llama.from_pretrained("o/r", pattern)
