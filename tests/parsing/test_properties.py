"""Seeded properties of the parser, on output made of each family's own markers in any order."""

import random
import re

import pytest

from gateway.core.markers import Markers
from gateway.core.turn import Tool
from gateway.parsing import cursor
from gateway.parsing.detokenize import Detokenizer
from gateway.parsing.machine import Machine, Start
from gateway.parsing.syntax import Syntax
from gateway.parsing.writer import PartWriter, StopFinder
from tests.support import vocabulary
from tests.support.models import answer_of
from tests.support.parsing import CALLING, PROFILES, TOOLS, calls_text, model_of, parse_pieces, parts_of, pieces_of

_NOISE = [*'{}[]",:;\\<>= \n', "\n\n", "word", "é", "🙂", "null", "12", "clock", '"name"', '"arguments"', "\\ud800"]
_CALL = ("forecast", {"city": "Lima", "days": 2, "fields": ["a"]})


def fragments(name):
    model, profile = model_of(name), PROFILES[name]
    texts = [example.output for example in profile.examples] + ([calls_text(name, _CALL)] if profile.calls else [])
    markers = [model.syntax.markers.mark(text) for text in profile.output_texts() if text]
    return ["".join(pieces_of(model, text)) for text in texts], [*markers, *model.syntax.markers.ids, *_NOISE]


def mutated(rng, samples, bits):
    text = "".join(rng.choices(samples, k=rng.randint(0, 2)))
    for _ in range(rng.randint(1, 6)):
        at = rng.randint(0, len(text))
        text = text[:at] + "".join(rng.choices(bits, k=rng.randint(0, 3))) + text[at + rng.choice([0, 0, 1, 5]) :]
    return text[: rng.choice([len(text), rng.randint(0, len(text))])]


def chunked(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(1, 8)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("rounds", [40, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.slow
def test_chunking_never_matters_and_no_cut_raises(name, rounds):
    rng, model = random.Random(f"{name} {rounds}"), model_of(name)
    samples, bits = fragments(name)
    prompts = ["", *(example.prompt_ends or "" for example in PROFILES[name].examples)]
    for _ in range(rounds):
        text = mutated(rng, samples, bits)
        options = {
            "prompt": rng.choice(prompts),
            "cut": rng.random() < 0.5,
            "tools": rng.choice([TOOLS, TOOLS, TOOLS, {}]),
            "stops": rng.choice([(), (), ("word", "\n\n", "r."), ("<|im_end|>",)]),
        }
        whole = parts_of(parse_pieces(model, [text], **options))
        for chunks in (list(text), chunked(rng, text)):
            assert parts_of(parse_pieces(model, chunks, **options)) == whole, (ascii(chunks), options)


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.slow
def test_no_word_of_the_model_is_lost(name):
    rng, model = random.Random(name), model_of(name)
    samples, bits = fragments(name)
    for _ in range(60):
        # With spaces and a sign in it, it can be neither a name nor an id.
        text = mutated(rng, samples, bits) + " kept & all"
        assert "& all" in "".join(part.text for part in parse_pieces(model, [text]).parts), ascii(text)


def test_any_tokens_decode_as_the_tokenizer_decodes_them():
    rng, pieces = random.Random(0), model_of("generic").vocabulary.pieces
    for _ in range(300):
        ids = [rng.choice([rng.randrange(17, 260), rng.randrange(17, 49_000)]) for _ in range(8)]
        detokenizer = Detokenizer(pieces)
        assert "".join(map(detokenizer.step, ids)) + detokenizer.flush() == vocabulary.decode(ids)


def test_stops_are_found_as_a_search_of_the_whole_text_finds_them():
    rng = random.Random(0)
    for _ in range(1000):
        text, *stops = ("".join(rng.choices("ab\n", k=rng.randint(1, most))) for most in (12, 4, 4))
        finder, kept = StopFinder(stops, include_stop=True), ""
        for chunk in chunked(rng, text):
            kept += "" if finder.found else finder.feed(chunk)
        ends = [text.find(stop) + len(stop) for stop in stops if stop in text]
        assert kept + finder.flush() == text[: min(ends, default=len(text))]


def hostile_outputs(name):
    """A beginning, and what is repeated after it."""
    call = calls_text(name, ("forecast", {"city": "@"}))
    head, _, rest = call.partition("@")
    opened = re.split("forecast", call)[0]
    yield from [(head, "x "), (head, rest[:3]), (head, "\n"), ("", " "), ("", call), ("", opened), ("", head)]
    yield "", opened.partition("{")[0] + '{"a": ['
    yield opened.partition("{")[0] + '{"arguments": {"a": "', "x "
    for marker in PROFILES[name].output.thought_openers()[:1]:
        yield from [(marker, head), (marker, call + "."), (marker, " ")]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({PROFILES[name].calls.forms[0]: name for name in CALLING}.values()))
def test_work_grows_linearly_on_hostile_output(name, monkeypatch):
    """Counts the reader's steps. Markers are plain text here, so that none of them cuts an attempt short."""
    steps = 0

    def counting(method):
        def counted(*arguments):
            nonlocal steps
            steps += 1
            return method(*arguments)

        return counted

    for method in ("take", "literal", "run", "scan"):
        monkeypatch.setattr(cursor.Cursor, method, counting(getattr(cursor.Cursor, method)))
    monkeypatch.setattr(cursor, "_MOST_READINGS", 2)  # so that short outputs reach the limit
    syntax = Syntax(PROFILES[name], Markers({}))

    def work(text):
        nonlocal steps
        steps, writer = 0, PartWriter(0, str)
        machine = Machine(syntax, Start(), writer, TOOLS)
        for at in range(0, len(text), 16):
            machine.feed(text[at : at + 16])
        machine.finish(cut=False)
        return steps + len(text)

    for beginning, unit in hostile_outputs(name):
        short, long = (work(beginning + unit * (size // max(len(unit), 1))) for size in (1500, 6000))
        assert long < 7 * short, (beginning, unit)


@pytest.mark.parametrize("name", ["hermes", "qwen3.5", "gemma4"])
def test_deep_and_huge_values_do_not_raise(name):
    model = model_of(name)
    head, _, rest = "".join(pieces_of(model, calls_text(name, ("forecast", {"fields": [987]})))).partition("[987]")
    for value in ("[" * 3000 + "]" * 3000, "9" * 5000, "1e999", "[NaN]", '["\\ud800"]', "{1, 2}", "['\0']"):
        [call] = parse_pieces(model, [head, value, rest]).calls
        assert call.name == "forecast"


def test_a_long_value_that_may_be_null_streams():
    model = model_of("glm4.7")
    tools = {"write": Tool("write", None, {"properties": {"text": {"type": ["string", "null"]}}})}
    writer = PartWriter(0, model.syntax.markers.spell)
    head = "".join(pieces_of(model, "<tool_call>write<arg_key>text</arg_key><arg_value>"))
    Machine(model.syntax, Start(), writer, tools).feed(head + "word " * 20)
    assert answer_of(writer.events).calls[0].text == '{"text": "' + "word " * 20
