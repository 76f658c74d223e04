"""A graph with some of its tensors replaced."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from puna.graph.tensor import Rows, Tensor, in_order


def rewritten(results: Mapping[str, Tensor], change: Callable[[Tensor, Tensor], Tensor]) -> dict[str, Tensor]:
    """`change` gets each tensor, and its copy on the new inputs. It returns a stand-in of the same shape."""
    new: dict[Tensor, Tensor] = {}
    for old in in_order(*results.values()):
        rows = Rows(old.rows.kind, old.rows.routing and new[old.rows.routing])
        new[old] = change(old, replace(old, inputs=tuple(new[each] for each in old.inputs), rows=rows))
    return {name: new[result] for name, result in results.items()}
