"""Limits on a template's time and memory. Jinja's sandbox keeps it from the machine, but lets it run for ever."""

import math
import threading
import time
from collections.abc import Sized
from contextlib import AbstractContextManager
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from gateway.core.abandon import stop_if_abandoned
from gateway.template.scans import shorten_scans

_LONGEST_VALUE = 1 << 26  # characters or items
_MOST_BITS = 1 << 16  # of a number
_SHORT_SECONDS = 0.005
_GROWING = (str, list, tuple)


class OverLimit(Exception):
    pass


class _Deadline(threading.local):
    """In this thread's CPU time, so that a busy machine refuses no template.

    That clock takes a system call, so it is first read when the wall clock shows that the work is not a short one.
    """

    seconds = 0.0
    at: float | None = None
    next_look = math.inf  # by the wall clock

    def __enter__(self) -> None:
        self.at, self.next_look = None, time.monotonic() + _SHORT_SECONDS

    def __exit__(self, *_: object) -> None:
        self.next_look = math.inf

    def look(self) -> None:
        if self.at is None:
            self.at = time.thread_time() + self.seconds
            self.next_look = time.monotonic() + self.seconds
        elif time.thread_time() > self.at:
            raise OverLimit(f"it ran for more than {self.seconds:.3g} s")


_deadline = _Deadline()


def time_limit(seconds: float) -> AbstractContextManager[None]:
    _deadline.seconds = seconds
    return _deadline


def _within_time(value: Any) -> Any:
    stop_if_abandoned()
    if time.monotonic() > _deadline.next_look:
        _deadline.look()
    return value


def _within_size(value: Any) -> Any:
    if isinstance(value, _GROWING):
        _check_length(len(value))
    return value


def _check_length(length: int) -> None:
    if length > _LONGEST_VALUE:
        raise OverLimit(f"it built a value of more than {_LONGEST_VALUE:,} characters")


def _times(left: Any, right: Any) -> Any:
    for value, count in [(left, right), (right, left)]:
        if isinstance(value, Sized) and isinstance(count, int):
            _check_length(len(value) * count)
        elif isinstance(value, int) and value.bit_length() > _MOST_BITS:
            raise OverLimit("it built a huge number")
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and base.bit_length() * exponent > _MOST_BITS:
        raise OverLimit("it built a huge number")
    return base**exponent


FILTERS = {"_within_time": _within_time, "_within_size": _within_size, "_times": _times, "_power": _power}


def _filtered(name: str, node: nodes.Node, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


class _Checks(NodeTransformer):
    """Work without end needs a loop or a macro, and growth without end an assignment or a product."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered("_within_time", node.iter)
        if isinstance(node.iter.node, nodes.Call):  # such as range(), whose length no request limits
            node.body.insert(0, self._time_check(node))
        return node

    def visit_Macro(self, node: nodes.Macro) -> nodes.Node:
        self.generic_visit(node)
        node.body.insert(0, self._time_check(node))
        return node

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.node, nodes.Const | nodes.Name | nodes.Getattr | nodes.Getitem):
            node.node = _filtered("_within_size", node.node)
        return node

    def visit_Mul(self, node: nodes.Mul) -> nodes.Node:
        return _filtered("_times", self.visit(node.left), self.visit(node.right))

    def visit_Pow(self, node: nodes.Pow) -> nodes.Node:
        return _filtered("_power", self.visit(node.left), self.visit(node.right))

    def _time_check(self, place: nodes.Node) -> nodes.Node:
        # On a name, since Jinja would work a constant out once, when it compiles.
        return nodes.ExprStmt(_filtered("_within_time", nodes.Name("range", "load", lineno=place.lineno)))


def with_checks(tree: nodes.Template) -> nodes.Template:
    """Changes the tree. Its environment needs FILTERS."""
    environment = tree.environment
    assert environment
    shorten_scans(tree, environment)
    _Checks().visit(tree)
    tree.set_lineno(1).set_environment(environment)
    return tree
