import os

import puna as library
from tests.designs.diffusion import TINY
from tests.tiny_models import write_tiny_model


def test_the_visual_mode_draws_on_the_terminal_and_prints_the_reply(puna, tmp_path):
    path, terminal = TINY["dream"].write(tmp_path / "dream.gguf"), {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    flags = "--raw -p hello -s 1 --ignore-eos --diffusion-steps 4 --diffusion-algorithm 1 --diffusion-visual"
    code, out, drawn = puna("run", path, *flags.split(), env=os.environ | terminal)
    with library.Model(path) as model:
        options = {"seed": 1, "ignore_eos": True, "diffusion_steps": 4, "diffusion_algorithm": "entropy"}
        assert (code, out) == (0, model.generate("hello", **options).text + "\n")
    assert all(each in drawn for each in ("step 0 of 4", "░" * 20, "step 4 of 4", "-n gives it more"))


def test_the_visual_mode_needs_a_diffusion_model(puna, tmp_path):
    code, _, error = puna("run", write_tiny_model(tmp_path / "plain.gguf"), "-p", "a", "--diffusion-visual")
    assert code != 0
    assert "--diffusion-visual" in error
