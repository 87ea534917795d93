"""What is asked: seeded samples of the Berkeley Function Calling Leaderboard (BFCL), and a set of harder schemas."""

import json
import random
import re
import zipfile
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

Json = dict[str, Any]

CATEGORIES = {"simple": "simple_python", "multiple": "multiple", "parallel": "parallel", "irrelevance": "irrelevance"}
LIVE_CATEGORIES = ("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple")
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


@dataclass(frozen=True)
class Item:
    id: str
    category: str
    messages: list[Json]
    tools: list[Json]
    # For each right call, its name and the accepted values of each parameter. "" accepts leaving it out.
    expected: list[tuple[str, Json]]
    as_answer: bool = False  # the one tool is not offered, and its arguments are asked for as a JSON answer


def sample(wheel: Path, count: int, seed: int) -> list[Item]:
    """The categories take turns, so a smaller sample is the start of a larger one."""
    with zipfile.ZipFile(wheel) as archive:
        categories = [_read_category(archive, category) for category in CATEGORIES]
    for items in categories:
        random.Random(seed).shuffle(items)
    return list(chain.from_iterable(zip(*categories, strict=False)))[:count]


def live_sample(wheel: Path, count: int, seed: int, longest: int) -> list[Item]:
    """Of the items that users contributed, and that need a call. `longest` counts characters, with the tools."""
    with zipfile.ZipFile(wheel) as archive:
        items = [item for category in LIVE_CATEGORIES for item in _read_category(archive, category)]
    items = [item for item in items if len(json.dumps([item.messages, item.tools])) <= longest]
    random.Random(seed).shuffle(items)
    return items[:count]


def hard_items() -> list[Item]:
    items = []
    for function in yaml.safe_load(Path(__file__).with_name("hard.yaml").read_text(encoding="utf-8")):
        requests, name = function.pop("requests"), function["name"]
        tools = [{"type": "function", "function": function}]
        for n, (request, arguments) in enumerate(requests.items()):
            accepted = _accepting(arguments)
            for key, schema in function["parameters"]["properties"].items():
                if "default" in schema and schema["default"] == arguments[key]:
                    accepted[key].append("")
            items.append(Item(f"{name}_{n}", "hard", [{"role": "user", "content": request}], tools, [(name, accepted)]))
    return items


def as_answer(item: Item) -> Item:
    request = f"Write this request as JSON: {item.messages[0]['content']}"
    return replace(item, id=f"{item.id}_json", messages=[{"role": "user", "content": request}], as_answer=True)


def _accepting(value: Any) -> Any:
    """In the leaderboard's terms, where each key has a list of accepted values."""
    if isinstance(value, dict):
        return {key: [_accepting(member)] for key, member in value.items()}
    return list(map(_accepting, value)) if isinstance(value, list) else value


def _read_category(archive: zipfile.ZipFile, category: str) -> list[Item]:
    def rows(folder: str) -> list[Json]:
        lines = archive.read(f"bfcl_eval/{folder}/BFCL_v4_{CATEGORIES.get(category, category)}.json").splitlines()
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
