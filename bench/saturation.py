"""Latency on a vLLM whose queue is never empty: real, with a script for a model."""

import asyncio
import statistics
import time
from typing import Any

import orjson

from bench.load import Client, client_of
from bench.proxies import started
from bench.sections import Figures
from tests.support import vocabulary
from tests.support.real_vllm import STANDIN, standin_server
from tests.support.serving import HELLO, script

_SLOTS, _OTHER_CLIENTS, _SECONDS_A_STEP = 2, 8, 0.01
_TURNS_A_ROUND = 2
_PARSERS = ["--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
_TEMPLATE = vocabulary.shipped_template("chatml") + "{{ '<think></think>' if enable_thinking is false else '' }}"
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_THOUGHT, _ANSWER = "<think>\nThe capital is meant.\n</think>", '{"city": "Lisbon"}'
_CALL = f'<tool_call>\n{{"name": "visit", "arguments": {_ANSWER}}}\n</tool_call>'
# What the model writes, and the fields that ask for it.
_KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "text": (_ANSWER, {}),
    "schema": (_ANSWER, {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": _SCHEMA}}}),
    "forced call": (
        _CALL,
        {
            "tools": [{"type": "function", "function": {"name": "visit", "parameters": _SCHEMA}}],
            "tool_choice": "required",
        },
    ),
}


async def saturation(rounds: int) -> Figures:
    """Latency of a reasoning model's reply through the gateway and straight, while other clients keep vLLM full."""
    figures: Figures = {}
    for label, flags in [("with parsers", _PARSERS), ("no parsers", [])]:
        server = standin_server(
            "--max-num-seqs", _SLOTS, *flags, template=_TEMPLATE, env={"SCRIPTED_PACE": str(_SECONDS_A_STEP)}
        )
        with server as url, started("gateway", url, "--profile", "qwen3", model=STANDIN) as proxy:
            async with client_of(url) as straight, client_of(proxy.url) as gateway, asyncio.TaskGroup() as tasks:
                others = [tasks.create_task(_keep_asking(straight)) for _ in range(_OTHER_CLIENTS)]
                for kind, (output, fields) in _KINDS.items():
                    # With no parsers, vLLM alone cannot think under a grammar, so it writes the same with none.
                    ways = {gateway: fields, straight: fields if flags else {}}
                    ours, theirs = await _median_seconds(ways, output, rounds * _TURNS_A_ROUND)
                    figures[f"{kind}, {label}: seconds straight"] = theirs
                    figures[f"{kind}, {label}: gateway / straight"] = ours / theirs
                for task in others:
                    task.cancel()
    return figures


async def _keep_asking(client: Client) -> None:
    for n in range(10_000):
        # Of several lengths, so that the slots do not free up in step with what is measured.
        body = {"model": STANDIN, "prompt": "Go on.", "max_tokens": 18 + n % 5, "ignore_eos": True}
        await client.post(body, "/v1/completions")


async def _median_seconds(ways: dict[Client, dict[str, Any]], output: str, turns: int) -> list[float]:
    seconds: dict[Client, list[float]] = {client: [] for client in ways}
    body = {"model": STANDIN, "messages": HELLO, "max_tokens": 100} | script(f"{_THOUGHT}{output}<|im_end|>")
    body["stop_token_ids"] = vocabulary.encode("<|im_end|>")
    for turn in range(turns):
        for client in reversed(ways) if turn % 2 else ways:
            began = time.perf_counter()
            choice = orjson.loads(await client.post(body | ways[client]))["choices"][0]
            seconds[client].append(time.perf_counter() - began)
            message = str(choice["message"])
            assert choice["finish_reason"] != "length" and "capital" in message and "Lisbon" in message, choice
    return [statistics.median(samples) for samples in seconds.values()]
