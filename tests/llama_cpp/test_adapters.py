import ctypes

import numpy as np

import puna
import puna.llama_cpp.llama_cpp as c
from puna.llama_cpp import Llama
from tests.tiny_adapters import write_random_adapter
from tests.tiny_models import write_tiny_model

PROMPT = list(range(5, 50))


def test_adapters_can_be_set_and_removed_in_the_middle_of_a_text(tmp_path):
    base = write_tiny_model(tmp_path / "base.gguf")
    path = write_random_adapter(tmp_path / "lora.gguf", base)
    llama = Llama(str(base), lora_path=str(path), lora_scale=0.5, n_threads=1, verbose=False)

    def check(lora):
        llama.eval(PROMPT)
        with puna.Model(base, lora=lora, threads=1) as model:
            expected = model.logits(PROMPT * (llama.n_tokens // len(PROMPT)))[-1]
        assert (np.ctypeslib.as_array(c.llama_get_logits(llama.ctx), expected.shape) == expected).all()

    check({path: 0.5})
    adapter = c.llama_adapter_lora_init(llama.model, bytes(path))
    adapters, scales = (c.llama_adapter_lora_p_ctypes * 1)(adapter), (ctypes.c_float * 1)(2)
    assert c.llama_set_adapters_lora(llama.ctx, adapters, 1, scales) == 0
    check({path: 2})
    assert c.llama_set_adapters_lora(llama.ctx, None, 0, None) == 0
    check(())

    text = ctypes.create_string_buffer(16)
    assert (c.llama_adapter_meta_val_str(adapter, b"adapter.type", text, 16), text.value) == (4, b"lora")
    c.llama_adapter_lora_free(adapter)
    assert c.llama_set_adapter_lora(llama.ctx, adapter, 1) == -1
    assert c.llama_adapter_lora_init(llama.model, bytes(base)) is None
