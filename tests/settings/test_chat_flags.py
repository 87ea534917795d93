"""Each flag of `vllm serve` is honoured, refused by name, or known not to bear on a chat reply."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from gateway.core.errors import SetupError
from gateway.launcher import launch
from gateway.launcher.chat_flags import REFUSED
from gateway.launcher.flags import Flags
from gateway.launcher.installation import code_renderer
from gateway.settings import Settings
from tests.production.helpers import COMPLETIONS, answering, error_of
from tests.support import vocabulary
from tests.support.real_vllm import standin_python, write_model_config
from tests.support.serving import events_of, serving

HONOURED = """
    chat-template chat-template-content-format default-chat-template-kwargs default-mm-loras enable-force-include-usage
    exclude-tools-when-tool-choice-none generation-config override-generation-config reasoning-effort-map revision
    served-model-name tokenizer tokenizer-revision tool-strict-level
"""
# They act on the completions that the gateway asks for, or on the requests that take the chat route.
STILL_IN_FORCE = """
    cohere-format enable-auto-tool-choice enable-log-deltas enable-log-outputs enable-prompt-tokens-details
    enable-scale-out enable-server-load-tracking enable-tokenizer-info-endpoint log-config-file log-error-stack
    lora-modules max-log-len max-tokenize-tokens sse-keep-alive-interval tool-call-parser tool-parser-plugin
    trust-request-chat-template trust-request-mm-kwargs
    interleave-mm-strings reasoning-config reasoning-parser reasoning-parser-plugin structured-outputs-config
    tokenizer-mode
"""
# They act on all of vLLM's routes, or on none that generates.
OF_VLLMS_SERVER = """
    allow-credentials allowed-headers allowed-methods allowed-origins api-key data-parallel-supervisor-port
    disable-access-log-for-endpoints disable-fastapi-docs disable-uvicorn-access-log
    dp-supervisor-probe-failure-threshold dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s
    enable-flash-late-interaction enable-offline-docs enable-request-id-headers enable-ssl-refresh
    endpoint-plugin-stop-timeout grpc-port h11-max-header-count h11-max-incomplete-event-size host middleware
    mm-tensor-refs-config port root-path ssl-ca-certs ssl-cert-reqs ssl-certfile ssl-ciphers ssl-keyfile uds
    uvicorn-log-level api-server-count config grpc headless headless-client-handshake-address
"""
# They act on any request, whichever route it came by.
OF_THE_ENGINE = Path(__file__).with_name("engine_flags.txt").read_text()
SHOWS_ALL = (
    "{{ reasoning_effort }}|"
    "{% for m in messages %}{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endif %}{% endfor %}"
)


@pytest.fixture(autouse=True)
def no_vllm(monkeypatch):
    monkeypatch.delenv("GATEWAY_VLLM_ARGS", raising=False)
    monkeypatch.setattr(launch, "find_vllm", lambda: None)


def launched(folder, flags=""):
    return launch.plan_launch(Settings(), str(folder), shlex.split(flags))


def flags_in(file):
    """The front end's are made from the fields of its classes. The others are added one by one."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
            yield from (each.target.id.replace("_", "-") for each in node.body if isinstance(each, ast.AnnAssign))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
            names = [each.value for each in node.args if isinstance(each, ast.Constant)]
            yield from [name[2:] for name in names if name.startswith("--")][:1]


@pytest.mark.vllm
def test_every_flag_of_the_newest_vllm_is_decided():
    [package] = standin_python().parent.parent.glob("lib/*/site-packages/vllm")
    files = [*package.glob("entrypoints/*/cli_args.py"), package / "engine" / "arg_utils.py"]
    theirs = {flag for file in files for flag in flags_in(file)}
    in_force = {*STILL_IN_FORCE.split(), *OF_VLLMS_SERVER.split(), *OF_THE_ENGINE.split()}
    assert theirs - in_force == {*HONOURED.split(), *REFUSED}


