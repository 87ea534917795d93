"""A seeded sample of the Berkeley Function Calling Leaderboard (BFCL), read from its wheel."""

import json
import random
import re
import zipfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CATEGORIES = {"simple": "simple_python", "multiple": "multiple", "parallel": "parallel", "irrelevance": "irrelevance"}
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


@dataclass(frozen=True)
class Item:
    id: str
    category: str
    messages: list[Json]
    tools: list[Json]
    # For each right call, its name and the accepted values of each parameter. "" accepts leaving it out.
    expected: list[tuple[str, Json]]


def sample(wheel: Path, count: int, seed: int) -> list[Item]:
    """The categories take turns, so a smaller sample is the start of a larger one."""
    with zipfile.ZipFile(wheel) as archive:
        categories = [_read_category(archive, category) for category in CATEGORIES]
    for items in categories:
        random.Random(seed).shuffle(items)
    return list(chain.from_iterable(zip(*categories, strict=False)))[:count]


def _read_category(archive: zipfile.ZipFile, category: str) -> list[Item]:
    def rows(folder: str) -> list[Json]:
        lines = archive.read(f"bfcl_eval/{folder}/BFCL_v4_{CATEGORIES[category]}.json").splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    answers = {} if category == "irrelevance" else {row["id"]: row for row in rows("data/possible_answer")}
    items = []
    for row in rows("data"):
        calls = answers[row["id"]]["ground_truth"] if answers else []
        expected = [(_tool_name(name), values) for call in calls for name, values in call.items()]
        items.append(Item(row["id"], category, row["question"][0], list(map(_tool, row["function"])), expected))
    return items


def _tool_name(name: str) -> str:
    """OpenAI's API allows no dots."""
    return re.sub(r"[^\w-]", "_", name)


def _tool(function: Json) -> Json:
    described = {"name": _tool_name(function["name"]), "description": function["description"]}
    return {"type": "function", "function": described | {"parameters": _json_schema(function["parameters"])}}


def _json_schema(schema: Json) -> Json:
    """The data names Python's types."""
    converted = dict(schema)
    if "type" in schema:
        converted["type"] = _JSON_TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        converted["properties"] = {name: _json_schema(each) for name, each in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    return converted
