"""A loop that reuses what it wrote in earlier turns writes what plain Jinja does."""

import random

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.prompting import renderer, stretches
from gateway.prompting.stretches import REUSE, Reuse, Stretches
from gateway.prompting.template import ChatTemplate
from tests.support import publishers, vocabulary
from tests.support.models import model_for, plan_for
from tests.support.publishers import assistant, result, system, user
from tests.support.templates import TOOLS, history, outcome, steps

PLAIN = ImmutableSandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"])
OPENING = (
    "{% set ns = namespace(n=0, last='', seen=[]) %}{% set other = namespace(n=0) %}{% set rest = messages[1:] %}"
    "{% set count = messages|length %}{% set final = messages[-1] %}"
    "{% macro shown(m) %}<{{ m.content }}{{ style }}>{% endmacro %}"
    "{% macro counted() %}{% set ns.n = ns.n + 1 %}{% endmacro %}"
    "{% macro length() %}{{ messages|length }}{% endmacro %}{% macro indirect() %}{{ length() }}{% endmacro %}"
)
ENDING = "{{ ns }}{{ other }}{{ m is defined }}{{ local is defined }}"
REUSED = [
    "{{ m }}",
    "{{ shown(m) }}",
    "{{ loop.index }}{{ loop.index0 }}{{ loop.first }}{{ loop.last }}",
    "{{ loop.previtem }}{{ loop.nextitem }}",
    "{{ messages[loop.index0 - 2] }}{{ messages[loop.index + 1] }}",
    "{{ messages[0] }}{{ messages[1] }}",
    "{% if ns.last != m.role %}{{ m.role }}{% endif %}{% set ns.last = m.role %}",
    "{{ counted() }}{{ ns.n }}",
    "{% set ns.seen = ns.seen[-3:] + [m] %}{{ ns.seen }}",
    "{% if m.content == 1 %}{% set ns.late = m.content %}{% endif %}",
    "{% if m.role == 'tool' %}{% continue %}{% endif %}+",
    "{% if m.role == 'tool' %}{% set local = m.content %}{% endif %}{{ local }}",
    "{% set text %}{{ m.content }}{% endset %}{% filter upper %}{{ text }}{% endfilter %}",
    "{{ ns.last is defined }}{% set ns.last = m.missing if m.role == 'tool' else 1 %}",
    "{% set early %}{{ early }}{{ m.content }}{% endset %}{{ early }}",
    "{% for key in m %}{{ loop.index }}{{ loop.length }}{{ key }}{% endfor %}",
]
NOT_ALWAYS_REUSED = [
    "{{ count }}",
    "{{ final }}",
    "{{ indirect() }}",
    "{{ loop.length }}",
    "{{ loop.revindex }}",
    "{{ loop['length'] }}",
    "{{ loop.cycle(1, 2, 3) }}{{ loop.changed(m.role) }}",
    "{% set outer = loop %}{{ outer.length }}",
    "{{ messages[-1] }}",
    "{{ messages[2] }}",
    "{{ messages[loop.index0 + 3] }}",
    "{{ messages[loop.index0 - 3] }}",
    "{{ rest[loop.index0] }}",
    "{{ messages[loop.index:]|length }}",
    "{% for n in range(5) %}{{ messages[loop.index] }}{% endfor %}",
    "{% for n in [] %}{% else %}{{ loop.length }}{% endfor %}",
    "{{ m is sameas final }}",
    "{{ [m]|select('sameas', final)|list }}",
    "{% if m.content == 'stop' %}{% break %}{% endif %}",
    "{% if m.content == 'stop' %}{{ m.missing.deeper }}{% endif %}",
    "{% set ns.inner = other %}{% set inner = ns.inner %}{% set inner.n = inner.n + 1 %}",
    "{% set ns.seen = [ns.seen, ns.seen, ns.seen] if ns.n < 60 else [] %}{% set ns.n = ns.n + 1 %}{{ ns.seen|length }}"
    "{% if loop.last %}{% set ns.seen = [] %}{% endif %}",
    "{{ dict.update(own, {loop.index: 1}) }}{{ own|length }}",
    "{% set own.last %}{{ own.last|length }}{{ m.role }}{% endset %}{{ own }}",
    "{% set ns.last = m.role|e %}{{ ns.last + '<' }}",
    "{% set alias.n = alias.n + 1 %}{{ other.n }}",
    "{{ turns.next() }}",
    "{{ pending|first }}",
    "{{ chosen(m) }}",
]
EXTRAS = (
    "{% set own = {} %}{% set alias = other if style else ns %}{% set turns = cycler(1, 2, 3) %}"
    "{% set pending = messages|select %}"
    "{% macro bare(m) %}{{ m.role }}{% endmacro %}{% set chosen = shown if count % 2 else bare %}"
)
WALKS = ["messages", "pending", "rest", "messages[1:]", "messages[:-1]", "messages[::-1]", "messages if m.content"]


def looping(body, walk="messages"):
    return f"{OPENING}{EXTRAS}{{% for m in {walk} %}}{body};{{% endfor %}}{ENDING}"


def random_message(chance):
    """With values that are equal to Python, and yet are written differently."""
    content = chance.choices(["a", "b", 1, 1.0, True, "stop"], weights=[9, 9, 3, 3, 3, 0.5])[0]
    fields = [("role", chance.choice(["user", "tool"])), ("content", content)]
    return dict(chance.sample(fields, 2))


