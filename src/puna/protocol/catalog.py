"""The models on offer, and which of them a request means."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, Self

from puna.api import Model
from puna.api.hosting import Hosted
from puna.errors import InputError, ModelNotFoundError
from puna.models.network import POOLINGS
from puna.options import GenerationOptions
from puna.progress import Reporter

Task = Literal["completion", "embedding", "rerank"]


@dataclass(frozen=True)
class Listing:
    """A model to serve, with its options for loading and its `defaults` for generating."""

    source: str
    alias: str | None = None
    loading: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    draft: str | None = None
    pooling: str | None = None  # In place of the file's own.

    @property
    def name(self) -> str:
        """Clients have no need to know where a file lies."""
        is_local = os.path.exists(os.path.expanduser(self.source.rsplit(":", 1)[0]))  # noqa: PTH110, PTH111
        return self.alias or (PurePath(self.source).name if is_local else "") or self.source


class Served(Hosted):
    def __init__(self, model: Model, listing: Listing) -> None:
        super().__init__(model)
        self.name, self.defaults, self.created = listing.name, listing.defaults, int(time.time())
        if listing.pooling is not None:
            kinds = [kind for kind in POOLINGS if (kind == "rank") == ("ranks" in self.traits.widths)]
            if listing.pooling not in kinds:
                raise InputError(
                    f"{self.name} takes the pooling {' or '.join(kinds)}, not {listing.pooling!r}"
                )
            self.traits = replace(self.traits, pooling=listing.pooling)

    @property
    def task(self) -> Task:
        """What it was made for. A model that generates can also embed."""
        if "ranks" in self.traits.widths:
            return "rerank"
        writes = self.traits.generates or self.traits.masking is not None
        return "completion" if writes and self.traits.pooling in (None, "none") else "embedding"


class Catalog:
    def __init__(self, models: Sequence[Served]) -> None:
        self.models = {served.name: served for served in models}

    @classmethod
    def load(cls, listings: Sequence[Listing], progress: Reporter | None = None) -> Self:
        names = [listing.name for listing in listings]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two models are named {repeated[0]}; give each an alias")
        with ExitStack() as loaded:
            models = []
            for each in listings:
                GenerationOptions.from_keywords(each.defaults)
                model = Model(each.source, draft_model=each.draft, progress=progress, **each.loading)
                models.append(Served(loaded.enter_context(model), each))
            loaded.pop_all()
        return cls(models)

    def choose(self, name: str = "", task: Task = "completion") -> Served:
        """Without a name, the first that was made for the task. A lone model has every name."""
        models = list(self.models.values())
        if not name or len(models) == 1:
            return next((each for each in models if each.task == task), models[0])
        if name not in self.models:
            raise ModelNotFoundError(
                f"there is no model {name!r:.100}; the models are {', '.join(self.models)}"
            )
        return self.models[name]

    def close(self) -> None:
        for served in self.models.values():
            served.model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
