"""Rewrites a template's loops so that a long history costs in proportion. What the template writes stays the same.

Jinja has no `break` unless an extension adds it. So a template that looks ahead from each message walks on to the end
of the history each time, which is quadratic.
"""

import hashlib
from typing import Any

from jinja2 import Environment, nodes, pass_context
from jinja2.runtime import Context

_PLAIN_VALUE = (nodes.Name, nodes.Getattr, nodes.Not, nodes.Const)
_PLAIN_TEST = (*_PLAIN_VALUE, nodes.Getitem, nodes.And, nodes.Or, nodes.Compare, nodes.Operand, nodes.Test, nodes.List)


def shorten_scans(tree: nodes.Template, environment: Environment) -> None:
    """Changes the tree, and adds the filters that it then needs to the environment."""
    for loop in list(tree.find_all(nodes.For)):
        if not (branch := _only_branch(loop)):
            continue
        if _is_settled_by_a_flag(loop, branch):
            loop.body.insert(0, nodes.If(_skips_the_pass(branch), [nodes.Break()], [], []))
        elif (rest := _rest_of_a_list(loop)) and _flags_any_that_passes(loop, branch):
            items, start = rest
            loop.iter = nodes.Filter(items, _add_last_passing(environment, loop, branch), [start], [], None, None)


def _only_branch(loop: nodes.For) -> nodes.If | None:
    """The `if` that is the whole body of a plain loop."""
    if loop.else_ or loop.test or loop.recursive or not isinstance(loop.target, nodes.Name) or len(loop.body) != 1:
        return None
    return loop.body[0] if isinstance(loop.body[0], nodes.If) else None


def _is_settled_by_a_flag(loop: nodes.For, branch: nodes.If) -> bool:
    """`if not ns.found`, or an empty `if ns.stopped`: once a pass does nothing for that reason, so do all the rest."""
    if branch.body and (branch.elif_ or branch.else_):
        return False
    condition = _skips_the_pass(branch)
    return _is_made_of(condition, _PLAIN_VALUE) and _names(condition).isdisjoint({"loop", *_names(loop.target)})


def _skips_the_pass(branch: nodes.If) -> nodes.Node:
    if not branch.body:
        return branch.test
    first = branch.test
    while isinstance(first, nodes.And):
        first = first.left
    return nodes.Not(first)


def _rest_of_a_list(loop: nodes.For) -> tuple[nodes.Expr, nodes.Expr] | None:
    """The list and the start, in `for m in messages[start:]`."""
    if isinstance(loop.iter, nodes.Getitem) and isinstance(loop.iter.arg, nodes.Slice):
        bounds = loop.iter.arg
        if bounds.start and not (bounds.stop or bounds.step):
            return loop.iter.node, bounds.start
    return None


def _flags_any_that_passes(loop: nodes.For, branch: nodes.If) -> bool:
    """Then one item that passes does what all of them would."""
    tests_only_the_item = _is_made_of(branch.test, _PLAIN_TEST) and _names(branch.test) == _names(loop.target)
    sets_only_flags = all(
        isinstance(step, nodes.Assign) and isinstance(step.target, nodes.NSRef) and isinstance(step.node, nodes.Const)
        for step in branch.body
    )
    return tests_only_the_item and sets_only_flags and not (branch.elif_ or branch.else_)


def _add_last_passing(environment: Environment, loop: nodes.For, branch: nodes.If) -> str:
    """The name of a filter that stands for `items[start:]`, and gives only the last item that passes the test."""
    name = "_last_passing_" + hashlib.sha256(repr(branch.test).encode()).hexdigest()
    mark = nodes.Output([nodes.CondExpr(branch.test, nodes.Const("1"), nodes.Const("0"))])
    marks = nodes.Template([nodes.For(loop.target, nodes.Name("items", "load"), [mark], [], None, False)])
    marks.set_lineno(1).set_environment(environment)
    marker = environment.from_string(marks)

    def last_place(items: list[Any]) -> int | None:
        try:
            return marker.render(items=items).rfind("1")
        except Exception:  # perhaps on an item that the template would never come to
            return None

    @pass_context
    def last_passing(context: Context, items: Any, start: Any) -> Any:
        if type(items) is not list or type(start) is not int or start < 0:
            return items[start:]
        # Once in a rendering: the sandbox lets no template change a list, and while it is held no other gets its id.
        key = f"{name} {id(items)}"
        if key not in context.vars:
            context.vars[key] = last_place(items), items
        last = context.vars[key][0]
        if last is None:
            return items[start:]
        return [items[last]] if last >= start else []

    environment.filters[name] = last_passing
    return name


def _is_made_of(node: nodes.Node, kinds: tuple[type, ...]) -> bool:
    return all(isinstance(each, kinds) for each in [node, *node.find_all(nodes.Node)])


def _names(node: nodes.Node) -> set[str]:
    return {each.name for each in [node, *node.find_all(nodes.Name)] if isinstance(each, nodes.Name)}
