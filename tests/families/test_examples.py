"""Every profile's examples: whole, at every chunking, and cut at every token."""

import pytest

from tests.support.parsing import PROFILES, model_of, parse_pieces, parts_of, pieces_of, turn_of

EXAMPLES = [
    pytest.param(name, example, id=f"{name}-{n}")
    for name, profile in PROFILES.items()
    for n, example in enumerate(profile.examples)
]


def test_every_profile_shows_what_it_declares():
    for name, profile in PROFILES.items():
        assert profile.description, name
        assert profile.examples, name
        assert all(example.calls == [] for example in profile.examples) or profile.calls, name


@pytest.mark.parametrize(("name", "example"), EXAMPLES)
def test_example(name, example):
    model, prompt = model_of(name), example.prompt_ends or ""
    whole = parse_pieces(model, pieces_of(model, example.output), prompt=prompt)
    assert turn_of(whole) == (example.reasoning, example.content, example.calls)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "example"), EXAMPLES)
def test_example_in_any_chunks_and_cut_anywhere(name, example):
    model, prompt = model_of(name), example.prompt_ends or ""
    pieces = pieces_of(model, example.output)
    text = "".join(pieces)
    whole = parse_pieces(model, [text], prompt=prompt)

    for chunks in [pieces, list(text), *([text[:n], text[n:]] for n in range(1, len(text)))]:
        assert parts_of(parse_pieces(model, chunks, prompt=prompt)) == parts_of(whole), chunks

    for n in range(len(pieces)):
        cut = parse_pieces(model, pieces[:n], prompt=prompt, cut=True)
        assert len(cut.calls) <= len(whole.calls)
        for call, whole_call in zip(cut.calls, whole.calls, strict=False):
            assert call.name == whole_call.name
            assert call.text == whole_call.text or not call.complete, "a cut call must not pass for whole"
        assert cut.content.startswith(whole.content) or whole.content.startswith(cut.content) or not cut.calls
        assert cut.reasoning.startswith(whole.reasoning) or whole.reasoning.startswith(cut.reasoning)
