"""Pauses that abort vLLM's requests, as a trainer makes one for each set of new weights."""

import pytest

from tests.production.helpers import COMPLETIONS, DONE, answering, error_of, sending, text_of
from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event
from tests.support.serving import events_of, serving

pytestmark = pytest.mark.slow

WORDS = vocabulary.encode("\nOne two three four five six")
END = vocabulary.encode("<|endoftext|>")


def aborting_after(ids, version):
    """With no ids, the request was still in the queue."""
    versions = [{"version": version, "start": 0, "end": len(ids)}] if ids else None
    tokens = [event(chunk(ids))] if ids else []
    return sending(*tokens, event(chunk([], "abort", weight_versions=versions)), DONE)


def pause_by_turns(fake, handlers):
    waiting = iter(handlers)
    fake.handlers[COMPLETIONS] = lambda *asked: next(waiting)(*asked)
    fake.handlers["/is_sleeping"] = answering(200, {"is_sleeping": False})  # each is over before a check sees it


async def test_a_reply_outlasts_any_number_and_each_token_has_its_version(fake):
    aborts = [aborting_after(ids, f"v{n}") for n, token_id in enumerate(WORDS) for ids in ([], [token_id])]
    pause_by_turns(fake, [*aborts, sending(event(chunk(END, "stop")), DONE)])
    async with serving(fake.url, limits={"resumes": 1}) as gateway:
        response = await gateway.chat(stream=True, return_weight_versions=True)
    assert text_of(response) == "One two three four five six"
    spans = [{"version": f"v{n}", "start": n, "end": n + 1} for n in range(len(WORDS))]
    assert events_of(response)[-1]["choices"][0]["weight_versions"] == spans


async def test_a_streamed_json_answer_goes_on_under_a_grammar_for_its_rest(fake):
    begun, rest = vocabulary.encode('\n{"city": "Li'), vocabulary.encode('ma"}')
    pause_by_turns(fake, [aborting_after(begun, "v"), sending(event(chunk(rest + END, "stop")), DONE)])
    async with serving(fake.url, defaults={"thinking": False}) as gateway:
        assert text_of(await gateway.chat(stream=True, response_format={"type": "json_object"})) == '{"city": "Lima"}'
    first, second = (each.body for each in fake.received)
    assert second["prompt"] == first["prompt"] + begun and second["structured_outputs"] != first["structured_outputs"]


async def test_a_reply_that_must_start_again_each_time_is_given_up(fake):
    pause_by_turns(fake, [aborting_after(vocabulary.encode('\n{"a'), "v")] * 5)
    async with serving(fake.url, defaults={"thinking": False}) as gateway:
        response = await gateway.chat(response_format={"type": "json_object"})
    assert (error_of(response)["code"], len(fake.received)) == ("upstream_broken", 5)
