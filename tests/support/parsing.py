"""Running the parser on a model's output, in pieces of any size."""

import functools
import json

import jiter

from gateway.core.events import PartDelta, PartEnd, PartStart, Spoilt
from gateway.core.turn import Tool
from gateway.parsing.detokenize import Detokenizer
from gateway.parsing.machine import Machine, start_after
from gateway.parsing.whole import before_stop
from gateway.parsing.writer import PartWriter
from gateway.prompt.tool_text import write_calls
from tests.support import vocabulary
from tests.support.models import answer_of, library, model_for

PROFILES = library().profiles
CALLING = [name for name, profile in PROFILES.items() if profile.calls]
THINKING = [name for name, profile in PROFILES.items() if profile.thinking]

# The tools that profiles' examples may call.
_FORECAST = {
    "city": {"type": "string", "description": "Where."},
    "days": {"type": "integer", "description": "How long."},
    "hourly": {"type": "boolean", "description": "How fine."},
    "fields": {"type": "array", "items": {"type": "string"}, "description": "What."},
}
TOOLS = {
    "forecast": Tool("forecast", "Tell the weather.", {"type": "object", "properties": _FORECAST, "required": []}),
    "clock": Tool("clock", "Tell the time.", {"type": "object", "properties": {}}),
}
REQUEST_TOOLS = [
    {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
    for t in TOOLS.values()
]


@functools.cache
def model_of(profile):
    """A model with this profile, and a template that plays no part."""
    return model_for("{{ messages[0].content }}", profile=profile)


def pieces_of(model, output):
    """What the parser is fed for each token, up to the first stop token."""
    detokenizer, pieces = Detokenizer(model.vocabulary.pieces), []
    for token in vocabulary.encode(before_stop(output, model.stop_texts)):
        if token in model.vocabulary.stop_ids:
            break
        pieces.append(detokenizer.step(token))
    return pieces


def parse_pieces(model, pieces, *, prompt="", cut=False, tools=TOOLS, stops=()):
    writer = PartWriter(0, model.syntax.markers.spell, stops)
    machine = Machine(model.syntax, start_after(model.syntax, model.renderer.tail(prompt)), writer, tools)
    for piece in pieces:
        machine.feed(piece)
    machine.finish(cut)
    writer.finish()
    _check_order(writer.events)
    _check_arguments(writer.events)
    return answer_of(writer.events)


def parse(model, output, **options):
    return parse_pieces(model, pieces_of(model, output), **options)


def turn_of(answer):
    """Reasoning, content and calls. Broken arguments stay text."""
    calls = [(call.name, json.loads(call.text) if call.complete else call.text) for call in answer.calls]
    return answer.reasoning, answer.content, calls


def parts_of(answer):
    return [(part.kind, part.name, part.text, part.complete) for part in answer.parts]


def calls_text(profile, *calls):
    """Pairs of name and arguments, as the family writes them."""
    calls = [{"id": "abcdefghi", "function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    return write_calls(calls, PROFILES[profile].calls)


def _check_order(events):
    open_kind = None
    for event in events:
        if isinstance(event, Spoilt):
            assert open_kind == "call", events
            continue
        assert open_kind == (None if isinstance(event, PartStart) else event.kind), events
        open_kind = None if isinstance(event, PartEnd) else event.kind
        if isinstance(event, PartDelta):
            assert event.text.encode(), events  # neither empty, nor with a stand-in left in it
    assert open_kind is None, events


def _check_arguments(events):
    """What Anthropic's SDKs need of a stream, and that only a sound call ever parses."""
    text, is_spoilt = "", False
    for event in events:
        if isinstance(event, PartStart):
            text, is_spoilt = "", False
        elif isinstance(event, Spoilt):
            is_spoilt = True
            assert [*json.loads(text + event.bridge + '"@": 0}')] == [*dict.fromkeys([*event.keys, "@"])], text
        elif event.kind == "call" and isinstance(event, PartDelta):
            assert not _parses(text), text
            text += event.text
            if not is_spoilt:
                jiter.from_json(text.encode(), partial_mode=True)
        elif event.kind == "call":
            assert _parses(text) == event.complete != is_spoilt, text


def _parses(text):
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def one_of_each(names, aspect):
    """Many profiles share a syntax, and a test of that would only repeat itself."""
    return sorted({repr(aspect(PROFILES[name])): name for name in names}.values())
