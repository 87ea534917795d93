"""The `vllm serve` command for a model, and the settings with which the gateway then agrees with it."""

import json
import logging
import os
import shlex
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.checkpoint.files import Checkpoint, load_checkpoint, sampling_at_hand, sampling_in
from gateway.checkpoint.tokenizer import load_tokenizer
from gateway.core.errors import SetupError
from gateway.documents import read_mapping, validate
from gateway.launcher.chat_flags import chat_defaults, flags_without_effect, refuse_flags_without_effect
from gateway.launcher.flags import Flags
from gateway.launcher.installation import code_renderer, find_vllm, has_server_flag, installed_parsers
from gateway.launcher.words import split_arguments
from gateway.profiles.library import ProfileLibrary
from gateway.profiles.schema import Profile, VllmParsers
from gateway.settings import Defaults, ModelSettings, Settings, StartedUpstream

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_MODEL_WAIT_SECONDS = 600
_GRAMMAR_CONFIG = "structured-outputs-config"
# Usage tells of cached tokens, and the gateway's health checks stay out of the log.
_ALWAYS = ("--enable-prompt-tokens-details", "--disable-uvicorn-access-log")
_GENERATE_ENDPOINT = "--enable-scale-out"  # which takes token ids together with images, audio and video


@dataclass(frozen=True, slots=True)
class Agreement:
    """What the gateway's settings take over from the vLLM that it starts. It outlasts a reload, as that vLLM does."""

    model: str
    flags: Flags
    upstream: StartedUpstream

    def applied_to(self, settings: Settings) -> Settings:
        if settings.upstreams:
            raise SetupError(f"`upstreams` cannot stand beside the vLLM that the gateway has started for {self.model}")
        model, names, timeouts = self.model, self.upstream.models, settings.timeouts
        if "model_wait" not in timeouts.model_fields_set:
            timeouts = timeouts.model_copy(update={"model_wait": _MODEL_WAIT_SECONDS})
        changes = {
            "upstreams": [self.upstream],
            "models": settings.models
            | {model: _following_vllm(settings.for_model(*names, model), self.flags)}
            | {name: _following_vllm(settings.for_model(name, model), self.flags) for name in names},
            "defaults": _with_vllms_defaults(settings.defaults, self.flags),
            "timeouts": timeouts,
        }
        return settings.model_copy(update=changes)


@dataclass(frozen=True, slots=True)
class Launch:
    executable: str | None  # None when no vLLM is installed
    arguments: list[str]
    environment: dict[str, str]
    port: int
    settings: Settings
    agreement: Agreement


def plan_launch(settings: Settings, model: str, vllm_args: Sequence[str]) -> Launch:
    if model.startswith("-"):
        raise SetupError(f"name the model before vLLM's flags: MODEL -- {model}")
    general: list[Sequence[object]] = [_environment_args(), settings.vllm_args]
    own = settings.for_model(*Flags(*general, vllm_args).values("served-model-name"), model)
    given = Flags(*general, own.vllm_args, vllm_args)
    in_force = Flags(_config_file_args(given.value("config")), given.words())
    _refuse_other_listeners(in_force)
    refuse_flags_without_effect(in_force)
    names = in_force.values("served-model-name") or [model]
    own = _following_vllm(settings.for_model(*names, model), in_force)

    executable = find_vllm()
    checkpoint = _checkpoint(model, own)
    profile, template = _profile_and_template(checkpoint, [model, *names], own, ProfileLibrary(settings.profile_dirs))
    offered = [[flag] for flag in _ALWAYS]
    if not executable or has_server_flag(executable, _GENERATE_ENDPOINT):
        offered.append([_GENERATE_ENDPOINT])
    offered += _parser_flags(_parsers(profile, checkpoint, in_force, executable), executable)
    if template:
        offered.append(["--chat-template", str(template)])
    defaults = [word for words in offered if words[0][2:] not in in_force for word in words]
    port = _port(in_force.value("port"))
    flags = Flags(["--host", _LOOPBACK, "--port", port], defaults, given.words())
    if flags.value("reasoning-parser") or in_force.value("reasoning-parser"):
        flags = Flags(flags.words(), _grammars_in_reasoning(in_force))

    environment = {name: value for name, value in os.environ.items() if not name.startswith("GATEWAY_")}
    if key := in_force.value("api-key") or settings.upstream_api_key or environment.get("VLLM_API_KEY", ""):
        environment["VLLM_API_KEY"] = key
    agreement = Agreement(model, in_force, StartedUpstream(url=f"http://{_LOOPBACK}:{port}", api_key=key, models=names))
    arguments = ["serve", model, *flags.words()]
    return Launch(executable, arguments, environment, port, agreement.applied_to(settings), agreement)


