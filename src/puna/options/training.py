"""Options for fine-tuning."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass

from puna.errors import InputError
from puna.options.base import Options, option

ADAPTER_RATE, FULL_RATE = 5e-4, 5e-5
USUAL_RANK, USUAL_CONTEXT = 16, 1024
SCHEDULES = ("cosine", "linear", "constant")


def _names(typed: str) -> list[str]:
    return typed.replace(",", " ").split()


@dataclass(frozen=True, kw_only=True)
class TrainerOptions(Options):
    """Which weights are trained."""

    full: bool = option(False, bool, "Train a float model's own weights, and write a model.", "--full")
    rank: int | None = option(
        None, int, f"The adapter's rank. Default: {USUAL_RANK}.", "--rank", least=1, most=1024
    )
    alpha: float | None = option(
        None, float, "The adapter is scaled by this over its rank. Default: twice the rank.", "--alpha",
        least=1e-6, most=1e6,
    )  # fmt: skip
    targets: Sequence[str] | None = option(
        None, str, "The tensors to adapt or train, such as attn_q,blk.0.ffn_up. Default: all.", "--targets",
        parse=_names,
    )  # fmt: skip
    context: int | None = option(
        None, int, f"Most tokens in an example. Default: {USUAL_CONTEXT}, or the model's limit if less.",
        "--ctx-size", "-c", least=4,
    )  # fmt: skip
    seed: int = option(
        0, int, "Sets the adapter's start and the data's order.", "--seed", "-s", least=0, most=2**63 - 1
    )
    threads: int | None = option(None, int, "Default: all cores.", "--threads", "-t", least=1, most=1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (names := self.targets) is not None:
            if not (isinstance(names, list | tuple) and names and all(type(each) is str for each in names)):
                raise InputError(f"targets must be a list of names like attn_q, not {reprlib.repr(names)}")
            object.__setattr__(self, "targets", tuple(sorted(set(names))))
        for name in ("rank", "alpha"):
            if self.full and getattr(self, name) is not None:
                raise InputError(f"{name} is for an adapter, and full training makes none")

    @property
    def adapter_rank(self) -> int:
        return self.rank or USUAL_RANK

    @property
    def adapter_alpha(self) -> float:
        return self.alpha or 2.0 * self.adapter_rank

    def context_within(self, limit: int) -> int:
        if self.context and self.context > limit:
            raise InputError(f"the context is {self.context}, but the model's limit is {limit}")
        return self.context or min(USUAL_CONTEXT, limit)


@dataclass(frozen=True, kw_only=True)
class StepOptions(Options):
    """One update by AdamW."""

    learning_rate: float = option(0.0, float, "How far the weights move.", least=0, most=1e30)
    weight_decay: float = option(0.0, float, "AdamW's decay.", least=0, most=1e6)
    clip: float | None = option(None, float, "The largest norm of a gradient.", least=1e-12, most=1e30)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(TrainerOptions):
    """A whole run: what is trained, for how long and how fast."""

    epochs: int = option(3, int, "Passes over the data.", "--epochs", "-epochs", least=1, most=1_000_000)
    examples_per_step: int = option(4, int, "How many make one update.", "--examples-per-step", least=1)
    learning_rate: float | None = option(
        None, float, f"The highest rate. Default: {ADAPTER_RATE:g}, or {FULL_RATE:g} with --full.",
        "--learning-rate", "-lr", least=1e-12, most=1e30,
    )  # fmt: skip
    schedule: str = option("cosine", str, "How the rate falls: cosine, linear or constant.", "--schedule")
    warmup: float = option(0.1, float, "The share of steps in which it rises.", "--warmup", least=0, most=1)
    weight_decay: float = option(0.0, float, "AdamW's decay.", "--weight-decay", "-wd", least=0, most=1e6)
    clip: float = option(1.0, float, "The largest norm of a gradient.", "--clip", least=1e-12, most=1e30)
    held_out: float = option(
        0.1, float, "The share of the data that is only measured.", "--val-split", "-val-split",
        least=0, most=0.9,
    )  # fmt: skip
    save_seconds: float = option(60.0, float, "The time between checkpoints.", "--save-seconds", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schedule not in SCHEDULES:
            raise InputError(f"schedule must be cosine, linear or constant, not {self.schedule!r:.40}")

    @property
    def highest_rate(self) -> float:
        return self.learning_rate or (FULL_RATE if self.full else ADAPTER_RATE)
