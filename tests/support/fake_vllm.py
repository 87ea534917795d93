"""A fake vLLM on a real loopback socket, for faults and for speed. It writes `vllm_xargs.script`, like the stand-in."""

import asyncio
import json
from dataclasses import dataclass

from aiohttp import web

from tests.support import vocabulary
from tests.support.processes import free_port
from tests.support.scripting import next_token


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


def event(payload):
    return b"data: %b\n\n" % json.dumps(payload, ensure_ascii=False).encode()


def chunk(ids, finish_reason=None, **fields):
    choice = {"index": 0, "text": vocabulary.decode(ids), "token_ids": ids, "finish_reason": finish_reason}
    return {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": "m", "choices": [choice | fields]}


def logprob_of(token_id):
    return -(token_id + 1) / 2**16


def _logprobs(ids):
    top = [{f"token_id:{token_id}": logprob_of(token_id)} for token_id in ids]
    return {"token_logprobs": [*map(logprob_of, ids)], "top_logprobs": top}


async def open_stream(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    return response


class PrefixCache:
    """Unbounded, and in blocks as vLLM's is."""

    BLOCK = 16

    def __init__(self):
        self._blocks = set()

    def visit(self, prompt):
        """How many of the prompt's tokens it had. Now it has them all."""
        found, chain = 0, None
        for end in range(self.BLOCK, len(prompt) + 1, self.BLOCK):
            chain = hash((chain, *prompt[end - self.BLOCK : end]))
            if chain in self._blocks:
                found = end
            self._blocks.add(chain)
        return found


class FakeVllm:
    """Set `handlers[path]` to an `async (request, body) -> response` to misbehave."""

    def __init__(self, root, name="m", context_length=8192):
        self.cards = [{"id": name, "root": str(root), "parent": None, "max_model_len": context_length}]
        self.handlers = {"/v1/completions": self.complete}
        self.received = []  # POSTs, but for /tokenize and /detokenize
        self.script = "Hi.<|endoftext|>"  # for requests that bring none
        self.tokens_per_chunk = 1
        self.seconds_per_chunk = 0
        self.cache = None  # a PrefixCache makes it report cached tokens
        self.weight_version = None
        self.running = 0
        self.host, self.port = "127.0.0.1", 0
        self._runner = None

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    async def start(self):
        """After `stop`, it comes back on the same port."""
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._dispatch)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        self.port = self.port or free_port()
        await web.TCPSite(self._runner, self.host, self.port, backlog=2048).start()

    async def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def _dispatch(self, request):
        body = await request.json() if request.method == "POST" else None
        generates = body is not None and request.path not in ("/tokenize", "/detokenize")
        if generates:
            self.received.append(Received(request.path, {k.lower(): v for k, v in request.headers.items()}, body))
        self.running += generates
        try:
            if handler := self.handlers.get(request.path):
                return await handler(request, body)
        finally:
            self.running -= generates
        if request.path == "/v1/models":
            return web.json_response({"object": "list", "data": self.cards})
        if request.path == "/tokenize" and "prompt" in body:
            return web.json_response({"tokens": vocabulary.encode(body["prompt"])})
        return web.Response(status=200 if request.path == "/health" else 404)

    async def complete(self, request, body):
        prompt = vocabulary.encode(body["prompt"]) if isinstance(body["prompt"], str) else body["prompt"]
        ids, reason = self.generate(prompt, body)
        stop = {"stop_reason": ids[-1] or None} if reason == "stop" else {}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids), "total_tokens": len(prompt) + len(ids)}
        if self.cache is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": self.cache.visit(prompt)}
        if not body.get("stream"):
            text = vocabulary.decode(ids[:-1] if stop else ids)
            return web.json_response(chunk(ids, reason, text=text, **stop) | {"usage": usage})
        response = await open_stream(request)
        for start in range(0, len(ids), self.tokens_per_chunk):
            some = ids[start : start + self.tokens_per_chunk]
            fields = {} if body.get("logprobs") is None else {"logprobs": _logprobs(some)}
            if start + len(some) == len(ids):
                fields |= {"finish_reason": reason, "text": vocabulary.decode(some[:-1] if stop else some), **stop}
                if body.get("return_weight_versions") and self.weight_version:
                    fields["weight_versions"] = [{"version": self.weight_version, "start": 0, "end": len(ids)}]
            await response.write(event(chunk(some, **fields)))
            await asyncio.sleep(self.seconds_per_chunk)
        if (body.get("stream_options") or {}).get("include_usage"):
            await response.write(event(chunk([]) | {"choices": [], "usage": usage}))
        await response.write(b"data: [DONE]\n\n")
        return response

    def generate(self, prompt, body):
        script = (body.get("vllm_xargs") or {}).get("script") or vocabulary.encode(self.script)
        stops = {*(body.get("stop_token_ids") or ()), *(() if body.get("ignore_eos") else [0])}
        ids = []
        while len(ids) < (body.get("max_tokens") or 16):
            ids.append(next_token(script, prompt, len(ids)))
            if ids[-1] in stops:
                return ids, "stop"
        return ids, "length"
