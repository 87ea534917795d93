"""What a running gateway says of the model that an agent is to use."""

from dataclasses import dataclass
from urllib.parse import quote

import httpx

from gateway.core.errors import SetupError
from gateway.core.turn import Json

_PATIENCE_SECONDS = 30
_BLANK_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"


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
