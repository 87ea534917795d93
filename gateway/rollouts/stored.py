"""The stored form of a rollout: one journal, so that it is there whole or not at all.

| Field | Holds |
|---|---|
| `sampling` | what the trainer forces |
| `places` | a line for each time that a model's turns have begun to be sampled somewhere |
| `ids:DIGEST` | a block of token ids. Retries, choices and sub-agents have blocks in common. |
| `after:KEY` | a line for each turn whose reply has this key: its `Link` |
| `turn:ID` | all that the read-out needs of a turn besides the blocks |
"""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from gateway import exact_json
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.prompt import packed
from gateway.core.record import new_id
from gateway.core.turn import Json
from gateway.rollouts.matching import Link, Said, Setting, digest
from gateway.store.base import FULL, TOKEN, Added, Fields, Store

VERSION = 1
_BLOCK = 2048  # ids


class Place(NamedTuple):
    """Where a turn was sampled."""

    model: str
    replica: str  # a digest of its URL
    rank: int | None


@dataclass(frozen=True, slots=True)
class Sampled:
    """One choice of a reply."""

    forms: Sequence[Said]  # in which clients may send it back
    ids: Sequence[int]
    logprobs: Sequence[float | None]  # None for a token that the gateway inserted
    details: Json  # for the read-out


@dataclass(frozen=True, slots=True)
class Step:
    """What a prompt adds to a recorded turn, or to nothing."""

    parent: str | None
    setting: Setting
    unsampled: Sequence[Said]  # the assistant messages in it
    ids: Sequence[int]


@dataclass(frozen=True, slots=True)
class StoredTurn:
    id: str
    parent: str | None
    unsampled_turns: int
    prompt: "array[int]"  # what it added
    output: "array[int]"
    logprobs: list[float | None]
    details: Json


class StoredRollout:
    """One owner's. Another's is under another key, so it cannot be told from one that never was."""

    def __init__(self, store: Store, owner: bytes, rollout_id: str, most_bytes: int) -> None:
        self.id = rollout_id
        self.digest = digest(owner + b":" + rollout_id.encode())
        self._store = store
        self._key = f"gateway:rollout:{self.digest}"
        self._most_bytes = most_bytes
        self._token = b""

    async def open(self, *, creates: bool) -> bool:
        """Whether it exists. All else but `delete` comes after this."""
        token = await self._store.open_journal(self._key, f"{VERSION}:{new_id()}".encode() if creates else None)
        if token is None:
            return False
        if not token:
            raise self._gone()
        if int(token.partition(b":")[0]) > VERSION:
            message = "The rollout was stored by a later release of the gateway, in a form that this one cannot read."
            raise GatewayError(503, message, code="store_unavailable")
        self._token = token
        return True

    async def head(self) -> tuple[Json, dict[str, Place]]:
        """The sampling that is forced, and each model's place."""
        fields = await self._read(["sampling", "places"])
        places = [Place(**orjson.loads(line)) for line in fields.get("places", b"").splitlines()]
        return exact_json.loads(fields.get("sampling", b"{}")), {place.model: place for place in places}

    async def force(self, sampling: Json) -> None:
        await self._add({"sampling": _dumps(sampling)}, {})

    async def links(self, keys: Sequence[str]) -> dict[str, list[Link]]:
        fields = await self._read([f"after:{key}" for key in keys])
        return {key: [*map(_link, fields.get(f"after:{key}", b"").splitlines())] for key in keys}

    async def ids(self, chain: Sequence[Link]) -> tuple["array[int]", "array[int]"]:
        """All of these turns' ids, and those of the last one's reply."""
        blocks = [block for link in chain for block in (*link.prompt, link.output)]
        fields = await self._read(list({f"ids:{block}" for block in blocks}))
        return _joined(blocks, fields), _joined(blocks[-1:], fields)

    async def add(self, step: Step, choices: Sequence[Sampled], new_place: Place | None) -> None:
        put, appended = Fields(), {"places": _dumps(new_place._asdict()) + b"\n"} if new_place else Fields()

        def block(ids: Sequence[int]) -> str:
            data = packed(ids).tobytes()
            put[f"ids:{(name := digest(data))}"] = data
            return name

        prompt = [block(step.ids[start : start + _BLOCK]) for start in range(0, len(step.ids), _BLOCK)]
        for choice in choices:
            turn_id = new_id()
            blocks = {"parent": step.parent, "prompt": prompt, "output": block(choice.ids)}
            rest = {"unsampled_turns": len(step.unsampled), "logprobs": choice.logprobs, "details": choice.details}
            put[f"turn:{turn_id}"] = _dumps(blocks | rest)
            for form in choice.forms:
                said = [*map(tuple, step.unsampled), tuple(form)]
                line = _dumps(blocks | {"id": turn_id, "setting": tuple(step.setting), "said": said})
                appended[f"after:{form.key}"] = appended.get(f"after:{form.key}", b"") + line + b"\n"
        await self._add(put, appended)

    async def whole(self, *, even_if_full: bool) -> Fields:
        """For `turns_in`."""
        (fields,) = await self._store.read([self._key])
        self._check(fields, even_if_full)
        return dict(fields)  # the store in memory adds to its own

    async def delete(self) -> bool:
        return await self._store.delete_journal(self._key)

    async def _read(self, names: Sequence[str]) -> Fields:
        fields = await self._store.read_journal(self._key, [TOKEN, FULL, *names])
        self._check(fields, even_if_full=False)
        return fields

    def _check(self, fields: Fields, even_if_full: bool) -> None:
        if fields.get(TOKEN) != self._token:
            raise self._gone()
        if FULL in fields and not even_if_full:
            raise self._too_large()

    async def _add(self, put: Fields, appended: Fields) -> None:
        added = await self._store.add_to_journal(self._key, self._token, put, appended, self._most_bytes)
        if added is not Added.YES:
            raise self._gone() if added is Added.GONE else self._too_large()

    def _gone(self) -> GatewayError:
        message = (
            f"The rollout {self.id!r} is gone: it has expired, was evicted from a full store, or was deleted during "
            "this request. Use another id, or DELETE this one first. See `response_store.max_age` and `max_bytes`."
        )
        return GatewayError(410, message, code="rollout_gone")

    def _too_large(self) -> GatewayError:
        message = (
            f"The rollout {self.id!r} has outgrown `response_store.max_rollout_bytes` or `max_bytes`, so a turn of it "
            f"was not recorded. GET /rollouts/{self.id}?partial=true gives the turns before that."
        )
        return InvalidRequest(message, code="rollout_too_large")


def turns_in(fields: Fields) -> Iterable[StoredTurn]:
    for name, value in fields.items():
        if name.startswith("turn:"):
            turn = orjson.loads(value)
            ids = {"prompt": _joined(turn["prompt"], fields), "output": _joined([turn["output"]], fields)}
            yield StoredTurn(id=name.removeprefix("turn:"), **turn | ids)


def _link(line: bytes) -> Link:
    link = orjson.loads(line)
    return Link(**link | {"setting": Setting(*link["setting"]), "said": [Said(*each) for each in link["said"]]})


def _joined(blocks: Iterable[str], fields: Fields) -> "array[int]":
    return array("I", b"".join([fields[f"ids:{block}"] for block in blocks]))


def _dumps(value: Json) -> bytes:
    # A copy, since orjson's result keeps its whole buffer, which is several times as large.
    return bytes(memoryview(exact_json.dumps(value)))
