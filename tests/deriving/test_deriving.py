"""Profiles derived from templates that the tests make up."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.checkpoint.files import Checkpoint
from gateway.cli.main import main
from gateway.core.errors import InvalidRequest
from gateway.models.examples import wrong_examples
from gateway.models.model import LoadedModel
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings
from gateway.verify.syntax import check_syntax
from tests.support import vocabulary
from tests.support.made_up import Family
from tests.support.models import library, model_for, plan_for
from tests.support.parsing import REQUEST_TOOLS, parse, turn_of
from tests.support.processes import free_port, gateway_process

CHATML = vocabulary.shipped_template("chatml")
CALLS = [("forecast", {"city": 'a "<b>"\n 007', "days": 2, "fields": ["x", "2"], "hourly": False}), ("clock", {})]
SEEDS = [*range(11), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(11, 66))]


def read(model, output, **request):
    prompt = plan_for(model, tools=REQUEST_TOOLS, **request).prompt.text
    return turn_of(parse(model, output + "Past the end.", prompt=prompt))


def loaded(template, **fields):
    checkpoint = Checkpoint(template=template, named_tokens={"eos_token": "<|im_end|>"}, **fields)
    return LoadedModel([], checkpoint, vocabulary.tokenizer(), ModelSettings(), library())


def calling(call):
    """ChatML in which this Jinja writes a call `f`."""
    calls = f"{{% for c in m.tool_calls or [] %}}{{% set f = c.function %}}{call}{{% endfor %}}"
    turn = f"<|im_start|>{{{{ m.role ~ '\\n' ~ m.content }}}}{calls}<|im_end|>"
    prompt = "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    return f"{{{{ tools | tojson if tools }}}}{{% for m in messages %}}{turn}{{% endfor %}}{prompt}"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_made_up_family_is_read_back(seed):
    family = Family(seed)
    model, reasoning = family.model, "Hm, {so}." if family.reasoning else ""
    assert (model.profile.name, model.origin.gaps) == ("derived", [])
    assert model.profile.stop_tokens == [family.end]
    for content, calls in [("It rains.", []), ("", CALLS), ("One moment.", CALLS[:1])]:
        assert read(model, family.output(reasoning, content, calls)) == (reasoning, content, calls)
    assert model.thinks == bool(family.reasoning)
    assert model.has_thinking_switch == bool(family.switch)
    if family.switch:
        starts = [plan_for(model, reasoning_effort=effort).start.state for effort in ("high", "none")]
        assert [state == "reasoning" for state in starts] == [True, False]


def test_a_loose_match_that_misreads_the_template_loses():
    model = loaded(calling("<tool_call>{{ f.name }}={{ f.arguments | tojson }}</tool_call>"))
    assert "the profile hermes misreads a call" in model.profile_reason
    assert read(model, "<tool_call>clock={}</tool_call><|im_end|>") == ("", "", [("clock", {})])
    assert (
        loaded(calling("<tool_call>{{ {'name': f.name, 'arguments': f.arguments} | tojson }}</tool_call>")).profile.name
        == "hermes"
    )


def test_calls_that_cannot_be_read_back_are_not_used_and_fail_verify():
    model = loaded(calling("<do>{{ f.name }} {{ f.arguments.values() | join(' ') }}</do>"))
    assert model.profile.calls is None
    assert "no known argument syntax" in model.origin.warnings()[0]
    assert check_syntax(model).cause == "unread_tools"
    assert check_syntax(loaded(CHATML)).verdict == "ok"


def test_a_named_profile_is_kept_though_its_markers_leak():
    family = next(family for family in map(Family, range(20)) if family.reasoning == "own")
    model = model_for(family.template, profile="hermes")
    assert (model.profile.name, check_syntax(model).cause) == ("hermes", "misread_turn")


def test_a_call_that_is_only_shown_in_the_instructions():
    shown = '{% if tools %}{{ tools | tojson }} Call so: <act>{"name": NAME, "arguments": OBJECT}</act>{% endif %}'
    assert read(loaded(shown + CHATML), '<act>{"name": "clock", "arguments": {}}</act><|im_end|>')[2] == CALLS[1:]


def test_a_response_template_tells_what_the_chat_template_does_not():
    tags = {"tag_pattern": r"<p=(?P<key>[^>]+)>\s*(?P<value>.*?)\s*</p>"}
    calls = {"open_pattern": r"<act>\s*<f=(?P<name>\w+)>", "close": "</f></act>", "repeats": True}
    fields = {
        "thinking": {"open": "<muse>", "close": "</muse>"},
        "tool_calls": calls | {"content": "xml-inline", "content_args": tags},
        "content": {"close_pattern": r"<\|stop\|>\s*|$"},
    }
    model = loaded(CHATML, response_template={"start_anchor": "<|im_start|>assistant\n", "fields": fields})
    output = "<muse>Hm.</muse>Wait.<act>\n<f=forecast><p=days>2</p></f></act><|stop|>"
    assert read(model, output) == ("Hm.", "Wait.", [("forecast", {"days": 2})])
    assert "response_template" in model.profile_reason


@pytest.mark.parametrize("declared", ["text", {"fields": []}, {"fields": {"thinking": {"open_pattern": "(a+)+b"}}}])
def test_a_faulty_response_template_is_a_warning(declared):
    assert "response_template" in loaded(CHATML, response_template=declared).origin.warnings()[0]


def test_chat_control_tokens_are_shielded():
    assert "<arg_key>" not in loaded(CHATML).vocabulary.controls
    assert "<arg_key>" in loaded(CHATML, control_tokens=("<arg_key>",)).vocabulary.controls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("{{ raise_exception('no chat here') }}", "no chat here"),
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "ran for more"),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}", "ran for more"),
        ("{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "(built|ran)"),
        ("{{ 'a' * 10 ** 11 }}", "built a value"),
        ("{{ 9 ** (9 ** 9) }}", "huge number"),
        ("{{ 'a' * 9000000 }}", "wrote 9,000"),
    ],
)
def test_a_hostile_template_gets_a_warning_and_the_fallback(start, cause):
    model = loaded(start + CHATML)
    assert model.profile.name == "generic"
    assert re.search(cause, model.origin.warnings()[0])
    with pytest.raises(InvalidRequest, match=cause):
        plan_for(model)


@pytest.mark.parametrize("start", ["{{ a }}" * 20_000, "{% if a %}" * 300 + "{% endif %}" * 300], ids=len)
def test_a_template_that_cannot_be_compiled_is_left_to_vllm(start):
    model = loaded(start + CHATML)
    assert model.takes_chat_route
    assert "the chat template is" in model.origin.warnings()[0]


def run(*arguments, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), **options)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.slow
def test_the_commands_explain_print_and_parse(tmp_path):
    family = next(family for family in map(Family, range(20)) if family.switch)
    folder = vocabulary.write_checkpoint(tmp_path / "model", family.template)
    assert "derived from its chat template" in run("profiles", folder)
    (tmp_path / "kept.yaml").write_text(run("profiles", folder, "--yaml"))
    kept = ProfileLibrary([tmp_path]).get("kept")
    assert kept.examples
    assert wrong_examples(kept) == []
    output = family.output("Hm.", "Wait.", [("forecast", {"city": "Lima"})]) + "more"
    flags = ["--profile-dir", tmp_path, "--profile", "kept"]
    result = json.loads(run("parse", "-", folder, "--json", *flags, input=output))
    assert (result["reasoning"], result["content"], result["unread"]) == ("Hm.", "Wait.", family.end + "more")
    assert result["tool_calls"] == [{"name": "forecast", "arguments": '{"city": "Lima"}', "complete": True}]
    assert 'Reasoning "Hm."' in run("parse", "-", folder, input=output)


def test_a_wrong_example_shows_expected_and_got(tmp_path):
    (tmp_path / "mine.yaml").write_text("version: 1\nexamples: [{output: '<a>Hi', content: Hi}]")
    [line] = wrong_examples(ProfileLibrary([tmp_path]).get("mine"))
    assert line.endswith('content: expected "Hi", got "<a>Hi"')
    assert [line for profile in library().profiles.values() for line in wrong_examples(profile)] == []


def test_the_manual_has_a_row_for_each_of_vllms_parsers():
    root = Path(__file__).parents[2]
    packages = root.glob(".venv-vllm*/lib/*/site-packages/vllm")
    registries = [package / name / "__init__.py" for package in packages for name in ("tool_parsers", "reasoning")]
    if not registries:
        pytest.skip("vLLM is not installed")
    names = {name for file in registries for name in re.findall(r'"([\w-]+)": \(', file.read_text())}
    table = (root / "docs" / "models.md").read_text().partition("## vLLM's parsers")[2]
    assert len(names) > 50
    assert [name for name in sorted(names) if f"`{name}`" not in table] == []


def answering(answer, opening=""):
    """ChatML in which this Jinja writes an assistant's message `m`, and that the end of the prompt."""
    body = f"{{% if m.role == 'assistant' %}}{answer}{{% else %}}{{{{ m.content }}}}{{% endif %}}"
    turn = f"<|im_start|>{{{{ m.role ~ '\\n' }}}}{body}<|im_end|>"
    prompt = f"{{% if add_generation_prompt %}}{{{{ '<|im_start|>assistant\\n' }}}}{opening}{{% endif %}}"
    return f"{{% for m in messages %}}{turn}{{% endfor %}}{prompt}"