def following_upstream(settings: Settings, arguments: str) -> Settings:
    """With the defaults of a vLLM that someone else started as `vllm serve ARGUMENTS`."""
    try:
        model, *words = split_arguments(arguments)
    except ValueError as error:
        raise SetupError(f"--upstream-args: {error}") from None
    if model.startswith("-"):
        raise SetupError("--upstream-args must begin with the model, as `vllm serve` does")
    flags = Flags(words)
    for warning in flags_without_effect(flags):
        log.warning("%s", warning)
    general = _with_vllms_defaults(settings.defaults, flags).model_dump(exclude_defaults=True)
    if general == settings.defaults.model_dump(exclude_defaults=True):
        return settings
    # Under the model's name, since the other upstreams have flags of their own.
    models = dict(settings.models)
    for name in flags.values("served-model-name") or [model]:
        own = settings.for_model(name, model)
        values = general | own.defaults.model_dump(exclude_defaults=True)
        values["chat_template_kwargs"] = general.get("chat_template_kwargs", {}) | own.defaults.chat_template_kwargs
        models[name] = own.model_copy(update={"defaults": Defaults.model_validate(values)})
    return settings.model_copy(update={"models": models})


def _environment_args() -> list[str]:
    try:
        return shlex.split(os.environ.get("GATEWAY_VLLM_ARGS", ""))
    except ValueError as error:
        raise SetupError(f"GATEWAY_VLLM_ARGS: {error}") from None


def _config_file_args(path: str | None) -> list[object]:
    """What vLLM's own --config file says. vLLM reads the file itself."""
    values = read_mapping(Path(path)) if path else {}
    values = {key: json.dumps(value, default=str) if type(value) is dict else value for key, value in values.items()}
    return [
        word for key, value in values.items() for word in (f"--{key}", *(value if type(value) is list else [value]))
    ]


def _refuse_other_listeners(flags: Flags) -> None:
    refused = [name for name in ("uds", "ssl-certfile", "ssl-keyfile", "headless", "grpc") if name in flags]
    if flags.value("host") not in (None, _LOOPBACK):
        refused.append("host")
    if refused:
        raise SetupError(
            f"vLLM cannot take --{refused[0]} here: it listens on {_LOOPBACK} for the gateway alone. "
            "The gateway's own --host and --port go before the `--`."
        )


def _port(wanted: str | None) -> int:
    try:
        with socket.create_server((_LOOPBACK, int(wanted or 0))) as probe:
            return int(probe.getsockname()[1])
    except (OSError, ValueError, OverflowError) as error:
        raise SetupError(f"vLLM cannot listen on port {wanted}: {error}") from None


def _following_vllm(own: ModelSettings, flags: Flags) -> ModelSettings:
    """What the operator told the gateway itself comes first."""
    template = flags.value("chat-template")
    if template and not own.chat_template and "{" in template:
        raise SetupError("vLLM's --chat-template must be a file here, since the gateway reads it too")
    values = {"chat_template": own.chat_template or template}
    if not own.tokenizer:
        values["tokenizer"] = flags.value("tokenizer")
        revision = flags.value("tokenizer-revision") or flags.value("revision")
        values["tokenizer_revision"] = own.tokenizer_revision or revision
    return own.model_copy(update=values)


