"""From PEFT's modules to a GGUF model's tensors: their names, and how their factors are laid out."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.convert.settings import Settings
from puna.convert.weights import Weight, with_adjacent_pairs
from puna.errors import UnsupportedError
from puna.formats.adapters import EMBEDDING, OUTPUT
from puna.formats.reader import GGUFFile
from puna.workshop.adapters.peft_folder import alpha_of

Floats = NDArray[np.float32]

# GGUF orders the rows of these models' queries and keys otherwise than their checkpoints do.
_REORDERED = ("llama", "mistral3", "smollm3", "granite", "granitemoe")
ARCHITECTURES = (*_REORDERED, "qwen2", "qwen3", "qwen2moe", "qwen3moe", "gemma", "gemma2", "gemma3", "phi3")
# Where a module has two tensors, its rows are those of the first above those of the second.
_IN_LAYERS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.(up_proj|gate_up_proj)": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.(gate|router)(.layer|.weight)?": "ffn_gate_inp",
    "mlp.experts.(gate_proj|w1)": "ffn_gate_exps",
    "mlp.experts.(up_proj|w3)": "ffn_up_exps",
    "mlp.experts.(down_proj|w2)": "ffn_down_exps",
    "mlp.experts.gate_up_proj": "ffn_gate_exps ffn_up_exps",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
    "mlp.shared_expert.up_proj": "ffn_up_shexp",
    "mlp.shared_expert.down_proj|shared_mlp.output_linear": "ffn_down_shexp",
    "shared_mlp.input_linear": "ffn_gate_shexp ffn_up_shexp",
}
_LAYER = re.compile(r"(?:(?:base_model|language_model|model)\.)*layers\.(\d+)\.(.+)")
_ONE_EXPERT = re.compile(r"(?<=\.experts)\.(\d{1,9})(?=\.)")
_ALL_EXPERTS = re.compile(r"(.+\.experts)(\.base_layer)?")  # One's wrapper holds the other's.


class Change(NamedTuple):
    name: str
    a: Floats
    b: Floats
    expert: int | None  # If it is to only one of the tensor's matrices.


def changes_of(module: str, a: Floats, b: Floats, config: Settings, model: GGUFFile) -> Iterator[Change]:
    if found := _ALL_EXPERTS.fullmatch(module):
        a, b = _unstacked(a, b, config, model)
        is_down = (b.shape[1], a.shape[2]) in _down_shapes(model)
        module = f"{found[1]}.{'down_proj' if is_down else 'gate_up_proj'}"
    b = b * np.float32(_gain(module, b.shape[-1], config))
    expert = int(found[1]) if (found := _ONE_EXPERT.search(module)) else None
    names = _names_of(_ONE_EXPERT.sub("", module))
    for name, rows in zip(names, np.array_split(b, len(names), axis=-2), strict=True):
        yield Change(name, a.T if name == EMBEDDING else a, _reordered(rows, name, model), expert)


def _names_of(module: str) -> list[str]:
    if found := re.fullmatch(r"(?:(?:base_model|language_model|model)\.)*(embed_tokens|lm_head)", module):
        return [OUTPUT if found[1] == "lm_head" else EMBEDDING]
    if found := _LAYER.fullmatch(module.replace(".block_sparse_moe.", ".mlp.")):
        for pattern, names in _IN_LAYERS.items():
            if re.fullmatch(pattern, found[2]):
                return [f"blk.{found[1]}.{name}.weight" for name in names.split()]
    raise UnsupportedError(f"the adapter changes {module!r:.200}, which Puna cannot convert")


def _unstacked(a: Floats, b: Floats, config: Settings, model: GGUFFile) -> tuple[Floats, Floats]:
    """PEFT joins all experts' factors along the rank: those of A in turn, and those of B interleaved."""
    experts = model.metadata.integer(f"{model.metadata.text('general.architecture')}.expert_count", 0)
    experts = experts if experts > 0 and len(a) % experts == 0 else 1  # Then they will be found not to fit.
    a, b = a.reshape(experts, -1, a.shape[1]), b.reshape(len(b), -1, experts).transpose(2, 0, 1)
    version = [int(part) for part in re.findall(r"\d{1,9}", config.text("peft_version", "0"))[:3]]
    # Earlier versions took each matrix to be transposed.
    return (a, b) if version >= [0, 19, 1] else (b.swapaxes(1, 2), a.swapaxes(1, 2))


def _down_shapes(model: GGUFFile) -> set[tuple[int, ...]]:
    """PEFT does not save which of the experts' two parameters it adapted, but their shapes differ."""
    return {each.shape[1:] for name, each in model.tensors.items() if name.endswith(".ffn_down_exps.weight")}


def _gain(module: str, rank: int, config: Settings) -> float:
    """GGUF has one alpha, which it divides by the rank. rsLoRA divides it by the rank's root."""
    own_alpha = alpha_of(config, module.removeprefix("base_model.model.")) / config.positive("lora_alpha")
    return own_alpha * (math.sqrt(rank) if config.flag("use_rslora", False) else 1)


def _reordered(b: Floats, name: str, model: GGUFFile) -> Floats:
    architecture, count = model.metadata.text("general.architecture"), model.metadata.integer
    if architecture not in _REORDERED or not name.endswith((".attn_q.weight", ".attn_k.weight")):
        return b
    heads = count(f"{architecture}.attention.head_count")
    heads = count(f"{architecture}.attention.head_count_kv", heads) if ".attn_k." in name else heads
    if heads < 1 or len(b) % (2 * heads):
        return b  # It will be found not to fit.
    return with_adjacent_pairs(Weight.of(b), len(b) // heads).whole()