def test_a_template_that_demands_reasoning_and_has_a_tag_for_each_effort():
    demand = "{{ raise_exception('no reasoning') if m.reasoning_content is undefined }}"
    opening = "{{ '<mull_fast>' if reasoning_effort == 'low' else '<mull>' }}"
    model = model_for(answering(demand + "<mull>{{ m.reasoning_content }}</mull>{{ m.content }}", opening))
    assert read(model, "Hm.</mull>Yes.<|im_end|>") == ("Hm.", "Yes.", [])
    assert read(model, "Hm.</mull_fast>Yes.<|im_end|>", reasoning_effort="low") == ("Hm.", "Yes.", [])
    history = [{"role": role, "content": "Hi."} for role in ("user", "assistant", "user")]
    assert "<mull></mull>Hi.<|im_end|>" in plan_for(model, messages=history).prompt.text


def test_a_header_is_not_taken_for_the_opener_of_reasoning():
    model = model_for(answering("{{ m.reasoning_content ~ '<said>' if m.reasoning_content }}{{ m.content }}"))
    assert read(model, "Yes.<|im_end|>") == ("", "Yes.", [])


def test_python_calls_from_a_template_that_quotes_nothing():
    arguments = "{% for k, v in f.arguments.items() %}{{ k }}={{ v }}{{ ', ' if not loop.last }}{% endfor %}"
    model = model_for(calling(f"[{{{{ f.name }}}}({arguments})]"))
    for city in ("Lima", "'Lima'"):
        output = f"[forecast(city={city}, days=2)]<|im_end|>"
        assert read(model, output) == ("", "", [("forecast", {"city": "Lima", "days": 2})])


