import hashlib
import re
from pathlib import Path
from typing import get_args

import click
import pytest
from click.testing import CliRunner

from gateway.app.snapshot import Snapshot
from gateway.cli import serve
from gateway.cli.main import main
from gateway.core.errors import SetupError
from gateway.documents import Section
from gateway.settings import Limits, Settings, Timeouts, load_settings

MANUAL = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **overrides):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "config.yaml", overrides)

    return load


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        for name, field in annotation.model_fields.items():
            yield name
            yield from keys_of(field.annotation)
    for inner in get_args(annotation):
        yield from keys_of(inner)


def test_the_manual_has_every_setting_and_flag():
    flags = [flag for option in serve.command.params if isinstance(option, click.Option) for flag in option.opts]
    assert [name for name in [*keys_of(Settings), *flags] if not re.search(rf"`(\w+\.)?{name}[` ]", MANUAL)] == []


def test_the_manual_has_the_true_defaults():
    for section, values in [("limits", Limits()), ("timeouts", Timeouts())]:
        for name, value in values:
            assert f"| `{section}.{name}` | {value:.0f} |" in MANUAL


def test_the_manuals_example_is_valid(load):
    (example,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)
    assert load(example).aliases["quick"].defaults.thinking is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits: {in-flight: 3}", "limits: unknown key 'in-flight'; did you mean 'in_flight'"),
        ("timeouts: {drain: -1}", "timeouts.drain: "),
        ("timeouts: {idle: .inf}", "timeouts.idle: "),
        ("limits:\n\tn: 1", "line 2 is indented with a tab"),
        ("port:\u00a01\nhost: a", "line 1 holds a no-break space"),
        ("workers: yes", "workers: "),
        ("port: 1\nport: 2", "line 2: the key 'port' stands twice"),
        ("upstreams: [localhost:8000]", "upstreams.0.url: 'localhost:8000' is not a URL"),
        ("cors_origins: [chat.example.com]", "cors_origins.0: "),
        ("allow_headers: [Authorization]", "allow_headers.0: "),
        ("api_keys: [0123]", "put it in quotes"),
        ("api_keys: {ann: }", "api_keys: "),
        ("api_keys: ['']", "api_keys.0: "),
        ("api_keys: ['${KEY}']", "GATEWAY_API_KEY"),
        ('vllm_args: "--a \'b"', "vllm_args: No closing quotation"),
        ("api_keys:\n  # - ann: k1", "api_keys is empty"),
        ("metrics_key: ${KEY}", "metrics_key: variables are not expanded"),
    ],
)
def test_errors_name_the_file_and_the_key(load, text, message):
    with pytest.raises(SetupError, match=f"config.yaml.*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    assert load("port: 1\r\naliases:\r\n  번역: {}\r\n", encoding) == load("port: 1\naliases: {번역: {}}")


def test_the_command_line_beats_the_file_and_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "own.jinja").touch()
    text = "port: 1\nworkers: 3\nupstreams: http://a:1/v1/\napi_key_file: keys\nmodels: {m: {chat_template: own.jinja}}"
    settings = load(text, port=0, workers=None, upstreams=())
    assert (settings.port, settings.workers, settings.upstreams[0].url) == (0, 3, "http://a:1")
    assert (settings.api_key_file, settings.models["m"].chat_template) == (
        tmp_path / "keys",
        str(tmp_path / "own.jinja"),
    )


def test_an_upstreams_key_from_a_file(load, tmp_path):
    (tmp_path / "key").write_text("k1\n")
    assert load("version: '1'\nupstreams: [{url: 'http://a', api_key_file: key}]").upstreams[0].api_key == "k1"


def names_in(keys):
    return {secret: name.text if name.is_given else None for secret, name in keys.items()}


def test_keys_in_all_their_forms(load, tmp_path):
    (tmp_path / "keys").write_bytes(b'\xef\xbb\xbf# staff\r\n\r\n "a:b#c" \r\nweb ui: "k3"  # new\r\n')
    settings = load("api_keys: [k1, ann: k2]\napi_key_file: keys")
    assert names_in(settings.client_keys()) == {"k1": None, "k2": "ann", "a:b#c": None, "k3": "web ui"}
    assert names_in(load("api_keys: {ann: k2}").client_keys()) == {"k2": "ann"}
    assert "k2" not in repr(settings)


def test_a_key_list_file_reads_as_the_variable_does(load, tmp_path):
    (tmp_path / "keys").write_text("k1,#k2, ann: k3,\r\nk4\n")
    assert names_in(load("api_key_list_file: keys").client_keys()) == {
        "k1": None,
        "#k2": None,
        "k3": "ann",
        "k4": None,
    }
    (tmp_path / "keys").write_text(" ,\n")
    with pytest.raises(SetupError, match="holds no key"):
        load("api_key_list_file: keys").client_keys()


@pytest.mark.parametrize(
    ("text", "message"), [("# none\n", "holds no key"), ("k1\nsecret words", "line 2"), ("ann:", "line 1")]
)
def test_a_bad_key_file_does_not_leave_the_gateway_open(tmp_path, text, message):
    (tmp_path / "keys").write_text(text)
    with pytest.raises(SetupError, match=message) as error:
        Settings(api_key_file=tmp_path / "keys").client_keys()
    assert "secret words" not in str(error.value)


