"""Clients' API keys, and the operator's key for the metrics."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gateway.app.snapshot import Snapshot
from gateway.core.keys import Key, Ledger, Quota
from gateway.key_entries import KeyName
from gateway.settings import KeySettings

Headers = Iterable[tuple[bytes, bytes]]


class KeyRing:
    """Keys are looked up by digest, so that timing tells nothing of one, and a thousand cost no more than one."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger) -> None:
        digests_by_name: dict[KeyName, list[bytes]] = defaultdict(list)
        for secret, name in snapshot.keys.items():
            digests_by_name[name].append(_digest(secret.encode()))
        self._keys: dict[bytes, Key] = {}
        for name, digests in digests_by_name.items():
            key = _key(name, digests, snapshot.settings.keys.get(name.text, KeySettings()), ledger)
            self._keys |= dict.fromkeys(digests, key)
        self._metrics_digest = _digest(snapshot.metrics_key.encode()) if snapshot.metrics_key else None

    def key_for(self, headers: Headers) -> Key | None:
        return next(filter(None, map(self._keys.get, _digests_in(headers))), None)

    def has_metrics_key(self, headers: Headers) -> bool:
        return any(digest == self._metrics_digest for digest in _digests_in(headers))


def _key(name: KeyName, digests: Sequence[bytes], settings: KeySettings, ledger: Ledger) -> Key:
    limits = settings.in_flight, settings.requests_per_minute, settings.tokens_per_minute
    quota = Quota(name.text, ledger, *limits) if any(limits) else None
    # No secret holds a space, so none has the digest of a name or of a group.
    owners = [_digest(f"name {name.text}".encode()), *digests] if name.is_given else digests
    cache = _digest(f"group {settings.cache_group}".encode()) if settings.cache_group else owners[0]
    return Key(name.text, owners, cache, settings.models, settings.priority, quota)


def _digests_in(headers: Headers) -> Iterator[bytes]:
    """Some clients fill both headers, and one right key is enough."""
    bearer = api_key = b""
    for header, value in headers:
        if header == b"authorization" and value[:7].lower() == b"bearer ":
            bearer = value[7:]
        elif header == b"x-api-key":
            api_key = value
    return (_digest(secret.strip()) for secret in (bearer, api_key) if secret)


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()
