"""What a low-level script does again and again. `c` is the module: Puna's or the original."""

import ctypes

import numpy as np


class Script:
    def __init__(self, c, path, model={}, **settings):  # noqa: B006
        model_params, params = c.llama_model_default_params(), c.llama_context_default_params()
        for structure, values in [
            (model_params, model),
            (params, {"n_threads": 1, "n_threads_batch": 1} | settings),
        ]:
            for name, value in values.items():
                setattr(structure, name, value)
        self.c, self.model = c, c.llama_model_load_from_file(bytes(path), model_params)
        assert self.model
        self.ctx, self.vocab = (
            c.llama_init_from_model(self.model, params),
            c.llama_model_get_vocab(self.model),
        )
        self.memory, self.size = c.llama_get_memory(self.ctx), c.llama_vocab_n_tokens(self.vocab)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.c.llama_free(self.ctx)
        self.c.llama_model_free(self.model)

    def array(self, tokens):
        return (self.c.llama_token * len(tokens))(*tokens)

    def tokenize(self, text, add_special=True, parse_special=False):
        count = -self.c.llama_tokenize(self.vocab, text, len(text), None, 0, add_special, parse_special)
        tokens = self.array([0] * count)
        assert (
            self.c.llama_tokenize(self.vocab, text, len(text), tokens, count, add_special, parse_special)
            == count
        )
        return tokens[:]

    def batch(self, entries):
        """Each entry is a token or a vector, its position, its sequences, and whether it reports."""
        width = np.size(entries[0][0]) if entries and np.ndim(entries[0][0]) else 0
        batch = self.c.llama_batch_init(max(len(entries), 1), width, 4)
        for index, (token, position, sequences, reports) in enumerate(entries):
            if width:
                np.ctypeslib.as_array(batch.embd, (len(entries), width))[index] = token
            else:
                batch.token[index] = token
            batch.pos[index], batch.n_seq_id[index], batch.logits[index] = position, len(sequences), reports
            for place, sequence in enumerate(sequences):
                batch.seq_id[index][place] = sequence
        batch.n_tokens = len(entries)
        return batch

    def decode(self, entries):
        code = self.c.llama_decode(self.ctx, batch := self.batch(entries))
        self.c.llama_batch_free(batch)
        return code

    def feed(self, tokens, sequence=0):
        """The logits after these tokens, which follow the sequence's last."""
        start = self.span(sequence)[1] + 1
        last = start + len(tokens) - 1
        assert (
            self.decode([(token, at, [sequence], at == last) for at, token in enumerate(tokens, start)]) == 0
        )
        return self.logits(-1)

    def logits(self, index):
        return floats(self.c.llama_get_logits_ith(self.ctx, index), self.size)

    def span(self, sequence):
        ends = self.c.llama_memory_seq_pos_min, self.c.llama_memory_seq_pos_max
        return tuple(end(self.memory, sequence) for end in ends)

    def chain(self, *samplers):
        chain = self.c.llama_sampler_chain_init(self.c.llama_sampler_chain_default_params())
        for sampler in samplers:
            self.c.llama_sampler_chain_add(chain, sampler)
        return chain

    def generate(self, sampler, count):
        tokens = []
        while len(tokens) < count and not (tokens and self.c.llama_vocab_is_eog(self.vocab, tokens[-1])):
            tokens.append(self.c.llama_sampler_sample(sampler, self.ctx, -1))
            self.feed(tokens[-1:])
        return tokens

    def text(self, tokens, remove_special=False, unparse_special=False, room=999):
        buffer, flags = ctypes.create_string_buffer(room), (remove_special, unparse_special)
        count = self.c.llama_detokenize(self.vocab, self.array(tokens), len(tokens), buffer, room, *flags)
        return buffer[:count] if count >= 0 else count

    def candidates(self, logits):
        data = (self.c.llama_token_data * len(logits))(*[(id, logit, 0) for id, logit in enumerate(logits)])
        return self.c.llama_token_data_array(data=data, size=len(data), selected=-1, sorted=False)


def floats(pointer, count):
    return np.array(pointer[:count], np.float32)


def kept(candidates):
    return {each.id: each.logit for each in candidates.data[: candidates.size]}
