"""The stored form of responses.

A response, and each item of its output, has a key of its own. A conversation is one key with a step for each of its
responses, which holds only what that response added. So a conversation takes room in proportion to its length, is read
at once, and lives as long as its latest response.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from gateway import exact_json
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.record import new_id
from gateway.core.turn import Json
from gateway.store.base import Store

VERSION = 1
_ONLY_FIELD = "value"
# An input item that came with no id is named after its response and its place in that response's input.
_INPUT_ITEM_ID = re.compile(r"item_([0-9a-f]{24})_\d+")


@dataclass(frozen=True, slots=True)
class History:
    """What a new response follows."""

    items: list[Json]
    size: int = 0  # in bytes
    # Where the items stand already. Without these, the new response begins a conversation with a copy of them.
    conversation: str | None = None
    previous: str | None = None


@dataclass(frozen=True, slots=True)
class _Found:
    owner: bytes
    response: Json
    conversation: str


class StoredResponses:
    """Those of one key's name. Another's are under other names, so they cannot be told from ones that never were.

    All is written under the first of the owners, and looked for under each.
    """

    def __init__(self, store: Store, owners: Sequence[bytes]) -> None:
        self._store = store
        self._owners = owners

    async def save(self, response: Json, history: History, items: orjson.Fragment, *, optional: bool) -> None:
        """`items` are the request's input, after the history's own if that stands in no conversation."""
        owner = self._owners[0]
        response_id, conversation = response["id"], history.conversation or new_id()
        step = {"previous": history.previous, "input": items, "output": response["output"]}
        entries = {_key(owner, "item", item["id"]): {_ONLY_FIELD: _pack({"item": item})} for item in response["output"]}
        entries[_key(owner, "response", response_id)] = {
            _ONLY_FIELD: _pack({"response": response, "conversation": conversation})
        }
        # Last, so that a full store drops it after the responses that need it.
        entries[_key(owner, "conversation", conversation)] = {response_id: _pack(step)}
        await self._store.write(entries, optional=optional)

    async def check(self) -> None:
        """Raises if the store is down."""
        await self._store.read([_key(self._owners[0], "response", "")])

    async def response(self, response_id: str) -> Json | None:
        found = await self._find(response_id)
        return found.response if found else None

    async def history(self, response_id: str) -> History | None:
        """All items up to the end of this response's output."""
        if not (conversation := await self._conversation_of(response_id)):
            return None
        items = conversation.input_of(response_id) + conversation.steps[response_id]["output"]
        # Else every branch from one beginning would have to read all the others.
        is_branch = any(step["previous"] == response_id for step in conversation.steps.values())
        if is_branch or conversation.owner != self._owners[0]:
            return History(items, conversation.size(response_id))
        return History(items, conversation.size(response_id), conversation.id, response_id)

    async def input_items(self, response_id: str) -> list[Json] | None:
        conversation = await self._conversation_of(response_id)
        return conversation.input_of(response_id) if conversation else None

    async def items(self, ids: Sequence[str], most_bytes: int) -> dict[str, Json]:
        """Those of the items that are stored. Each mention of one counts toward `most_bytes`."""
        distinct = list(dict.fromkeys(ids))
        packed: dict[str, bytes] = {}
        for owner in self._owners:
            if missing := [item_id for item_id in distinct if item_id not in packed]:
                entries = await self._store.read([_key(owner, "item", item_id) for item_id in missing])
                packed |= {name: entry[_ONLY_FIELD] for name, entry in zip(missing, entries, strict=True) if entry}
        unread = most_bytes
        for item_id in distinct:
            match = _INPUT_ITEM_ID.fullmatch(item_id)
            if item_id not in packed and match and (history := await self.history(f"resp_{match[1]}")):
                for item in history.items:
                    packed.setdefault(item["id"], _pack({"item": item}))
                unread -= history.size
            if unread < 0:
                raise too_large()
        if sum(len(packed.get(item_id, b"")) for item_id in ids) > most_bytes:
            raise too_large()
        return {item_id: _unpack(packed[item_id])["item"] for item_id in distinct if item_id in packed}

    async def delete(self, response_id: str) -> bool:
        """Its step stays for as long as a later response has it as input."""
        if not (found := await self._find(response_id)):
            return False
        conversation = await self._conversation(found)
        owner, steps = found.owner, conversation.steps
        others = [other for other in steps if other != response_id]
        entries = await self._store.read([_key(owner, "response", other) for other in others])
        needed: set[str] = set()
        for other, entry in zip(others, entries, strict=True):
            while entry and other in steps and other not in needed:
                needed.add(other)
                other = steps[other]["previous"]
        removed = {_key(owner, "item", item["id"]): [_ONLY_FIELD] for item in found.response["output"]}
        removed[_key(owner, "response", response_id)] = [_ONLY_FIELD]
        removed[_key(owner, "conversation", conversation.id)] = list(steps.keys() - needed)
        await self._store.remove(removed)
        return True

    async def _find(self, response_id: str) -> _Found | None:
        entries = await self._store.read([_key(owner, "response", response_id) for owner in self._owners])
        for owner, fields in zip(self._owners, entries, strict=True):
            if fields:
                entry = _unpack(fields[_ONLY_FIELD])
                return _Found(owner, entry["response"], entry["conversation"])
        return None

    async def _conversation(self, of: _Found) -> "_Conversation":
        (fields,) = await self._store.read([_key(of.owner, "conversation", of.conversation)])
        return _Conversation(of.owner, of.conversation, fields)

    async def _conversation_of(self, response_id: str) -> "_Conversation | None":
        if not (found := await self._find(response_id)):
            return None
        conversation = await self._conversation(found)
        return conversation if conversation.chain(response_id) else None


class _Conversation:
    def __init__(self, owner: bytes, conversation_id: str, packed: dict[str, bytes]) -> None:
        self.owner = owner
        self.id = conversation_id
        self.steps = {response_id: _unpack(step) for response_id, step in packed.items()}
        self._packed = packed

    def chain(self, response_id: str) -> list[str]:
        """The responses from the first to this one. Empty if one is gone: a part must not pass for the whole."""
        chain = []
        current: str | None = response_id
        while current:
            if current not in self.steps:
                return []
            chain.append(current)
            current = self.steps[current]["previous"]
        return chain[::-1]

    def size(self, response_id: str) -> int:
        return sum(len(self._packed[each]) for each in self.chain(response_id))

    def input_of(self, response_id: str) -> list[Json]:
        items = []
        for each in self.chain(response_id):
            stem = each.replace("resp_", "item_")
            for n, item in enumerate(self.steps[each]["input"]):
                if not (item.get("id") and isinstance(item["id"], str)):
                    item["id"] = f"{stem}_{n}"
                items.append(item)
            if each != response_id:
                items += self.steps[each]["output"]
        return items


def too_large() -> InvalidRequest:
    message = "With its stored items, the conversation is larger than `limits.body_bytes`."
    return InvalidRequest(message, param="input", code="limit_exceeded")


def _key(owner: bytes, kind: str, name: str) -> str:
    return f"gateway:{kind}:{hashlib.sha256(owner + b':' + name.encode()).hexdigest()}"


def _pack(value: Json) -> bytes:
    # A copy, since orjson's result keeps its whole buffer, which is several times as large.
    return bytes(memoryview(exact_json.dumps({"version": VERSION, **value})))


def _unpack(data: bytes) -> Json:
    value: Json = exact_json.loads(data, keeps_decimals=True)
    if value["version"] > VERSION:
        message = "The response was stored by a later release of the gateway, in a form that this one cannot read."
        raise GatewayError(503, message, code="store_unavailable")
    return value
