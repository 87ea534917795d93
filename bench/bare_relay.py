"""The least that a FastAPI gateway can do. It decodes and encodes each request and event, and no more.

usage: python -m bench.bare_relay UPSTREAM PORT
"""

import functools
import sys
from collections.abc import AsyncIterator

import aiohttp
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

PATH = "/v1/chat/completions"
app = FastAPI()


@functools.cache
def session() -> aiohttp.ClientSession:
    headers = {"content-type": "application/json"}
    return aiohttp.ClientSession(sys.argv[1], connector=aiohttp.TCPConnector(limit=0), headers=headers)


def recoded(data: bytes) -> bytes:
    return data if data == b"[DONE]" else orjson.dumps(orjson.loads(data))


async def relay(request: bytes) -> AsyncIterator[bytes]:
    async with session().post(PATH, data=request) as response:
        unfinished = b""
        async for received in response.content.iter_any():
            events = (unfinished + received).split(b"\n\n")
            unfinished = events.pop()
            yield b"".join([b"data: %b\n\n" % recoded(event.removeprefix(b"data: ")) for event in events])


@app.post(PATH)
async def chat(request: Request) -> Response:
    fields = orjson.loads(await request.body())
    if fields.get("stream"):
        return StreamingResponse(relay(orjson.dumps(fields)), media_type="text/event-stream")
    async with session().post(PATH, data=orjson.dumps(fields)) as response:
        return Response(recoded(await response.read()), media_type="application/json")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning", backlog=2048)
