"""The length of a prompt, without generating."""

import orjson

from gateway.core.record import Record
from gateway.pipeline.plan import TOKEN_ROUTE, Plan
from gateway.pipeline.service import Pipeline
from gateway.upstream import errors

_PROMPT_FIELDS = (
    "model",
    "messages",
    "tools",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
)


async def count_prompt_tokens(pipeline: Pipeline, plan: Plan, record: Record) -> int:
    if plan.path == TOKEN_ROUTE:
        return len(plan.prompt.token_ids)
    body = {key: plan.body[key] for key in _PROMPT_FIELDS if key in plan.body}
    answer = await pipeline.pool.post(plan.target.served_name, "/tokenize", body, record)
    try:
        return len(orjson.loads(answer)["tokens"])
    except (ValueError, KeyError, TypeError):
        raise errors.broken("sent a token count that cannot be read") from None
