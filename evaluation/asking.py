"""Sends each item in each way, and in some suites the result of a right call."""

import asyncio
import json
import uuid
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence

import click
import openai

from evaluation.items import Item, Json
from evaluation.results import Key, Reply, Results
from evaluation.scoring import is_right
from evaluation.suites import Suite, Way

# The data has no results, and what is measured is only whether the model goes on to answer.
TOOL_RESULT = json.dumps({"status": "ok", "result": 42})
MAX_TOKENS = {"call": 256, "answer": 48, "reasoning": 1024}


class Asker:
    def __init__(
        self,
        clients: Mapping[str, openai.AsyncOpenAI],
        model: str,
        temperature: float,
        results: Results,
        logged: Callable[[str], Awaitable[Json]],
    ) -> None:
        """`logged` gives the gateway's log line for a request id."""
        self._clients = clients
        self._model = model
        self._temperature = temperature
        self._results = results
        self._logged = logged
        self._done = 0

    async def ask_all(self, suites: Sequence[Suite], samples: int, at_once: int) -> None:
        slots = asyncio.Semaphore(at_once)
        cases = [(suite, item) for suite in suites for item in suite.items]

        async def ask(suite: Suite, item: Item) -> None:
            async with slots:
                # One after the other, so that all but the first find the prompt in vLLM's cache.
                for sample in range(samples):
                    for way in suite.ways:
                        await self._converse(suite, item, way, sample)
            self._done += 1
            click.echo(f"{self._done} of {len(cases)}: {item.id}", err=True)

        async with asyncio.TaskGroup() as tasks:
            for suite, item in cases:
                tasks.create_task(ask(suite, item))

    async def _converse(self, suite: Suite, item: Item, way: Way, sample: int) -> None:
        first = await self._reply(Key(item.id, suite.thinking, way.name, 1, sample), way, item, item.messages)
        if suite.has_second_turn and first.calls and is_right(item, first.calls):
            calls = first.message["tool_calls"]
            results = [{"role": "tool", "tool_call_id": call["id"], "content": TOOL_RESULT} for call in calls]
            history = [*item.messages, first.message, *results]
            await self._reply(Key(item.id, suite.thinking, way.name, 2, sample), way, item, history)

    async def _reply(self, key: Key, way: Way, item: Item, messages: list[Json]) -> Reply:
        if key not in self._results.replies:
            self._results.add(key, await self._send(key, way, item, messages))
        return self._results.replies[key]

    async def _send(self, key: Key, way: Way, item: Item, messages: list[Json]) -> Reply:
        request_id = uuid.uuid4().hex
        extras = {"return_token_ids": True, "chat_template_kwargs": {"enable_thinking": key.thinking}} | way.fields
        try:
            completion = await self._clients[way.server].chat.completions.create(
                **self._request(key, item),
                messages=messages,
                extra_body=extras,
                extra_headers={"x-request-id": request_id},
            )
        except openai.APIStatusError as refusal:
            if refusal.status_code != 400 and refusal.code != "schema_violation":
                raise
            answered = None
            error = refusal.message
        else:
            answered, error = completion.to_dict(exclude_none=True), ""
        line = await self._logged(request_id) if way.server == "gateway" else {}
        discarded = line.get("discarded_tokens", 0)
        if not answered:
            return Reply({}, "error", [], [], error, discarded)
        choice = answered["choices"][0]
        ids = answered.get("prompt_token_ids", []), choice.get("token_ids", [])
        return Reply(choice["message"], choice["finish_reason"], *ids, discarded_tokens=discarded)

    def _request(self, key: Key, item: Item) -> Json:
        limit = MAX_TOKENS["call" if key.turn == 1 else "answer"] + key.thinking * MAX_TOKENS["reasoning"]
        request: Json = {"model": self._model, "max_tokens": limit, "temperature": self._temperature}
        if self._temperature:
            # The same in each way, so that they differ only where the gateway steps in.
            request["seed"] = zlib.crc32(f"{item.id} {key.sample}".encode())
        if not item.as_answer:
            return request | {"tools": item.tools}
        answer = {"name": "request", "schema": item.tools[0]["function"]["parameters"]}
        return request | {"response_format": {"type": "json_schema", "json_schema": answer}}
