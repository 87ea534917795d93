"""What `gateway verify` finds. The field names are those of its JSON report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gateway.core.sequences import shared_length
from gateway.models.checkup.findings import Finding
from gateway.models.model import LoadedModel

Verdict = Literal["ok", "explained", "near_tie", "skipped", "fault"]

_TOKENS_BEFORE = 12
_TOKENS_AFTER = 8


@dataclass(frozen=True, slots=True)
class Side:
    name: str
    token_id: int | None  # None where this side has ended
    token: str
    after: str


@dataclass(frozen=True, slots=True)
class Difference:
    position: int  # from 0
    before: str
    sides: tuple[Side, Side]


@dataclass(frozen=True, slots=True)
class FindingAt(Finding):
    """One about a checkpoint that shows at a certain token."""

    difference: Difference | None = None


@dataclass(frozen=True, slots=True)
class Check:
    verdict: Verdict
    cause: str | None = None
    message: str = ""
    remedy: str = ""
    tokens: int | None = None  # how many were compared
    difference: Difference | None = None


@dataclass(frozen=True, slots=True)
class Departure:
    """Something that vLLM gets wrong without the gateway."""

    cause: str
    message: str
    remedy: str


@dataclass(frozen=True, slots=True)
class ModelAnswer:
    """For a person to judge, since no check can tell a good answer from a bad one."""

    question: str
    reasoning: str
    content: str
    calls: list[str]
    finish_reason: str | None


@dataclass(slots=True)
class ConversationReport:
    name: str
    error: str | None = None  # why it could not be run
    changes: list[str] = field(default_factory=list)
    answer: ModelAnswer | None = None
    checks: dict[str, Check] = field(default_factory=dict)  # prompt, output, stream
    departures: list[Departure] = field(default_factory=list)


@dataclass(slots=True)
class ModelReport:
    upstream: str
    model: str | None  # None for an upstream whose models could not be listed
    error: str | None = None
    skipped: str | None = None
    profile: str | None = None
    profile_reason: str | None = None
    route: Literal["token", "chat"] | None = None
    findings: list[Finding] = field(default_factory=list)  # about its checkpoint
    checks: dict[str, Check] = field(default_factory=dict)  # tokenizer, stops, syntax
    departures: list[Departure] = field(default_factory=list)
    conversations: list[ConversationReport] = field(default_factory=list)

    def all_checks(self) -> Iterator[Check]:
        yield from self.checks.values()
        for conversation in self.conversations:
            yield from conversation.checks.values()


def exit_code(reports: Sequence[ModelReport]) -> int:
    if any(check.verdict == "fault" for report in reports for check in report.all_checks()):
        return 1
    if any(finding.harms_clients for report in reports for finding in report.findings):
        return 1
    conversations = [conversation for report in reports for conversation in report.conversations]
    has_error = any(report.error for report in reports) or any(conversation.error for conversation in conversations)
    has_run = any(check.verdict != "skipped" for c in conversations for check in c.checks.values())
    return 0 if has_run and not has_error else 2


def first_difference(model: LoadedModel | None, *named_ids: tuple[str, Sequence[int]]) -> Difference | None:
    (left_name, left), (right_name, right) = named_ids
    if list(left) == list(right):
        return None
    at = shared_length(list(left), list(right))

    def side(name: str, ids: Sequence[int]) -> Side:
        after = spell(model, ids[at + 1 : at + 1 + _TOKENS_AFTER])
        return Side(name, ids[at] if at < len(ids) else None, spell(model, ids[at : at + 1]), after)

    before = spell(model, left[max(0, at - _TOKENS_BEFORE) : at])
    return Difference(at, before, (side(left_name, left), side(right_name, right)))


def spell(model: LoadedModel | None, ids: Sequence[int]) -> str:
    if not (model and model.vocabulary):
        return "".join(f"[{token_id}]" for token_id in ids)
    return b"".join(map(model.vocabulary.tokenizer.token_bytes, ids)).decode(errors="replace")