def test_python_calls_from_a_template_that_writes_no_commas():
    arguments = "{% for k, v in f.arguments.items() %}{{ k }}={{ v | tojson }}{% endfor %}"
    model = model_for(calling(f"[{{{{ f.name }}}}({arguments})]"))
    output = '[forecast(days=2fields=["x"]hourly=truecity="Lima")]<|im_end|>'
    assert read(model, output) == ("", "", [("forecast", {"days": 2, "fields": ["x"], "hourly": True, "city": "Lima"})])


def test_arguments_that_the_template_writes_as_a_json_string():
    model = model_for(calling("<do>{{ {'name': f.name, 'arguments': f.arguments | tojson} | tojson }}</do>"))
    call = json.dumps({"name": "forecast", "arguments": json.dumps(CALLS[0][1])})
    assert read(model, f"<do>{call}</do><|im_end|>") == ("", "", CALLS[:1])


def test_text_beside_calls_may_have_an_opener_of_its_own():
    text = "{{ ('<aside>' if m.tool_calls else '<final>') ~ m.content if m.content }}"
    call = "<do>{{ c.function.name }}{{ c.function.arguments | tojson }}</do>"
    model = model_for(answering(f"{text}{{% for c in m.tool_calls or [] %}}{call}{{% endfor %}}"))
    assert read(model, "<aside>Wait.<do>clock{}</do><|im_end|>") == ("", "Wait.", [("clock", {})])


def test_a_built_in_profile_takes_the_switch_that_the_template_has():
    opening = "{{ '<think>' if ponder is not false else '<think></think>' }}"
    template = answering("<think>{{ m.reasoning_content or '' }}</think>{{ m.content }}", opening)
    model = model_for(f"{{# {' '.join(library().get('qwen3').match.template)} #}}{template}")
    assert model.profile.name == "qwen3"
    starts = [plan_for(model, reasoning_effort=effort).start.state for effort in ("high", "none")]
    assert starts == ["reasoning", "content"]


@pytest.mark.slow
def test_serve_warns_of_a_wrong_example_and_starts(tmp_path):
    (tmp_path / "mine.yaml").write_text("version: 1\nexamples: [{output: '<a>Hi', content: Hi}]")
    upstream = f"http://127.0.0.1:{free_port()}"
    with gateway_process("--upstream", upstream, "--profile-dir", tmp_path, wait_for="/metrics") as gateway:
        [line] = [line for line in gateway.log.splitlines() if "mine.yaml" in line]
    assert re.search("example 1 .*expected .*Hi.*got .*<a>Hi", line)
