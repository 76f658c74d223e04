"""`/props` and `/lora-adapters`"""

from importlib.metadata import version
from pathlib import Path

from puna.chat.template import DEFAULT_KEY
from puna.options import GenerationOptions
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Json
from puna.protocol.llama.settings import settings

_BUILD = f"puna {version('puna')}"


def props(served: Served, places: int) -> Json:
    options, special = GenerationOptions.from_keywords(served.defaults), served.model.special_tokens

    def text_of(token: int | None) -> str:
        return "" if token is None else served.prompts.piece(token).decode(errors="replace")

    return {
        "default_generation_settings": {"params": settings(options), "n_ctx": served.model.context},
        "total_slots": places,
        "model_alias": served.name,
        "model_path": served.name,  # Clients show it as a name, and have no need to know where a file lies.
        "modalities": {"vision": False, "audio": False},
        "endpoint_slots": False,
        "endpoint_props": False,
        "endpoint_metrics": True,
        "chat_template": options.chat_template or served.model.metadata.get(DEFAULT_KEY, ""),
        "bos_token": text_of(special.bos),
        "eos_token": text_of(special.eos),
        "build_info": _BUILD,
        "is_sleeping": False,
    }


def lora_adapters(served: Served) -> list[Json]:
    return [
        {"id": number, "path": Path(each.path).name, "scale": each.scale}
        for number, each in enumerate(served.adapters)
    ]
