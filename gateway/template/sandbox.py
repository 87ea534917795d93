"""Jinja's sandbox, with a short way for what a chat template does thousands of times in one prompt.

The sandbox decides by an object's type and an attribute's name alone, but decides anew at each access, which is most of
the time that a template takes. Whatever is not listed here takes the sandbox's own way.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from jinja2 import nodes, utils
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["index", "index0", "first", "last", "previtem", "nextitem"])
# By a method's name, that of the one type for which it is called with no check.
_HARMLESS_METHODS = {
    **dict.fromkeys(["get", "items", "keys", "values"], "dict"),
    **dict.fromkeys(["startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"], "str"),
}


class Namespace(utils.Namespace):
    """Jinja's own runs Python code twice for each value that is read."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.__dict__.update(*args, **kwargs)

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


class _Compiler(CodeGenerator):
    """Writes the likely case of a look-up into the template's own code, and the sandbox's way for all others."""

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        self._namespaces = {target.name for target in node.find_all(nodes.NSRef)}
        super().visit_Template(node, frame)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        name, key = node.node.name if isinstance(node.node, nodes.Name) else None, node.attr
        checked = f"environment.getattr(holder, {key!r})"
        if name == "loop" and key in _LOOP_ATTRIBUTES:
            self._either(node.node, frame, "is LoopContext", f"holder.{key}", checked)
        elif name in self._namespaces and not key.startswith("_"):
            test = f"is environment.namespace and {key!r} in holder.__dict__"
            self._either(node.node, frame, test, f"holder.__dict__[{key!r}]", checked)
        elif key in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._key_of_dict(node.node, frame, key, checked)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        key = node.arg.value if isinstance(node.arg, nodes.Const) else None
        if isinstance(key, str) and key not in _DICT_ATTRIBUTES:
            self._key_of_dict(node.node, frame, key, f"environment.getitem(holder, {key!r})")
        else:
            super().visit_Getitem(node, frame)

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        method = node.node
        is_plain = not (forward_caller or node.kwargs or node.dyn_args or node.dyn_kwargs)
        if not (is_plain and isinstance(method, nodes.Getattr) and method.attr in _HARMLESS_METHODS):
            super().visit_Call(node, frame, forward_caller=forward_caller)
            return
        checked = f"environment.checked_method(context, holder, {method.attr!r})"
        self._either(method.node, frame, f"is {_HARMLESS_METHODS[method.attr]}", f"holder.{method.attr}", checked)
        self.write("(")
        for argument in node.args:
            self.visit(argument, frame)
            self.write(", ")
        self.write(")")

    def _key_of_dict(self, holder: nodes.Expr, frame: Frame, key: str, checked: str) -> None:
        found = f"(holder[{key!r}] if {key!r} in holder else environment.undefined(None, holder, {key!r}))"
        self._either(holder, frame, "is dict", found, checked)

    def _either(self, holder: nodes.Expr, frame: Frame, test: str, short: str, checked: str) -> None:
        """Writes `short if type(holder) test else checked`, in which `holder` names that expression's value."""
        self.write(f"({short} if type(holder := ")
        self.visit(holder, frame)
        self.write(f") {test} else {checked})")


class Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler
    namespace = Namespace

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.globals["namespace"] = Namespace

    def checked_method(self, context: Context, obj: Any, name: str) -> Callable[..., Any]:
        return partial(self.call, context, self.getattr(obj, name))

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_macro = type(obj) is Macro
        if not (is_macro or obj is Namespace or obj is safe_range):
            return super().call(context, obj, *args, **kwargs)
        # Jinja hands these to every call within a loop or a block.
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return obj(context.eval_ctx, *args, **kwargs) if is_macro else obj(*args, **kwargs)
