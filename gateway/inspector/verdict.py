"""How a request turned out: the faults that reached the client, and those from which the gateway saved it."""

import re
from typing import Literal

from gateway.core.record import CLIENT_LEFT
from gateway.inspector.entry import Entry

Outcome = Literal["fine", "saved", "spoilt", "failed", "abandoned"]

FAULTS = {
    "refused": "The request was refused.",
    "server_error": "The gateway or vLLM failed.",
    "schema_violation": "No draw fitted the schema that the request insists on, so the client got an error.",
    "disconnected": "The client left before the reply ended.",
    "length": "The reply was cut off by the token limit.",
    "loop": "The model repeated itself, and the loop guard ended the reply.",
    "empty_answer": "The reply has neither an answer nor a call.",
    "cut": "The model ran into the token limit within a call, so the call cannot be run.",
    "unclosed": "The model ended its turn within a call, so the call cannot be run.",
    "invalid_json": "The arguments of a call are not a JSON object, so it cannot be run.",
    "unknown_tool": "The model called a tool that was not offered.",
    "schema": "The arguments of a call break its tool's schema.",
    "no_structure": "The model began a call and wrote none. The text stays in the answer.",
}
# What a discarded call or answer did.
FLAWS = {
    "schema": "broke its schema",
    "invalid_json": "could not be read",
    "unknown_tool": "named a tool that was not offered",
    "no_structure": "was announced and not written",
    "unclosed": "was left unfinished",
    "cut": "was cut off",
    "empty": "was missing",
}
REDRAWN = "redrawn"
# Repairs are rescues too, under their own names.
RESCUES = {
    **{f"{REDRAWN}_{cause}": f"A first draw {words}, so the model wrote it again." for cause, words in FLAWS.items()},
    "reasoning_loop": "The reasoning repeated itself. The gateway ended it, and had the model answer.",
    "resumed": "The replica broke off, and the reply went on from the same token.",
    "retried": "vLLM failed before the first token, and the request was sent again.",
}

# In a line of the trace, all that `faults_of` and `rescues_of` go by.
_UNUSUAL = re.compile(
    rb'"(?:status":(?!200)|(?:empty_answers|resumes|retries)":(?!0)|(?:malformed_calls|repairs|discarded|loops)":(?!\[\])'
    rb'|length"|repetition")'
)


def may_be_unusual(line: bytes) -> bool:
    """False only for a request that went fine. Much quicker than reading the line's JSON."""
    return _UNUSUAL.search(line) is not None


def faults_of(entry: Entry) -> tuple[str, ...]:
    if entry.status == CLIENT_LEFT:
        return ("disconnected",)
    if entry.error and entry.error.code == "schema_violation":
        return ("schema_violation",)
    if entry.status >= 400:
        return ("refused" if entry.status < 500 else "server_error",)
    faults = [*entry.malformed_calls]
    for choice in entry.choices:
        if "repetition" in (choice.finish_reason, choice.stop_reason):
            faults.append("loop")
        elif choice.finish_reason == "length":
            faults.append("length")
    if entry.empty_answers:
        faults.append("empty_answer")
    return tuple(dict.fromkeys(faults))


def rescues_of(entry: Entry) -> tuple[str, ...]:
    rescues = [*entry.repairs]
    # A draw that was replaced only because it could not be checked may have been sound.
    causes = [draw.flaw.cause for draw in entry.discarded if draw.outcome == "replaced"]
    rescues += [f"{REDRAWN}_{cause}" for cause in causes if cause in FLAWS]
    if "reasoning" in entry.loops:
        rescues.append("reasoning_loop")
    if entry.resumes:
        rescues.append("resumed")
    if entry.retries and entry.status == 200:
        rescues.append("retried")
    return tuple(dict.fromkeys(rescues))


def outcome_of(status: int, faults: tuple[str, ...], rescues: tuple[str, ...]) -> Outcome:
    """A reply counts as saved only if no fault is left in it."""
    if status >= 400:
        return "abandoned" if status == CLIENT_LEFT else "failed"
    if faults:
        return "spoilt"
    return "saved" if rescues else "fine"
