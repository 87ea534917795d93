import os
import shlex
import socket

import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer
from tokenizers.models import BPE

from gateway.cli.main import main
from gateway.launcher import launch
from gateway.launcher.flags import Flags
from gateway.launcher.installation import find_vllm, has_server_flag, installed_parsers
from gateway.settings import Settings
from tests.support.fake_executable import FakeExecutable
from tests.support.real_vllm import standin_python

PROFILE = "version: 1\nvllm: {reasoning_parser: thinker, tool_call_parser: caller}\n"


@pytest.fixture(autouse=True)
def no_vllm(monkeypatch):
    monkeypatch.delenv("GATEWAY_VLLM_ARGS", raising=False)
    monkeypatch.setattr(launch, "find_vllm", lambda: None)


@pytest.fixture
def printed(hyperclovax_folder):
    def run(*arguments, env=None):
        result = CliRunner().invoke(
            main, ["serve", "--print-command", str(hyperclovax_folder), *map(str, arguments)], env=env
        )
        assert result.exit_code == 0, result.output
        words = shlex.split(result.stdout)
        assert words[:3] == ["vllm", "serve", str(hyperclovax_folder)]
        return Flags(words[3:])

    return run


@pytest.mark.parametrize(
    ("earlier", "later", "left"),
    [
        ("--tensor-parallel-size 2 --seed -1", "-tp 4", "--seed -1"),
        ("-tp=2", "--tensor_parallel_size=4", ""),
        ("--enforce-eager --dtype half", "--no-enforce-eager", "--dtype half"),
        ("--served-model-name a b", "--served_model_name c", ""),
        ("-O3", "--optimization-level 1", ""),
        ("-cc.mode=3 -cc.backend x", "--compilation-config.mode 0", "-cc.backend x"),
        ("-cc.mode=3", "-cc {}", ""),
    ],
)
def test_a_later_flag_replaces_an_earlier_one_in_any_spelling(earlier, later, left):
    assert Flags(earlier.split(), later.split()).words() == [*left.split(), *later.split()]


def test_each_layer_beats_the_one_below(printed, tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        "vllm_args: --max-num-seqs 2 --seed 2 --dtype 2 -tp 2\nmodels: {m: {vllm_args: [--seed 3, --dtype, 3, -tp, 3]}}"
    )
    flags = printed(
        *["--config", config, "--dtype", 4, "-tp", 4, "--max-model-len", "8k", "--gpu-memory-utilization", 0.5],
        *["--", "--tensor_parallel_size=5", "--served-model-name", "m"],
        env={"GATEWAY_VLLM_ARGS": "--download-dir 'a b' --max_num_seqs 1"},
    )
    names = "download-dir max-num-seqs seed dtype tensor-parallel-size max-model-len gpu-memory-utilization host"
    assert [flags.value(name) for name in names.split()] == ["a b", "2", "3", "4", "5", "8k", "0.5", "127.0.0.1"]
    assert not [name for name in ("trust-remote-code", "chat-template", "reasoning-parser") if name in flags]


def test_a_profiles_parsers_are_named_where_vllm_has_them(printed, tmp_path, monkeypatch):
    (tmp_path / "own.yaml").write_text(PROFILE)
    own = ["--profile-dir", tmp_path, "--profile", "own"]
    flags = printed(*own)
    assert (flags.value("reasoning-parser"), flags.value("tool-call-parser")) == ("thinker", "caller")
    assert "enable_in_reasoning" in flags.value("structured-outputs-config")

    vllm = FakeExecutable(tmp_path, tool_parsers=["caller"], reasoning_parsers=["other"])
    monkeypatch.setattr(launch, "find_vllm", find_vllm)
    flags = printed(*own, env=vllm.environment)
    assert flags.words()[-3:] == ["--enable-auto-tool-choice", "--tool-call-parser", "caller"]
    assert "reasoning-parser" not in flags
    assert not vllm.starts


@pytest.mark.vllm
def test_the_parsers_of_real_vllm_are_found():
    parsers = installed_parsers(str(standin_python().with_name("vllm")))
    assert {"qwen3", "deepseek_r1"} <= parsers.reasoning
    assert {"hermes", "llama3_json"} <= parsers.tool_call
    assert "hcx" not in parsers.reasoning | parsers.tool_call
    assert has_server_flag(str(standin_python().with_name("vllm")), "--enable-scale-out")


def test_vllm_is_found_beside_the_interpreter(tmp_path, monkeypatch):
    vllm = FakeExecutable(tmp_path)
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    monkeypatch.setattr("sys.executable", str(vllm.folder / "python"))
    assert find_vllm() == str(vllm.folder / "vllm")


