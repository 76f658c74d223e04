"""`/v1/models`"""

from puna.protocol.catalog import Catalog, Served
from puna.protocol.endpoint import Json


def model_list(catalog: Catalog) -> Json:
    return {"object": "list", "data": list(map(model_entry, catalog.models.values())), "has_more": False}


def model_entry(served: Served) -> Json:
    return {
        "id": served.name,
        "object": "model",
        "created": served.created,
        "owned_by": "puna",
        "capabilities": [served.task],
        "meta": {
            "n_ctx": served.model.context,
            "n_ctx_train": served.traits.trained_context,
            "n_embd": served.traits.widths["states"],
            "n_vocab": served.traits.vocabulary_size,
        },
    }
