"""Switching thinking in the words of other servers: hosted APIs, routers and Ollama."""

from typing import Any, get_args

from gateway.core.turn import Effort, Json, Reasoning

_SWITCHES = ("enable_thinking", "think", "thinking", "reasoning", "reasoning.enabled")
_EFFORTS = ("think", "reasoning.effort")
_BUDGETS = ("thinking_budget", "thinking.budget_tokens", "reasoning.max_tokens")
_TYPES = {"enabled": True, "adaptive": True, "disabled": False}


def take_thinking_fields(fields: Json) -> Reasoning:
    """What these fields ask for. Those that are understood are taken out."""
    for name in ("thinking", "reasoning"):
        if isinstance(fields.get(name), dict):
            fields |= {f"{name}.{key}": value for key, value in fields.pop(name).items() if value is not None}
    asked: dict[str, Any] = {}
    for name, value in list(fields.items()):
        if name in _SWITCHES and isinstance(value, bool):
            asked["enabled"] = fields.pop(name)
        elif name == "thinking.type" and isinstance(value, str) and value in _TYPES:
            asked["enabled"] = _TYPES[fields.pop(name)]
        elif name in _EFFORTS and value in get_args(Effort):
            asked["effort"] = fields.pop(name)
        elif name in _BUDGETS and type(value) is int and 0 <= value < 2**31:
            asked["budget"] = fields.pop(name)
    return Reasoning(**asked)
