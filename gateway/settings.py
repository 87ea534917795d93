"""The config file. docs/configuration.md is its manual."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from gateway.core.errors import SetupError
from gateway.core.turn import MOST_REDRAWS, Effort, Json, Strictness
from gateway.documents import Section, read_mapping, read_text, validate
from gateway.key_entries import KeyName, names_by_secret, read_entry, read_key_file
from gateway.profiles.schema import Sampling

_CLIENTS_OWN_HEADERS = ("authorization", "x-api-key", "cookie", "host", "content-length", "transfer-encoding")


def _base_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or " " in url:
        raise ValueError(f"{url!r} is not a URL like http://127.0.0.1:8000")
    return url.rstrip("/").removesuffix("/v1").rstrip("/")


def _proxy_url(url: str | None) -> str | None:
    if url is None:
        return None
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("a proxy is a URL like http://proxy.example.com:3128")
    return url


def _store_url(url: str | None) -> str | None:
    """No message repeats the URL, which may hold a password."""
    if url is None or not url.strip():
        return None
    url = re.sub(r"^valkey(s?)://", r"redis\1://", url.strip())
    if not re.fullmatch(r"unix://\S*/\S+|rediss?://([^/?#\s]*@)?([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/\d*)?(\?\S*)?", url):
        raise ValueError("expected a URL like redis://:PASSWORD@HOST:6379/0, with the password percent-encoded")
    return url


def _origin(origin: str) -> str:
    if not re.fullmatch(r"\*|[\w+.-]+://[^/*\s]+/?", origin):
        raise ValueError(f"{origin!r} is neither * nor an origin like https://chat.example.com")
    return origin.rstrip("/").lower()


def _header(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or name.lower() in _CLIENTS_OWN_HEADERS:
        raise ValueError(f"the header {name!r} cannot be passed on to vLLM")
    return name.lower()


def _secret(key: str) -> str:
    if not re.fullmatch(r"[!-~]*", key := key.strip()):
        raise ValueError("a key is printable ASCII with no spaces")
    if "${" in key:
        raise ValueError("variables are not expanded here; set the flag's GATEWAY_ variable")
    return key


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _words(value: Any) -> Any:
    """A command line, as one string or as a list, whose items may each hold a flag with its value."""
    if isinstance(value, str):
        return shlex.split(value)
    if not isinstance(value, list):
        return value
    words = [str(item).lower() if isinstance(item, bool) else item for item in value]
    return [part for word in words for part in (word.split(None, 1) if re.match(r"-[\w.-]+\s", str(word)) else [word])]


def _key_entries(value: Any) -> Any:
    """`name: key` is a mapping to YAML, and a line of text everywhere else."""
    entries = []
    for item in value if isinstance(value, list | tuple) else [value]:
        for name, key in item.items() if isinstance(item, dict) else [(None, item)]:
            if not isinstance(key, str):
                raise ValueError("a key must be text; put it in quotes")
            entries.append(key if name is None else f"{name}: {key}")
    return entries


def _key_entry(entry: str) -> str:
    read_entry(entry)
    return entry


Secret = Annotated[str, AfterValidator(_secret), Field(repr=False)]
VllmArgs = Annotated[list[str | int | float], BeforeValidator(_words)]
OneOrMore = BeforeValidator(_listed)


class Defaults(Sampling):
    """Values for what a request leaves out."""

    max_tokens: PositiveInt | None = None
    stop: Annotated[list[Annotated[str, Field(min_length=1)]] | None, OneOrMore] = None
    thinking: bool | None = None
    reasoning_effort: Effort | None = None
    thinking_token_budget: NonNegativeInt | None = None
    thinking_budgets: dict[Effort, NonNegativeInt] = {}
    loop_guard: bool | None = None
    redraws: Annotated[int, Field(ge=0, le=MOST_REDRAWS)] | None = None
    strict_tools: Strictness | None = None
    show_schema: bool | None = None
    repair_valid_output: bool | None = None
    # As vLLM's flags, which act only on its chat endpoint.
    reasoning_effort_map: dict[Effort, str] | None = None
    exclude_tools_when_tool_choice_none: bool | None = None
    join_text_parts: bool | None = None
    include_usage: bool | None = None
    chat_template_kwargs: Json = {}


class ModelSettings(Section):
    profile: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None
    chat_template: str | None = None
    route: Literal["token", "chat"] | None = None
    defaults: Defaults = Defaults()
    vllm_args: VllmArgs = []  # for a vLLM that the gateway starts


class Alias(Section):
    model: str | None = None  # may be left out when there is one model
    defaults: Defaults = Defaults()

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if not isinstance(value, str | dict | Alias):
            raise ValueError("expected a model's name, or a mapping with `model` and `defaults`")
        return {"model": value} if isinstance(value, str) else value


def _not_yes_or_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Allowance = Annotated[PositiveInt | None, BeforeValidator(_not_yes_or_no)]


class KeySettings(Section):
    """What the API keys of one name may do. What is left out has no limit."""

    models: Annotated[list[str] | None, OneOrMore] = None
    in_flight: Allowance = None
    requests_per_minute: Allowance = None
    tokens_per_minute: Allowance = None
    priority: Annotated[int | None, BeforeValidator(_not_yes_or_no), Field(ge=-(2**63), lt=2**63)] = None
    cache_group: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _models_are_stated(cls, values: Any) -> Any:
        """A list whose last line was taken out must not come to allow everything."""
        if isinstance(values, dict) and "models" in values and values["models"] is None:
            raise ValueError("`models` is empty; write [] for none, or leave it out for all")
        return values


class UpstreamSettings(Section):
    url: Annotated[str, AfterValidator(_base_url)]
    api_key: Secret = ""
    api_key_file: Path | None = None
    proxy: Annotated[str | None, AfterValidator(_proxy_url), Field(repr=False)] = None
    unix_socket: Path | None = None
    client_certificate: Path | None = None
    client_key: Path | None = None  # unless the certificate's file holds it
    discovery: Literal["dns"] | None = None  # each address of the URL's name is a replica

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.proxy and self.unix_socket:
            raise ValueError("an upstream has a proxy or a unix_socket, not both")
        if self.discovery and (self.proxy or self.unix_socket):
            raise ValueError("discovery connects to each address itself, so it goes with no proxy or unix_socket")
        if self.client_key and not self.client_certificate:
            raise ValueError("client_key needs a client_certificate")
        if self.client_certificate and urlsplit(self.url).scheme != "https":
            raise ValueError("client_certificate needs a URL that begins with https://")
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class StartedUpstream(UpstreamSettings):
    """A vLLM that the gateway runs itself. No config file holds one."""

    models: list[str]  # known before it has loaded


class ResponseStoreSettings(Section):
    enabled: bool = True
    url: Annotated[str | None, AfterValidator(_store_url), Field(repr=False)] = None  # of a Redis or Valkey
    several_instances: bool = False  # behind one address, where a store in memory would know only some responses
    max_bytes: PositiveInt = 256 * 1024 * 1024  # of the store in memory
    max_age: PositiveFloat = 24 * 3600  # seconds
    max_rollout_bytes: PositiveInt = 64 * 1024 * 1024


class Limits(Section):
    body_bytes: PositiveInt = 32 * 1024 * 1024
    nesting: Annotated[int, Field(ge=8, le=250)] = 128
    messages: PositiveInt = 10_000
    tools: PositiveInt = 1024
    stops: PositiveInt = 64
    n: PositiveInt = 128
    in_flight: PositiveInt = 4096
    resumes: NonNegativeInt = 3  # of one choice, after its replica broke off
    trace_bytes: Annotated[int, Field(ge=64 * 1024)] = 256 * 1024 * 1024


class Timeouts(Section):
    """In seconds."""

    connect: PositiveFloat = 5
    first_token: PositiveFloat = 600
    idle: PositiveFloat = 120
    model_wait: NonNegativeFloat = 5  # much longer for a vLLM that the gateway starts
    keep_alive: PositiveFloat = 10
    health_check: PositiveFloat = 2
    drain: NonNegativeFloat = 30


class Settings(Section):
    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 9000
    workers: PositiveInt = 1
    api_keys: Annotated[
        list[Annotated[str, AfterValidator(_key_entry)]], BeforeValidator(_key_entries), Field(repr=False)
    ] = []
    api_key_file: Path | None = None
    api_key_list_file: Path | None = None  # holds what GATEWAY_API_KEY would
    keys: dict[str, KeySettings] = {}
    open_routes: Annotated[
        list[Literal["/health", "/ready", "/metrics", "/version", "/docs", "/openapi.json"]], OneOrMore
    ] = [
        "/health",
        "/ready",
    ]
    metrics_key: Secret = ""
    metrics_key_file: Path | None = None
    cors_origins: Annotated[list[Annotated[str, AfterValidator(_origin)]], OneOrMore] = []
    upstreams: Annotated[list[UpstreamSettings], OneOrMore] = []
    upstream_api_key: Secret = ""
    vllm_args: VllmArgs = []
    show_vllm_output: bool = False
    profile_dirs: Annotated[list[Path], OneOrMore] = []
    # For every model that `models` does not give its own.
    profile: str | None = None
    tokenizer: str | None = None
    chat_template: str | None = None
    defaults: Defaults = Defaults()
    models: dict[str, ModelSettings] = {}
    aliases: dict[str, Alias] = {}
    background_tasks: bool = True
    allow_fields: Annotated[list[str], OneOrMore] = []
    allow_headers: Annotated[list[Annotated[str, AfterValidator(_header)]], OneOrMore] = []
    response_store: ResponseStoreSettings = ResponseStoreSettings()
    trace: Path | None = None
    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()

    def for_model(self, *names: str) -> ModelSettings:
        """The settings under the first of the names that has any, filled up with the general ones."""
        own = next((self.models[name] for name in names if name in self.models), ModelSettings())
        general = {key: getattr(own, key) or getattr(self, key) for key in ("profile", "tokenizer", "chat_template")}
        return own.model_copy(update=general)

    @property
    def asks_for_key(self) -> bool:
        return bool(self.api_keys or self.api_key_file or self.api_key_list_file)

    def client_keys(self) -> dict[str, KeyName]:
        """Each key with its name. Reads the key files."""
        entries = [read_entry(entry) for entry in self.api_keys]
        if self.api_key_list_file:
            entries += read_key_file(self.api_key_list_file.expanduser(), is_list=True)
        if self.api_key_file:
            entries += read_key_file(self.api_key_file.expanduser(), is_list=False)
        return names_by_secret(entries)

    def key_for_metrics(self) -> str:
        """Empty if there is none. Reads its file."""
        if not self.metrics_key_file:
            return self.metrics_key
        if self.metrics_key or len(words := read_text(self.metrics_key_file).split()) != 1:
            raise SetupError(f"{self.metrics_key_file} must hold just one key, and stand in place of metrics_key")
        return words[0]


def _with_files(upstream: UpstreamSettings, folder: Path) -> UpstreamSettings:
    """With its paths taken from the config file's folder, and its key file read."""
    paths = {name: (folder / value.expanduser()).absolute() for name, value in upstream if isinstance(value, Path)}
    upstream = upstream.model_copy(update=paths)
    if not upstream.api_key_file:
        return upstream
    path = upstream.api_key_file
    if upstream.api_key or not (key := read_text(path).strip()):
        raise SetupError(f"{path}: an upstream's api_key_file must hold a key, and stand in place of api_key")
    return validate(UpstreamSettings, dict(upstream) | {"api_key": key, "api_key_file": None}, path)


