"""Sends each item both ways, and after a right call its result."""

import asyncio
import json
from collections.abc import Mapping, Sequence

import click
import openai

from evaluation.items import Item, Json
from evaluation.results import WAYS, Key, Reply, Results
from evaluation.scoring import is_right

# The data has no results, and what is measured is only whether the model goes on to answer.
TOOL_RESULT = json.dumps({"status": "ok", "result": 42})
MAX_TOKENS = {"call": 256, "answer": 48, "reasoning": 1024}


class Asker:
    def __init__(self, clients: Mapping[str, openai.AsyncOpenAI], model: str, results: Results) -> None:
        self._clients = clients
        self._model = model
        self._results = results
        self._done = 0

    async def ask_all(self, cases: Sequence[tuple[Item, bool]], at_once: int) -> None:
        """Each case is an item, and whether the model is to think."""
        slots = asyncio.Semaphore(at_once)

        async def ask_both_ways(item: Item, thinking: bool) -> None:
            async with slots:
                # Side by side: in the same batches, vLLM's rounding is most alike for both.
                await asyncio.gather(*(self._converse(item, thinking, way) for way in WAYS))
            self._done += 1
            click.echo(f"{self._done} of {len(cases)}: {item.id}", err=True)

        async with asyncio.TaskGroup() as tasks:
            for item, thinking in cases:
                tasks.create_task(ask_both_ways(item, thinking))

    async def _converse(self, item: Item, thinking: bool, way: str) -> None:
        first = await self._reply(Key(item.id, thinking, way, 1), item, item.messages)
        if first.calls and is_right(item, first.calls):
            calls = first.message["tool_calls"]
            results = [{"role": "tool", "tool_call_id": call["id"], "content": TOOL_RESULT} for call in calls]
            await self._reply(Key(item.id, thinking, way, 2), item, [*item.messages, first.message, *results])

    async def _reply(self, key: Key, item: Item, messages: list[Json]) -> Reply:
        if key not in self._results.replies:
            self._results.add(key, await self._send(key, item, messages))
        return self._results.replies[key]

    async def _send(self, key: Key, item: Item, messages: list[Json]) -> Reply:
        limit = MAX_TOKENS["call" if key.turn == 1 else "answer"]
        if key.thinking:
            limit += MAX_TOKENS["reasoning"]
        request: Json = {"model": self._model, "messages": messages, "tools": item.tools, "max_tokens": limit}
        extras = {"return_token_ids": True, "chat_template_kwargs": {"enable_thinking": key.thinking}}
        try:
            completion = await self._clients[key.way].chat.completions.create(
                **request, temperature=0, extra_body=extras
            )
        except openai.BadRequestError as refusal:
            return Reply({}, "error", [], [], refusal.message)
        body: Json = completion.to_dict(exclude_none=True)
        choice = body["choices"][0]
        return Reply(
            choice["message"], choice["finish_reason"], body.get("prompt_token_ids", []), choice.get("token_ids", [])
        )
