"""A model that wants to write its script, and babbles if it has none. Like any model, it yields to a grammar."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scripting import next_token, script_by_rule
from tokenizers import Tokenizer


class Model:
    def __init__(self, config):
        self._folder = Path(config.tokenizer)
        # A checkpoint that is to have no tokenizer.json keeps it under a longer name.
        self._tokenizer = Tokenizer.from_file(str(next(self._folder.glob("*tokenizer.json"))))
        texts = self._tokenizer.decode_batch([[n] for n in range(config.get_vocab_size())], False)
        self.noise = np.random.default_rng(0).standard_normal(len(texts), dtype=np.float32)
        # Where a grammar rules the script out, closing brackets come first and blanks last, so that there is an end.
        self.bias = np.float32([-100 if not text.strip() else 100 if text in ('"', "}", "]") else 0 for text in texts])

    def script_for(self, prompt):
        rules = [rule for file in self._folder.glob("rules/*.json") for rule in json.loads(file.read_text())]
        return script_by_rule(rules, self._tokenizer.decode(prompt, False)) if rules else []


class Sample(NamedTuple):
    token: int
    logits: np.ndarray


class Sequence:
    def __init__(self, model, prompt, params):
        extra = params.extra_args or {}
        self.params = params
        self.pace = extra.get("pace")
        self._model = model
        self._prompt = prompt
        self._script = extra.get("script") or model.script_for(prompt)
        self._written = []
        self._random = np.random.default_rng(None if params.seed is None else abs(params.seed))

    def __len__(self):
        return len(self._prompt) + len(self._written)

    def sample(self, grammar_mask):
        logits = self._logits()
        scores = np.where(self._allowed(grammar_mask), logits, -np.inf)
        if self.params.temperature and not self._script:
            scores += self.params.temperature * self._random.gumbel(size=len(scores))
        self._written.append(int(scores.argmax()))
        return Sample(self._written[-1], logits)

    def _logits(self):
        logits = np.roll(self._model.noise, (self._written or self._prompt)[-1] + len(self))
        if self._script:
            logits += self._model.bias
            logits[list(self.params.all_stop_token_ids)] += 200
            logits[next_token(self._script, self._prompt, len(self._written))] += 10_000
        return logits

    def _allowed(self, grammar_mask):
        params, size = self.params, len(self._model.noise)
        if grammar_mask is None:
            allowed = np.ones(size, dtype=bool)
        else:
            allowed = np.unpackbits(grammar_mask.view(np.uint8), count=size, bitorder="little").astype(bool)
        if params.allowed_token_ids:
            allowed &= np.isin(np.arange(size), params.allowed_token_ids)
        if len(self._written) < params.min_tokens:
            allowed[list(params.all_stop_token_ids)] = False
        for *before, last in params.bad_words_token_ids or ():
            if not before or self._written[-len(before) :] == before:
                allowed[last] = False
        return allowed
