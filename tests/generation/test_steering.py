"""Steering, with no sockets: a scripted model answers each Ask."""

import random

import pytest

from gateway.core.events import PartStart, Tokens
from gateway.generation.steering import Verdict
from gateway.generation.token_output import TokenOutput
from gateway.generation.token_steering import TokenSteering
from gateway.vllm.chunks import Chunk, Ending
from gateway.vllm.server import GrammarStart
from tests.support import vocabulary
from tests.support.models import answer_of, model_for, plan_for

QWEN = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]
JSON = {"response_format": {"type": "json_object"}}
THOUGHT = "<think>\nLet me see.\n</think>"
CALL = '<tool_call>\n{"name": "note", "arguments": {"text": "%s"}}\n</tool_call>'
WORDS = ["rain", " and", " 서울은", "맑음", " 東京", "🙂", "\n", " é", "。"]
NO_PARSER, PARSER = GrammarStart(), GrammarStart(frozenset(["</think>"]))
on_any_server = pytest.mark.parametrize("grammar_start", [NO_PARSER, PARSER, None], ids=["plain", "parser", "unknown"])


class Run:
    """The model writes `output`, from wherever a request's tokens end. It dies once at each position in `cuts`."""

    def __init__(self, output, cuts=(), **request):
        plan = plan_for(model_for(QWEN, profile="qwen3"), **{"stream": True, "return_token_ids": True} | request)
        self.steering = TokenSteering(plan, 0)
        self.asks, self.events = [], []
        self.gave_up = False
        self._script, self._cuts = vocabulary.encode(f"{output}<|im_end|>"), set(cuts)
        while not self.gave_up and (ask := self.steering.next_ask()):
            self.asks.append(ask)
            self._answer(ask)
        self.events += self.steering.output.drain()
        self.answer = answer_of(self.events)

    def _answer(self, ask):
        for position in range(len(ask.written), len(self._script)):
            if position in self._cuts:
                self._cuts.remove(position)
                self.gave_up = not self.steering.can_recover()
                if not self.gave_up:
                    self.steering.recover()
                return
            ending = Ending("stop", by_stop_token=True) if position == len(self._script) - 1 else None
            verdict = self.steering.take(Chunk([self._script[position]], ending=ending))
            self.events += self.steering.output.drain()
            if verdict is not Verdict.GO_ON:
                return
        pytest.fail("the script ended, and steering did not")

    def comparable(self):
        """Call ids are random."""
        events = [(e.kind, e.name) if isinstance(e, PartStart) else e for e in self.events]
        return events, self.steering.output.token_count, self.steering.output.reasoning_tokens


def length(text):
    return len(vocabulary.encode(text))


def random_reply(rng):
    def text():
        return "".join(rng.choices(WORDS, k=rng.randint(1, 6))).strip() or "ok"

    thought = f"<think>\n{text()}\n</think>\n\n" if rng.random() < 0.7 else ""
    calls = [CALL % text().replace("\n", " ") for _ in range(rng.randint(0, 2))]
    return thought + "\n".join([text(), *calls])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_a_cut_at_any_token_gives_the_same_events(seed, stream):
    output = random_reply(random.Random(seed))
    whole = Run(output, tools=TOOLS, stream=stream)
    assert whole.answer.token_ids == vocabulary.encode(f"{output}<|im_end|>")
    everywhere = range(length(output) + 1)
    for cuts in [*([position] for position in everywhere), everywhere]:
        cut = Run(output, cuts, tools=TOOLS, stream=stream)
        assert cut.comparable() == whole.comparable(), cuts
        assert len(cut.asks) == 1 + len(cuts)


@pytest.mark.parametrize("seed", range(40))
def test_plain_tokens_taken_at_once_give_what_they_give_one_by_one(monkeypatch, seed):
    rng = random.Random(seed)
    words = " ".join(rng.choices(["rain", "and", "sun", "then", "é", "\n"], k=60))
    ending = rng.choice([random_reply(rng), f"<think>\n{words}</think>{words}{CALL % words}", "<think>" + "So. " * 400])
    ids, size = vocabulary.encode(rng.choice(["", words]) + ending), rng.choice([1, 3, 8])
    request = rng.choice([{}, {}, {}, {"stop": ["sun then"]}, {"thinking_token_budget": 9}])

    def outcome():
        plan = plan_for(model_for(QWEN, profile="qwen3"), tools=TOOLS, **request)
        steering = TokenSteering(plan, 0)
        for at in range(0, len(ids), size):
            if steering.take(Chunk(ids[at : at + size])) is not Verdict.GO_ON:
                break
        if not steering.output.is_finished:
            steering.take(Chunk([], ending=Ending("length")))
        parts = [(part.kind, part.name, part.text) for part in answer_of(steering.output.drain()).parts]
        return parts, steering.output.ids, steering.outcome()

    at_once = outcome()
    monkeypatch.setattr(TokenOutput, "add_plain", lambda *_: False)
    assert at_once == outcome()


def test_a_stream_has_an_event_for_each_token_of_a_chunk():
    steering = TokenSteering(plan_for(model_for(QWEN, profile="qwen3"), stream=True), 0)
    for text in ("One", " two three four"):
        steering.take(Chunk(vocabulary.encode(text)))
    assert [event.text for event in steering.output.drain()[1:]] == ["One", " two", " three", " four"]


