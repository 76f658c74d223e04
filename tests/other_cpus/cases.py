"""Work whose results must not depend on the CPU.

A case holds its inputs and can be pickled, since NumPy's random floats may differ between CPUs.
"""

import random
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from puna import Model
from puna.graph.batch import Chunk, Leg
from puna.graph.mixing import attention, latent_attention
from puna.graph.ops import Route
from puna.graph.tensor import Tensor, constant, embed, join
from puna.jit import host
from puna.models.diffusion import Masking
from puna.sampling.logits import logprobs
from puna.sampling.unmasking import Round, Unmasking
from puna.sampling.unmasking_proposals import MEASURES, Proposer
from tests.kernels.harness import compiled, given, whole
from tests.kernels.recurrences import random_recurrence
from tests.sampling.harness import SETTINGS, drawn_from, options_of, random_case, sampler_of
from tests.tensors import random_tensor
from tests.tiny_models import tiny_encoder, write_gguf, write_tiny_model


@dataclass
class GraphCase:
    result: Tensor
    counts: tuple[int, ...]

    def load(self):
        return compiled(self.result)

    def run(self):
        plan = self.load()
        return [plan.run(whole(count)).copy() for count in self.counts]


@dataclass
class ModelCase:
    path: Path
    options: dict

    def load(self):
        return Model(self.path, threads=3, batch_size=100, **self.options)

    def run(self):
        with self.load() as model:
            prompt = list(range(5, 275))  # Longer than one span of attention.
            replies = model.generate_many([prompt, prompt[:9]], max_tokens=12, temperature=2, seed=1)
            scores = model.score(prompt[:20]).logprobs[1:]
            return [model.logits(prompt), scores, *(reply.tokens for reply in replies)]


@dataclass
class EncoderCase:
    path: Path

    def load(self):
        return Model(self.path, threads=3)

    def run(self):
        with self.load() as model:
            texts = [list(range(5, 275)), [7, 8]]
            return [model.embed(texts, pooling=pooling) for pooling in ("mean", "rank")]


@dataclass
class ChunkedCase(GraphCase):
    """The counts are where the chunks of one sequence end."""

    def load(self):
        return compiled(self.result, state_count=1, threads=3)

    def run(self):
        plan, results = self.load(), []
        for start, end in pairwise([0, *self.counts]):
            legs, tokens = [Leg(end - start, 0 if start else None, 0)], range(start, end)
            results.append(plan.run([Chunk(tokens, tokens, start, range(10), 0, legs=legs)]).copy())
        return results


@dataclass
class ConfidenceCase:
    """Diffusion's proposals under each measure, and the noise that orders its places."""

    logits: np.ndarray

    def run(self):
        isa, results = host.selected(), []
        for order, after_samplers, temperature in product(MEASURES, [False, True], [0, 0.8]):
            options = options_of(diffusion_algorithm=order, temperature=temperature, diffusion_alg_temp=0.3)
            masking = Masking(token=0, shift=0, block_length=None, judges_after_samplers=after_samplers)
            proposer = Proposer(options, masking, self.logits.shape[1], isa, None)
            proposals = [proposer.propose(row, [1], number) for number, row in enumerate(self.logits)]
            places = list(range(len(proposals)))
            surest = Unmasking(options, len(places), None, 1, isa).surest
            results += [proposals, surest(Round(0, places, len(places)), [each for _, each in proposals])]
        return results


@dataclass
class SamplingCase:
    """Every sampler, in shuffled chains. It gives the tokens, the logits they came from, and logprobs."""

    chains: int

    def run(self):
        rng, results = random.Random(0), []
        for number in range(self.chains):
            logits, tokens, options = random_case(rng, rng.sample(list(SETTINGS), len(SETTINGS)))
            sampler = sampler_of(len(logits), mirostat=[0, 0, 0, 1, 2][number % 5], **options)
            for output in range(3):
                token, kept = drawn_from(sampler, logits, tokens, output)
                results += [token, list(kept.items())]
            results += logprobs(logits, 0, 200 if number % 2 else 5, host.selected())
        return results


def product_case(format):
    """Random and extreme weights, times random and extreme rows, in tiles of every size."""
    rng = np.random.default_rng(0)
    parts = [random_tensor(rng, format, (8, 512), fill=fill) for fill in (0x00, 0x7F, 0x80, 0xFF, None)]
    weight = replace(parts[0], shape=(40, 512), data=np.concatenate([each.data for each in parts]))
    extremes = [np.resize(signs, 512) for signs in ([1], [-1], [1, -1], [1, 1, -1, -1], [0])]
    rows = given([rng.standard_normal(512), *extremes, *rng.standard_normal((13, 512))])
    return GraphCase(rows.matmul(weight), counts=(1, 3, 5, 19))


def embedding_case(format):
    return GraphCase(embed(random_tensor(np.random.default_rng(0), format, (3, 512))), counts=(3,))


def layer_cases():
    """What only some architectures have."""
    rng = np.random.default_rng(0)

    def normal(width, spread=1.0):
        return given(rng.normal(0, spread, (110, width)))

    def vector(*shape):
        return constant(rng.standard_normal(shape))

    x, heads = normal(50, 6), normal(4 * 20).center(20).rms_norm(1e-5, 20)
    rules = [Route(20, 3, normalized=False), Route(20, 3, "sigmoid", groups=4, groups_used=2, has_bias=True)]
    scored = normal(2 * 20), normal(20), normal(20), 2, 1, 0.3
    results = {
        "recurrence": join(
            *(random_recurrence(kind, 20) for kind in ("convolution", "plain", "delta", "bonus"))
        ),
        "routing": join(normal(20).route(rules[0]), normal(20).route(rules[1], vector(20))),
        "scoring": join(
            attention(*scored, window=41, softcap=1.5, slopes=vector(2), sinks=vector(2)),
            attention(*scored, bias_table=vector(2, 43)),
        ),
        "latent": latent_attention(normal(3 * 27), normal(27), 20, 0.3),
        "heads": join(normal(4).spread(19), *heads.split(13, 7, heads=4), heads=4),
        "activations": join(
            x.gelu(approximate=True), x.sigmoid(), x.softplus(), x.exp(), x.clamp(0).square()
        ),
    }
    return {
        name: ChunkedCase(result, (39, 40) if name == "recurrence" else (109, 110))
        for name, result in results.items()
    }


def confidence_case():
    return ConfidenceCase(np.random.default_rng(0).normal(0, 3, (8, 70)).astype(np.float32))


def model_case(folder, format, keys, values, experts=0):
    path = folder / f"{format}-{experts}.gguf"
    write_tiny_model(path, "granitemoe" if experts else "llama", format=format, width=128, experts=experts)
    return ModelCase(path, {"cache_type_k": keys, "cache_type_v": values})


def encoder_case(folder):
    return EncoderCase(write_gguf(folder / "encoder.gguf", *tiny_encoder(labels=2)))


def selecting(isa):
    return patch.object(host, "selected", return_value=isa)


def assert_same_bits(results, wanted):
    for result, expected in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
        assert np.asarray(result).tobytes() == np.asarray(expected).tobytes(), "a zero's sign differs"
