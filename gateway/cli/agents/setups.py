"""The environment and the arguments of each agent. They beat its own settings for one run, and change none."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import httpx

from gateway.core.errors import SetupError
from gateway.core.turn import Json

_PATIENCE_SECONDS = 30
_BLANK_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
# The agents read the key from this variable, so that it stands in no file and no command line.
KEY_VARIABLE = "GATEWAY_LAUNCH_KEY"

_PROVIDER = "vllm-gateway"
_MOST_OUTPUT_TOKENS = 32_000
# Claude Code compacts 13,000 tokens before its reply's share of the window. In a smaller window its own prompt would
# nearly reach that mark, and it would give up; there it compacts when the gateway refuses a request.
_LEAST_WINDOW_FOR_CLAUDE_CODE = 65_536


@dataclass(frozen=True, slots=True)
class Target:
    url: str  # without /v1
    model: str
    context_length: int | None
    takes_images: bool


def find_target(url: str, key: str, model: str | None) -> Target:
    headers = {"authorization": f"Bearer {key}"}
    # No proxy for this machine's own gateway, which the proxy could not reach.
    is_local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
    try:
        with httpx.Client(base_url=url, headers=headers, timeout=_PATIENCE_SECONDS, trust_env=not is_local) as client:
            entry = _named_entry(client, model) if model else _only_entry(client)
            if "max_model_len" not in entry:
                raise SetupError(f"{entry['id']} is still loading. Try again when the gateway says that it is ready.")
            return Target(url, entry["id"], entry["max_model_len"], _takes_images(client, entry["id"]))
    except httpx.TransportError as error:
        raise SetupError(f"no gateway answers at {url} ({error}). Start `gateway serve`, or pass --url.") from None
    except (ValueError, LookupError, TypeError):
        raise SetupError(f"{url} does not answer as a gateway does. Check --url.") from None


def _named_entry(client: httpx.Client, model: str) -> Json:
    return _get(client, f"/v1/models/{quote(model)}")


def _only_entry(client: httpx.Client) -> Json:
    """Aliases, thinking variants and models that cannot chat do not count."""
    entries: list[Json] = [entry for entry in _get(client, "/v1/models")["data"] if entry.get("kind", "chat") == "chat"]
    own = [entry for entry in entries if not entry.get("parent")] or entries
    if not own:
        raise SetupError("the gateway has no chat model yet: vLLM is still loading, or cannot be reached")
    if len(own) > 1:
        raise SetupError(f"choose a model with --model: {', '.join(entry['id'] for entry in entries)}")
    return own[0]


def _get(client: httpx.Client, path: str) -> Json:
    response = client.get(path)
    if response.status_code == 401:
        raise SetupError("the gateway's key is missing or wrong. Set GATEWAY_API_KEY, or pass --api-key.")
    body: Json = response.json()
    if not response.is_success:
        raise SetupError(f"the gateway says: {body['error']['message']}")
    return body


def _takes_images(client: httpx.Client, model: str) -> bool:
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _BLANK_IMAGE}}
    body = {"model": model, "messages": [{"role": "user", "content": [image]}]}
    return client.post("/v1/messages/count_tokens", json=body).is_success


@dataclass(frozen=True, slots=True)
class Setup:
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


def _claude_code(target: Target) -> Setup:
    roles = ("DEFAULT_FABLE", "DEFAULT_OPUS", "DEFAULT_SONNET", "DEFAULT_HAIKU", "SMALL_FAST")
    environment = {
        "ANTHROPIC_BASE_URL": target.url,
        "ANTHROPIC_MODEL": target.model,
        **{f"ANTHROPIC_{role}_MODEL": target.model for role in roles},
        "CLAUDE_CODE_SUBAGENT_MODEL": target.model,
        # It does not count pings while a request is queued. The gateway has timeouts of its own.
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS": "1800000",
        # The user's own key for another provider must not reach the gateway, nor their requests that provider.
        **dict.fromkeys(["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"], ""),
        **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")},
    }
    if target.context_length:
        environment["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(_output_tokens(target.context_length))
        if target.context_length >= _LEAST_WINDOW_FOR_CLAUDE_CODE:
            environment["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(target.context_length)
    # As settings, because an `env` in the user's settings file beats the real environment.
    settings = {"env": environment, "apiKeyHelper": f"printenv {KEY_VARIABLE}", "permissions": {"deny": ["WebSearch"]}}
    return Setup(["--settings", json.dumps(settings)], environment)


def _codex(target: Target) -> Setup:
    settings = {
        "model": target.model,
        "model_provider": _PROVIDER,
        f"model_providers.{_PROVIDER}.name": _PROVIDER,
        f"model_providers.{_PROVIDER}.base_url": f"{target.url}/v1",
        f"model_providers.{_PROVIDER}.env_key": KEY_VARIABLE,
        "model_catalog_json": str(_cached_file(json.dumps({"models": [_codex_catalog_entry(target)]}, indent=2))),
        "web_search": "disabled",
    }
    window = {"model_context_window": target.context_length} if target.context_length else {}
    arguments = []
    for name, value in (settings | window).items():
        arguments += ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]  # a JSON string is a TOML string too
    return Setup(arguments)


def _codex_catalog_entry(target: Target) -> Json:
    """Without one, Codex's prompt asks for an apply_patch tool that it does not offer."""
    efforts = [{"effort": effort, "description": f"{effort.title()} effort"} for effort in ("low", "medium", "high")]
    return {
        "slug": target.model,
        "display_name": target.model,
        "base_instructions": files(__package__).joinpath("codex_instructions.txt").read_text("utf-8"),
        "context_window": target.context_length,
        "input_modalities": _modalities(target),
        "supported_reasoning_levels": efforts,
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "supports_search_tool": True,
        # Of one tool result.
        "truncation_policy": {"mode": "tokens", "limit": min((target.context_length or 2**20) // 8, 10_000)},
        "visibility": "list",
        "supported_in_api": True,
        "priority": 0,
        "support_verbosity": False,
        "experimental_supported_tools": [],
    }


def _opencode(target: Target) -> Setup:
    model: Json = {"tool_call": True, "modalities": {"input": _modalities(target), "output": ["text"]}}
    if target.context_length:
        model["limit"] = {"context": target.context_length, "output": _output_tokens(target.context_length)}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{target.url}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {target.model: model},
    }
    own = _users_opencode_config()
    config = own | dict.fromkeys(["model", "small_model"], f"{_PROVIDER}/{target.model}")
    config["provider"] = own.get("provider", {}) | {_PROVIDER: provider}
    return Setup(environment={"OPENCODE_CONFIG_CONTENT": json.dumps(config)})


def _users_opencode_config() -> Json:
    """opencode merges its config files with that variable by itself, but there is only one such variable."""
    try:
        config = json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT") or "{}")
    except ValueError:
        config = None
    if not isinstance(config, dict) or not isinstance(config.get("provider", {}), dict):
        raise SetupError("OPENCODE_CONFIG_CONTENT must hold a config as plain JSON, for the gateway to be added to it")
    return config


def _modalities(target: Target) -> list[str]:
    return ["text", "image"] if target.takes_images else ["text"]


def _output_tokens(context_length: int) -> int:
    """The agents set this much of the window aside for each reply."""
    return min(context_length // 4, _MOST_OUTPUT_TOKENS)


def _cached_file(text: str) -> Path:
    """Named after its content, so that agents which run side by side cannot change each other's."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "vllm-gateway"
    path = folder / f"codex-models-{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_text(text)
        draft.replace(path)
    except OSError as error:
        raise SetupError(
            f"cannot write Codex's model catalog to {folder}: {error.strerror}. Set XDG_CACHE_HOME."
        ) from None
    return path


SETUPS: dict[str, Callable[[Target], Setup]] = {"claude": _claude_code, "codex": _codex, "opencode": _opencode}
