"""A relay between the gateway and the stand-in. It lists the one model under several names, and records requests."""

import asyncio
import contextlib
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tests.support import vocabulary
from tests.support.real_vllm import STANDIN


@dataclass
class Completion:
    prompt: str
    max_tokens: int
    running: bool = True
    cut: bool = False  # set it to break the connection, as a vLLM that is killed does


class Relay:
    def __init__(self, context_lengths):
        self.url = ""
        self.upstream = ""  # until it is set, the relay answers like a vLLM that is not up
        self.completions = []
        self._context_lengths = context_lengths

    def asked(self, *texts):
        return [sent for sent in self.completions if all(text in sent.prompt for text in texts)]

    @contextlib.contextmanager
    def serving(self):
        """In a thread, as Playwright holds the main one."""
        loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._forward)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _forward(self, request):
        if not self.upstream:
            return web.Response(status=503)
        body = await request.json() | {"model": STANDIN} if request.method == "POST" else None
        async with aiohttp.request(request.method, self.upstream + request.path, json=body) as answer:
            if request.path == "/v1/completions":
                return await self._stream(request, body, answer)
            if request.path == "/v1/models":
                card = (await answer.json())["data"][0]
                cards = [card | {"id": name, "max_model_len": n} for name, n in self._context_lengths.items()]
                return web.json_response({"object": "list", "data": cards})
            return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)

    async def _stream(self, request, body, answer):
        completion = Completion(vocabulary.decode(body["prompt"]), body["max_tokens"])
        self.completions.append(completion)
        response = web.StreamResponse(status=answer.status, headers={"content-type": answer.content_type})
        try:
            await response.prepare(request)
            async for data in answer.content.iter_any():
                if completion.cut:
                    request.transport.abort()
                    break
                await response.write(data)
        finally:
            completion.running = False
        return response
