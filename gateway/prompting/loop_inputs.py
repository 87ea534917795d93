"""Finds all that a template's loop over the messages can read, so that `stretches.py` may reuse what it wrote.

    {% for m in messages %}{{ loop.index }}{{ style }}{{ messages[loop.index] }}{% endfor %}

becomes

    {% for m, ours in messages|_passes(an_id, ['m', 'style'], ['messages']) %}{{ ours.index }}...{% endfor %}

A loop is left as it is if it reads what no key can hold, such as its own length or messages at any distance.
"""

import secrets
from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, nodes

from gateway.prompting.inspection import may_change_values
from gateway.prompting.sandbox import LOOP_ATTRIBUTES
from gateway.prompting.stretches import REACH, passes

_OUR_LOOP = f"loop_{secrets.token_hex(8)}"
# These two depend on more than their arguments' values.
_IMPURE = frozenset(["random", "sameas"])
_FIRST_INDEX = {"index0": 0, "index": 1}


class _Inputs(NamedTuple):
    read: set[str]
    read_nearby: set[str]  # lists, of which a pass reads only the first items and those near its own place
    uses_of_loop: list[nodes.Name]


def reuse_loops(tree: nodes.Template, environment: Environment) -> None:
    """Changes the tree, and adds the filter that it then needs to the environment."""
    environment.filters["_passes"] = passes
    outermost = list(_outermost(tree))
    macros = {statement.name: statement for statement in outermost if isinstance(statement, nodes.Macro)}
    # A macro in an inner scope, a second one of a name, or a block is code that no name leads to.
    has_other_code = len(list(tree.find_all((nodes.Macro, nodes.Block)))) > len(macros)
    if has_other_code or _is_impure(tree) or may_change_values(tree):
        return
    for loop in outermost:
        if isinstance(loop, nodes.For) and _is_plain(loop) and (inputs := _inputs_of(loop, macros)):
            _rewrite(loop, inputs)


def _outermost(node: nodes.Template | nodes.If) -> Iterator[nodes.Node]:
    """The statements that are in the template's own scope, and write straight to its output."""
    for statement in node.iter_child_nodes(exclude=("test",)):
        yield statement
        if isinstance(statement, nodes.If):
            yield from _outermost(statement)


def _is_impure(tree: nodes.Template) -> bool:
    """Also by way of `map` or `select`, which take a filter's or a test's name."""
    names = {each.name for each in tree.find_all((nodes.Filter, nodes.Test))}
    names |= {each.value for each in tree.find_all(nodes.Const) if isinstance(each.value, str)}
    return not names.isdisjoint(_IMPURE)


def _is_plain(loop: nodes.For) -> bool:
    has_extras = loop.else_ or loop.test or loop.recursive or loop.find(nodes.CallBlock)
    return isinstance(loop.target, nodes.Name) and not has_extras


def _list_walked(loop: nodes.For) -> str | None:
    """Its name, if the loop goes forwards, so that the items of one turn keep their places in the next."""
    items = loop.iter
    if isinstance(items, nodes.Getitem) and isinstance(items.arg, nodes.Slice) and not items.arg.step:
        items = items.node
    return items.name if isinstance(items, nodes.Name) else None


def _inputs_of(loop: nodes.For, macros: dict[str, nodes.Macro]) -> _Inputs | None:
    if not (walked := _list_walked(loop)):
        return None
    own = [node for statement in loop.body for node in _within_scope(statement)]
    uses_of_loop = [node for node in own if isinstance(node, nodes.Name) and node.name == "loop"]
    if len(uses_of_loop) != sum(_loop_attribute(node) in LOOP_ATTRIBUTES for node in own):
        return None
    growing = {"messages", walked}  # these differ with each turn, so a key that held them whole would never be found
    indexed = [node.node for node in own if isinstance(node, nodes.Getitem) and _is_near(node.arg)]
    near_uses = [node for node in indexed if isinstance(node, nodes.Name) and node.name in growing]
    read = _names_read(loop, macros, apart_from=near_uses)
    return None if read & growing else _Inputs(read, {node.name for node in near_uses}, uses_of_loop)


def _rewrite(loop: nodes.For, inputs: _Inputs) -> None:
    for node in inputs.uses_of_loop:
        node.name = _OUR_LOOP
    arguments = [secrets.token_hex(16), sorted(inputs.read), sorted(inputs.read_nearby)]
    loop.iter = nodes.Filter(loop.iter, "_passes", [*map(nodes.Const, arguments)], [], None, None)
    loop.target = nodes.Tuple([loop.target, nodes.Name(_OUR_LOOP, "store")], "store")


def _within_scope(node: nodes.Node) -> Iterator[nodes.Node]:
    """The node and all below it, but for the bodies of inner loops, which have a `loop` of their own."""
    yield node
    for child in node.iter_child_nodes(exclude=("body",) if isinstance(node, nodes.For) else None):
        yield from _within_scope(child)


def _names_read(loop: nodes.For, macros: dict[str, nodes.Macro], apart_from: list[nodes.Name]) -> set[str]:
    """By the loop's body and the macros that it can reach. Names that they set themselves count too."""
    read: set[str] = set()
    unread, skipped = list(loop.body), set(map(id, apart_from))  # nodes compare by their fields
    while unread:
        for node in unread.pop().find_all(nodes.Expr):
            if isinstance(node, nodes.Name | nodes.NSRef) and node.name not in read and id(node) not in skipped:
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
