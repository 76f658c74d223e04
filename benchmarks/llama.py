"""llama.cpp through its C interface, which costs it the least."""

import ctypes
import os

import llama_cpp as c
import numpy as np

from puna.formats.importance import read_importance

_quiet = c.llama_log_callback(lambda *_: None)
c.llama_log_set(_quiet, ctypes.c_void_p())
c.llama_backend_init()
BATCH = 512


def quantize(source, output, file_type, imatrix=None, threads=0):
    settings = c.llama_model_quantize_default_params()
    settings.nthread = threads
    if imatrix:
        importance = read_importance(imatrix)
        entries = [
            c.llama_model_imatrix_data(
                name.encode(), means.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), means.size
            )
            for name, means in importance.items()
        ]
        settings.imatrix = (c.llama_model_imatrix_data * (len(entries) + 1))(
            *entries
        )  # An empty one ends it.
    settings.ftype = getattr(c, f"LLAMA_FTYPE_MOSTLY_{file_type}")
    if c.llama_model_quantize(os.fsencode(source), os.fsencode(output), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot quantize {source} to {file_type}")


class Llama:
    def __init__(self, path, *, context, threads=2, sequences=1, repack=True, cache_type="f16", flash=True):
        model_settings, settings = c.llama_model_default_params(), c.llama_context_default_params()
        model_settings.use_extra_bufts = repack
        # In its own memory, since the system may drop a mapped file's pages between its turns.
        model_settings.load_mode = c.LLAMA_LOAD_MODE_NONE
        settings.n_ctx, settings.n_seq_max, settings.n_batch = context * sequences, sequences, BATCH
        settings.n_threads = settings.n_threads_batch = threads
        settings.type_k = settings.type_v = getattr(c, f"GGML_TYPE_{cache_type.upper()}")
        settings.flash_attn_type = (
            c.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash else c.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self.model = c.llama_model_load_from_file(os.fsencode(path), model_settings)
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self.context = c.llama_init_from_model(self.model, settings)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot run {path}")
        self.vocabulary_size = c.llama_vocab_n_tokens(c.llama_model_get_vocab(self.model))
        self.batch = c.llama_batch_init(BATCH, 0, 1)
        self.sampler = c.llama_sampler_chain_init(c.llama_sampler_chain_default_params())
        filters = [
            c.llama_sampler_init_top_k(40),
            c.llama_sampler_init_top_p(0.95, 1),
            c.llama_sampler_init_min_p(0.05, 1),
        ]
        for each in [*filters, c.llama_sampler_init_temp(0.8), c.llama_sampler_init_dist(0)]:
            c.llama_sampler_chain_add(self.sampler, each)

    def adapt(self, lora):
        paths, scales = zip(*lora, strict=True)
        adapters = [c.llama_adapter_lora_init(self.model, os.fsencode(path)) for path in paths]
        if not all(adapters) or c.llama_set_adapters_lora(
            self.context,
            (c.llama_adapter_lora_p_ctypes * len(lora))(*adapters),
            len(lora),
            (ctypes.c_float * len(lora))(*scales),
        ):
            raise RuntimeError(f"llama.cpp cannot apply {paths}")

    def decode(self, rows):
        """Each row is (token, position, sequence, whether its logits are wanted)."""
        batch = self.batch
        for start in range(0, len(rows), BATCH):
            batch.n_tokens = len(rows[start : start + BATCH])
            for index, row in enumerate(rows[start : start + BATCH]):
                batch.token[index], batch.pos[index], batch.seq_id[index][0], batch.logits[index] = row
                batch.n_seq_id[index] = 1
            if c.llama_decode(self.context, batch):
                raise RuntimeError("llama.cpp failed to decode")

    def encode(self, tokens):
        """For an encoder, or before an encoder-decoder decodes."""
        ids = (c.llama_token * len(tokens))(*tokens)
        if c.llama_encode(self.context, c.llama_batch_get_one(ids, len(ids))):
            raise RuntimeError("llama.cpp failed to encode")

    def read_or_restore(self, tokens, state):
        ids, count = (c.llama_token * len(tokens))(*tokens), ctypes.c_size_t()
        if not c.llama_state_seq_load_file(
            self.context, os.fsencode(state), 0, ids, len(ids), ctypes.byref(count)
        ):
            self.decode([(token, position, 0, False) for position, token in enumerate(tokens)])
            c.llama_state_seq_save_file(self.context, os.fsencode(state), 0, ids, len(ids))

    def sample(self, row):
        return c.llama_sampler_sample(self.sampler, self.context, row)

    def forget(self, position=0):
        if position:
            c.llama_memory_seq_rm(c.llama_get_memory(self.context), -1, position, -1)
        else:  # A recurrent state refuses the call above.
            c.llama_memory_clear(c.llama_get_memory(self.context), False)

    def logits(self, tokens):
        self.forget()
        self.decode([(token, position, 0, True) for position, token in enumerate(tokens)])
        return np.ctypeslib.as_array(
            c.llama_get_logits(self.context), (len(tokens), self.vocabulary_size)
        ).copy()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        c.llama_sampler_free(self.sampler)
        c.llama_batch_free(self.batch)
        c.llama_free(self.context)
        c.llama_model_free(self.model)
