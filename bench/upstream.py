"""A fake vLLM that writes one token per event at a set pace, for as little CPU as can be.

usage: python -m bench.upstream PORT ROOT
A request's `vllm_xargs.shape` is "text", "reasoning" or "call", and `vllm_xargs.pace` the seconds between tokens.
"""

import asyncio
import functools
import random
import sys

import orjson
import uvloop
from aiohttp import web

from tests.support import vocabulary

MODEL = "bench"
_WORDS = "river stone light market winter garden signal copper engine window forest letter bridge answer morning of the"
_OPENINGS = {
    "text": "\n",
    "reasoning": "/think\n",
    "call": ' -> tool/function_call\n[{"name": "write", "arguments": {"text": "',
}


@functools.cache
def tokens(shape: str, count: int) -> list[tuple[int, str]]:
    """Words in an order that never repeats, so that the loop guard has work and finds nothing."""
    words = [(vocabulary.encode(f" {word}")[0], f" {word}") for word in _WORDS.split()]
    opening = [(n, vocabulary.decode([n])) for n in vocabulary.encode(_OPENINGS.get(shape, ""))]
    return (opening + random.Random(0).choices(words, k=count))[:count]


def _choice(
    chat: bool, key: str, written: list[tuple[int, str]], finish: str | None, with_ids: bool
) -> dict[str, object]:
    text = "".join(piece for _, piece in written)
    payload = {key: {"role": "assistant", "content": text}} if chat else {"text": text}
    ids = [n for n, _ in written] if with_ids else None
    return {"index": 0, **payload, "logprobs": None, "finish_reason": finish, "stop_reason": None, "token_ids": ids}


async def generate(request: web.Request) -> web.StreamResponse:
    body = orjson.loads(await request.read())
    chat, with_ids, options = "messages" in body, bool(body.get("return_token_ids")), body.get("vllm_xargs") or {}
    written = tokens(options.get("shape", ""), body.get("max_tokens") or body["max_completion_tokens"])
    head = {"id": "cmpl-1", "created": 1, "model": MODEL, "object": "chat.completion" if chat else "text_completion"}
    usage = {"prompt_tokens": 200, "completion_tokens": len(written), "total_tokens": 200 + len(written)}
    if not body.get("stream"):
        whole = head | {"choices": [_choice(chat, "message", written, "length", with_ids)], "usage": usage}
        return web.Response(body=orjson.dumps(whole), content_type="application/json")

    head["object"] = "chat.completion.chunk" if chat else "text_completion"
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    # As in vLLM, the first token always comes alone.
    ends = [*range(1, len(written), body.get("stream_interval") or 1), len(written)]
    for start, end in zip([0, *ends], ends, strict=False):
        choice = _choice(chat, "delta", written[start:end], "length" if end == len(written) else None, with_ids)
        if with_ids and not start:
            choice["prompt_token_ids"] = body.get("prompt")
        if pace := options.get("pace"):
            await asyncio.sleep(pace * (end - start))
        await response.write(b"data: %b\n\n" % orjson.dumps(head | {"choices": [choice]}))
    if (body.get("stream_options") or {}).get("include_usage"):
        await response.write(b"data: %b\n\n" % orjson.dumps(head | {"choices": [], "usage": usage}))
    await response.write_eof(b"data: [DONE]\n\n")
    return response


def main(port: int, root: str) -> None:
    async def models(_: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": MODEL, "root": root, "max_model_len": 131_072}]})

    async def health(_: web.Request) -> web.Response:
        return web.Response()

    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post(f"/v1/{path}completions", generate) for path in ("", "chat/")])
    app.add_routes([web.get("/v1/models", models), web.get("/health", health)])
    tokens("", 1)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, backlog=2048, loop=loop, handler_cancellation=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
