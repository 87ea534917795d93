"""A long history costs in proportion, and the ways to that change no prompt."""

import asyncio
import contextlib
import random
import sys
import threading

import jinja2
import pytest
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway import pipeline
from gateway.core.errors import InvalidRequest
from gateway.prompting import sandbox, template
from gateway.prompting.template import ChatTemplate
from tests.support import publishers, vocabulary
from tests.support.models import model_for, plan_for
from tests.support.publishers import assistant, result, user
from tests.support.serving import serving, until

TOOLS = [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": {"type": "object"}}}]
_SCANS = {
    "stops": "{% if ns.found %}{% elif later.role == 'user' %}{% set ns.found = true %}"
    "{% else %}{{ later.role }}{% endif %}",
    "finds": "{% if not ns.found and later.role != 'tool' %}{% set ns.found = later.role %}{% endif %}",
    "any": "{% if later.role == 'system' and 'x' not in later %}{% set ns.found = true %}{% endif %}",
}
_LOOK_ALIKES = [
    "{% if not ns.found %}{% set ns.found = true %}{% else %}.{% endif %}",
    "{% if not ns.found or later.role == 'user' %}{% set ns.found = true %}+{% endif %}",
    "{% if not later.content %}+{% endif %}",
    "{% if not loop.first %}+{% endif %}",
    "{% if later.role == 'user' %}{% set ns.found = later.content %}{% endif %}",
    "{% if later.role == message.role %}{% set ns.found = true %}{% endif %}",
    "{% if later.role == 'user' %}{% set ns.found = true %}{% else %}{% set ns.found = false %}{% endif %}",
    "{% if later.role == 'user' %}{% set ns.found = true %}+{% endif %}",
    "{% if later.x.y %}{% set ns.found = true %}{% endif %}",
    "{% if not ns.found %}{% set ns.found = true %}{% endif %}{% else %}none",
]


def looking_ahead(body):
    return (
        "{% for message in messages %}{% set ns = namespace(found=false) %}"
        f"{{% for later in messages[loop.index:] %}}{body}{{% endfor %}}{{{{ ns.found }}}};{{% endfor %}}"
    )


def outcome(render, variables):
    with contextlib.suppress(jinja2.TemplateError, InvalidRequest):
        return render(variables)


@pytest.mark.parametrize("body", [*_SCANS.values(), *_LOOK_ALIKES])
def test_a_rewritten_loop_writes_what_plain_jinja_does(body):
    source, chance = looking_ahead(body), random.Random(0)
    ours, plain = ChatTemplate(source), ImmutableSandboxedEnvironment().from_string(source)
    for _ in range(60):
        messages = [
            {"role": chance.choice(["user", "tool", "system"]), "content": chance.choice(["", "a", "b"])}
            | chance.choice([{}, {"x": {"y": 0}}, {"x": {"y": 1}}])
            for _ in range(chance.randrange(6))
        ]
        assert outcome(ours.render, {"messages": messages}) == outcome(plain.render, {"messages": messages})


def steps(action):
    """The lines of a template's code that it runs, which unlike its time are the same at every run."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename == "<template>" else None)
    try:
        action()
    finally:
        sys.settrace(None)
    return count


@pytest.mark.parametrize("name", _SCANS)
def test_looking_ahead_is_linear(name):
    render = ChatTemplate(looking_ahead(_SCANS[name])).render
    few, many = (steps(lambda n=n: render({"messages": [user("a")] * n})) for n in (30, 300))
    assert many < 11 * few


def history(rounds, with_answers):
    messages = [user("Go.")]
    for n in range(rounds):
        messages += [assistant("", (f"call{n:05}", "f", '{"a": 1}'), reasoning="Hm."), result(f"call{n:05}", "Done.")]
        if with_answers:
            messages += [assistant("So.", reasoning="Ah."), user("On.")]
    return messages


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hyperclovax", *publishers.names("gemma-4-31B*", "gpt-oss*", "Qwen3-0.6B")])
def test_a_familys_template_is_linear_and_unchanged(monkeypatch, name):
    model = model_for(vocabulary.shipped_template(name)) if name == "hyperclovax" else publishers.model(name)

    def prompt(rounds, with_answers):
        tools = TOOLS if model.profile.calls else None
        return plan_for(model, messages=history(rounds, with_answers), tools=tools, context_length=None).prompt.text

    for with_answers in (False, True):
        few, many = (steps(lambda n=n, w=with_answers: prompt(n, w)) for n in (8, 80))
        assert many <= 12 * few
    rewritten = [prompt(3, with_answers) for with_answers in (False, True)]
    for each in {model.renderer.template, model.renderer._tool_template}:
        monkeypatch.setattr(each, "_template", template._STRICT.from_string(each.source))
    assert rewritten == [prompt(3, with_answers) for with_answers in (False, True)]


def test_the_short_ways_give_what_the_sandbox_gives():
    short, plain = sandbox.Sandbox(), ImmutableSandboxedEnvironment()
    loop = LoopContext([1, 2], jinja2.Undefined)
    next(loop)
    for value in ["text", {"role": 1, "items": 2, "pop": 3, "_a": 4}, [1], loop, jinja2.utils.Namespace(role=1, _a=2)]:
        for name in {*dir(value), "role", "_a", "missing"} - {"format", "format_map"}:
            ours, theirs = short.getattr(value, name), plain.getattr(value, name)
            assert (type(ours), ours) == (type(theirs), theirs), name
    with pytest.raises(jinja2.exceptions.SecurityError):
        short.from_string("{{ '{0.__class__.__name__}'.format(1) }}").render()


@pytest.mark.parametrize(
    "source",
    [
        "{{ v.role }}|{{ v['role'] }}|{{ v.missing is defined }}|{{ v['missing'] is defined }}",
        "{{ v['items'] is callable }}|{{ v.items is callable }}|{{ v['pop'] is defined }}|{{ v.pop is defined }}",
        "{{ v._a }}|{{ v['_a'] }}|{{ v['__class__'] }}|{{ v.__class__ }}",
        "{{ v.inner.role }}{{ v.inner['role'] ~ v.role }}{{ v[v.inner.role] }}",
        '{% set holder = 1 %}{% set type = 2 %}{% set dict = 3 %}{{ v.role }}{{ holder }}{{ v["\'\\n"] }}',
        "{% macro m(a=v.role, b=2) %}{{ a }}{{ b }}{{ kwargs }}{% endmacro %}{% for x in [1] %}{{m(b=x)}}{% endfor %}",
        "{% macro m() %}<{{ caller(v.role) }}>{% endmacro %}{% call(x) m() %}{{ x }}{% endcall %}",
        "{% for x in [v, v] if x.role recursive %}{{ loop.index }}{{ loop['last'] }}{% endfor %}",
    ],
)
def test_a_compiled_look_up_gives_what_the_sandbox_gives(source):
    short, plain = (each.from_string(source) for each in (sandbox.Sandbox(), ImmutableSandboxedEnvironment()))
    for value in ["text", None, [1], {}, {"role": 1, "items": 2, "pop": 3, "_a": 4, "inner": {"role": "role"}}]:
        assert outcome(short.render, {"v": value}) == outcome(plain.render, {"v": value})


async def test_work_for_a_client_that_left_is_dropped(start_fake, tmp_path, monkeypatch):
    def make_plan(*arguments, **options):
        running.add(threading.get_ident())
        try:
            return real(*arguments, **options)
        finally:
            running.discard(threading.get_ident())

    running, real = set(), pipeline.make_plan
    monkeypatch.setattr(pipeline, "make_plan", make_plan)
    cubic = "{% for a in messages %}{% for b in messages %}{% for c in messages %}{% endfor %}{% endfor %}{% endfor %}"
    fake = await start_fake(
        vocabulary.write_checkpoint(tmp_path / "model", cubic + vocabulary.shipped_template("chatml"))
    )
    async with serving(fake.url) as gateway:
        leaving = [asyncio.create_task(gateway.chat(messages=[user("a")] * 3000)) for _ in range(2)]
        await until(lambda: len(running) == 2)
        for request in leaving:
            request.cancel()
        await until(lambda: not running, seconds=10)  # each would run for a minute
        assert (await gateway.chat(messages=[user("word " * 5000)])).status_code == 200
    assert len(fake.received) == 1
