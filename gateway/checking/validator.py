"""The jsonschema library, made safe for schemas that anyone may send.

It fetches nothing, and looks at the clock at every keyword. The keywords that could take long by themselves are
replaced. One that cannot be applied, such as a `$ref` to another document, is passed over.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from time import thread_time
from typing import Any, NamedTuple

import attrs
from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from gateway import exact_json
from gateway.checking.patterns import FORMATS, is_found
from gateway.core.memo import Memo
from gateway.core.schemas import standardize
from gateway.core.turn import Json

Errors = Iterable[ValidationError]
Keyword = Callable[[Any, Any, Any, Json], Errors | None]  # gets the validator, its own value, the instance, the schema

_LARGEST_SCHEMA = 2**18  # bytes
_LONGEST_PATH = 200
_MOST_UNEVALUATED = 1000  # members; the library takes quadratic time
# Under these, a keyword that was passed over can be the very cause of a failure.
_NEGATING = frozenset(["not", "oneOf", "then", "else", "contains", "unevaluatedItems", "unevaluatedProperties"])
_STOCK: dict[str, Keyword] = {**Draft7Validator.VALIDATORS, **Draft202012Validator.VALIDATORS}


class _Compiled(NamedTuple):
    validator: Any
    has_key_patterns: bool


_compiled: Memo[bytes, _Compiled] = Memo(32 * 2**20)
_run: ContextVar["Run"] = ContextVar("run")


class Run:
    """One check, within so many seconds of CPU time."""

    def __init__(self, seconds: float, asserts_formats: bool) -> None:
        self.is_partial = False
        self.asserts_formats = asserts_formats
        self.has_key_patterns = False
        self._deadline = thread_time() + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - thread_time()

    def tick(self) -> None:
        if self.seconds_left <= 0:
            raise TimeoutError

    def finds(self, pattern: str, text: str) -> bool:
        self.tick()
        return is_found(pattern, text, max(self.seconds_left, 0))

    def first_failure(self, text: str, schema: Json) -> tuple[str, str] | None:
        """Its path and its keyword."""
        reset = _run.set(self)
        try:
            instance = json.loads(text, strict=False)
            validator, self.has_key_patterns = _compile(schema)
            for error in validator.iter_errors(instance):
                if not self.is_partial or _NEGATING.isdisjoint(error.absolute_schema_path):
                    return _path(error), str(error.validator or "not")
        except json.JSONDecodeError:
            return "$", "type"
        except Exception:  # out of time, or a schema that is none
            self.is_partial = True
        finally:
            _run.reset(reset)
        return None


def _compile(schema: Json) -> _Compiled:
    written = exact_json.dumps(schema)
    if len(written) > _LARGEST_SCHEMA:
        raise ValueError("the schema is too large")
    if not (found := _compiled.find(written)):
        # An empty registry has no way to retrieve anything.
        found = _Compiled(_Validator(standardize(schema), registry=Registry()), b'"patternProperties"' in written)
        _compiled.keep(written, found, 4096 + 20 * len(written))
    return found


def _path(error: ValidationError) -> str:
    """A key that the schema does not name is the model's own text, and shows as `*`."""
    declared = set(error.absolute_schema_path)
    steps = [f"[{s}]" if isinstance(s, int) else f".{s}" if s in declared else ".*" for s in error.absolute_path]
    if error.validator == "required":
        required: Any = error.validator_value
        given: Any = error.instance
        steps.append(next(f".{key}" for key in required if key not in given))
    return ("$" + "".join(steps))[:_LONGEST_PATH]


def _guarded(keyword: Keyword) -> Keyword:
    def guarded(validator: Any, value: Any, instance: Any, schema: Json) -> Iterator[ValidationError]:
        run = _run.get()
        run.tick()
        if instance is None and schema.get("nullable") is True:  # OpenAPI's way to allow null
            return
        try:
            for error in keyword(validator, value, instance, schema) or ():
                run.tick()
                yield error
        except (TimeoutError, RecursionError):
            raise
        except Exception:
            run.is_partial = True

    return guarded


def _failing_if(has_failed: bool) -> Errors:
    return [ValidationError("")] if has_failed else []


def _pattern(validator: Any, pattern: str, instance: Any, schema: Json) -> Errors:
    return _failing_if(isinstance(instance, str) and not _run.get().finds(pattern, instance))


def _format(validator: Any, name: str, instance: Any, schema: Json) -> Errors:
    is_asserted = _run.get().asserts_formats and name in FORMATS
    return _pattern(validator, FORMATS[name], instance, schema) if is_asserted else []


def _pattern_properties(validator: Any, patterns: Json, instance: Any, schema: Json) -> Errors:
    for key in instance if isinstance(instance, dict) else ():
        for pattern, subschema in patterns.items():
            if _run.get().finds(pattern, key):
                yield from validator.descend(instance[key], subschema, path=key, schema_path=pattern)


def _additional_properties(validator: Any, subschema: Any, instance: Any, schema: Json) -> Errors | None:
    if isinstance(instance, dict) and (patterns := schema.get("patternProperties")):
        finds = _run.get().finds
        instance = {key: value for key, value in instance.items() if not any(finds(each, key) for each in patterns)}
    return _STOCK["additionalProperties"](validator, subschema, instance, {"properties": schema.get("properties", {})})


def _unevaluated(name: str) -> Keyword:
    def keyword(validator: Any, subschema: Any, instance: Any, schema: Json) -> Errors | None:
        # The library would match key patterns with `re`.
        if isinstance(instance, dict | list) and (_run.get().has_key_patterns or len(instance) > _MOST_UNEVALUATED):
            raise ValueError(f"{name} could take too long")
        return _STOCK[name](validator, subschema, instance, schema)

    return keyword


def _unique_items(validator: Any, is_asked: bool, instance: Any, schema: Json) -> Errors:
    return _failing_if(is_asked and isinstance(instance, list) and len(set(map(_identity, instance))) < len(instance))


def _identity(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return (bool, value) if isinstance(value, bool) else value


def _multiple_of(validator: Any, step: float, instance: Any, schema: Json) -> Errors:
    """In decimal, since in floats 0.07 is no multiple of 0.01."""
    is_number = validator.is_type(instance, "number")
    return _failing_if(is_number and Fraction(repr(instance)) % Fraction(repr(step)) != 0)


def _evolve(validator: Any, **changes: Any) -> Any:
    """The library's own would change to an unguarded class at any `$schema`."""
    _run.get().tick()
    return attrs.evolve(validator, **changes)


_KEYWORDS: dict[str, Keyword] = {
    **_STOCK,
    "pattern": _pattern,
    "format": _format,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "unevaluatedItems": _unevaluated("unevaluatedItems"),
    "unevaluatedProperties": _unevaluated("unevaluatedProperties"),
    "uniqueItems": _unique_items,
    "multipleOf": _multiple_of,
}
_extend: Callable[..., Any] = validators.extend
_Validator = _extend(Draft202012Validator, {name: _guarded(keyword) for name, keyword in _KEYWORDS.items()})
_Validator.evolve = _evolve
