"""From an adapter that PEFT saved to a GGUF one."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from puna import hub
from puna.convert.settings import Settings
from puna.convert.weights import Weight, with_adjacent_pairs
from puna.errors import InputError, ModelFileError, UnsupportedError
from puna.formats.adapters import write_adapter
from puna.formats.copying import check_gguf_output
from puna.formats.reader import GGUFFile, read_gguf
from puna.options.adapting import File
from puna.progress import Progress, reporter_for
from puna.workshop.adapters.peft_folder import CONFIG, WEIGHTS, read_config, read_factors

Floats = NDArray[np.float32]

# GGUF orders the rows of these models' queries and keys otherwise than their checkpoints do.
_REORDERED = ("llama", "mistral3", "smollm3", "granite", "granitemoe")
_ARCHITECTURES = (*_REORDERED, "qwen2", "qwen3", "qwen2moe", "qwen3moe", "gemma", "gemma2", "gemma3", "phi3")
_MODULES = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_IN_LAYER = re.compile(r"(?:(?:base_model|language_model|model)\.)*layers\.(\d+)\.(.+)")


def convert_adapter(
    folder: File, output: File, *, base: File, progress: Callable[[Progress], object] | None = None
) -> None:
    """`base` is the model that it was trained on, named as for `Model`, in any quantization."""
    report, folder, output = reporter_for(progress), Path(folder), Path(output)
    config = read_config(folder)
    check_gguf_output(output, [folder / CONFIG, folder / WEIGHTS])
    model = read_gguf(hub.resolve(base, report))
    check_gguf_output(output, [model.path])
    if (architecture := model.metadata.text("general.architecture")) not in _ARCHITECTURES:
        known = ", ".join(_ARCHITECTURES)
        raise UnsupportedError(
            f"adapters for {architecture!r:.80} cannot be converted, only those for {known}"
        )
    modules, factors, done = read_factors(folder), {}, 0
    total = sum(a.nbytes + b.nbytes for a, b in modules.values())
    for module, (a, b) in modules.items():
        name = _name_of(module, model)
        if name not in model.tensors or model.tensors[name].shape != (len(b), a.shape[1]):
            raise InputError(f"{folder} is an adapter for another model: {module} fits no matrix of {base}")
        factors[name] = a, _scaled(_reordered(b, name, model), config)
        report(Progress("convert", done := done + a.nbytes + b.nbytes, total))
    write_adapter(output, architecture, config.positive("lora_alpha"), factors)


def _name_of(module: str, model: GGUFFile) -> str:
    if module.endswith(".lm_head"):
        if "output.weight" not in model.tensors:
            raise UnsupportedError("the adapter changes lm_head, which this model shares with its embedding")
        return "output.weight"
    if not (found := _IN_LAYER.fullmatch(module)) or found[2] not in _MODULES:
        raise UnsupportedError(f"the adapter changes {module!r:.200}, which Puna cannot convert")
    return f"blk.{found[1]}.{_MODULES[found[2]]}.weight"


def _reordered(b: Floats, name: str, model: GGUFFile) -> Floats:
    architecture, count = model.metadata.text("general.architecture"), model.metadata.integer
    if architecture not in _REORDERED or not name.endswith((".attn_q.weight", ".attn_k.weight")):
        return b
    heads = count(f"{architecture}.attention.head_count")
    heads = count(f"{architecture}.attention.head_count_kv", heads) if ".attn_k." in name else heads
    if heads < 1 or len(b) % (2 * heads):
        raise ModelFileError(f"{model.path}: {name} does not divide into {heads} heads")
    return with_adjacent_pairs(Weight.of(b), len(b) // heads).whole()


def _scaled(b: Floats, config: Settings) -> Floats:
    """GGUF always divides alpha by the rank, where rsLoRA divides it by the rank's root."""
    return b * np.float32(math.sqrt(b.shape[1])) if config.flag("use_rslora", False) else b
