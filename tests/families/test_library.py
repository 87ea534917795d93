"""Choosing a profile, an operator's own profiles, and `gateway profiles`."""

import asyncio
import re

import pytest
from click.testing import CliRunner

from gateway.checkpoint.files import Checkpoint
from gateway.cli.main import main
from gateway.core.errors import SetupError
from gateway.models.loading import load_model
from gateway.models.model import LoadedModel
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings
from tests.support import vocabulary
from tests.support.models import library, model_for, plan_for
from tests.support.parsing import REQUEST_TOOLS, parse, turn_of

CHATML = vocabulary.shipped_template("chatml")
DOCS = vocabulary.ROOT / "docs"


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("Qwen/Qwen2.5-7B-Instruct-AWQ", "qwen2.5"),
        ("Qwen/Qwen3-8B", "qwen3"),
        ("Qwen/Qwen3-4B-Instruct-2507", "qwen2.5"),
        ("Qwen/Qwen3-Coder-30B-A3B-Instruct", "qwen3-coder"),
        ("/models/Qwen3.6-27B", "qwen3.5"),
        ("meta-llama/Llama-3.3-70B-Instruct", "llama3"),
        ("deepseek-ai/DeepSeek-R1-Distill-Llama-8B", "deepseek-r1"),
        ("deepseek-ai/DeepSeek-R1-0528-Qwen3-8B", "deepseek-r1"),
        ("deepseek-ai/DeepSeek-V3.1-Terminus", "deepseek-v3.1"),
        ("NousResearch/Hermes-3-Llama-3.1-8B", "hermes"),
        ("google/gemma-2-9b-it", "gemma2"),
        ("google/gemma-3-4b-it", "gemma3"),
        ("google/gemma-4-31B-it", "gemma4"),
        ("mistralai/Mistral-Small-3.2-24B-Instruct-2506", "mistral-v11"),
        ("mistralai/Ministral-3-8B-Reasoning-2512", "mistral-v13-reasoning"),
        ("moonshotai/Kimi-K2.5", "kimi-k2-thinking"),
        ("zai-org/GLM-4.6-FP8", "glm4.5"),
        ("acme/unheard-of", "generic"),
    ],
)
def test_with_no_template_the_name_decides(name, profile):
    assert library().select(None, None, [name]).profile.name == profile


def test_a_fine_tune_with_other_markers_does_not_get_its_base_models_profile():
    assert library().select(None, CHATML, ["acme/dolphin-llama-3.1-8b"]).profile.name == "generic"
    assert library().select(None, CHATML, ["acme/tuned-qwen2.5-7b"]).profile.name == "qwen2.5"


@pytest.mark.parametrize(
    ("shown", "profile"),
    [
        ('<tool_call>{"name": "f", "arguments": {}}</tool_call>', "hermes"),
        ("<tool_call><function=f><parameter=a>", "function-tags"),
        ("<tool_call>f<arg_key>a</arg_key><arg_value>", "key-value-tags"),
        ("[|assistant|] [|endofturn|] <tool_call> arguments", "exaone4"),
    ],
)
def test_an_unnamed_model_gets_its_templates_syntax_and_its_own_turn_ending(shown, profile):
    model = model_for("{# " + shown + " #}" + CHATML.replace("<|im_end|>", "<|eot_id|>"))
    assert model.profile.name == profile
    assert model.vocabulary.controls["<|eot_id|>"] in model.vocabulary.stop_ids


def test_a_named_family_with_no_template_takes_the_chat_route():
    model = LoadedModel(["Qwen/Qwen3-8B"], Checkpoint(), vocabulary.tokenizer(), ModelSettings(), library())
    assert (model.takes_chat_route, model.thinks, model.profile.history.lists_tools) == (True, True, True)


def test_the_manuals_example_adds_a_family(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (DOCS / "profiles.md").read_text(), re.S)[1]
    (tmp_path / "acme.yaml").write_text(example)
    own = ProfileLibrary([tmp_path])
    folder = vocabulary.write_checkpoint(tmp_path / "model", "{# <acme:call> #}" + CHATML)
    model = load_model(str(folder), ModelSettings(), own)
    assert model.profile.name == "acme"
    assert "<acme:call>tool_name" in plan_for(model, tools=REQUEST_TOOLS).prompt.text
    [shown] = model.profile.examples
    assert turn_of(parse(model, shown.output)) == (shown.reasoning, shown.content, shown.calls)


