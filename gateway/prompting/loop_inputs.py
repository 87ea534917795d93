"""Finds all that a template's loop over the messages can read, so that `stretches.py` may reuse what it wrote.

A loop is left as it is if it reads what no key can hold, such as its own length or messages at any distance.
"""

import secrets
from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, nodes

from gateway.prompting.sandbox import LOOP_ATTRIBUTES
from gateway.prompting.stretches import REACH, passes

_ITEMS, _LOOP = "gateway_loop_items", "gateway_loop"
# These two depend on more than their arguments' values.
_IMPURE = frozenset(["random", "sameas"])
_FIRST_INDEX = {"index0": 0, "index": 1}


def reuse_loops(tree: nodes.Template, environment: Environment) -> None:
    """Changes the tree, and adds the filter that it then needs to the environment."""
    environment.filters["_passes"] = passes
    macros = {macro.name: macro for macro in tree.find_all(nodes.Macro)}
    outermost = [statement for body in _outer_bodies(tree) for statement in body]
    has_plain_macros = sum(isinstance(each, nodes.Macro) for each in outermost) == len(macros)
    if not has_plain_macros or len([*tree.find_all(nodes.Macro)]) > len(macros) or _is_impure(tree):
        return
    for body in list(_outer_bodies(tree)):
        for n, statement in enumerate(body):
            if isinstance(statement, nodes.For) and _is_plain(statement) and (walked := _list_walked(statement)):
                body[n] = _reusing(statement, {"messages", walked}, macros)


def _outer_bodies(node: nodes.Template | nodes.If) -> Iterator[list[nodes.Node]]:
    """The lists of statements that are in the template's own scope, and write straight to its output."""
    bodies: list[list[Any]] = [node.body, node.elif_, node.else_] if isinstance(node, nodes.If) else [node.body]
    for body in bodies:
        yield body
        for statement in body:
            if isinstance(statement, nodes.If):
                yield from _outer_bodies(statement)


def _is_impure(tree: nodes.Template) -> bool:
    """Also by way of `map` or `select`, which take a filter's or a test's name."""
    names = {each.name for each in tree.find_all((nodes.Filter, nodes.Test))}
    names |= {each.value for each in tree.find_all(nodes.Const) if isinstance(each.value, str)}
    return not names.isdisjoint(_IMPURE)


def _is_plain(loop: nodes.For) -> bool:
    has_extras = loop.else_ or loop.test or loop.recursive or loop.find(nodes.CallBlock) or loop.find(nodes.Block)
    return isinstance(loop.target, nodes.Name) and not has_extras


def _list_walked(loop: nodes.For) -> str | None:
    """Its name, if the loop goes forwards, so that the items of one turn keep their places in the next."""
    items = loop.iter
    if isinstance(items, nodes.Getitem) and isinstance(items.arg, nodes.Slice) and not items.arg.step:
        items = items.node
    return items.name if isinstance(items, nodes.Name) else None


def _reusing(loop: nodes.For, growing: set[str], macros: dict[str, nodes.Macro]) -> nodes.Node:
    """`growing` names lists that differ with each turn, and so must not be read as a whole."""
    own = [node for statement in loop.body for node in _within_scope(statement)]
    uses_of_loop = [node for node in own if isinstance(node, nodes.Name) and node.name == "loop"]
    if len(uses_of_loop) != sum(_loop_attribute(node) in LOOP_ATTRIBUTES for node in own):
        return loop
    nearby = [node.node for node in own if isinstance(node, nodes.Getitem) and _is_near(node.arg)]
    nearby_lists = {id(each): each.name for each in nearby if isinstance(each, nodes.Name) and each.name in growing}
    read = _names_read(loop, macros, apart_from=set(nearby_lists))
    if read & growing:
        return loop
    for each in uses_of_loop:
        each.name = _LOOP
    variables = nodes.Dict([nodes.Pair(nodes.Const(name), _load(name)) for name in sorted(read)])
    lists = nodes.List([_load(name) for name in sorted(set(nearby_lists.values()))])
    items, arguments = loop.iter, [nodes.Const(secrets.token_hex(16)), variables, lists]
    loop.iter = nodes.Filter(_load(_ITEMS), "_passes", arguments, [], None, None)
    loop.target = nodes.Tuple([loop.target, nodes.Name(_LOOP, "store")], "store")
    # In a scope of its own: a name that the template's scope reads early starts with another value there.
    return nodes.With([nodes.Name(_ITEMS, "param")], [items], [loop], lineno=loop.lineno)


def _within_scope(node: nodes.Node) -> Iterator[nodes.Node]:
    """The node and all below it, but for the bodies of inner loops, which have a `loop` of their own."""
    yield node
    for child in node.iter_child_nodes(exclude=("body",) if isinstance(node, nodes.For) else None):
        yield from _within_scope(child)


def _names_read(loop: nodes.For, macros: dict[str, nodes.Macro], apart_from: set[int]) -> set[str]:
    """By the loop's body and the macros that it can reach. Names that they set themselves count too."""
    read: set[str] = set()
    unread = list(loop.body)
    while unread:
        for node in unread.pop().find_all(nodes.Expr):
            if isinstance(node, nodes.Name | nodes.NSRef) and node.name not in read and id(node) not in apart_from:
                read.add(node.name)
                unread += [macros[node.name]] if node.name in macros else []
    return read


def _is_near(index: nodes.Expr) -> bool:
    """Whether it is that of one of the first items, or of one within reach of the loop's own."""
    match index:
        case nodes.Const(value=int(place)):
            return 0 <= place < REACH
        case nodes.Add(left=counter, right=nodes.Const(value=int(step))):
            pass
        case nodes.Sub(left=counter, right=nodes.Const(value=int(step))):
            step = -step
        case _:
            counter, step = index, 0
    first = _FIRST_INDEX.get(_loop_attribute(counter) or "")
    return first is not None and abs(first + step) <= REACH


def _loop_attribute(node: nodes.Node) -> str | None:
    match node:
        case nodes.Getattr(node=nodes.Name(name="loop")):
            return node.attr
    return None


def _load(name: str) -> nodes.Name:
    return nodes.Name(name, "load")