def check_a_changing_history(source, chance):
    ours, plain, kept = ChatTemplate(source), PLAIN.from_string(source), Stretches(1 << 20)
    messages, style = [random_message(chance) for _ in range(10)], ""
    for _ in range(25):
        if chance.random() < 0.5:
            messages = [*messages, random_message(chance)]
        else:
            messages[chance.randrange(len(messages))] = random_message(chance)
        style = chance.choice([style] * 8 + ["", "!"])
        variables = {"messages": messages, "style": style, "early": "given"}
        reusing = variables | {REUSE: Reuse(kept, ())}
        assert outcome(ours.render, reusing) == outcome(plain.render, variables), source


@pytest.mark.parametrize("body", [*REUSED, *NOT_ALWAYS_REUSED])
def test_each_kind_of_pass(monkeypatch, body):
    monkeypatch.setattr(stretches, "STRETCH", 2)
    check_a_changing_history(looping(body), random.Random(body))


@pytest.mark.slow
def test_random_loops(monkeypatch):
    chance = random.Random(0)
    for _ in range(150):
        monkeypatch.setattr(stretches, "STRETCH", chance.choice([1, 2, 5]))
        body = "".join([*chance.choices(REUSED, k=3), *chance.choices(NOT_ALWAYS_REUSED, k=chance.randrange(2))])
        check_a_changing_history(looping(body, chance.choice(WALKS)), chance)


@pytest.mark.parametrize("body", REUSED)
def test_one_more_message_runs_only_the_passes_at_the_ends(body):
    render, kept = ChatTemplate(looping(body)).render, Stretches(1 << 20)
    first, second = (
        steps(lambda n=n: render({"messages": [user("a")] * n, REUSE: Reuse(kept, ())})) for n in (200, 201)
    )
    assert second < first / 5


@pytest.mark.parametrize("name", ["hyperclovax", "chatml", *publishers.names("Qwen3-0.6B", "MiniMax-M2")])
def test_an_agents_next_turn_runs_little_of_a_models_template(name):
    model = publishers.model(name) if name in publishers.TEMPLATES else model_for(vocabulary.shipped_template(name))

    def plan(rounds):
        messages = [system(name), *history(rounds, with_answers=False)]
        plan_for(model, messages=messages, tools=TOOLS if model.profile.calls else None, context_length=None)

    first, second = (steps(lambda n=n: plan(n)) for n in (100, 101))
    assert second < first / 2


def test_a_namespace_that_holds_the_whole_history_is_not_copied_for_each_stretch():
    template = ChatTemplate(
        "{% set ns = namespace(all=messages) %}{% for m in messages %}{{ ns.all|length }}{% endfor %}"
    )
    kept, messages = Stretches(1 << 30), [user(f"{n:400}") for n in range(100)]
    assert template.render({"messages": messages, REUSE: Reuse(kept, ())}) == "100" * 100
    assert not kept._newer


@pytest.mark.parametrize(
    "change",
    [
        "{% set m.content %}{{ note }}{% endset %}",
        "{{ dict.update(m, content=note) }}",
        "{% set maker = dict %}{{ maker.update(tools[0], note=note) }}",
        "{{ m.tool_calls|indent }}",
    ],
)
def test_what_a_template_changes_stays_in_its_own_request(change):
    writing = f"{{% for m in messages %}}{{% if note and m.tool_calls %}}{change}{{% endif %}}{{% endfor %}}"
    showing = "{% if shown %}{{ messages }}{{ tools }}{% endif %}"
    model = model_for(writing + showing + vocabulary.shipped_template("hyperclovax"))

    def prompt(arguments):
        return plan_for(model, messages=history(10, False), tools=TOOLS, chat_template_kwargs=arguments).prompt.text

    before = prompt({"shown": True})
    outcome(prompt, {"note": "private"})
    assert prompt({"shown": True}) == before


def test_an_iterator_keeps_what_a_loop_has_not_come_to():
    source = "{% set it = messages|select %}{% for m in it %}{% break %}{% endfor %}{% for m in it %}{{m}}{% endfor %}"
    assert ChatTemplate(source).render({"messages": [1, 2, 3]}) == "23"


def test_templates_share_no_stretches():
    kept, messages = Stretches(1 << 20), [user("a")] * 40
    for sign in "+-":
        template = ChatTemplate(f"{{% for m in messages %}}{sign}{{% endfor %}}")
        assert template.render({"messages": messages, REUSE: Reuse(kept, ())}) == sign * 40


def test_the_clock_is_read_anew():
    template, kept = ChatTemplate("{% for m in messages %}{{ strftime_now('%f') }},{% endfor %}"), Stretches(1 << 20)
    first, second = (template.render({"messages": [user("a")] * 40, REUSE: Reuse(kept, ())}) for _ in range(2))
    assert first.split(",")[2:18] != second.split(",")[2:18]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hyperclovax", "chatml", *publishers.names("*")])
def test_a_models_prompts_are_those_with_nothing_kept(monkeypatch, name):
    model = publishers.model(name) if name in publishers.TEMPLATES else model_for(vocabulary.shipped_template(name))
    monkeypatch.setattr(stretches, "STRETCH", 2)

    def prompt(messages, long_history):
        monkeypatch.setattr(renderer, "_LONG_HISTORY", long_history)
        plan = plan_for(model, messages=messages, tools=TOOLS if model.profile.calls else None, context_length=None)
        return plan.prompt.text, plan.turn.changes

    start = [system("Be brief."), *history(2, with_answers=True)]
    in_a_tool_loop = [*start, assistant("Now.", ("call99999", "f", "{}"), reasoning="Oh."), result("call99999", "Ok.")]
    asked_again = [*in_a_tool_loop, assistant("So.", reasoning="Ah."), user("More.")]
    edited = [*asked_again[:5], user("Edited."), *asked_again[6:]]
    for messages in [start, in_a_tool_loop, asked_again, edited, [*edited, assistant("Well")], in_a_tool_loop[1:]]:
        assert prompt(messages, long_history=1) == prompt(messages, long_history=10**9)
