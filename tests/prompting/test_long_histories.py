"""A long history costs in proportion, and the ways to that change no prompt."""

import asyncio
import random
import threading

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway import pipeline
from gateway.template import chat_template, sandbox
from gateway.template.chat_template import ChatTemplate
from tests.support import publishers, vocabulary
from tests.support.models import model_for, plan_for
from tests.support.publishers import user
from tests.support.serving import serving, until
from tests.support.templates import TOOLS, history, outcome, steps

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


@pytest.mark.parametrize("name", _SCANS)
def test_looking_ahead_is_linear(name):
    render = ChatTemplate(looking_ahead(_SCANS[name])).render
    few, many = (steps(lambda n=n: render({"messages": [user("a")] * n})) for n in (30, 300))
    assert many < 11 * few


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
    for each in {model.facts.template.template, model.facts.tool_template.template}:
        monkeypatch.setattr(each, "_template", chat_template._STRICT.from_string(each.source))
    assert rewritten == [prompt(3, with_answers) for with_answers in (False, True)]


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
        "{% for x in [v, 2] %}{{ loop.previtem }}{{ loop.nextitem }}{{ loop._index }}{% endfor %}{{ loop is defined }}",
        "{% macro m(loop) %}{{ loop.first }}{% endmacro %}{{ m(v) }}{{ m({'first': 1}) }}",
        "{% set ns = namespace({'a': 1}, b=v) %}{% set ns._c = 3 %}{{ ns }}{{ ns.b }}{{ ns['a'] }}{{ ns.x }}{{ns._c}}",
        "{% set ns = namespace() %}{% set ns.a = 1 %}{{ ns.__dict__ }}{{ ns['__class__'] }}{% set ns = v %}{{ns.role}}",
        "{% set v.role = 2 %}{{ v }}",
        "{{ v.get('role') }}{{ v.get('x', v.get('pop')) }}{{ v.items()|list }}{{ v.keys()|list }}",
        "{{ v.strip('t').replace('e', v.lstrip()).split('x')[0] }}{{ v.split(sep='e') }}{{ v.startswith(*['t']) }}",
        "{{ v.pop('role') }}",
        "{% for x in [1] %}{% set y = 2 %}{{ namespace(a=x) }}{{ range(x, y) }}{% endfor %}",
        "{{ '{0.__class__.__name__}'.format(v) }}",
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