def test_an_operators_profile_can_change_a_built_in_one_and_those_that_extend_it(tmp_path):
    (tmp_path / "qwen2.5.yaml").write_text("version: 1\nextends: qwen2.5\nsampling: {temperature: 0.1}\n")
    own = ProfileLibrary([tmp_path])
    assert own.get("qwen2.5").match == library().get("qwen2.5").match
    assert own.get("qwen3").sampling.temperature == 0.1
    template = " ".join(own.get("qwen3").match.template)
    assert own.select(None, template, []).profile.name == "qwen3"


@pytest.mark.parametrize("match", ["{names: ['acme/*']}", "{template: [ACME]}"])
def test_an_operators_new_profile_beats_the_built_in_ones(tmp_path, match):
    (tmp_path / "mine.yml").write_text(f"version: 1\nextends: qwen3\nmatch: {match}\n")
    template = " ".join(["ACME", *library().get("qwen3").match.template])
    assert ProfileLibrary([tmp_path]).select(None, template, ["acme/tuned"]).profile.name == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("description: x", "version: Field required"),
        ("version: 1\nstop_token: [a]", "did you mean 'stop_tokens'"),
        ("version: 1\nextends: mine", "is no profile, or extends this one"),
        ("version: 1\nextends: hermes\ncalls: {forms: ['<c>{name}']}", "needs {object}"),
        ("version: 1\nextends: hermes\ncalls: {then: nowhere}", "not in output.states"),
        ("version: 1\ncalls: {forms: ['<c>{object}']}", "no state has `calls: true`"),
        ("version: 1\noutput: {states: {start: {markers: {a: b}}}}", "states lacks b, content"),
        ("version: 1\nhistory: {call_ids: short}", "call_ids must be"),
    ],
)
def test_a_faulty_profile_names_its_file_and_the_fault(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(SetupError, match=rf"mine\.yaml: .*{re.escape(message)}"):
        ProfileLibrary([tmp_path])


def test_the_manual_lists_every_profile_and_key():
    models, manual = (DOCS / "models.md").read_text(), (DOCS / "profiles.md").read_text()
    assert [name for name in library().profiles if f"| `{name}` |" not in models] == []
    schema = type(library().get("generic")).model_json_schema()
    keys = {key for section in [schema, *schema["$defs"].values()] for key in section["properties"]}
    assert [key for key in sorted(keys - {"name"}) if not re.search(rf"`(\w+\.)?{key}`", manual)] == []


def profiles(*arguments):
    return CliRunner().invoke(main, ["profiles", *map(str, arguments)])


def test_the_command_lists_the_profiles(tmp_path):
    (tmp_path / "mine.yaml").write_text("version: 1\ndescription: Ours\n")
    lines = profiles("--profile-dir", tmp_path).stdout.splitlines()
    assert [line.split()[0] for line in lines] == sorted([*library().profiles, "mine"])
    assert any(line.endswith(f"Ours ({tmp_path / 'mine.yaml'})") for line in lines)


def test_the_command_says_which_profile_a_model_gets_and_why(gemma2_folder):
    for arguments in ([gemma2_folder], ["--tokenizer", gemma2_folder]):
        assert (
            "gets the profile gemma2, because its chat template holds '<start_of_turn>'" in profiles(*arguments).stdout
        )
    assert "qwen3, because the operator named it" in profiles(gemma2_folder, "--profile", "qwen3").stdout
    assert profiles(gemma2_folder / "absent").exit_code == 2


async def test_the_command_asks_an_upstream(fake):
    run = await asyncio.to_thread(profiles, "--upstream", fake.url)
    assert run.stdout.startswith("m gets the profile hyperclovax-seed-think-14b")
    await fake.stop()
    run = await asyncio.to_thread(profiles, "--upstream", fake.url)
    assert (run.exit_code, "could not list the models" in run.stderr) == (2, True)
