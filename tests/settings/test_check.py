import pytest
from click.testing import CliRunner

from gateway.cli.main import main

PROFILE = "version: 1\nextends: generic\nexamples:\n  - {output: Hello., content: %s}\n"


@pytest.fixture
def check(tmp_path):
    def run(config, **files):
        (tmp_path / "profiles").mkdir()
        (tmp_path / "config.yaml").write_text(f"profile_dirs: profiles\n{config}")
        for suffix, text in files.items():
            (tmp_path / "profiles" / f"own.{suffix}").write_text(text)
        return CliRunner().invoke(main, ["check", str(tmp_path / "config.yaml")])

    return run


def test_a_good_config_passes_with_no_server(check):
    config = (
        "upstreams: http://127.0.0.1:1\napi_keys: ['ann: k']\naliases: {gpt-4o: qwen}\nkeys: {anne: {in_flight: 1}}"
    )
    result = check(config, yaml=PROFILE % "Hello.")
    assert result.exit_code == 0
    assert "OK (upstreams: 1, API keys: 1, aliases: 1, profiles of your own: 1, examples: 1)" in result.output
    assert "keys.anne has no effect, as no API key has that name. The names are: ann." in result.output


@pytest.mark.parametrize(
    ("config", "files", "status", "cause"),
    [
        ("keys: {ann: {model: [m]}}", {}, 2, "keys.ann: unknown key 'model'; did you mean 'models'?"),
        ("keys: {ann: {in_flight: yes}}", {}, 2, "keys.ann.in_flight: expected a number"),
        ("keys: {ann: {models: }}", {}, 2, "keys.ann: `models` is empty"),
        ("aliases: {gpt-4o: }", {}, 2, "aliases.gpt-4o: expected a model's name"),
        ("api_key_file: none.txt", {}, 2, "none.txt: No such file"),
        ("models: {m: {profile: none}}", {}, 2, "there is no profile 'none'"),
        ("", {"yaml": "version: 1\nextends: generic\nchat_template: none"}, 2, "own.yaml: the chat template 'none'"),
        ("", {"jinja": "{% if %}"}, 2, "own.jinja: the chat template is not valid Jinja, line 1"),
        ("", {"yaml": PROFILE % "Goodbye."}, 1, "own.yaml: example 1 is read otherwise"),
    ],
)
def test_a_fault_is_named(check, config, files, status, cause):
    result = check(config, **files)
    assert (result.exit_code, cause in result.output) == (status, True), result.output
