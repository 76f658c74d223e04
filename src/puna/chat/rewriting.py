"""Rewrites a parsed template, so that its literals are marked as its own and no step escapes the budget.

Jinja has hooks for calls, filters, look-ups and arithmetic. This covers the rest.
"""

from collections.abc import Callable
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from puna.chat.budget import budget
from puna.chat.filters import FILTERS, metered
from puna.chat.origin import Marked, own
from puna.chat.queues import without_mutation
from puna.chat.strings import concatenate
from puna.errors import TemplateError

# Jinja's compiler takes quadratic time in places. The largest published templates are a fifth of this.
MOST_NODES = 6000
_REFUSED = (
    nodes.Extends,
    nodes.Include,
    nodes.Import,
    nodes.FromImport,
    nodes.Block,
    nodes.EvalContextModifier,
)


class Rewriter(NodeTransformer):
    def __init__(self) -> None:
        self._literals: list[Marked] = []
        self._nodes = 0
        # The rewritten template calls these.
        self.filters: dict[str, Callable[..., Any]] = {
            "_literal": self._literals.__getitem__,
            "_tick": _tick,
            "_charge": lambda value: budget().charge(value),
            "_concatenate": concatenate,
            "_list": metered(FILTERS["list"]),
            "_dict": metered(lambda mapping: {**mapping}),
        }

    def visit(self, node: nodes.Node, *arguments: Any, **named: Any) -> Any:
        self._nodes += 1
        if self._nodes > MOST_NODES:
            raise TemplateError(f"the chat template has more than {MOST_NODES} parts")
        if isinstance(node, _REFUSED):
            raise TemplateError(
                f"line {node.lineno} of the chat template: include, import, extends, block and autoescape "
                "are not allowed"
            )
        if isinstance(node, nodes.Assign):
            return [self.generic_visit(step) for step in without_mutation(node)]
        return self._rewritten(self.generic_visit(node))

    def _rewritten(self, node: nodes.Node) -> nodes.Node:
        if isinstance(node, nodes.Call | nodes.Filter | nodes.Test):  # `*` and `**` copy what they spread.
            node.dyn_args = node.dyn_args and _through("_list", node.dyn_args)
            node.dyn_kwargs = node.dyn_kwargs and _through("_dict", node.dyn_kwargs)
        match node:
            case nodes.Const(value=str(text)) | nodes.TemplateData(data=text):
                self._literals.append(own(text))
                return _through("_literal", nodes.Const(len(self._literals) - 1, lineno=node.lineno))
            case nodes.Concat():
                return _through("_concatenate", nodes.List(node.nodes, lineno=node.lineno))
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Getitem(arg=nodes.Slice()):
                return _through("_charge", node)
            case nodes.Compare() | nodes.Test():
                return _through("_tick", node)
            case nodes.For():
                node.body.insert(0, nodes.ExprStmt(_through("_tick", nodes.Const(0, lineno=node.lineno))))
                node.test = node.test and _through("_tick", node.test)
            case nodes.Const(value=int(number)):
                budget().charge(number)
        return node


def _tick(value: object) -> object:
    budget().tick()
    return value


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
