"""Clients' API keys."""

import hashlib
from collections.abc import Iterable, Mapping

from gateway.core.keys import Key, Ledger, Quota
from gateway.settings import KeySettings


def _key(name: str, digest: bytes, settings: KeySettings, ledger: Ledger) -> Key:
    limits = settings.in_flight, settings.requests_per_minute, settings.tokens_per_minute
    return Key(name, digest, settings.models, settings.priority, Quota(name, ledger, *limits) if any(limits) else None)


class KeyRing:
    def __init__(self, names_by_key: Mapping[str, str], settings: Mapping[str, KeySettings], ledger: Ledger) -> None:
        # Looked up by digest, so that timing tells nothing of a key, and a thousand keys cost no more than one.
        names = {hashlib.sha256(secret.encode()).digest(): name for secret, name in names_by_key.items()}
        self._keys = {
            digest: _key(name, digest, settings.get(name, KeySettings()), ledger) for digest, name in names.items()
        }

    def key_for(self, headers: Iterable[tuple[bytes, bytes]]) -> Key | None:
        """Some clients fill both headers, and one right key is enough."""
        bearer = api_key = b""
        for header, value in headers:
            if header == b"authorization" and value[:7].lower() == b"bearer ":
                bearer = value[7:]
            elif header == b"x-api-key":
                api_key = value
        for secret in filter(None, (bearer, api_key)):
            if key := self._keys.get(hashlib.sha256(secret.strip()).digest()):
                return key
        return None
