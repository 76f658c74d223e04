"""The losses of a run. Each is a mean over the tokens that are learnt, in nats."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    """The update `number` of `total` is done. The last one of an epoch has a `held_out_loss`."""

    number: int
    total: int
    learning_rate: float
    loss: float
    held_out_loss: float | None


@dataclass(frozen=True)
class History:
    losses: list[float] = field(default_factory=list)  # Of each step's examples, before it learnt them.
    held_out: dict[int, float] = field(default_factory=dict)  # By the number of steps done, from 0.
