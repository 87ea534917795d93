"""Loading a tokenizer is most of what a gateway costs to start. This fixture does it once."""

import pytest

from gateway.models import loading

_loaded = {}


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
