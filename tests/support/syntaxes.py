"""One made-up family for each way to write calls."""

import functools
import tempfile
from pathlib import Path

import yaml

from gateway.checkpoint.files import Checkpoint
from gateway.models.model import LoadedModel
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings
from tests.support import vocabulary

_INVOKE = ['<tool_call><invoke name="{name}">{arguments}</invoke></tool_call>']
_TYPED = {"forms": _INVOKE, "arguments": "tags", "parameter": '<arg key="{key}" type="{type}">{value}</arg>'}
_NESTED = {"forms": _INVOKE, "arguments": "nested_tags", "parameter": "<{key}>{value}</{key}>"}
_PYTHON = {"forms": ["{name}{arguments}"], "arguments": "python", "separator": ", "}
CALLS = {
    "typed": _TYPED,
    "flagged": _TYPED | {"type_names": {"string": "true", "other": "false"}},
    "wrapped": _TYPED | {"parameter": '<arg key="{key}">{value}</arg>', "value_wrapper": "<![CDATA[{value}]]>"},
    "nested": _NESTED,
    "prefixed": _NESTED | {"parameter": "<|stop|><{key}>{value}<|stop|></{key}>"},
    "flat": _NESTED | {"item": ""},
    "python": _PYTHON | {"begin": "<tool_call>[", "end": "]</tool_call>"},
    "unmarked": _PYTHON | {"begin": "[", "end": "]"},
    "quoted": {
        "forms": ["<tool_call>call:{name}{arguments}</tool_call>"],
        "arguments": "bare_keys",
        "quote": '<|"|>',
        "quotes_all_values": True,
    },
    "members": {
        "forms": ["<tool_call>{objects}</tool_call>"],
        "object": '{"number": "{index}", "tool": "{name}", "given": {arguments}}',
    },
    "keyed": {"forms": ["<tool_call>{objects}</tool_call>"], "object": '{"{name}": {arguments}}'},
    "sectioned": {"begin": "[TOOL_CALLS]", "begin_optional": True, "forms": ["<tool_call>{name}{arguments}"]},
}
_STATES = {
    "start": {"markers": {"<|channel|>final {id}<|message|>": "content"}, "calls": True},
    "content": {"part": "content", "calls": True},
}


@functools.cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        for name, calls in CALLS.items():
            profile = {"version": 1, "output": {"states": _STATES}, "calls": calls}
            Path(folder, f"{name}.yaml").write_text(yaml.safe_dump(profile))
        return ProfileLibrary([Path(folder)])


@functools.cache
def model_of(name):
    """Its template knows nothing of tools."""
    checkpoint = Checkpoint(template=vocabulary.shipped_template("chatml"), named_tokens={"eos_token": "<|im_end|>"})
    return LoadedModel([], checkpoint, vocabulary.tokenizer(), ModelSettings(profile=name), _library())
