"""Which items are asked, and in which ways."""

from dataclasses import dataclass
from pathlib import Path

from evaluation.items import Item, Json, as_answer, hard_items, live_sample, sample


@dataclass(frozen=True)
class Way:
    name: str
    title: str
    server: str
    fields: Json  # of the request


VLLM = Way("vllm", "vLLM alone", "vllm", {})
GATEWAY = Way("gateway", "The gateway", "gateway", {})
STRICT = Way("strict", "With `strict_tools`", "gateway", {"strict_tools": True})
SHOWN = Way("shown", "With `show_schema`", "gateway", {"show_schema": True})
NAMES = ("live", "hard", "json", "classic", "thinking")


@dataclass(frozen=True)
class Suite:
    title: str
    items: list[Item]
    ways: tuple[Way, ...]  # the others are compared with the first
    thinking: bool = False
    has_second_turn: bool = False


def suite_named(name: str, wheel: Path, count: int, seed: int, longest: int) -> Suite:
    match name:
        case "live":
            return Suite("BFCL, live", live_sample(wheel, count, seed, longest), (VLLM, GATEWAY, STRICT))
        case "hard":
            return Suite("Harder schemas", hard_items()[:count], (VLLM, GATEWAY, STRICT))
        case "json":
            # vLLM refuses that keyword in an answer's schema.
            items = [as_answer(item) for item in hard_items() if "uniqueItems" not in str(item.tools)]
            return Suite("JSON answers", items[:count], (GATEWAY, SHOWN))
    thinking = name == "thinking"
    title = f"BFCL, reasoning {'on' if thinking else 'off'}"
    return Suite(title, sample(wheel, count, seed), (VLLM, GATEWAY), thinking, has_second_turn=True)