def test_vllm_gets_the_template_that_the_gateway_uses(printed, tmp_path):
    assert printed("--chat-template", "gemma2").value("chat-template").endswith("/gemma2.jinja")
    (tmp_path / "tokenizer.json").write_text("{}")
    assert printed("--tokenizer", tmp_path, "--profile", "gemma2").value("chat-template").endswith("/gemma2.jinja")
    assert "chat-template" not in printed("--tokenizer", tmp_path, "--profile", "generic")


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["generic", "hyperclovax-seed-think-14b"])
@pytest.mark.parametrize("has_markers", [True, False])
def test_vllm_gets_no_template_whose_markers_the_vocabulary_lacks(tmp_path, profile, has_markers):
    tokens = ["<|im_start|>", "<|im_end|>"] if has_markers else ["<s>", "\n"]
    tokenizer = Tokenizer(BPE())
    tokenizer.add_special_tokens(tokens)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = Settings(profile=profile, models={str(tmp_path): {"route": "chat"}})
    assert ("--chat-template" in launch.plan_launch(settings, str(tmp_path), []).arguments) == has_markers


def test_the_generate_endpoint_is_turned_on_where_vllm_has_the_flag(printed, tmp_path, monkeypatch):
    assert "--enable-scale-out" in printed().words()
    assert "--enable-scale-out" not in printed("--", "--no-enable-scale-out").words()
    monkeypatch.setattr(launch, "find_vllm", find_vllm)
    assert "--enable-scale-out" not in printed(env=FakeExecutable(tmp_path).environment).words()


@pytest.mark.parametrize(
    "arguments",
    [
        """--override-generation-config '{"temperature": 0.1, "top_k": 3, "max_new_tokens": 99, "do_sample": true}'
        --default-chat-template-kwargs '{"enable_thinking": false, "style": "vLLM"}'""",
        """--override-generation-config.temperature 0.1 --override_generation_config.top_k=3
        --override-generation-config.max_new_tokens 99
        --default-chat-template-kwargs.enable_thinking false --default-chat-template-kwargs.style vLLM""",
    ],
)
def test_vllms_own_defaults_are_followed_unless_the_config_has_others(hyperclovax_folder, arguments):
    settings = Settings(defaults={"top_k": 7, "chat_template_kwargs": {"style": "own"}})
    defaults = launch.plan_launch(settings, str(hyperclovax_folder), shlex.split(arguments)).settings.defaults
    assert (defaults.values(), defaults.max_tokens) == ({"temperature": 0.1, "top_k": 7}, 99)
    assert defaults.chat_template_kwargs == {"enable_thinking": False, "style": "own"}


def test_the_gateway_follows_vllms_own_flags(hyperclovax_folder, gemma2_folder, tmp_path):
    template = str(gemma2_folder / "chat_template.jinja")
    (config := tmp_path / "vllm.yaml").write_text(f"tokenizer: {gemma2_folder}\nserved_model_name: [a, b]\n")
    arguments = ["--config", str(config), "--revision", "r1", "--chat_template", template, "--api-key", "k"]
    planned = launch.plan_launch(Settings(), str(hyperclovax_folder), arguments)
    for name in "ab":
        own = planned.settings.for_model(name)
        assert (own.tokenizer, own.tokenizer_revision, own.chat_template) == (str(gemma2_folder), "r1", template)
    assert planned.arguments[-len(arguments) :] == arguments
    assert (planned.settings.upstreams[0].api_key, planned.settings.timeouts.model_wait) == ("k", 600)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("", "name a MODEL"),
        ("MODEL", "pip install vllm"),
        ("MODEL --upstream http://127.0.0.1:1", "not both"),
        ("--upstream http://127.0.0.1:1 --dtype half", "cannot change a running one"),
        ("MODEL --enforce-eager", "MODEL -- --enforce-eager"),
        ("MODEL other", "must begin with a flag"),
        ("-- --enforce-eager", "name the model before"),
        ("MODEL -- --host 0.0.0.0", "go before the `--`"),
        ("MODEL -- --override-generation-config hot", "must be a JSON object"),
        ("MODEL -- --port TAKEN", "vLLM cannot listen"),
        ("MODEL --port TAKEN", "Address already in use"),
        ("MODEL --port TAKEN --workers 2", "Address already in use"),
    ],
)
def test_mistakes_get_advice(hyperclovax_folder, arguments, advice):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        values = {"MODEL": str(hyperclovax_folder), "TAKEN": str(taken.getsockname()[1])}
        result = CliRunner().invoke(main, ["serve", "--port", "0", *(values.get(w, w) for w in arguments.split())])
    assert result.exit_code == 2
    assert advice in result.output


def test_grammars_stay_on_under_the_operators_own_grammar_config(printed, tmp_path):
    flag = "--structured-outputs-config"
    (file := tmp_path / "vllm.yaml").write_text("structured-outputs-config: {backend: xgrammar}")
    merged = [flag, '{"enable_in_reasoning": true, "backend": "xgrammar"}']
    for given, ending in [
        ([flag, '{"backend": "xgrammar"}'], merged),
        (["--config", file], merged),
        ([f"{flag}.backend=xgrammar"], [f"{flag}.backend=xgrammar", f"{flag}.enable_in_reasoning", "true"]),
        ([f"{flag}.enable_in_reasoning=false"], [f"{flag}.enable_in_reasoning=false"]),
        ([flag, '{"enable_in_reasoning": false}'], [flag, '{"enable_in_reasoning": false}']),
    ]:
        assert printed("--", "--reasoning-parser", "qwen3", *given).words()[-len(ending) :] == ending
