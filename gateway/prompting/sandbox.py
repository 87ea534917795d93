"""Jinja's sandbox, with a short way for what a chat template does thousands of times in one prompt.

The sandbox decides by an object's type and an attribute's name alone, but decides anew at each access, which is most of
the time that a template takes. Whatever is not listed here takes the sandbox's own way.
"""

from types import BuiltinMethodType
from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))
HARMLESS: dict[type, frozenset[str]] = {
    dict: frozenset(["get", "items", "keys", "values"]),
    str: frozenset(["startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"]),
    LoopContext: frozenset(["index", "index0", "first", "last", "previtem", "nextitem"]),
}


class _Compiler(CodeGenerator):
    """Writes the look-up of a dict's key into the template's own code, which spares it a call."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._look_up(node.node, node.attr, "getattr", frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            self._look_up(node.node, node.arg.value, "getitem", frame)
        else:
            super().visit_Getitem(node, frame)

    def _look_up(self, holder: nodes.Expr, key: str, otherwise: str, frame: Frame) -> None:
        self.write(f"(holder[{key!r}] if type(holder := ")
        self.visit(holder, frame)
        self.write(f") is dict and {key!r} in holder else environment.{otherwise}(holder, {key!r}))")


class Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if kind is Namespace and not attribute.startswith("_"):
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        elif attribute in HARMLESS.get(kind, ()):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(obj) is Macro or (type(obj) is BuiltinMethodType and type(obj.__self__) in HARMLESS):
            # Jinja hands these to every call within a loop or a block.
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return obj(context.eval_ctx, *args, **kwargs) if type(obj) is Macro else obj(*args, **kwargs)
        return super().call(context, obj, *args, **kwargs)
