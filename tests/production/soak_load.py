"""The soak's clients. Each answer must be its own request's text."""

import asyncio
import collections
import json
import random

from tests.support import vocabulary

KEY = {"authorization": "Bearer soak"}
PATHS = {"chat": "chat/completions", "completions": "completions", "messages": "messages", "responses": "responses"}
REFUSALS = {"bad JSON": 400, "wrong key": 401, "unknown model": 404}
PROMPT_END = "<|im_end|>\n<|im_start|>assistant"


def body_for(api, text, stream):
    asked = {"model": "m", "stream": stream}
    # The fake finds its place in a script by the end of the prompt, so a chat's script begins with that.
    lead = "" if api == "completions" else f"{PROMPT_END}\n"
    asked["vllm_xargs"] = {"script": vocabulary.encode(f"{lead}{text}<|endoftext|>")}
    if api in ("completions", "responses"):
        return asked | ({"prompt": "Count.", "max_tokens": 99} if api == "completions" else {"input": "Count."})
    return asked | {"messages": [{"role": "user", "content": "Count."}], "max_tokens": 99}


def text_in(api, payload, stream):
    if api in ("chat", "completions"):
        parts = [choice.get("delta") or choice.get("message") or choice for choice in payload["choices"]]
        return "".join(part.get("content") or part.get("text") or "" for part in parts)
    if api == "messages":
        return payload.get("delta", {}).get("text", "") if stream else payload["content"][0]["text"]
    if stream:
        return payload["delta"] if payload["type"] == "response.output_text.delta" else ""
    return payload["output"][0]["content"][0]["text"]


def error_in(payload):
    error = payload if payload.get("type") == "error" else payload.get("response", payload).get("error")
    return error and error.get("error", error)["message"]


class Load:
    def __init__(self, url, session, requests):
        self.url, self.session, self.requests = url, session, requests
        self.begun = self.open_streams = self.most_streams = self.kills = 0
        self.weights = {"chat": 5, "completions": 2, "messages": 1, "responses": 1}
        self.goes_on = False  # past `requests`
        self.outcomes = collections.Counter()
        self.wrong = []

    async def client(self, seed, stream):
        rng = random.Random(seed)
        await asyncio.sleep(rng.random())
        while self.begun < self.requests or self.goes_on:
            self.begun += 1
            number, luck = self.begun, rng.random()
            try:
                if luck < 0.25 and not stream:
                    outcome = await self.refused(rng.choice(list(REFUSALS)))
                else:
                    api = rng.choices(list(self.weights), list(self.weights.values()))[0]
                    outcome = await self.ask(
                        api, f"No. {number} is {number * 7919 % 1000}.", stream, luck > 0.9 and rng
                    )
                self.outcomes[outcome] += 1
            except Exception as error:
                self.wrong.append(f"request {number}: {error!r}")

    async def refused(self, kind):
        data = "{" if kind == "bad JSON" else json.dumps(body_for("chat", "", False) | {"model": "other"})
        headers = {} if kind == "wrong key" else KEY
        async with self.session.post(f"{self.url}/v1/chat/completions", data=data, headers=headers) as response:
            assert (response.status, bool(error_in(await response.json()))) == (REFUSALS[kind], True), kind
        return "rightly refused"

    async def ask(self, api, text, stream, leaving):
        kills, got = self.kills, []
        try:
            async with asyncio.timeout(leaving.random() if leaving else None) as leave:
                error = await self.read(api, body_for(api, text, stream), got)
        except TimeoutError:
            assert leave.expired(), "no answer in time"
            assert text.startswith("".join(got)), got
            return "left by the client"
        assert text.startswith("".join(got)) if error else text == "".join(got), (text, got)
        if not error:
            return "answered rightly"
        assert api == "completions", f"not resumed: {error}"
        assert "vLLM" in error and self.kills > kills, f"an error with no kill to explain it: {error}"
        return "completions ended by a kill, with a clear error"

    async def read(self, api, body, got):
        async with self.session.post(f"{self.url}/v1/{PATHS[api]}", json=body, headers=KEY) as response:
            if response.content_type == "application/json":
                if not (error := error_in(payload := await response.json())):
                    got.append(text_in(api, payload, False))
                return error
            self.open_streams += 1
            self.most_streams, error = max(self.most_streams, self.open_streams), None
            try:
                async for line in response.content:
                    if line.startswith(b"data: {") and not (
                        error := error or error_in(payload := json.loads(line[6:]))
                    ):
                        got.append(text_in(api, payload, True))
            finally:
                self.open_streams -= 1
            return error

    async def reach(self, share):
        while self.begun < share * self.requests:
            await asyncio.sleep(0.05)
