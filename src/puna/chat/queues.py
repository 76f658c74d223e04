"""Kimi's template keeps a list in a namespace, and calls `append` and `pop(0)` on it.

No container can change here, which the budget relies on. So the namespace is given a new list instead.
"""

from jinja2 import nodes


def without_mutation(statement: nodes.Assign) -> list[nodes.Assign]:
    """The statements that do what this one does. One of any other form stays as it is."""
    match statement.node:
        case nodes.Call(
            node=nodes.Getattr(node=nodes.Getattr(node=nodes.Name(name=holder), attr=key), attr=method),
            args=[argument],
        ):
            pass
        case _:
            return [statement]

    def queue() -> nodes.Getattr:
        return nodes.Getattr(nodes.Name(holder, "load"), key, "load")

    result: nodes.Expr
    rest: nodes.Expr
    if method == "append":
        result, rest = nodes.Const(None), nodes.Add(queue(), nodes.List([argument]))
    elif method == "pop" and argument == nodes.Const(0):
        result = nodes.Getitem(queue(), argument, "load")
        rest = nodes.Getitem(queue(), nodes.Slice(nodes.Const(1), None, None), "load")
    else:
        return [statement]
    steps = [nodes.Assign(statement.target, result), nodes.Assign(nodes.NSRef(holder, key), rest)]
    for step in steps:
        step.set_lineno(statement.lineno).set_environment(statement.environment)  # type: ignore[arg-type]
    return steps
