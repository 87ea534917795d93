"""The validator: what it finds, and that no schema makes it fetch or stall."""

import json
import subprocess
import sys
import urllib.request

import pytest

from gateway.checking import validator
from gateway.checking.checker import Checker, Finding

STALLING = "a" * 60 + "!"
BACKTRACKING = "^(a|aa)+$"


def check(value, schema, **options):
    return Checker().check(json.dumps(value), schema, **options)


def doubling(keyword, levels=60):
    def twice(n):
        return [{"$ref": f"#/$defs/{n}"}] * 2

    definitions = {str(n): {keyword: twice(n + 1)} for n in range(levels)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(levels): {"type": ["string", "object"]}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "found"),
    [
        ({"properties": {"a": {"items": {"enum": [1]}}}}, {"a": [1]}, {"a": [1, 2]}, ("$.a[1]", "enum")),
        ({"properties": {"a": {"required": ["b"]}}}, {"a": {"b": 1}}, {"a": {}}, ("$.a.b", "required")),
        ({"additionalProperties": {"type": "int"}}, {"secret": 1}, {"secret": "x"}, ("$.*", "type")),
        ({"type": "dict", "required": None, "properties": {"a": {"type": "any"}}}, {"a": 1}, [], ("$", "type")),
        ({"$ref": "#/$defs/n", "$defs": {"n": {"maximum": 9}}}, 9, 10**30, ("$", "maximum")),
        ({"pattern": r"^(?!\.\.)\p{L}+$"}, "é", "..é", ("$", "pattern")),
        ({"pattern": "^a+$", "maxLength": 2}, "aa", "aaa", ("$", "maxLength")),
        ({"multipleOf": 0.01}, 0.07, 0.071, ("$", "multipleOf")),
        ({"uniqueItems": True}, [1, True, {"a": 1}, {"a": True}], [{"a": [1]}, {"a": [1.0]}], ("$", "uniqueItems")),
        ({"type": "string", "nullable": True}, None, 1, ("$", "type")),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0, ("$", "exclusiveMinimum")),
        ({"items": [{"type": "string"}]}, ["a", 1], [1], ("$[0]", "type")),
        ({"items": [{}], "additionalItems": {"type": "int"}}, ["a", 1], ["a", "b"], ("$[1]", "type")),
        ({"type": "string", "enum": [], "anyOf": []}, "a", 1, ("$", "type")),
        ({"items": {"$id": "#/items", "$ref": "#/$defs/n"}, "$defs": {"n": {"const": 1}}}, [1], [2], ("$[0]", "const")),
        ({"$ref": "#n", "definitions": {"n": {"$id": "#n", "const": 1}}}, 1, 2, ("$", "const")),
        (
            {"patternProperties": {"^x": {}}, "additionalProperties": False},
            {"xy": 1},
            {"y": 1},
            ("$", "additionalProperties"),
        ),
    ],
)
def test_a_failure_has_its_path_and_keyword(schema, good, bad, found):
    assert (check(good, schema), check(bad, schema)) == (Finding(), Finding(*found))


def test_formats_count_only_where_the_check_stands_in_for_a_grammar():
    schema = {"format": "date-time"}
    assert check("tomorrow", schema) == check("2027-01-31T08:00:00Z", schema, asserts_formats=True) == Finding()
    assert check("tomorrow", schema, asserts_formats=True) == Finding("$", "format")


@pytest.mark.parametrize(
    "unusable",
    [{"$ref": "#/nowhere"}, {"pattern": "("}, {"maxLength": "five"}, {"not": {"pattern": "("}}, {"minLength": []}],
)
def test_what_cannot_be_applied_is_passed_over_and_the_rest_still_counts(unusable):
    schema = {"properties": {"a": unusable}, "required": ["b"]}
    assert check({"a": "x", "b": 1}, schema) == Finding(is_partial=True)
    assert check({"a": "x"}, schema).path == "$.b"


def test_no_reference_is_fetched(monkeypatch, tmp_path):
    opened = []
    monkeypatch.setattr(urllib.request, "urlopen", lambda *arguments, **_: opened.append(arguments))
    (file := tmp_path / "schema.json").write_text('{"type": "integer"}')
    for schema in ({"$ref": file.as_uri()}, {"$id": f"{tmp_path.as_uri()}/", "$ref": file.name}):
        assert check("x", schema) == Finding(is_partial=True)
    assert not opened


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": BACKTRACKING}, STALLING),
        ({"allOf": [{"$schema": "http://json-schema.org/draft-07/schema#", "pattern": BACKTRACKING}]}, STALLING),
        ({"patternProperties": {BACKTRACKING: {}}}, {STALLING: 1}),
        ({"additionalProperties": False, "patternProperties": {BACKTRACKING: {}}}, {STALLING: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {BACKTRACKING: {}}}, {STALLING: 1}),
        ({"pattern": "((a{1000}){1000}){1000}"}, "a"),
        ({"pattern": "(" * 40 + "a" + "b)+" * 40}, "a"),
        ({"pattern": "(?fi)[!-\uffff]{2}"}, "a"),
        ({"pattern": "a{20000}"}, "a"),
        (doubling("anyOf"), 1),
        (doubling("allOf"), "a"),
        ({"unevaluatedProperties": False} | doubling("allOf"), {}),
        ({"$ref": "#"}, 1),
        ({"enum": ["x" * 2**18]}, 1),
    ],
    ids=range(14),
)
def test_a_schema_that_would_take_too_long_is_given_up(monkeypatch, schema, value):
    monkeypatch.setattr("gateway.checking.checker._MOST_SECONDS", 0.02)
    assert check(value, schema) == Finding(is_partial=True)


def test_many_distinct_objects_are_not_compared_in_pairs():
    # The second keyword is reached only while there is time left.
    assert check([{"n": n} for n in range(10_000)], {"uniqueItems": True, "maxItems": 1}) == Finding("$", "maxItems")


def test_a_requests_checks_share_their_time(monkeypatch):
    monkeypatch.setattr("gateway.checking.checker._MOST_SECONDS", 0.1)
    allowed, run = [], validator.Run
    monkeypatch.setattr(validator, "Run", lambda seconds, formats: allowed.append(seconds) or run(seconds, formats))
    checker = Checker()
    for _ in range(5):
        checker.check("1", doubling("anyOf"))
    assert sum(allowed) < 1.2 * allowed[0]


def test_a_validator_is_compiled_once(monkeypatch):
    check(1, {"const": "compiled once"})
    monkeypatch.setattr(validator, "standardize", None)
    assert check(1, {"const": "compiled once"}) == Finding("$", "const")


@pytest.mark.slow
def test_the_server_starts_without_the_library():
    code = "import sys, gateway.app.factory; sys.exit('jsonschema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
