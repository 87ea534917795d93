"""What an API key allows: its models, and how much it may use."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from gateway.core.errors import GatewayError

_MINUTE = 60


@dataclass(slots=True)
class Use:
    """Of one key. What it has spent drains away evenly, a minute's allowance in a minute."""

    requests: float = 0
    tokens: float = 0
    drained_at: float = 0  # on time.monotonic's clock, which all processes share
    in_flight: int = 0  # in this worker
    in_other_workers: int = 0


class Ledger:
    """Each key's use, by its name. It outlives a reload."""

    def __init__(self) -> None:
        self._uses: dict[str, Use] = {}

    @contextmanager
    def editing(self, name: str) -> Iterator[Use]:
        yield self._uses.setdefault(name, Use())


@dataclass(frozen=True, slots=True)
class Quota:
    name: str
    ledger: Ledger
    in_flight: int | None
    requests_per_minute: int | None
    tokens_per_minute: int | None

    def drain(self, use: Use) -> None:
        now = monotonic()
        minutes, use.drained_at = (now - use.drained_at) / _MINUTE, now
        use.requests = max(0, use.requests - minutes * (self.requests_per_minute or 0))
        use.tokens = max(0, use.tokens - minutes * (self.tokens_per_minute or 0))

    def refuse_if_full(self, use: Use, *, is_new: bool) -> None:
        """The limit that takes longest to make room is the one named."""
        waits: dict[str, float] = {}
        if self.tokens_per_minute and use.tokens >= self.tokens_per_minute:
            waits[f"{self.tokens_per_minute} tokens per minute"] = _wait(use.tokens, self.tokens_per_minute)
        if is_new and self.requests_per_minute and use.requests + 1 > self.requests_per_minute:
            waits[f"{self.requests_per_minute} requests per minute"] = _wait(use.requests + 1, self.requests_per_minute)
        if is_new and self.in_flight and use.in_flight + use.in_other_workers >= self.in_flight:
            waits[f"{self.in_flight} requests in flight"] = 0
        if waits:
            limit = max(waits, key=waits.__getitem__)
            seconds = math.floor(waits[limit]) + 1
            message = f"The key {self.name!r} is at its limit of {limit}. Try again in {seconds} s."
            error = GatewayError(429, message, code="rate_limit_exceeded")
            error.retry_after = str(seconds)
            raise error


def _wait(spent: float, per_minute: int) -> float:
    return (spent - per_minute) / per_minute * _MINUTE


class Admission:
    """One request's part of its key's quota. Making one raises a 429 when there is no room."""

    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self._charged = 0
        self._has_ended = False
        with quota.ledger.editing(quota.name) as use:
            quota.drain(use)
            quota.refuse_if_full(use, is_new=True)
            use.in_flight += 1
            if quota.requests_per_minute:
                use.requests += 1

    def charge_prompt(self, tokens: int) -> None:
        """Before vLLM has read it, or any number of long prompts could slip in together."""
        if self._quota.tokens_per_minute:
            with self._quota.ledger.editing(self._quota.name) as use:
                self._quota.drain(use)
                self._quota.refuse_if_full(use, is_new=False)
                self._charge(use, tokens)

    def end(self, tokens: int) -> None:
        """With all the tokens that the request took. May be called again."""
        if self._has_ended and tokens == self._charged:
            return
        with self._quota.ledger.editing(self._quota.name) as use:
            self._quota.drain(use)
            self._charge(use, tokens)
            if not self._has_ended:
                use.in_flight -= 1
        self._has_ended = True

    def _charge(self, use: Use, total: int) -> None:
        if self._quota.tokens_per_minute:
            use.tokens = max(0, use.tokens + total - self._charged)
        self._charged = total


class Key:
    def __init__(
        self,
        name: str,
        owners: Sequence[bytes],
        cache: bytes,
        models: Sequence[str] | None = None,
        priority: int | None = None,
        quota: Quota | None = None,
    ) -> None:
        self.name = name
        # What it stores belongs to the first. Responses that were stored by a secret's digest are under the others.
        self.owners = owners
        self._cache = cache
        self.priority = priority
        self.quota = quota
        self.has_all_models = models is None
        self._patterns = [re.compile(".*".join(map(re.escape, pattern.split("*")))) for pattern in models or ()]

    def name_in_cache(self, clients_own: object) -> str:
        """For a salt or an id in vLLM's caches: no other key comes to the same, whatever it sends."""
        return hashlib.blake2b(ascii(clients_own).encode(), key=self._cache, digest_size=16).hexdigest()

    def lists(self, model: str) -> bool:
        return self.has_all_models or any(pattern.fullmatch(model) for pattern in self._patterns)
