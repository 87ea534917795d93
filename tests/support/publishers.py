"""The publishers' chat templates, which the project does not ship. PUBLISHER_TEMPLATES names a folder of them."""

import functools
import os
from fnmatch import fnmatch
from pathlib import Path

import pytest

from tests.support.models import library, model_for

_FOLDER = os.environ.get("PUBLISHER_TEMPLATES")
TEMPLATES = {path.stem.partition("--")[2]: path.read_text() for path in sorted(Path(_FOLDER or ".").glob("*--*.jinja"))}
BOS, EOS = "<s>", "</s>"

needed = pytest.mark.skipif(not _FOLDER, reason="PUBLISHER_TEMPLATES is not set")


def names(*globs, where=lambda profile: True):
    """The names of the distinct templates that fit a glob, and whose profile passes a test."""
    distinct = {source: name for name, source in TEMPLATES.items() if any(fnmatch(name, g) for g in globs or "*")}
    return [name for source, name in distinct.items() if where(_profile(source))]


@functools.cache
def _profile(source):
    return library().select(None, source, []).profile


def model(name):
    if name not in TEMPLATES:
        pytest.skip(f"PUBLISHER_TEMPLATES has no template of {name}")
    return model_for(TEMPLATES[name], bos=BOS, eos=EOS)


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def assistant(content, *calls, **fields):
    """Each call is an id, a name and the arguments' text."""
    calls = [{"id": id_, "type": "function", "function": {"name": n, "arguments": a}} for id_, n, a in calls]
    return {"role": "assistant", "content": content, **fields} | ({"tool_calls": calls} if calls else {})


def result(call_id, content, **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **fields}
