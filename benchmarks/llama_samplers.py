"""llama.cpp's samplers, chained as Puna's options say."""

import ctypes

import llama_cpp as c
import numpy as np

TOKEN_DATA = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class LlamaChain:
    """`vocab` is llama.cpp's own, which only DRY's breakers need. Without `draws`, it only filters."""

    def __init__(self, options, size, vocab=None, *, draws=False, history=4096):
        self.options, self.size, self.vocab, self.history = options, size, vocab, history
        self.chain = c.llama_sampler_chain_init(c.llama_sampler_chain_default_params())
        names = ["temperature", f"mirostat_{options.mirostat}"] if options.mirostat else options.samplers
        for name in ["bias", *names, *(["draw"] if draws and not options.mirostat else [])]:
            c.llama_sampler_chain_add(self.chain, self._sampler(name))
        self.data = np.zeros(size, TOKEN_DATA)
        self.data_start = self.data.ctypes.data_as(c.llama_token_data_p)

    def accept(self, tokens):
        for token in tokens:
            c.llama_sampler_accept(self.chain, token)

    def load(self, logits):
        self.data["id"], self.data["logit"] = np.arange(self.size), logits
        self.array = c.llama_token_data_array(self.data_start, self.size, -1, False)

    def apply(self):
        c.llama_sampler_apply(self.chain, ctypes.byref(self.array))

    def candidates(self, logits):
        """The logit of each id that stays."""
        self.load(logits)
        self.apply()
        skipped = (ctypes.addressof(self.array.data.contents) - self.data.ctypes.data) // TOKEN_DATA.itemsize
        self.left = self.data[skipped : skipped + self.array.size]
        return {token: logit for token, logit, _ in self.left.tolist() if logit > -np.inf}

    def _sampler(self, name):
        o, size = self.options, self.size

        def window(length):
            return self.history if length == -1 else length

        match name:
            case "bias":
                biases = (c.llama_logit_bias * len(o.logit_bias))(*o.logit_bias)
                return c.llama_sampler_init_logit_bias(size, len(biases), biases)
            case "penalties":
                strengths = o.repeat_penalty, o.frequency_penalty, o.presence_penalty
                return c.llama_sampler_init_penalties(size, window(o.repeat_last_n), *strengths)
            case "dry":
                texts = [text.encode() for text in o.dry_sequence_breakers] if self.vocab else []
                settings = o.dry_multiplier, o.dry_base, o.dry_allowed_length, window(o.dry_penalty_last_n)
                breakers = (ctypes.c_char_p * len(texts))(*texts)
                return c.llama_sampler_init_dry(self.vocab, *settings, breakers, len(texts))
            case "top_n_sigma":
                return c.llama_sampler_init_top_n_sigma(o.top_n_sigma)
            case "top_k":
                return c.llama_sampler_init_top_k(o.top_k)
            case "tfs_z":  # It has no such sampler, and this one does nothing.
                assert o.tfs_z == 1
                return c.llama_sampler_init_top_k(0)
            case "typ_p":
                return c.llama_sampler_init_typical(o.typical_p, o.min_keep)
            case "top_p":
                return c.llama_sampler_init_top_p(o.top_p, o.min_keep)
            case "min_p":
                return c.llama_sampler_init_min_p(o.min_p, o.min_keep)
            case "xtc":
                return c.llama_sampler_init_xtc(o.xtc_probability, o.xtc_threshold, o.min_keep, 0)
            case "temperature":
                return c.llama_sampler_init_temp_ext(o.temperature, o.dynatemp_range, o.dynatemp_exponent)
            case "mirostat_1":
                return c.llama_sampler_init_mirostat(size, 0, o.mirostat_tau, o.mirostat_eta, 100)
            case "mirostat_2":
                return c.llama_sampler_init_mirostat_v2(0, o.mirostat_tau, o.mirostat_eta)
            case "draw":
                return c.llama_sampler_init_dist(0)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        c.llama_sampler_free(self.chain)
