"""Clients' API keys."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping


class KeyRing:
    def __init__(self, names_by_key: Mapping[str, str]) -> None:
        # Digests are all of one length, so that timing does not give a key's length away either.
        self._digests = [(hashlib.sha256(key.encode()).digest(), name) for key, name in names_by_key.items()]

    def name_for(self, headers: Iterable[tuple[bytes, bytes]]) -> str | None:
        """The name of the request's key. Some clients fill both headers, and one right key is enough."""
        bearer = api_key = b""
        for header, value in headers:
            if header == b"authorization" and value[:7].lower() == b"bearer ":
                bearer = value[7:]
            elif header == b"x-api-key":
                api_key = value
        found = None
        for key in filter(None, (api_key, bearer)):
            offered = hashlib.sha256(key.strip()).digest()
            for digest, name in self._digests:
                if hmac.compare_digest(offered, digest):
                    found = name
        return found
