"""For tests of what a template writes, and of how much work that is."""

import contextlib
import sys

import jinja2

from gateway.core.errors import InvalidRequest
from tests.support.publishers import assistant, result, user

TOOLS = [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": {"type": "object"}}}]


def outcome(render, variables):
    with contextlib.suppress(jinja2.TemplateError, InvalidRequest):
        return render(variables)


def steps(action):
    """The lines of a template's code that it runs, which unlike its time are the same at every run."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename == "<template>" else None)
    try:
        action()
    finally:
        sys.settrace(None)
    return count


def history(rounds, with_answers):
    messages = [user("Go.")]
    for n in range(rounds):
        messages += [assistant("", (f"call{n:05}", "f", '{"a": 1}'), reasoning="Hm."), result(f"call{n:05}", "Done.")]
        if with_answers:
            messages += [assistant("So.", reasoning="Ah."), user("On.")]
    return messages
