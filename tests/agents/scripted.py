"""A text-only vLLM that plays the model's part in an agent's job, step by step, behind an ideal prefix cache."""

import contextlib
import json
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm, PrefixCache
from tests.support.serving import serving

MODEL = "org/coder"
SUMMARY = "SUMMARY-OF-THE-WORK: some files were read."
TEMPLATE = (Path(__file__).parent / "first_system_only.jinja").read_text()


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@dataclass
class Asked:
    kind: str  # a step of the job, a summary, or an aside such as a title
    prompt: str
    tokens: int
    cached: int

    @property
    def cache_share(self):
        return self.cached / self.tokens


class ScriptedVllm(FakeVllm):
    def __init__(self, folder, context_length):
        super().__init__(folder, MODEL, context_length)
        self.steps = deque()  # what the model writes next, after a thought
        self.asked = []
        self.tokens_per_chunk = 16
        self.cache = PrefixCache()
        self._own_cache = PrefixCache()
        self.handlers["/tokenize"] = self._tokenize

    def of_kind(self, kind):
        return [asked for asked in self.asked if asked.kind == kind]

    async def complete(self, request, body):
        prompt = vocabulary.decode(body["prompt"])
        kind = _kind(prompt)
        self.asked.append(Asked(kind, prompt, len(body["prompt"]), self._own_cache.visit(body["prompt"])))
        if kind == "step":
            output = self.steps.popleft() if self.steps else "There is nothing more to do."
        else:
            output = f"<summary>{SUMMARY}</summary>" if kind == "summary" else "A job"
        if not prompt.endswith("</think>\n\n"):
            output = f"<think>\nTHOUGHT-{len(self.of_kind('step'))}\n</think>\n\n{output}"
        self.script = f"{output}<|im_end|>"
        return await super().complete(request, body)

    async def _tokenize(self, request, body):
        if "prompt" in body:
            return web.json_response({"tokens": vocabulary.encode(body["prompt"])})
        if "image_url" in json.dumps(body):
            return web.json_response({"error": {"message": f"{MODEL} is not a multimodal model"}}, status=400)
        return web.Response(status=404)


def _kind(prompt):
    last_message = prompt.split("<|im_start|>")[-2]
    if last_message.startswith("user") and "summary" in last_message.lower() and SUMMARY not in last_message[:2000]:
        return "summary"
    return "step" if "<|im_start|>tool definition" in prompt else "aside"


@contextlib.asynccontextmanager
async def scripted_gateway(folder, context_length, **settings):
    vllm = ScriptedVllm(folder, context_length)
    await vllm.start()
    try:
        async with serving(vllm.url, profile="qwen3", **settings) as gateway:
            yield vllm, gateway
    finally:
        await vllm.stop()