def _with_vllms_defaults(own: Defaults, flags: Flags) -> Defaults:
    """vLLM's template arguments do not reach token ids, and a profile's sampling values would hide vLLM's."""
    folder, overrides = flags.value("generation-config"), flags.mapping("override-generation-config")
    from_folder = sampling_at_hand(folder) if folder and folder not in ("auto", "vllm") else None
    values = (from_folder or {}) | sampling_in(overrides) | chat_defaults(flags)
    values |= own.model_dump(exclude_none=True)
    values["chat_template_kwargs"] = flags.mapping("default-chat-template-kwargs") | own.chat_template_kwargs
    return validate(Defaults, values, "the defaults in vLLM's flags")


def _checkpoint(model: str, own: ModelSettings) -> Checkpoint:
    try:
        return load_checkpoint(own.tokenizer or model, own.tokenizer_revision)
    except SetupError as error:
        log.warning("vLLM's flags are chosen without the model's chat template: %s", error)
        return Checkpoint()


def _profile_and_template(
    checkpoint: Checkpoint, names: list[str], own: ModelSettings, library: ProfileLibrary
) -> tuple[Profile, Path | None]:
    """The template is the one that the gateway will use in place of the checkpoint's, if any."""
    source = library.template(own.chat_template) if own.chat_template else checkpoint.template
    profile = library.select(own.profile, source or None, names).profile
    name = own.chat_template or profile.chat_template
    if not name and checkpoint.tokenizer_file and not checkpoint.template:
        name = profile.fallback_template
        if name in (None, "chatml"):
            # A mere guess must not displace what vLLM renders in code, or with a template of its own.
            name = "chatml" if own.route == "chat" else None
        if name and _lacks_markers(checkpoint, library.template(name)):
            name = None
    return profile, library.template_path(name).absolute() if name else None


def _lacks_markers(checkpoint: Checkpoint, template: str) -> bool:
    """Then the model was not trained on that template, and vLLM would render it without a word."""
    try:
        return not any(token.startswith(("<", "[")) and token in template for token in load_tokenizer(checkpoint).added)
    except SetupError:
        return False  # loading the model reports it


def _grammars_in_reasoning(given: Flags) -> list[str]:
    """Otherwise vLLM silently skips a grammar until its parser has seen a thought end. The operator's keys stay."""
    if fields := given.fields(_GRAMMAR_CONFIG):
        return [] if "enable_in_reasoning" in fields else [f"--{_GRAMMAR_CONFIG}.enable_in_reasoning", "true"]
    try:
        config = {"enable_in_reasoning": True} | json.loads(given.value(_GRAMMAR_CONFIG) or "{}")
    except (ValueError, TypeError):
        raise SetupError(f"vLLM's --{_GRAMMAR_CONFIG} must be a JSON object") from None
    return [f"--{_GRAMMAR_CONFIG}", json.dumps(config)]


def _parsers(profile: Profile, checkpoint: Checkpoint, flags: Flags, executable: str | None) -> VllmParsers:
    """The profile's. With none there, a model that vLLM renders in code gets those that vLLM has for it."""
    if profile.vllm.reasoning_parser or profile.vllm.tool_call_parser:
        return profile.vllm
    mode = flags.value("tokenizer-mode")
    if mode in (None, "auto"):
        mode = code_renderer(executable, checkpoint.architectures) if executable else None
    return VllmParsers() if mode in ("hf", "slow") else VllmParsers(reasoning_parser=mode, tool_call_parser=mode)


def _parser_flags(parsers: VllmParsers, executable: str | None) -> list[list[str]]:
    reasoning, tool_call = parsers.reasoning_parser, parsers.tool_call_parser
    if executable and (reasoning or tool_call):
        installed = installed_parsers(executable)
        if reasoning and reasoning not in installed.reasoning:
            log.info("the reasoning parser %s was not found in this vLLM, so it is left out", reasoning)
            reasoning = None
        if tool_call and tool_call not in installed.tool_call:
            log.info("the tool parser %s was not found in this vLLM, so it is left out", tool_call)
            tool_call = None
    flags = []
    if reasoning:
        flags.append(["--reasoning-parser", reasoning])
    if tool_call:
        flags += [["--enable-auto-tool-choice"], ["--tool-call-parser", tool_call]]
    return flags
