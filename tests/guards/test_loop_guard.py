import itertools
import json
import random
import sys
from collections import defaultdict

import pytest

from gateway.parsing import requested
from gateway.parsing.loops import LoopGuard
from tests.guards import corpus
from tests.guards.measure import caught_at, loop_caught_at
from tests.support import vocabulary

CHECKED_EVERY = 32


def test_every_loop_of_the_corpus_is_caught_soon():
    for kind, period in corpus.loops():
        at = loop_caught_at(period, lead=corpus.prose(333, seed=99))
        most = 5000 + len(period) if kind == "endless data" else 2 * len(period) + 500
        assert at and at <= most + CHECKED_EVERY, (kind, vocabulary.decode(period[:30]))


def test_loops_are_caught_in_a_call_too():
    for phrase in corpus.PHRASES:
        period = vocabulary.encode(json.dumps(phrase, ensure_ascii=False)[1:-1])
        assert 2000 < loop_caught_at(period, in_call=True) <= 2000 + 2 * len(period) + CHECKED_EVERY, phrase


def test_honest_repetition_is_left_alone():
    assert not [text[:40] for _, text in corpus.honest() if caught_at(vocabulary.encode(text))]


def test_repetitive_files_are_left_alone_in_a_call():
    files = map(corpus.in_json, corpus.repetitive_files())
    assert not [text[:40] for text in files if caught_at(vocabulary.encode(text), in_call=True)]


@pytest.mark.parametrize("alphabet", [2, 3, 200_000])
def test_any_period_is_caught_neither_early_nor_late(alphabet):
    rng = random.Random(alphabet)
    for length in [2000, *rng.sample(range(40, 2000), 15)]:
        period = rng.choices(range(alphabet), k=length)
        guard = LoopGuard(defaultdict(lambda: "Word. "), lambda: False)
        at = next(n for n, token in enumerate(itertools.islice(itertools.cycle(period), 9000), 1) if guard.feed(token))
        assert 0 <= at - (2 * length + 500) < CHECKED_EVERY


@pytest.mark.parametrize("row", ["0, ", "false, ", "0.0\t", "| a | b |\n"])
def test_data_is_known_wherever_the_period_is_cut(row):
    for lead in range(6):
        assert loop_caught_at(vocabulary.encode(row), lead=corpus.prose(lead + 1)) >= 2000


def test_memory_is_bounded():
    guard, rng = LoopGuard(None, lambda: False), random.Random(0)
    assert not any(guard.feed(rng.randrange(200_000)) for _ in range(60_000))
    assert sum(map(sys.getsizeof, vars(guard).values())) < 40_000


@pytest.mark.parametrize(
    ("prompt", "line"),
    [
        ('Write "I will not talk in class" 200 times.', "I will not talk in class.\n"),
        ("say unquestionably a lot", " Unquestionably"),
        ("把这句话写两百遍我上课不再说话", "我上课不再说话。\n"),
    ],
)
def test_requested_text_gets_more_room_wherever_its_period_is_cut_but_ends(prompt, line):
    period, prompt_ids = vocabulary.encode(line), vocabulary.encode(prompt)
    for lead in range(len(period)):
        ids = corpus.prose(lead + 1) + period * 2000
        extra = caught_at(ids, prompt_ids=prompt_ids) - caught_at(ids)
        assert abs(extra - min(1000 * len(period), 16_000)) <= CHECKED_EVERY


def test_a_loop_that_only_shares_words_with_the_prompt_ends_as_soon():
    prompt_ids = vocabulary.encode("Hello! Wait... let me check another one again.\nSorry, so x = 3.")
    for phrase in corpus.PHRASES:
        ids = vocabulary.encode(phrase) * 3000
        assert caught_at(ids, prompt_ids=prompt_ids) == caught_at(ids), phrase


@pytest.mark.parametrize(("unit", "is_cut"), [("🎉", False), ("🎉 ❤️\n", False), ("★", True), ("!", True)])
def test_symbols_may_be_asked_for_too_but_not_punctuation(unit, is_cut):
    prompt_ids = vocabulary.encode("Hello! Write 🎉 and ❤️ 900 times.")
    assert bool(caught_at(vocabulary.encode(unit) * 900, prompt_ids=prompt_ids)) == is_cut


def test_repetition_on_request_is_left_alone():
    line, page, _ = corpus.asked_to_loop()  # the matrix's rows do not stand in its prompt
    for _, prompt, text in (line, page):
        assert not caught_at(vocabulary.encode(text), prompt_ids=vocabulary.encode(prompt)), prompt[:40]


@pytest.mark.parametrize("place", [0, 1500, 3000])
def test_a_request_is_found_anywhere_in_a_long_prompt_of_which_little_is_split_into_words(place, monkeypatch):
    filler, split, words = ["I will not say that in a class."] * 3000, [], requested._words
    monkeypatch.setattr(requested, "_words", lambda text: split.append(len(text)) or words(text))
    prompt = " ".join([*filler[:place], 'Write "I will not TALK in class" 200 times.', *filler[place:]])
    assert requested.stands_in(prompt, "lk in class.\nI will not ta".__mul__)
    assert not requested.stands_in(prompt, "I will talk in class.\n".__mul__)
    assert sum(split) < len(prompt) / 20


def test_requested_text_with_a_long_run_within_it_ends_too():
    period = corpus.prose(100) + vocabulary.encode(" 0," * 300)
    assert caught_at(period * 20, prompt_ids=period) is None
    assert caught_at(period * 200, prompt_ids=period)
