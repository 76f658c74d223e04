"""`puna serve`"""

import os
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from puna.cli.flags import Verbose, chosen, flag, parse_override, with_flags_of
from puna.cli.messages import say
from puna.cli.progress_bar import progress_bar
from puna.errors import InputError
from puna.options import GenerationOptions, LoadOptions
from puna.options.adapting import AdapterOptions
from puna.options.serving import ServerOptions

if TYPE_CHECKING:
    from puna.protocol import Listing


@with_flags_of(ServerOptions, LoadOptions, GenerationOptions)
def serve(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL...", help="GGUF files, folders, owner/repo or owner/repo:Q4_K_M."),
    ] = None,
    models: Annotated[
        list[str] | None, flag("One more model.", "--model", "-m", "--hf-repo", "-hf", metavar="MODEL")
    ] = None,
    aliases: Annotated[
        list[str] | None,
        flag("The name for clients, for each model in turn.", "--alias", "-a", metavar="NAME"),
    ] = None,
    model_draft: Annotated[
        str | None,
        flag(
            "Guesses ahead for the first model.", "--model-draft", "-md", metavar="MODEL", under="Speculation"
        ),
    ] = None,
    override_kv: Annotated[
        list[str] | None,
        flag("Replace a metadata key of the first model.", metavar="KEY=TYPE:VALUE", under="Loading"),
    ] = None,
    pooling: Annotated[
        str | None,
        flag("For the first model's embeddings: none, mean, cls or last.", metavar="KIND", under="Loading"),
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Run this many copies, on Ray Serve.")
    ] = None,
    ray_address: Annotated[
        str | None, flag("The cluster for --replicas: auto or HOST:PORT.", metavar="ADDRESS")
    ] = None,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Serve models to OpenAI's, Anthropic's and llama-server's clients. A reply's flags set its defaults."""
    if keywords["api_keys"] is None and keywords["api_keys_file"] is None:
        keywords["api_keys"] = os.environ.get("PUNA_API_KEY", os.environ.get("LLAMA_API_KEY"))
    options = ServerOptions(**chosen(ServerOptions, keywords))
    overrides = dict(map(parse_override, override_kv or []))
    listings = _listings([*(names or []), *(models or [])], aliases or [], model_draft, overrides, keywords)
    listings[0] = replace(listings[0], pooling=pooling)
    if replicas:
        _serve_on_ray(listings, options, replicas, ray_address)
        return
    if ray_address:
        raise InputError("--ray-address needs --replicas")

    from puna.protocol import Catalog
    from puna.server import process
    from puna.server.app import create_app

    with process.listen(options) as listener:
        with progress_bar() as report:
            catalog = Catalog.load(listings, report)
        with catalog:
            app = create_app(catalog, options)
            for name, served in catalog.models.items():
                say(f"Serving {name} for {served.task}, with a context of {served.model.context}")
            say(f"Listening on {process.url_of(listener)}")
            process.serve(app, listener, options, verbose=verbose)


def _serve_on_ray(listings: list["Listing"], options: ServerOptions, count: int, address: str | None) -> None:
    from puna import hub
    from puna.cluster import Cluster
    from puna.server.replicas import serve_replicas

    cluster = Cluster(count, address)
    if not address:  # Fetch here, where the progress shows.
        with progress_bar() as report:
            for listing in listings:
                hub.resolve(listing.source, report)
    serve_replicas(listings, options, cluster, lambda url: say(f"Listening on {url}"))


def _listings(
    sources: list[str],
    aliases: list[str],
    draft: str | None,
    overrides: dict[str, Any],
    keywords: dict[str, Any],
) -> list["Listing"]:
    if not sources:
        raise InputError("name a model to serve, as in: puna serve HuggingFaceTB/SmolLM2-135M-Instruct")
    if len(aliases) > len(sources):
        raise InputError(f"there are {len(aliases)} aliases, which is more than one for each model")
    loading, defaults = chosen(LoadOptions, keywords), chosen(GenerationOptions, keywords)

    from puna.protocol import Listing

    adapting = {each.name for each in fields(AdapterOptions)}  # They fit one model only.
    shared = {name: value for name, value in loading.items() if name not in adapting}
    first, *others = zip(sources, [*aliases, *[None] * len(sources)], strict=False)
    return [
        Listing(*first, loading | {"overrides": overrides}, defaults, draft),
        *(Listing(*each, shared, defaults) for each in others),
    ]
