"""An agent's tool loop in each API, through the real SDKs."""

import json

import anthropic
import openai

KEYS = ["ann: key-one", "bob: key-two"]
APIS = ["chat", "responses", "messages"]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "number", "default": 1}},
    "required": ["city"],
}
FUNCTION = {"name": "forecast", "description": "Get the weather in a city.", "parameters": PARAMETERS}


class Agent:
    """Sends each reply back as its SDK has it. `run_tool` answers each call."""

    def __init__(self, api, url, model="m", *, stream=False, run_tool=lambda arguments: "Rain, 7 degrees.", **fields):
        self.history = []
        self._step = getattr(self, f"_{api}")
        self._stream = stream
        self._run_tool = run_tool
        self._fields = {"model": model, "extra_body": fields}
        kind, base_url = (anthropic.AsyncAnthropic, url) if api == "messages" else (openai.AsyncOpenAI, f"{url}/v1")
        self._client = kind(base_url=base_url, api_key="key-one", max_retries=0)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._client.close()

    async def ask(self, question, most_turns=4):
        """How many turns it took."""
        self.history.append({"role": "user", "content": question})
        for turns in range(1, most_turns + 1):
            if not await self._step():
                return turns
        return most_turns

    async def _chat(self):
        fields = self._fields | {"messages": self.history, "tools": [{"type": "function", "function": FUNCTION}]}
        if self._stream:
            async with self._client.chat.completions.stream(**fields, max_tokens=100) as stream:
                completion = await stream.get_final_completion()
        else:
            completion = await self._client.chat.completions.create(**fields, max_tokens=100)
        message = completion.choices[0].message
        self.history.append(message.to_dict())
        for call in message.tool_calls or ():
            result = self._run_tool(call.function.arguments)
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return bool(message.tool_calls)

    async def _responses(self):
        fields = self._fields | {"input": self.history, "tools": [{"type": "function", **FUNCTION}], "store": False}
        response = await self._client.responses.create(**fields, max_output_tokens=100, stream=self._stream)
        if self._stream:
            response = [event async for event in response][-1].response
        calls = [item for item in response.output if item.type == "function_call"]
        self.history += [item.to_dict() for item in response.output]
        for call in calls:
            result = self._run_tool(call.arguments)
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return bool(calls)

    async def _messages(self):
        tool = {"name": FUNCTION["name"], "description": FUNCTION["description"], "input_schema": PARAMETERS}
        fields = self._fields | {"messages": self.history, "tools": [tool], "max_tokens": 100}
        if self._stream:
            async with self._client.messages.stream(**fields) as stream:
                message = await stream.get_final_message()
        else:
            message = await self._client.messages.create(**fields)
        self.history.append({"role": "assistant", "content": [block.to_dict() for block in message.content]})
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": self._run_tool(json.dumps(block.input))}
            for block in message.content
            if block.type == "tool_use"
        ]
        self.history += [{"role": "user", "content": results}] if results else []
        return bool(results)


async def branches_of(gateway, rollout="r", **query):
    """Once they are known to be well formed."""
    response = await gateway.http.get(f"/rollouts/{rollout}", params=query)
    assert response.status_code == 200, response.text
    body = response.json()
    assert (body["version"], body["id"]) == (1, rollout)
    for branch in body["branches"]:
        assert len(branch["token_ids"]) == len(branch["loss_mask"]) == len(branch["logprobs"])
        assert branch["turns"][-1]["end"] == len(branch["token_ids"])
        if (other := branch["shares_with"]) is not None:
            for name in ("token_ids", "loss_mask", "logprobs"):
                assert (
                    branch[name][: branch["shared_tokens"]] == body["branches"][other][name][: branch["shared_tokens"]]
                )
    return body["branches"]


def sampled_in(branch):
    return [token for token, is_sampled in zip(branch["token_ids"], branch["loss_mask"], strict=True) if is_sampled]
