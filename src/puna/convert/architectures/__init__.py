"""One short class for each architecture, found by the name that a config gives it."""

from puna.convert.architectures.base import Architecture
from puna.convert.architectures.bert import Bert, Roberta
from puna.convert.architectures.granite import Granite, GraniteMoe
from puna.convert.architectures.llama import Llama, Mistral, Mixtral
from puna.convert.checkpoint import Checkpoint
from puna.errors import UnsupportedError

ARCHITECTURES: dict[str, type[Architecture]] = {
    "LlamaForCausalLM": Llama,
    "LLaMAForCausalLM": Llama,
    "MistralForCausalLM": Mistral,
    "MixtralForCausalLM": Mixtral,
    "GraniteForCausalLM": Granite,
    "GraniteMoeForCausalLM": GraniteMoe,
    "GraniteMoeSharedForCausalLM": GraniteMoe,
    **{
        family + head: encoder
        for family, encoder in [("Bert", Bert), ("Roberta", Roberta), ("XLMRoberta", Roberta)]
        for head in ("Model", "ForMaskedLM", "ForSequenceClassification")
    },
}


def find_architecture(checkpoint: Checkpoint) -> Architecture:
    name = next(iter(checkpoint.config.texts("architectures")), "")
    if name not in ARCHITECTURES:
        known = ", ".join(sorted({each.__name__ for each in ARCHITECTURES.values()}))
        raise UnsupportedError(f"Puna cannot convert the architecture {name!r}; it converts {known}")
    return ARCHITECTURES[name](checkpoint)
