"""A reply as the message that its client will send back. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway import exact_json
from gateway.apis.messages.decode import decode_messages
from gateway.apis.messages.encode import MessagesEncoder
from gateway.apis.messages.request import CountRequest
from gateway.apis.responses.decode import decode_responses
from gateway.apis.responses.encode import ResponsesEncoder
from gateway.apis.responses.output import new_response
from gateway.apis.turn_endpoint import Encoder
from gateway.core.errors import InvalidRequest
from gateway.core.events import Answer, Event
from gateway.core.record import Record
from gateway.core.turn import Json, Message, ToolCall
from gateway.planning.plan import Plan
from gateway.settings import Settings


def forms_of(answer: Answer, events: Sequence[Event], plan: Plan, record: Record, settings: Settings) -> list[Message]:
    """`events` are the answer's own."""
    calls = tuple(ToolCall(call.call_id, call.name, call.text) for call in answer.calls)
    forms = [Message("assistant", (answer.content,), answer.reasoning, calls)]
    forms += _through_its_api(events, plan, record, settings) if calls else ()
    texts = tuple(part.text for part in answer.parts if part.kind == "content")
    if len(texts) > 1:  # a client may move them together, as Claude Code does, or trim each
        forms += [replace(form, parts=parts) for form in forms for parts in (texts, tuple(map(str.strip, texts)))]
    return forms


def _through_its_api(events: Sequence[Event], plan: Plan, record: Record, settings: Settings) -> Iterator[Message]:
    """Messages and Responses have forms of their own for a spoilt call, and for a custom tool's."""
    try:
        if record.api == "messages":
            content = _whole(MessagesEncoder(True, plan, Record(record.api)), events)["content"]
            body = {"messages": [{"role": "assistant", "content": content}]}
            yield from decode_messages(body, settings, CountRequest).turn.messages[:1]
        elif record.api == "responses":
            output = _whole(ResponsesEncoder(new_response(), plan.tools, record.usage), events)["output"]
            yield from decode_responses({"input": output}, settings).turn.messages[:1]
    except InvalidRequest:
        return  # then no client can send it back like that


def _whole(encoder: Encoder, events: Sequence[Event]) -> Json:
    encoder.collect(events)
    body: Json = exact_json.loads(exact_json.dumps(encoder.whole()))
    return body
