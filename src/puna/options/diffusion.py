"""Options for a model that writes by diffusion."""

from dataclasses import dataclass

from puna.errors import InputError
from puna.options.base import Options, option
from puna.options.loading import LONGEST_CONTEXT

ORDERS = ("origin", "entropy", "margin", "random", "confidence")  # llama.cpp numbers them so.
_SPELLINGS = {
    **{spelling: name for number, name in enumerate(ORDERS) for spelling in (name, str(number))},
    "maskgit_plus": "confidence",
    "topk_margin": "margin",
}
USUAL_EPSILON, MOST_STEPS = 1e-3, 8192


@dataclass(frozen=True, kw_only=True)
class DiffusionOptions(Options):
    """How a reply that starts as masks is filled in."""

    diffusion_steps: int = option(
        64, int, "Steps in which to fill in the reply.", "--diffusion-steps", least=1, most=MOST_STEPS
    )
    diffusion_algorithm: str = option(
        "confidence",
        str,
        f"Which places are filled first: {', '.join(ORDERS)}, or 0 to 4 for these.",
        "--diffusion-algorithm",
    )
    diffusion_alg_temp: float = option(
        0.0, float, "A temperature for that order. 0 takes the surest places.",
        "--diffusion-alg-temp", least=0, most=1000,
    )  # fmt: skip
    diffusion_eps: float | None = option(
        None, float, f"Fill by timesteps from 1 down to this. Dream's default: {USUAL_EPSILON}.",
        "--diffusion-eps", least=0, most=1,
    )  # fmt: skip
    diffusion_block_length: int | None = option(
        None, int, "Fill the reply from left to right, in blocks of this length. LLaDA's default: 32.",
        "--diffusion-block-length", least=1, most=LONGEST_CONTEXT,
    )  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if (order := _SPELLINGS.get(str(self.diffusion_algorithm))) is None:
            known, given = ", ".join(ORDERS), self.diffusion_algorithm
            raise InputError(f"diffusion_algorithm must be one of {known}, not {given!r:.40}")
        object.__setattr__(self, "diffusion_algorithm", order)
        if self.diffusion_eps and self.diffusion_block_length:
            raise InputError("diffusion_eps and diffusion_block_length each choose a schedule; give only one")
