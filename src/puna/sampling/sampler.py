"""Draws the tokens of one reply."""

import math
import secrets
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, product

from puna.errors import InputError
from puna.jit.isa import InstructionSet
from puna.kernels.sampling import drawing, layout
from puna.kernels.sampling.candidates import NO_TOKEN
from puna.kernels.sampling.program import Step
from puna.options.sampling import SamplingOptions
from puna.sampling.bias import bias_steps, biases_of
from puna.sampling.chain import build_chain, needs_copy, stream_key
from puna.sampling.logits import Logits, check_finite
from puna.sampling.mirostat import Mirostat
from puna.sampling.processors import Mask, process
from puna.sampling.workspace import Workspace, shared_runner
from puna.tokenizers import Tokenizer

Read = Callable[[Workspace], tuple[int, float]]  # The token that was drawn, and a figure about it.


class Sampler:
    """The mask comes first, then users' processors, the biases and the chain."""

    def __init__(
        self,
        options: SamplingOptions,
        vocabulary_size: int,
        isa: InstructionSet,
        tokenizer: Tokenizer | None,
        choice: int = 0,
    ) -> None:
        self.spared = 0  # Penalties do not count so many first tokens.
        self.seed = secrets.randbits(32) if options.seed is None else options.seed
        self._isa, self._runner = isa, shared_runner(vocabulary_size, isa)
        self._mask_bytes = (vocabulary_size + 31) // 32 * 4
        self._processors = options.logits_processors
        self._mirostat = Mirostat(options) if options.mirostat else None

        biases = biases_of(options, vocabulary_size, tokenizer)
        bans = {token: amount for token, amount in biases.items() if amount == -math.inf}
        self._bans = self._encode(bias_steps(bans))
        self._biases = self._encode(bias_steps({token: biases[token] for token in biases.keys() - bans}))

        chain = build_chain(options, vocabulary_size, tokenizer, stream_key(self.seed, choice, "xtc"))
        self._chain = [link.encode(isa) if isinstance(link, Step) else link for link in chain]
        self._copy = layout.copy(0).encode(isa) if biases or needs_copy(chain) else b""
        draw = [drawing.weigh(), drawing.draw(stream_key(self.seed, choice, "token"))]
        self._draw = self._encode([*draw, drawing.take_log_total()] if self._mirostat else draw)

    def sample(self, logits: Logits, tokens: Sequence[int], output: int, allowed: Mask | None = None) -> int:
        """Draw token number `output` of the reply, which follows `tokens`. A second call gives the same.

        `logits` is a contiguous row of the vocabulary's length, and is left as it is.
        """
        return self._sample(logits, tokens, output, allowed, _drawn)[0]

    def _sample(
        self, logits: Logits, tokens: Sequence[int], output: int, allowed: Mask | None, read: Read
    ) -> tuple[int, float]:
        copy = self._copy
        if allowed is not None:
            mask = array("b", allowed.tobytes())
            if len(mask) != self._mask_bytes:
                raise ValueError(f"a mask must have {self._mask_bytes} bytes, not {len(mask)}")
            copy = layout.copy(mask.buffer_info()[0]).encode(self._isa)
        counted = tokens[self.spared :] if self.spared else tokens
        chain = [link if isinstance(link, bytes) else link(counted).encode(self._isa) for link in self._chain]
        if self._mirostat:
            chain.append(self._encode(self._mirostat.filter(output)))
        rest = b"".join([self._biases, *chain, self._draw])
        processed = process(self._processors, logits, tokens, allowed) if self._processors else logits

        # Where they leave no allowed token, a constraint overrules the bans, and then the processors.
        attempts = product([processed, logits], [self._bans, b""])
        for row, bans in islice(attempts, 1 if allowed is None else None):
            token, logprob = self._runner.run(copy + bans + rest, row, output, read)
            if token != NO_TOKEN:
                if self._mirostat:
                    self._mirostat.observe(output, logprob)
                return token, logprob
        check_finite(logits)
        cause = "logits_processors or logit_bias" if allowed is None else "the constraint"
        raise InputError(f"{cause} left no token to draw")

    def _encode(self, steps: Iterable[Step]) -> bytes:
        return b"".join(step.encode(self._isa) for step in steps)


def _drawn(workspace: Workspace) -> tuple[int, float]:
    """The token, and under Mirostat its log-probability among those kept."""
    state = workspace.state
    return state.token, state.logit - state.highest - state.log_total