@pytest.mark.parametrize(
    "line",
    [
        *["---", "```", "```yaml", "[keys]", "Keys", "api_keys", "keys.txt", "2026-01-31", "-" * 30, "<your-key>"],
        *["intern:sk-a", "intern=sk-a", "intern,sk-a", "name;key", "- intern: sk-a", "intern: ---", "intern: <key>"],
        *["name: key", "Name: API_KEY", "TODO: rotate", "version: 1", "Updated: 2026-01-31", "Owner: ann@example.com"],
        *["intern: sk-...", "intern: $KEY", "intern: null", "intern: `sk-a`"],
        *["Team: Research", "expires: never", "intern: revoked", "intern: TODO", "intern: changeme", "intern: sk-xxxx"],
        *["production-keys", "API_KEYS_PRODUCTION", "your-api-key-here", "/etc/gateway/keys.txt", "intern: sk-a,"],
        *["//sk-0123456789abcdef", "~~sk-0123456789abcdef~~"],
        *["team-a", "v1", "team2", "api-key", "research-team-berlin", "ResearchAndDevelopment", "h100-pool-2026"],
        *["gateway.example.com", "team: research", "Env: production"],
    ],
)
def test_a_line_that_is_not_clearly_a_key_is_refused_and_not_repeated(tmp_path, line):
    (tmp_path / "list").write_text(f"ann: sk-1\n\n{line}\n")
    with pytest.raises(SetupError, match="list, line 3") as error:
        Settings(api_key_file=tmp_path / "list").client_keys()
    assert line not in str(error.value).partition("line 3")[2]


@pytest.mark.parametrize(
    "line",
    [
        *["sk-a", "k1", "token-abc123", "webui-key", "'Keys'", "0f" * 16, "7" * 32, "qzvkxmwhdtrbnplsgj", "x7Kq2mPw"],
        *["-Zq_x8LmP0aQr7sT1uVw", "+bC/dEfGhIjKlMnOpQrS==", "abcd1234-ab12-4321-beef-0f3a9c5e7b1d", "prod_4f9a1c7e"],
        *["//2gsQwILKO7Az8KQedYKh0SlY0BPG5p", "SjmMompEfflpOpaMbmrecg=="],
    ],
)
def test_a_key_needs_no_name(tmp_path, line):
    (tmp_path / "keys").write_text(line)
    assert list(Settings(api_key_file=tmp_path / "keys").client_keys()) == [line.strip("'")]


def test_a_key_with_no_name_keeps_its_label_wherever_it_stands():
    first, second = (Settings(api_keys=keys).client_keys() for keys in (["k1", "k2"], ["ann: k0", "k2", "k1"]))
    assert first["k1"].text == second["k1"].text == "key-" + hashlib.sha256(b"k1").hexdigest()[:12]


@pytest.mark.parametrize(
    ("name", "is_refused"), [("key-2", True), ("Intern", True), ("in-tern\u200b", True), ("gone", False)]
)
def test_limits_that_were_meant_for_a_key_do_not_lapse(name, is_refused):
    settings = Settings(api_keys=["intern: k1", "k2"], keys={name: {"models": []}})
    if is_refused:
        with pytest.raises(SetupError, match=f"keys.{name}"):
            Snapshot.of(settings)
    else:
        assert "has no effect" in Snapshot.of(settings).warnings()[0]


def test_a_key_that_is_listed_twice_keeps_its_one_name():
    assert names_in(Settings(api_keys=["ann: k1", "k1"]).client_keys()) == {"k1": "ann"}
    with pytest.raises(SetupError, match="'ann' and 'bob' have the same API key"):
        Settings(api_keys=["ann: k1", "bob: k1"]).client_keys()


def test_serve_makes_a_missing_metrics_key_file_and_keeps_it(tmp_path, monkeypatch):
    keys, path = [], tmp_path / "shared" / "key"
    monkeypatch.setattr(serve, "serve", lambda reloader, _: keys.append(reloader.files.first.metrics_key))
    for file in (path, path, tmp_path / "other"):
        arguments = ["serve", "--upstream", "http://127.0.0.1:1", "--port", "0", "--metrics-key-file", str(file)]
        CliRunner().invoke(main, arguments)
    assert keys[0] == keys[1] == path.read_text() != keys[2]
    assert (len(keys[0]), path.stat().st_mode & 0o007) == (64, 0)


def test_the_port_variable_that_kubernetes_injects_is_passed_over(tmp_path, monkeypatch):
    (config := tmp_path / "config.yaml").write_text("port: 0\nupstreams: http://127.0.0.1:1")
    ports = []
    monkeypatch.setattr(serve, "serve", lambda reloader, _: ports.append(reloader.files.first.settings.port))
    CliRunner().invoke(main, ["serve", "--config", str(config)], env={"GATEWAY_PORT": "tcp://10.0.0.1:80"})
    assert ports == [0]


def test_keys_from_the_command_line_and_the_environment(monkeypatch):
    def run(*arguments, **env):
        return CliRunner().invoke(
            main, ["serve", "--upstream", "http://127.0.0.1:1", "--port", "0", *arguments], env=env
        )

    seen = []
    monkeypatch.setattr(serve, "serve", lambda reloader, _: seen.append(names_in(reloader.files.first.keys)))
    run(GATEWAY_API_KEY="ann: k1, k2,\n")
    run("--api-key", "k3", "--api-key", "bob: k4", GATEWAY_API_KEY="k1")
    assert seen == [{"k1": "ann", "k2": None}, {"k3": None, "k4": "bob"}]
    assert run("--api-key", "").exit_code == 2
