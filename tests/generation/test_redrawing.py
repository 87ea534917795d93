"""Checking and redrawing, with no sockets: each draw of a scripted model has an output of its own."""

import json
from dataclasses import replace

import pytest

from gateway.core.draws import Flaw
from gateway.core.errors import GatewayError
from gateway.core.events import Logprob, PartStart
from gateway.generation.redrawing import CheckedSteering
from gateway.generation.steering import Verdict
from gateway.generation.token_steering import TokenSteering
from gateway.settings import Defaults
from gateway.vllm.chunks import Chunk, Ending
from tests.generation.test_steering import QWEN, THOUGHT, length
from tests.grammar.test_enforcement import ARGUMENTS, Family, distinct_syntaxes, forecast
from tests.support import vocabulary
from tests.support.models import answer_of, library, model_for, plan_for

READ = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "offset": {"type": "integer"}, "limit": {"maximum": 9}},
    "required": ["path"],
}
CODE = {"type": "object", "properties": {"code": {"pattern": "^a+$", "maxLength": 2}}, "required": ["code"]}
CODE_FORMAT = {"type": "json_schema", "json_schema": {"schema": CODE}}
BEFORE = f"{THOUGHT}\n\nOne moment.\n"
STOP = vocabulary.encode("<|im_end|>")

streamed_or_not = pytest.mark.parametrize("stream", [True, False])


def tools(schema=READ, **fields):
    return [{"type": "function", "function": {"name": "read", "parameters": schema, **fields}}]


