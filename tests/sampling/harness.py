"""Samplers that filter nothing unless told to, and a view of what they drew from."""

from unittest.mock import patch

import numpy as np

from puna.jit import host
from puna.options import GenerationOptions
from puna.sampling import sampler as sampler_module
from puna.sampling.sampler import Sampler

UNFILTERED = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 1}
# For each sampler, how to draw settings that turn it on.
SETTINGS = {
    "penalties": lambda rng: {
        "repeat_penalty": rng.uniform(0.7, 2),
        "frequency_penalty": rng.uniform(-0.3, 1),
        "presence_penalty": rng.uniform(-1, 1),
        "repeat_last_n": rng.choice([-1, 1, 7, 64]),
    },
    "dry": lambda rng: {
        "dry_multiplier": rng.uniform(0.1, 2),
        "dry_base": rng.uniform(1, 1.2),
        "dry_allowed_length": rng.randrange(4),
        "dry_penalty_last_n": rng.choice([-1, 2, 20, 64]),
    },
    "top_n_sigma": lambda rng: {"top_n_sigma": rng.uniform(0.1, 4)},
    "top_k": lambda rng: {"top_k": rng.choice([1, 2, 17, 40, 128, 129, 300, 5000])},
    "typ_p": lambda rng: {"typical_p": rng.uniform(0, 0.99)},
    "top_p": lambda rng: {"top_p": rng.uniform(0, 0.99)},
    "min_p": lambda rng: {"min_p": rng.random() * rng.random() * rng.random()},
    "xtc": lambda rng: {"xtc_probability": 1, "xtc_threshold": rng.random() * rng.uniform(0, 0.6)},
    "temperature": lambda rng: {
        "temperature": rng.choice([0, *[rng.uniform(0.3, 2)] * 9]),
        "dynatemp_range": rng.choice([0, 0.2]),
        "dynatemp_exponent": rng.uniform(0, 2),
    },
    "tfs_z": lambda rng: {"tfs_z": rng.random()},
}


def options_of(**options):
    return GenerationOptions(**UNFILTERED | options)


def sampler_of(size, tokenizer=None, *, isa=None, choice=0, **options):
    return Sampler(options_of(**options), size, isa or host.selected(), tokenizer, choice)


def drawn_from(sampler, logits, tokens=(), output=0, allowed=None):
    """The token, and the logit of each id that it was drawn from."""
    seen, read = [], sampler_module._drawn

    def record(workspace):
        seen.append(dict(workspace.candidates()))
        return read(workspace)

    with patch.object(sampler_module, "_drawn", record):
        return sampler.sample(np.float32(logits), tokens, output, allowed), seen[-1]


def candidates(logits, tokens=(), tokenizer=None, allowed=None, **options):
    return drawn_from(sampler_of(len(logits), tokenizer, **options), logits, tokens, 0, allowed)[1]


def mask_of(size, tokens):
    bits = np.zeros((size + 31) // 32 * 32, bool)
    bits[list(tokens)] = True
    return np.packbits(bits, bitorder="little").view(np.int32)


def random_case(rng, names):
    """Logits, a repetitive sequence and options for a chain. They are the same on every CPU."""
    size = rng.choice([1, 2, 15, 16, 33, 200, 700])
    spread = rng.choice([1, 3, 6])
    logits = np.float32([spread * (rng.random() + 0.2 / (rng.random() + 0.1) - 1) for _ in range(size)])
    options = {"samplers": names, "min_keep": rng.choice([0, 0, 1, 3, 30])}
    for name in names:
        options |= SETTINGS[name](rng)
    return logits, rng.choices(np.argsort(logits, stable=True)[-4:].tolist(), k=rng.randrange(90)), options
