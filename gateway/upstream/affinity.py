"""Which replica gets a request, and which of its data-parallel ranks.

No state is shared, so all workers and pods come to the same choice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from time import monotonic

from gateway.core.turn import Turn
from gateway.upstream.replica import Replica

# A replica or a rank is overloaded once it has this many times the others' mean of requests in flight, plus a few.
# The margin is wide, because a turn that goes elsewhere has its whole prompt computed again.
_OVERLOAD_FACTOR = 1.4
_OVERLOAD_SLACK = 6
# How long a home may sleep while another replica is awake. Replicas that are paused together wake a little apart.
_SECONDS_BEFORE_LEAVING = 10


def conversation_key(turn: Turn) -> bytes:
    """The same for every turn of a conversation: a digest of what stands before the model's first answer.

    The first user message alone would not do, since agents open all their conversations with the same one.
    """
    digest = blake2b(
        repr([turn.sampling.fields.get("user"), turn.sampling.fields.get("cache_salt")]).encode(), digest_size=16
    )
    user_has_spoken = False
    for message in turn.messages:
        if message.role == "assistant" and user_has_spoken:
            break
        user_has_spoken = user_has_spoken or message.role == "user"
        for part in message.parts:
            text = part if isinstance(part, str) else repr(part.part)
            digest.update(text.encode(errors="replace"))
    return digest.digest()


@dataclass(slots=True)
class Assignment:
    """Where the upstream requests of one reply go."""

    model: str
    conversation: bytes | None = None  # with none, the least busy replica is taken
    replica: Replica | None = None  # that got the last request, and so has the reply's tokens in its cache
    rank: tuple[Replica, int] | None = None  # likewise
    failed_at: dict[Replica, float] = field(default_factory=dict)
    checkpoint: tuple[str, str] | None = None  # that the request was planned for
    stays: bool = False  # whatever the load, since another replica may have other weights
    home: Replica | None = None  # where it stays. No other is asked while that one is worth waiting for.

    def fits(self, replica: Replica) -> bool:
        return not replica.health.is_frozen and (self.checkpoint is None or replica.health.runs(self.checkpoint))

    def note_crash(self, replica: Replica) -> None:
        self.failed_at[replica] = monotonic()
        replica.wants_check.set()

    def awaits_check(self, replica: Replica) -> bool:
        """Whether the replica has just turned healthy, or has failed this reply and not been checked since."""
        if self.checkpoint and replica.health.awaits_comparison(self.checkpoint[0]):
            return True
        return replica.health.is_up and replica.health.checked_at < self.failed_at.get(replica, 0)

    def ranked(self, replicas: Sequence[Replica]) -> list[Replica]:
        """The best first. Those that are down come last, since their last check may be out of date."""
        if len(replicas) < 2:
            return list(replicas)
        if (home := self.home) and home in replicas and _is_worth_waiting_for(home, replicas):
            return [home]
        healthy = [replica for replica in replicas if replica.health.is_up]
        in_flight = sum(replica.in_flight for replica in healthy)

        def order(replica: Replica) -> tuple[object, ...]:
            fitness = (
                not replica.health.is_up,
                replica in self.failed_at,
                replica.leaving,
                replica is not self.replica,
            )
            if self.conversation is None:
                return *fitness, replica.in_flight, replica.last_used
            is_overloaded = not self.stays and _is_overloaded(replica.in_flight, in_flight, len(healthy))
            return *fitness, is_overloaded, _lot(self.conversation, replica.url)

        return sorted(replicas, key=order)

    def take_rank(self, replica: Replica) -> int | None:
        """For the request that is sent now. None leaves it to vLLM, which goes by load alone."""
        ranks, conversation = replica.health.ranks, self.conversation
        if ranks < 2 or conversation is None:
            return None
        if not (self.rank and self.rank[0] is replica and self.rank[1] < ranks):
            counts = replica.in_flight_by_rank
            loads = [counts[str(rank)] for rank in range(ranks)]
            in_flight = sum(loads)

            def order(rank: int) -> tuple[bool, bytes]:
                is_overloaded = not self.stays and _is_overloaded(loads[rank], in_flight, ranks)
                return is_overloaded, _lot(conversation, f"{replica.url} {rank}")

            self.rank = replica, min(range(ranks), key=order)
        return self.rank[1]


def _is_worth_waiting_for(home: Replica, replicas: Sequence[Replica]) -> bool:
    if home.leaving or not home.health.is_alive:
        return False
    long_ago = monotonic() - _SECONDS_BEFORE_LEAVING
    has_overslept = home.health.is_asleep and home.health.changed_at < long_ago
    return not (has_overslept and any(each.health.is_up and each.health.changed_at < long_ago for each in replicas))


def _is_overloaded(own: int, total: int, among: int) -> bool:
    others_mean = (total - own) / max(among - 1, 1)
    return own >= _OVERLOAD_FACTOR * others_mean + _OVERLOAD_SLACK


def _lot(conversation: bytes, name: str) -> bytes:
    """Rendezvous hashing: losing one of those that draw leaves the order of the others as it was."""
    return blake2b(conversation + name.encode(), digest_size=8).digest()
