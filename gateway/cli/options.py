"""The options with which every command names a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gateway.checkpoint.files import is_local
from gateway.core.errors import SetupError
from gateway.documents import validate
from gateway.launcher.launch import following_upstream
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings, UpstreamSettings, load_settings

F = TypeVar("F", bound=Callable[..., Any])

_VLLM_OPTIONS = ("tensor_parallel_size", "dtype", "max_model_len", "gpu_memory_utilization")


def option(*names: str, **attributes: Any) -> Callable[[F], F]:
    """An option that can also be set as GATEWAY_<ITS_NAME>."""
    return click.option(
        *names, envvar="GATEWAY_" + names[0][2:].upper().replace("-", "_"), show_envvar=True, **attributes
    )


def combined(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def model_options(function: F) -> F:
    """Options that need no server. Pass their values on to `settings_from`."""
    return combined(
        option("--config", type=click.Path(path_type=Path), help="YAML config file."),
        option("--profile", help="Profile to use, in place of the one that the model's template suggests."),
        option(
            "--profile-dir",
            "profile_dirs",
            multiple=True,
            type=click.Path(path_type=Path),
            help="Folder of your own profiles.",
        ),
        option("--tokenizer", help="Hub name or folder with the model's tokenizer and chat template."),
        option(
            "--chat-template", help="Template to use in place of the model's: a file, or the name of a shipped one."
        ),
    )(function)


def upstream_options(function: F) -> F:
    return combined(
        option("--upstream", "upstreams", multiple=True, metavar="URL", help="A running vLLM. May be repeated."),
        option("--upstream-api-key", help="The key that vLLM asks for."),
        option(
            "--upstream-args", metavar="'MODEL FLAGS'", help="What a running vLLM was started with, for its defaults."
        ),
        option("--tensor-parallel-size", "-tp", type=click.IntRange(1), help="GPUs to spread MODEL over."),
        option("--dtype", help="Number format of MODEL's weights, as vLLM names it."),
        option("--max-model-len", metavar="TOKENS", help="Context length to give MODEL."),
        option(
            "--gpu-memory-utilization",
            type=click.FloatRange(0, 1, min_open=True),
            help="Share of each GPU's memory that MODEL may take.",
        ),
        option("--show-vllm-output", is_flag=True, default=None, help="Show all of vLLM's output on a terminal too."),
    )(function)


def gateway_url(given: str) -> str:
    """The value of --url, for a command that is a gateway's client."""
    return validate(UpstreamSettings, {"url": given if "://" in given else f"http://{given}"}, "--url").url


def client_key(given: str | None) -> str | None:
    """GATEWAY_API_KEY may be set as `gateway serve` reads it: several keys, each with a name. This is the first."""
    entries = [entry for entry in (given or "").split(",") if entry.strip()]
    return next(iter(load_settings(None, {"api_keys": entries}).client_keys()), None)


def settings_from(config: Path | None = None, upstream_args: str | None = None, **overrides: Any) -> Settings:
    """Settings whose profiles, templates and folders are known to exist, before anything slow starts."""
    given = {f"--{name.replace('_', '-')}": overrides.pop(name, None) for name in _VLLM_OPTIONS}
    flags = [str(word) for flag, value in given.items() if value is not None for word in (flag, value)]
    settings = load_settings(config, overrides)
    if flags:
        if settings.upstreams:
            raise SetupError(f"{flags[0]} is for a vLLM that the gateway starts, and cannot change a running one")
        settings = _with_vllm_flags(settings, flags)
    if upstream_args and upstream_args.strip():
        settings = following_upstream(settings, upstream_args)
    library = ProfileLibrary(settings.profile_dirs)
    for model in [settings.for_model(), *settings.models.values()]:
        if model.profile:
            library.get(model.profile)
        if model.chat_template:
            library.template_path(model.chat_template)
        if model.tokenizer and is_local(model.tokenizer) and not Path(model.tokenizer).expanduser().exists():
            raise SetupError(
                f"the tokenizer folder {model.tokenizer} does not exist. Pass --tokenizer with a hub name or a folder."
            )
    return settings


def _with_vllm_flags(settings: Settings, flags: list[str]) -> Settings:
    """Last in every list, so that they beat the config file's."""
    models = {name: m.model_copy(update={"vllm_args": [*m.vllm_args, *flags]}) for name, m in settings.models.items()}
    return settings.model_copy(update={"vllm_args": [*settings.vllm_args, *flags], "models": models})
