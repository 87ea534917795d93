"""A chat reply in one shape, streamed or not."""

from gateway.vllm.direct import Observed
from tests.support.serving import events_of

THINK = {"chat_template_kwargs": {"force_reasoning": True}}
END = "<|im_end|><|endofturn|>"
TOOLS = [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]


async def ask(gateway, output=None, *, stream=False, **fields):
    """The reply, and its usage."""
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = await gateway.chat(output, return_token_ids=True, **options, **fields)
    assert response.status_code == 200, response.text
    answers, reply = events_of(response) if stream else [response.json()], Observed()
    for answer in answers:
        reply.add(answer)
    return reply, answers[-1]["usage"]
