"""A tokenizer and the built-in profiles are most of what a gateway costs to start. This fixture loads them once."""

import copy
import functools

import pytest

from gateway.documents import read_mapping
from gateway.models import loading
from gateway.profiles import library

_loaded = {}
_read_once = functools.cache(read_mapping)


def _read_profile(path):
    return copy.deepcopy(_read_once(path)) if path.parent == library._FAMILIES else read_mapping(path)


@pytest.fixture(autouse=True)
def shared_tokenizers(monkeypatch):
    load = loading.load_tokenizer

    def load_once(checkpoint):
        if not checkpoint.tokenizer_file:
            return load(checkpoint)
        key = checkpoint.tokenizer_file.read_bytes(), repr(checkpoint.added_tokens)
        if key not in _loaded:
            _loaded[key] = load(checkpoint)
        return _loaded[key]

    monkeypatch.setattr(loading, "load_tokenizer", load_once)
    monkeypatch.setattr(library, "read_mapping", _read_profile)