def load_settings(path: Path | None, overrides: Json) -> Settings:
    """The config file's settings, with those of the command line laid over them."""
    values = read_mapping(path) if path else {}
    unfilled = [key for key in ("api_keys", "api_key_file", "api_key_list_file") if values.get(key, "") is None]
    if path:
        # Alone first, so that an error names the right source.
        alone = validate(Settings, values, path)
        values["profile_dirs"] = [path.parent / folder.expanduser() for folder in alone.profile_dirs]
        values["api_key_file"] = alone.api_key_file and path.parent / alone.api_key_file.expanduser()
        values["api_key_list_file"] = alone.api_key_list_file and path.parent / alone.api_key_list_file.expanduser()
        values["metrics_key_file"] = alone.metrics_key_file and path.parent / alone.metrics_key_file.expanduser()
        values["trace"] = alone.trace and path.parent / alone.trace.expanduser()
        values["upstreams"] = [_with_files(upstream, path.parent) for upstream in alone.upstreams]
        for section in [values, *(values.get("models") or {}).values()]:
            for key in ("tokenizer", "chat_template"):
                if section and section.get(key) and (beside := path.parent / Path(section[key]).expanduser()).exists():
                    section[key] = str(beside.absolute())
    given = {key: value for key, value in overrides.items() if value not in (None, (), [])}
    if url := given.pop("response_store_url", None):
        given["response_store"] = (values.get("response_store") or {}) | {"url": url}
    settings = validate(Settings, values | given, "the command line")
    if unfilled and not settings.asks_for_key:
        raise SetupError(f"{path}: {unfilled[0]} is empty, so there is no API key. Give one, or remove that line.")
    return settings