def call(name="read", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


GOOD, OTHER, BAD, WORSE = call(path="a"), call(path="b"), call(path="a", limit=10), call(limit=1)
TWICE = call(path="a", limit=1, offset=2).replace("offset", "limit")
LONG = " ".join(map(str, range(90)))


def orders_keys(ask):
    """Only then does vLLM get the whole schema."""
    return bool(ask.grammar) and '"required"' in ask.grammar["structural_tag"]


class Run:
    """Each request gets the next of the outputs, from where its tokens end. The last one also serves the rest.

    `cuts` are the numbers of tokens, over all requests, at which the replica dies.
    """

    def __init__(self, *outputs, model=None, cuts=(), per_chunk=1, stop=STOP, **request):
        fields = {"stream": True, "return_token_ids": True, "logprobs": True, "tools": tools()} | request
        self.plan = plan = plan_for(model or model_for(QWEN, profile="qwen3"), **fields)
        self.steering = TokenSteering(plan, 0)
        if plan.checks:
            self.steering = CheckedSteering(plan, plan.checks, 0, self.steering)
        self.asks, self.events, self.generated, self.error = [], [], 0, None
        self.sent_after = []  # how many events, at each chunk
        outputs, self._cuts, self._stop = list(outputs), set(cuts), stop
        try:
            while ask := self.steering.next_ask():
                self.asks.append(ask)
                if self._answer(ask, outputs[0], per_chunk) and len(outputs) > 1:
                    del outputs[0]
            self.events += self.steering.output.drain()
        except GatewayError as error:
            self.error = error
        self.answer, self.outcome = answer_of(self.events), self.steering.outcome()
        self.calls = [json.loads(each.text) if each.complete else None for each in self.answer.calls]
        self.written = [vocabulary.decode(list(ask.written)) for ask in self.asks]

    def _answer(self, ask, output, per_chunk):
        ids = vocabulary.encode(output)
        if ids[: len(ask.written)] == list(ask.written):
            ids = ids[len(ask.written) :]
        else:
            ids = vocabulary.encode(output.removeprefix(vocabulary.decode(list(ask.written))))
        ending = Ending("stop", by_stop_token=True) if len(ids) < ask.max_tokens else Ending("length")
        ids = [*ids, *self._stop][: ask.max_tokens]
        for at in range(0, len(ids), per_chunk):
            if self.generated in self._cuts:
                self._cuts.remove(self.generated)
                assert self.steering.can_recover()
                self.steering.recover()
                return False
            some = ids[at : at + per_chunk]
            self.generated += len(some)
            logprobs = [Logprob(b"", -each) for each in some] if self.plan.turn.reporting.top_logprobs == 0 else ()
            verdict = self.steering.take(Chunk(some, logprobs, ending if at + per_chunk >= len(ids) else None))
            self.events += self.steering.output.drain()
            self.sent_after.append(len(self.events))
            if verdict is not Verdict.GO_ON:
                break
        return True

    def seen(self):
        """All that the client gets, but for the random ids of calls."""
        parts = [(part.kind, part.name, part.text, part.complete) for part in self.answer.parts]
        return replace(self.answer, parts=parts), self.outcome.tokens, self.outcome.reasoning_tokens

    def first_call_was_sent_early(self):
        start = next(n for n, event in enumerate(self.events) if isinstance(event, PartStart) and event.kind == "call")
        return self.sent_after[-12] > start


@streamed_or_not
def test_a_right_call_is_one_request_with_its_own_tokens(stream):
    run = Run(BEFORE + GOOD, stream=stream)
    assert (len(run.asks), run.calls, run.outcome.malformed_calls) == (1, [{"path": "a"}], [])
    assert run.answer.token_ids == vocabulary.encode(BEFORE + GOOD) + STOP


@pytest.mark.parametrize(("stream", "per_chunk"), [(True, 1), (True, 5), (False, 8)])
@pytest.mark.parametrize("before", ["", BEFORE, f"{BEFORE}{OTHER}\n", "<think>\nSo: "])
@pytest.mark.parametrize(
    ("spoilt", "flaw"),
    [
        (BAD, Flaw("schema", "read", "$.limit", "maximum")),
        (TWICE, Flaw("schema", "read", "$", "unique keys")),
        (call("reed", path="a"), Flaw("unknown_tool")),
        (GOOD.replace('"a"', '"a "b" c"'), Flaw("invalid_json", "read")),
    ],
)
def test_a_spoilt_call_leaves_no_trace_in_the_reply(before, spoilt, flaw, stream, per_chunk):
    run = Run(before + spoilt, before + GOOD, stream=stream, per_chunk=per_chunk)
    assert run.seen() == Run(before + GOOD, stream=stream).seen()
    assert [text.rstrip() for text in run.written] == ["", before.rstrip()]
    assert [(ask.grammar, ask.max_tokens + len(ask.written)) for ask in run.asks] == [(None, run.plan.max_tokens)] * 2
    [discarded] = run.outcome.checked.discarded
    text = vocabulary.decode(discarded.ids).strip()
    assert (discarded.flaw, discarded.outcome, text) == (flaw, "replaced", f"{spoilt}<|im_end|>")
    assert discarded.tokens == run.generated - run.outcome.tokens
    assert (run.outcome.checked.redraws, run.outcome.malformed_calls) == (["kept"], [])


def test_an_opener_with_no_call_is_drawn_again_unless_it_is_prose():
    assert Run(f"{BEFORE}<tool_call>\nread it\n</tool_call>", BEFORE + GOOD).seen() == Run(BEFORE + GOOD).seen()
    for prose in ("A call begins with <tool_call> here.", "So:\n```\n<tool_call>\nthe call\n```"):
        assert len(Run(prose).asks) == 1


@streamed_or_not
@pytest.mark.parametrize("name", ["llama3", "llama4", "llama4-pythonic", "glm4-0414"])
def test_an_answer_that_is_plainly_a_call_of_no_tool_is_drawn_again(name, stream):
    family = Family(name, None)
    request = {"model": family.model, "tools": [forecast()], "stop": vocabulary.encode(family.stop), "stream": stream}
    good, spoilt = family.call(), family.call().replace("forecast", "weather")
    assert Run(spoilt, good, **request).seen() == Run(good, **request).seen()
    stubborn = Run(spoilt, **request)
    assert (stubborn.answer.content, stubborn.outcome.malformed_calls) == (spoilt, ["unknown_tool"])
    for text in (f"{spoilt} is the form.", '{"name": "Ana", "age": 3}', '{"name": "Ana"}', 'Result:\n{"a": 1}'):
        run = Run(text, **request)
        assert (len(run.asks), run.answer.content) == (1, text)


@streamed_or_not
def test_if_every_draw_fails_the_first_is_delivered_to_the_end_of_its_turn(stream):
    first = f"{BEFORE}{BAD}\n{OTHER}"
    run = Run(first, BEFORE + WORSE, BEFORE, stream=stream)
    assert run.seen() == Run(first, stream=stream, redraws=0).seen()
    assert run.calls == [{"path": "a", "limit": 10}, {"path": "b"}]
    assert [(each.flaw.cause, each.outcome) for each in run.outcome.checked.discarded] == [
        ("schema", "failed"),
        ("empty", "failed"),
    ]
    assert (run.outcome.checked.redraws, run.outcome.malformed_calls) == (["failed", "failed"], ["schema"])


def test_the_model_may_answer_in_words_instead():
    run = Run(BEFORE + WORSE, f"{BEFORE}Which file?")
    assert (run.answer.content, run.calls, run.answer.finish_reason) == ("One moment.\nWhich file?", [], "stop")


def test_each_call_has_its_own_redraws_up_to_a_limit():
    run = Run(f"{BAD}\n{BAD}", WORSE, f"{GOOD}\n{BAD}", f"{GOOD}\n{WORSE}", f"{GOOD}\n{OTHER}")
    assert (run.calls, [ask.draw for ask in run.asks]) == ([{"path": "a"}, {"path": "b"}], [0, 1, 2, 3, 4])
    assert len(Run("\n".join(call(limit=n) for n in range(12)), redraws=1).asks) == 1 + 8


@pytest.mark.parametrize(
    ("fields", "requests"),
    [
        ({}, 3),
        ({"redraws": 1}, 2),
        ({"redraws": 0}, 1),
        ({"defaults": [Defaults(redraws=4)]}, 5),
        ({"defaults": [Defaults(redraws=4)], "redraws": 0}, 1),
        ({"temperature": 0}, 1),
        ({"top_k": 1}, 1),
        ({"defaults": [Defaults(temperature=0)]}, 1),
    ],
)
def test_how_often_a_call_is_drawn(fields, requests):
    run = Run(BAD, **fields)
    assert (len(run.asks), run.outcome.malformed_calls) == (requests, ["schema"])
    assert run.outcome.checked.schema_failures == [Flaw("schema", "read", "$.limit", "maximum")]


def test_each_draw_of_each_choice_has_a_seed_of_its_own():
    run = Run(BAD, seed=2**63 - 1)
    seeds = [run.plan.backend.body(ask._replace(choice=n))["seed"] for n in range(3) for ask in run.asks]
    assert (seeds[0], len(set(seeds))) == (2**63 - 1, 9)
    assert all(-(2**63) <= seed < 2**63 for seed in seeds)


def test_a_long_call_streams_and_is_then_only_counted():
    assert not Run(call(path=LONG[:100])).first_call_was_sent_early()
    assert Run(call(path=LONG[:100]), redraws=0).first_call_was_sent_early()
    run = Run(call(path=LONG * 2, limit=10), GOOD)
    assert (run.first_call_was_sent_early(), len(run.asks), run.outcome.malformed_calls) == (True, 1, ["schema"])
    assert Run(call(path=LONG * 2, limit=10), GOOD, stream=False).calls == [{"path": "a"}]


def test_max_tokens_is_about_the_delivered_reply():
    assert Run(BAD, GOOD, max_tokens=length(BAD) + 1).calls == [{"path": "a"}]
    run = Run(WORSE, call(path=LONG), max_tokens=length(WORSE) + 1)
    assert (run.calls, run.answer.finish_reason) == ([{"limit": 1}], "tool_calls")
    cut = Run(GOOD, max_tokens=length(GOOD) - 4)
    assert (len(cut.asks), cut.calls, cut.answer.finish_reason) == (1, [None], "length")


def test_a_loop_of_calls_is_still_ended():
    run = Run(f"{GOOD}\n" * 50)
    assert (len(run.asks), len(run.calls), run.answer.stop_reason) == (1, 4, "repetition")


@pytest.mark.parametrize("strict", [False, True])
def test_a_crash_in_any_draw_changes_nothing(strict):
    draws = [f"Hm.\n{OTHER}\n{each}" for each in (BAD, WORSE, GOOD)]
    whole = Run(*draws, tools=tools(strict=strict))
    assert whole.calls == [{"path": "b"}, {"path": "a"}]
    for position in range(0, whole.generated, 3):
        assert Run(*draws, tools=tools(strict=strict), cuts=[position]).seen() == whole.seen(), position


@pytest.mark.parametrize("name", [name for name in distinct_syntaxes() if library().get(name).calls])
def test_every_syntax_goes_back_to_where_the_call_began(name):
    family, wrong, other = Family(name, None), ARGUMENTS | {"days": 3}, ARGUMENTS | {"days": 7}
    request = {"model": family.model, "tools": [forecast()], "stop": vocabulary.encode(family.stop)}
    pairs = [(family.call(wrong), family.call())]
    if family.profile.calls.parallel:
        pairs.append((family.two_calls(other, wrong), family.two_calls(other, ARGUMENTS)))
    for count, pair in enumerate(pairs, 1):
        spoilt, good = (f"{family.thought('call')}⟦⟧{each}" for each in pair)
        run = Run(spoilt, good, **request)
        assert (run.seen(), len(run.calls)) == (Run(good, **request).seen(), count)
        assert run.written[1].count("São Paulo") == run.written[1].count("forecast") == count - 1


# What was promised.


@pytest.mark.parametrize(
    "strict", [{"tools": tools(strict=True)}, {"strict_tools": True}, {"defaults": [Defaults(strict_tools=True)]}]
)
def test_a_strict_call_is_free_until_it_fails(strict):
    valid = Run(BEFORE + call(path="a", limit=3, offset=9), **strict)
    assert (valid.calls, [ask.grammar for ask in valid.asks]) == ([{"path": "a", "limit": 3, "offset": 9}], [None])
    run = Run(BEFORE + WORSE, BEFORE + GOOD, temperature=0, **strict)
    assert (run.seen(), run.written[1]) == (Run(BEFORE + GOOD).seen(), BEFORE)
    assert ("maximum" in run.asks[1].grammar["structural_tag"], orders_keys(run.asks[1])) == (True, False)


@streamed_or_not
def test_a_thought_is_closed_before_its_call_is_drawn_under_a_grammar(stream):
    run = Run(f"<think>\nSo: {WORSE}", GOOD, strict_tools=True, temperature=0, stream=stream)
    assert (run.written[1].strip()[-8:], run.answer.reasoning, run.calls) == ("</think>", "So: ", [{"path": "a"}])
    assert "think" not in run.asks[1].grammar["structural_tag"]


def test_strict_tools_leaves_the_prompt_alone_and_a_request_can_switch_it_off():
    assert Run(GOOD, strict_tools=True).plan.prompt == Run(GOOD).plan.prompt
    assert len(Run(BAD, defaults=[Defaults(strict_tools=True)], strict_tools=False, temperature=0).asks) == 1


def test_the_function_level_holds_only_names_and_syntax():
    assert len(Run(BAD, strict_tools="function", temperature=0).asks) == 1
    run = Run(f"{THOUGHT}{call('reed')}", THOUGHT + BAD, strict_tools="function", temperature=0)
    assert run.calls == [{"path": "a", "limit": 10}]
    assert "maximum" not in run.asks[1].grammar["structural_tag"]


@pytest.mark.parametrize(
    "spoilt",
    [call(limit=1, text=LONG * 2), call(limit=10, path=LONG * 2), call(path="b", rows=[*range(150)], limit=10)],
    ids=["lacks a key", "has a bad value", "is no text"],
)
def test_a_long_strict_call_is_held_while_it_is_in_doubt(spoilt):
    assert Run(THOUGHT + spoilt, THOUGHT + GOOD, strict_tools=True).calls == [{"path": "a"}]


@pytest.mark.parametrize("per_chunk", [1, 7])
@pytest.mark.parametrize("fields", [{}, {"tool_choice": "required"}])
def test_a_long_strict_call_streams_once_it_fits_so_far(fields, per_chunk):
    request = {"tools": tools(strict=True), "per_chunk": per_chunk, **fields}
    for given in ({"limit": 1, "path": LONG * 2, "offset": 2}, {"text": LONG, "path": LONG * 2}):
        run = Run(THOUGHT + call(**given), **request)
        assert (run.first_call_was_sent_early(), run.calls, run.outcome.checked.redraws) == (True, [given], [])
    late = Run(THOUGHT + call(path=LONG * 2, limit=10), **request)
    assert (late.error.code, late.calls) == ("schema_violation", [None])
    assert "begun to stream" in late.error.message and "grammar" not in late.error.message


@pytest.mark.parametrize("path", [{"format": "date"}, {"pattern": "(?#cannot be checked)"}])
def test_a_strict_call_gets_the_grammar_for_what_only_that_enforces(path):
    run = Run(THOUGHT + GOOD, tools=tools({"properties": {"path": path}}, strict=True))
    assert ([bool(ask.grammar) for ask in run.asks], run.calls) == ([False, True], [{"path": "a"}])


def test_a_forced_strict_call_gets_its_schema_at_once_unless_order_could_lose_a_key():
    forced = {"tool_choice": "required", "reasoning_effort": "none", "temperature": 0}
    run = Run(WORSE, GOOD, tools=tools(strict=True), **forced)
    assert ["maximum" in ask.grammar["structural_tag"] for ask in run.asks] == [False, True]
    all_required = tools(READ | {"required": list(READ["properties"])}, strict=True)
    assert "maximum" in Run(GOOD, tools=all_required, **forced).asks[0].grammar["structural_tag"]


@streamed_or_not
def test_a_forced_call_that_gives_a_key_twice_is_drawn_with_its_keys_in_order(stream):
    run = Run(TWICE, GOOD, tool_choice="required", reasoning_effort="none", temperature=0, stream=stream)
    assert (run.calls, [*map(orders_keys, run.asks)]) == ([{"path": "a"}], [False, True])


@pytest.mark.parametrize("fields", [{"strict_tools": True}, {"tool_choice": "required"}])
def test_a_redraw_has_its_keys_in_order_only_after_one_came_twice(fields):
    run = Run(BAD, BAD, TWICE, GOOD, reasoning_effort="none", **fields)
    assert (run.calls, [*map(orders_keys, run.asks)]) == ([{"path": "a"}], [False, False, False, True])
    assert len(Run(BAD, TWICE, reasoning_effort="none", redraws=1, **fields).asks) == 3


@pytest.mark.parametrize("redraws", [0, 2])
@pytest.mark.parametrize("fields", [{"strict_tools": True}, {"tool_choice": "required"}])
def test_vllm_gets_the_whole_schema_before_a_promised_call_is_given_up(fields, redraws):
    """For a recursive schema, the grammar with keys in any order rounds a number's bounds."""
    tree = {"type": "object", "properties": {"share": {"type": "number", "maximum": 0.5}, "rest": {"$ref": "#"}}}
    spoilt = [call(share=0.9)] * (1 + max(redraws, "strict_tools" in fields))
    run = Run(*spoilt, call(share=0.5), tools=tools(tree), reasoning_effort="none", redraws=redraws, **fields)
    assert run.calls == [{"share": 0.5}]
    assert ["0.5" in str(ask.grammar) for ask in run.asks] == [False] * len(spoilt) + [True]
    hopeless = Run(*spoilt, tools=tools(tree), reasoning_effort="none", redraws=redraws, **fields)
    assert (hopeless.error.code, len(hopeless.asks)) == ("schema_violation", len(run.asks))


@streamed_or_not
def test_a_promised_call_that_never_fits_is_an_error_and_is_not_sent(stream):
    run = Run(BEFORE + call(code="aaa"), tools=tools(CODE, strict=True), stream=stream)
    assert (run.error.status, run.error.code, len(run.asks), run.calls) == (502, "schema_violation", 3, [])
    assert "`maxLength` fails at $.code" in run.error.message
    assert (run.outcome.finish_reason, run.outcome.malformed_calls) == (None, ["schema"])


def test_text_in_place_of_a_forced_call_is_drawn_again_or_is_an_error():
    """vLLM holds a grammar back for as long as its reasoning parser takes the output for a thought."""
    forced = {"tool_choice": "required", "reasoning_effort": "none"}
    run = Run("No.", GOOD, stream=False, **forced)
    assert (run.calls, run.answer.content, run.outcome.finish_reason) == ([{"path": "a"}], "", "tool_calls")
    for stream, asks in [(False, 3), (True, 1)]:
        run = Run("No.", stream=stream, **forced)
        assert (run.error.code, len(run.asks), run.outcome.finish_reason) == ("schema_violation", asks, None)
        assert "wrote no call" in run.error.message
    assert Run("No. Never.", max_tokens=2, **forced).outcome.finish_reason == "length"


def test_a_promised_call_that_has_begun_to_stream_is_never_completed():
    run = Run(call(code="a " * 300), tools=tools(CODE), tool_choice="required", reasoning_effort="none")
    assert (run.error.code, len(run.asks), run.calls) == ("schema_violation", 1, [None])


def test_an_answer_that_does_not_fit_is_drawn_again_if_none_of_it_was_sent():
    bad, good = (f'{THOUGHT}\n\n{{"code": "{code}"}}' for code in ("aaa", "aa"))
    request = {"tools": None, "response_format": CODE_FORMAT}
    run = Run(bad, bad, good, stream=False, **request)
    assert run.seen() == Run(good, stream=False, **request).seen()
    assert run.asks[-1].grammar == run.asks[-2].grammar is not None
    for failed in (Run(bad, stream=False, **request), Run(bad, bad, good, **request)):
        assert (failed.error.code, failed.answer.finish_reason) == ("schema_violation", None)
    assert Run(good, max_tokens=length(good) - 2, **request).answer.finish_reason == "length"


def test_a_prefill_is_part_of_the_answer_that_is_checked():
    messages = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": '{"code": "a'}]
    request = {"tools": None, "response_format": CODE_FORMAT, "messages": messages, "reasoning_effort": "none"}
    assert (Run('a"}', **request).error, Run('aa"}', **request).error.code) == (None, "schema_violation")


# No empty turn.


@streamed_or_not
@pytest.mark.parametrize("offered", [None, tools()])
@pytest.mark.parametrize("ending", ["", "\n</think>", "\n</think>\n\n"])
def test_a_turn_that_ends_with_its_reasoning_is_asked_for_an_answer(ending, offered, stream):
    run = Run(f"<think>\nLet me see.{ending}", "Four.", tools=offered, stream=stream, temperature=0)
    assert (run.answer.reasoning, run.answer.content, run.answer.finish_reason) == ("Let me see.", "Four.", "stop")
    assert run.written[1].replace("\n", "") == THOUGHT.replace("\n", "")
    assert run.answer.token_ids == [*run.asks[1].written, *vocabulary.encode("Four."), *STOP]
    assert (run.plan.backend.body(run.asks[1])["min_tokens"], run.outcome.repairs) == (1, ["empty_turn"])


def test_it_is_asked_once_and_only_where_the_model_ended_a_reasoning_turn():
    twice = Run("<think>\nHm.", "")
    assert (len(twice.asks), twice.outcome.is_empty) == (2, True)
    cut = Run("<think>\nHm, well, so.", max_tokens=4)
    assert (len(cut.asks), cut.answer.finish_reason) == (1, "length")
    assert len(Run("").asks) == len(Run(f"<think>\nSo: {GOOD}").asks) == 1
