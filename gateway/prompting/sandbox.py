"""Jinja's sandbox, with a short way for what a chat template does thousands of times in one prompt.

The sandbox decides by an object's type and an attribute's name alone, but decides anew at each access, which is most of
the time that a template takes. Whatever is not listed here takes the sandbox's own way.
"""

from types import BuiltinMethodType
from typing import Any

from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))
HARMLESS: dict[type, frozenset[str]] = {
    dict: frozenset(["get", "items", "keys", "values"]),
    str: frozenset(["startswith", "endswith", "strip", "lstrip", "rstrip", "split", "replace"]),
    LoopContext: frozenset(["index", "index0", "first", "last", "previtem", "nextitem"]),
}


class Sandbox(ImmutableSandboxedEnvironment):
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
        if type(obj) is BuiltinMethodType and type(obj.__self__) in HARMLESS:
            # Jinja hands these to every call within a loop or a block.
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return obj(*args, **kwargs)
        return super().call(context, obj, *args, **kwargs)
