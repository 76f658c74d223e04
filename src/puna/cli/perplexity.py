"""`puna perplexity`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from puna.cli.flags import Verbose, chosen, with_flags_of
from puna.cli.messages import format_size, print_table, say
from puna.cli.progress_bar import progress_bar
from puna.options.measuring import MeasuringOptions

if TYPE_CHECKING:
    from puna.workshop.quality.results import Quality


@with_flags_of(MeasuringOptions)
def perplexity(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="GGUF files, folders or owner/repo.")
    ],
    text: Annotated[Path, typer.Option("--file", "-f", metavar="FILE", help="The text to predict.")],
    base: Annotated[
        str | None, typer.Option("--base", metavar="MODEL", help="The original, to compare predictions with.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE", help="Plot size against quality: PNG, SVG or PDF."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    verbose: Verbose = False,
    **keywords: Any,
) -> None:
    """Measure how well models predict a text, and how closely they follow a base model."""
    from puna import workshop

    options = chosen(MeasuringOptions, keywords)
    with progress_bar() as report:
        results = workshop.perplexity(models, text, base=base, plot=plot, progress=report, **options)
    if as_json:
        print(json.dumps([asdict(each) for each in results], indent=2, default=str))
    else:
        rows = [_row(each) for each in results]
        print_table([list(rows[0]), *(list(row.values()) for row in rows)])
    if plot:
        say(f"Wrote {plot}")


def _row(result: "Quality") -> dict[str, str]:
    row = {
        "model": result.model,
        "size": format_size(result.size),
        "tokens": str(result.tokens),
        "perplexity": f"{result.perplexity:.4f} +/- {result.perplexity_error:.4f}",
    }
    if each := result.comparison:
        row["over base"] = f"{result.perplexity / each.base_perplexity - 1:+.2%}"
        row["KL divergence"] = f"{each.kl_divergence:.6f} +/- {each.kl_divergence_error:.6f}"
        row["KL 99%"] = f"{each.kl_divergence_99:.4f}"
        row["same top"] = f"{each.top_agreement:.2%}"
    return row