def test_a_plain_reply_is_one_request():
    run = Run(f"{THOUGHT}\n\nFour.", max_tokens=50)
    assert [(ask.max_tokens, ask.grammar) for ask in run.asks] == [(50, None)]
    assert (run.answer.reasoning, run.answer.content) == ("Let me see.", "Four.")


def test_a_resumed_request_gets_only_the_tokens_that_are_left():
    assert [ask.max_tokens for ask in Run("One two three four", [3], max_tokens=50).asks] == [50, 47]
    assert Run("One two three four", [2], max_tokens=2).answer.finish_reason == "length"


@pytest.mark.parametrize("grammar_start", [NO_PARSER, PARSER])
@pytest.mark.parametrize("fields", [JSON, {"tools": TOOLS, "tool_choice": "required"}])
def test_a_thought_and_its_answer_under_a_grammar_are_one_request(grammar_start, fields):
    output = THOUGHT + "\n\n" + (CALL % "x" if "tools" in fields else '{"a": 1}')
    run = Run(output, grammar_start=grammar_start, **fields)
    assert [bool(ask.grammar) for ask in run.asks] == [True]
    assert run.comparable() == Run(output, **fields).comparable()


@pytest.mark.parametrize(
    "fields",
    [
        {"grammar_start": None},
        {"grammar_start": NO_PARSER, "min_tokens": 2},
        {"grammar_start": NO_PARSER, "structured_outputs": {"json": {"multipleOf": 2}}, "response_format": None},
        {
            "grammar_start": GrammarStart(PARSER.after, is_misled_by_history=True),
            "messages": [{"role": "user", "content": "What is </think>?"}],
        },
    ],
)
def test_where_one_request_will_not_do_the_grammar_waits_for_a_second(fields):
    run = Run(f'{THOUGHT}\n\n{{"a": 1}}', **JSON | fields)
    assert [(vocabulary.decode(list(ask.written)), bool(ask.grammar)) for ask in run.asks] == [
        ("", False),
        (THOUGHT, True),
    ]


@pytest.mark.parametrize(
    ("grammar_start", "output"), [(PARSER, "Well, " * 10), (None, "Well, " * 10), (NO_PARSER, "Well"), (NO_PARSER, "")]
)
def test_a_model_that_does_not_think_starts_again_under_the_grammar(grammar_start, output):
    steering = TokenSteering(
        plan_for(model_for(QWEN, profile="qwen3"), grammar_start=grammar_start, stream=True, **JSON), 0
    )
    steering.next_ask()
    steering.take(Chunk(vocabulary.encode(f"{output}<|im_end|>"), ending=Ending("stop", by_stop_token=True)))
    assert not answer_of(steering.output.drain()).content
    ask = steering.next_ask()
    assert (vocabulary.decode(list(ask.written)), bool(ask.grammar)) == ("<think>\n\n</think>\n\n", True)


def test_a_model_that_answers_rightly_at_once_is_asked_once():
    run = Run('{"a": 1}', grammar_start=NO_PARSER, **JSON)
    assert (len(run.asks), run.answer.content) == (1, '{"a": 1}')


def test_a_budget_closes_the_reasoning():
    run = Run("<think>\n" + "hm, yes; " * 9, thinking_token_budget=5)
    assert vocabulary.decode(list(run.asks[1].written)).rstrip().endswith("</think>")
    assert (run.steering.output.reasoning_tokens, run.steering.outcome().budgets_spent) == (5, 1)


@on_any_server
@pytest.mark.parametrize("stream", [True, False])
def test_a_cut_under_a_grammar_goes_on_unless_it_is_within_a_number_that_has_been_sent(stream, grammar_start):
    output, fields = f'{THOUGHT}\n\n{{"city": "Lima 2", "days": 12}}', JSON | {"grammar_start": grammar_start}
    whole = Run(output, stream=stream, **fields)
    for position in range(length(output) + 1):
        run = Run(output, [position], stream=stream, **fields)
        written = vocabulary.decode(vocabulary.encode(output)[:position])
        assert run.gave_up == (stream and written.endswith((": 1", ": 12"))), written
        if not run.gave_up:
            assert run.comparable() == whole.comparable()
            kept = max(position, length(THOUGHT)) if stream else length(THOUGHT)
            assert (len(run.asks[-1].written), bool(run.asks[-1].grammar)) == (kept, True)


@pytest.mark.parametrize("answer", ["{}", "{ }", "[]", '{"a": {}}'])
def test_a_cut_after_a_whole_answer_leaves_nothing_more_to_write(answer):
    def last_grammar(output):
        run = Run(output, [length(output)], response_format={"type": "json_schema", "json_schema": {"schema": {}}})
        assert not run.gave_up
        return run.asks[-1].grammar

    assert last_grammar(f"{THOUGHT}\n\n{answer}") == last_grammar(f"{THOUGHT}\n\n[true]")


def test_a_cut_within_an_escape_of_a_key_is_not_taken_for_one_after_it():
    begun = f'{THOUGHT}\n\n{{"a\\'
    assert Run(begun + 'u00e9": 1}', [length(begun)], **JSON).gave_up


def test_free_text_beside_a_strict_tool_is_carried_on():
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    output = f"{THOUGHT}\n\nI will note it down.\n{CALL % 'x'}"
    run = Run(output, [length(f"{THOUGHT}\n\nI will")], tools=strict)
    assert (run.answer.content, len(run.answer.calls)) == ("I will note it down.", 1)
    sent = [token for event in run.events if isinstance(event, Tokens) for token in event.ids]
    assert sent == vocabulary.encode(f"{output}<|im_end|>")
