"""The config file. docs/configuration.md is its manual."""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from gateway.core.turn import Effort, Json
from gateway.documents import Section, read_mapping, validate
from gateway.profiles.schema import Sampling


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a URL like http://127.0.0.1:8000")
    return url.rstrip("/").removesuffix("/v1").rstrip("/")


class Defaults(Sampling):
    """Values for what a request leaves out."""

    max_tokens: PositiveInt | None = None
    stop: list[Annotated[str, Field(min_length=1)]] | None = None
    thinking: bool | None = None
    reasoning_effort: Effort | None = None
    thinking_token_budget: NonNegativeInt | None = None
    thinking_budgets: dict[Effort, NonNegativeInt] = {}
    loop_guard: bool | None = None
    chat_template_kwargs: Json = {}


class ModelSettings(Section):
    profile: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None
    chat_template: str | None = None
    route: Literal["token", "chat"] | None = None
    defaults: Defaults = Defaults()
    vllm_args: list[str | int | float] = []  # for a vLLM that the gateway starts


class Alias(Section):
    model: str | None = None  # may be left out when there is one model
    defaults: Defaults = Defaults()


class UpstreamSettings(Section):
    url: Annotated[str, AfterValidator(_base_url)]
    api_key: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class Limits(Section):
    body_bytes: PositiveInt = 32 * 1024 * 1024
    nesting: Annotated[int, Field(ge=8, le=250)] = 128
    messages: PositiveInt = 10_000
    tools: PositiveInt = 1024
    stops: PositiveInt = 64
    n: PositiveInt = 128
    in_flight: PositiveInt = 4096


class Timeouts(Section):
    """In seconds."""

    connect: PositiveFloat = 5
    first_token: PositiveFloat = 600
    idle: PositiveFloat = 120
    model_wait: NonNegativeFloat = 10
    keep_alive: PositiveFloat = 10
    health_check: PositiveFloat = 2


class Settings(Section):
    version: Literal[1] = 1
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 9000
    upstreams: list[UpstreamSettings] = []
    upstream_api_key: str | None = None
    profile_dirs: list[Path] = []
    # For every model that `models` does not give its own.
    profile: str | None = None
    tokenizer: str | None = None
    chat_template: str | None = None
    defaults: Defaults = Defaults()
    models: dict[str, ModelSettings] = {}
    aliases: dict[str, Alias] = {}
    background_tasks: bool = True
    allow_fields: list[str] = []
    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()

    def for_model(self, *names: str) -> ModelSettings:
        """The settings under the first of the names that has any, filled up with the general ones."""
        own = next((self.models[name] for name in names if name in self.models), ModelSettings())
        general = {key: getattr(own, key) or getattr(self, key) for key in ("profile", "tokenizer", "chat_template")}
        return own.model_copy(update=general)


def load_settings(path: Path | None, overrides: Json) -> Settings:
    """The config file's settings, with those of the command line laid over them."""
    values = read_mapping(path) if path else {}
    if path:
        # Alone first, so that an error names the right source.
        folders = validate(Settings, values, path).profile_dirs
        values["profile_dirs"] = [path.parent / folder.expanduser() for folder in folders]
    given = {key: value for key, value in overrides.items() if value not in (None, (), [])}
    return validate(Settings, values | given, "the command line")