@pytest.mark.vllm
def test_a_model_that_vllm_renders_in_code_gets_its_parsers(tmp_path, monkeypatch):
    executable = str(standin_python().with_name("vllm"))
    monkeypatch.setattr(launch, "find_vllm", lambda: executable)
    folder = vocabulary.write_checkpoint(tmp_path / "model", None)
    flags = Flags(
        launched(write_model_config(folder, architectures=["Qwen4MoeForConditionalGeneration"])).arguments[2:]
    )
    assert (flags.value("reasoning-parser"), flags.value("tool-call-parser")) == ("qwen4", "qwen4")
    assert "enable-auto-tool-choice" in flags
    assert "chat-template" not in flags
    assert [code_renderer(executable, [name]) for name in ("ErgoForCausalLM", "LlamaForCausalLM")] == ["ergo", None]


@pytest.mark.parametrize("flag", ["--response_role bot", "--tool-server demo", "--enable-return-routed-experts"])
def test_a_flag_that_would_do_nothing_is_refused_by_name(hyperclovax_folder, flag):
    with pytest.raises(SetupError, match=flag.split()[0].replace("_", "-")):
        launched(hyperclovax_folder, flag)


@pytest.mark.parametrize(
    ("rest", "name"),
    [
        (".backend guidance", "guidance"),
        (".backend lm-format-enforcer", "lm-format-enforcer"),
        (""" '{"disable_any_whitespace": true}'""", "disable_any_whitespace"),
    ],
)
def test_so_is_a_setting_for_grammars(hyperclovax_folder, rest, name):
    with pytest.raises(SetupError, match=name):
        launched(hyperclovax_folder, f"--structured-outputs-config{rest}")


async def test_a_running_vllm_with_another_backend_for_grammars_is_named_as_the_cause(gateway, fake):
    fake.handlers[COMPLETIONS] = answering(400, {"error": {"message": "Invalid grammar specification: 'triggers'"}})
    assert "needs xgrammar" in error_of(await gateway.chat(response_format={"type": "json_object"}))["message"]


def test_a_value_that_asks_for_nothing_is_taken(hyperclovax_folder):
    flags = "--response-role assistant --no-return-tokens-as-token-ids"
    assert flags in shlex.join(launched(hyperclovax_folder, flags).arguments)


@pytest.mark.parametrize(("level", "strictness"), [("auto", None), ("function", "function"), ("parameter", True)])
def test_the_strict_level_is_the_default_of_strict_tools(level, strictness):
    settings = launch.following_upstream(Settings(), f"m --enable-force-include-usage --tool-strict-level {level}")
    assert settings.models["m"].defaults.strict_tools == strictness


async def test_the_honoured_flags_act_as_on_vllms_chat_endpoint(start_fake, tmp_path):
    fake = await start_fake(vocabulary.write_checkpoint(tmp_path / "model", SHOWS_ALL))
    flags = """m --reasoning-effort-map '{"high": "utmost"}' --exclude-tools-when-tool-choice-none
        --chat-template-content-format string --enable-force-include-usage"""
    defaults = launch.following_upstream(Settings(), flags).models["m"].defaults.model_dump(exclude_defaults=True)
    request = {"reasoning_effort": "high", "stream": True, "return_prompt_text": True, "tool_choice": "none"}
    request["tools"] = [{"type": "function", "function": {"name": "clock"}}]
    request["messages"] = [{"role": "user", "content": [{"type": "text", "text": text} for text in "ab"]}]
    for given, prompt in [({}, r"high\|.*clock.*ab"), (defaults, r"utmost\|a\nb")]:
        async with serving(fake.url, defaults=given) as gateway:
            chat = events_of(await gateway.chat("Hi.<|endoftext|>", **request))
            text = await gateway.http.post("/v1/completions", json={"prompt": "a", "stream": True, "max_tokens": 2})
        assert re.fullmatch(prompt, chat[0]["prompt_text"], re.S)
        assert [bool(events[-1].get("usage")) for events in (chat, events_of(text))] == [bool(given)] * 2
