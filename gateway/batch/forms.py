"""The two forms of row: one with fields of its own, and a request in OpenAI's batch format."""

import logging
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gateway.batch.columns import cell_of
from gateway.batch.prompts import Prompter
from gateway.batch.rows import find_column, listed
from gateway.batch.spool import Spool, SpooledRow
from gateway.core.errors import GatewayError, InvalidRequest, SetupError
from gateway.core.record import Record, new_id
from gateway.core.turn import Json

log = logging.getLogger(__name__)

CHAT = "/v1/chat/completions"
_RESPONSES = "/v1/responses"
_TOKEN_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")  # one thing, in each API's words
_SYSTEM_COLUMNS = ("system", "system_prompt")
_DETAILS = ("finish_reason", "stop_reason", "usage")
INCOMPLETE = "incomplete"


@dataclass(frozen=True, slots=True)
class Request:
    path: str
    body: Json


def _error(row: SpooledRow, error: GatewayError) -> Json:
    return {"code": error.code or "invalid_request", "message": f"{row.place}: {error.message}"}


def _check_readable(row: SpooledRow) -> None:
    if row.problem:
        raise InvalidRequest(row.problem, code="invalid_row")


@dataclass(frozen=True, slots=True)
class RowOptions:
    """What the command line asks of each row."""

    column: str | None = None
    prompt: str | None = None
    system: str | None = None
    body: Json = field(default_factory=dict)  # request fields
    output_field: str = "output"
    details: bool = False
    keep: tuple[str, ...] = ()


class PlainForm:
    def __init__(self, spool: Spool, prompter: Prompter, options: RowOptions, reads_system: bool) -> None:
        body, system, details, output_field = options.body, options.system, options.details, options.output_field
        self.origin = prompter.check(spool.columns) if spool.columns else ""  # of the prompt, in words
        self._system_column = _system_column(spool.columns, prompter) if reads_system and system is None else None
        if self._system_column or system:
            self.origin += f"; the system message is {repr(self._system_column) if self._system_column else '--system'}"
        if body.get("n") not in (None, 1) or body.get("logprobs") or body.get("return_token_ids"):
            raise SetupError(
                "a row's output has no place for n, logprobs or return_token_ids. Rows in OpenAI's batch format do."
            )
        self._prompter = prompter
        self._system = [{"role": "system", "content": system}] if system else []
        self._body = body
        self._details = details
        added = ["reasoning", "tool_calls", "error", INCOMPLETE, *(_DETAILS if details else ())]
        self.names = _free_names(output_field, added, spool.columns)
        self._kept = _kept_columns(options.keep, [*spool.columns, *self.names.values()])

    def request(self, row: SpooledRow) -> Request:
        _check_readable(row)
        fields = row.fields
        own = self._prompter.request(fields)
        system = self._system or self._rows_system(fields, own["messages"])
        return Request(CHAT, self._body | own | {"messages": system + own["messages"]})

    def _rows_system(self, fields: Json, messages: list[object]) -> list[Json]:
        text = cell_of(self._system_column, fields) if self._system_column else None
        if text is None or not str(text).strip():
            return []
        message = {"role": "system", "content": text if isinstance(text, list | dict) else str(text)}
        return [] if message in messages else [message]

    def _line(self, fields: Json) -> Json:
        if not self._kept:
            return fields
        line, mark = {name: fields.get(name) for name in self._kept}, self.names[INCOMPLETE]
        # Kept unasked, or half an answer would pass for a whole one.
        return line | {mark: fields[mark]} if mark in fields else line

    def success(self, row: SpooledRow, completion: Json, record: Record) -> Json:
        choice = completion["choices"][0]
        message = choice["message"]
        added = {"output": (message["content"] or "").strip()}
        if reasoning := (message["reasoning"] or "").strip():
            added["reasoning"] = reasoning
        if calls := message.get("tool_calls"):
            added["tool_calls"] = calls
        if cause := _why_incomplete(choice, record):
            added[INCOMPLETE] = cause
        if self._details:
            added |= {name: choice.get(name, completion.get(name)) for name in _DETAILS}
        return self._line(row.fields | {self.names[name]: value for name, value in added.items()})

    def failure(self, row: SpooledRow, error: GatewayError) -> Json:
        return self._line(row.fields | {self.names["output"]: None, self.names["error"]: _error(row, error)})


def _why_incomplete(choice: Json, record: Record) -> str | None:
    if choice["finish_reason"] == "length":
        return "loop" if choice.get("stop_reason") == "repetition" else "token_limit"
    return "loop_in_reasoning" if record.loops else None


def _system_column(columns: Collection[str], prompter: Prompter) -> str | None:
    """One that the prompt itself uses is no system message."""
    unused = [name for name in _SYSTEM_COLUMNS if find_column(name, prompter.wanted) is None]
    return next(filter(None, (find_column(name, columns) for name in unused)), None)


def _kept_columns(keep: Sequence[str], columns: Sequence[str]) -> list[str]:
    kept = []
    for option in keep:
        for name in [option] if option in columns else option.split(","):
            if (column := find_column(name, columns)) is None:
                raise SetupError(f"--keep: the output has no column {name.strip()!r}. It has {listed(columns)}.")
            kept.append(column)
    return kept


def _free_names(output_field: str, added: Sequence[str], columns: dict[str, str]) -> dict[str, str]:
    """The name of each field that is added, the same for all rows and never one of theirs."""
    if (column := find_column(output_field, columns)) is not None:
        raise SetupError(
            f"the input has a column {column!r} already ({columns[column]}). "
            "Pass --output-field with another name for the model's answer."
        )
    names = {"output": output_field}
    taken = {*columns, output_field}
    for name in added:
        names[name] = name
        while find_column(names[name], taken) is not None:
            names[name] = f"{output_field}_{names[name]}"
        if names[name] != name:
            log.warning("the name %r is taken, so the job's own goes to %r", name, names[name])
    return names


class OpenAIForm:
    def __init__(self, spool: Spool, body: Json) -> None:
        _warn_of_repeated_ids(spool)
        self.names: dict[str, str] = {}
        self.origin = "'body', in OpenAI's batch format"
        self._body = {name: value for name, value in body.items() if name not in _TOKEN_LIMITS}
        self._token_limit = next(filter(None, map(body.get, _TOKEN_LIMITS)), None)

    @staticmethod
    def fits(spool: Spool) -> bool:
        """A table of posts may have these columns too, but its body is text."""
        has_columns = spool.columns.keys() >= {"custom_id", "body"}
        return has_columns and any(isinstance(row.fields.get("body"), dict) for row in spool)

    def request(self, row: SpooledRow) -> Request:
        _check_readable(row)
        fields = row.fields
        if fields.get("custom_id") is None or not isinstance(body := fields.get("body"), dict):
            raise InvalidRequest("It needs a `custom_id`, and a `body` that is an object.", code="invalid_row")
        if str(fields.get("method") or "POST").upper() != "POST":
            raise InvalidRequest("Its `method` must be POST.", code="invalid_row")
        own = {name: value for name, value in body.items() if value is not None}
        path = str(fields.get("url") or CHAT)
        if self._token_limit and own.keys().isdisjoint(_TOKEN_LIMITS):
            own["max_output_tokens" if path == _RESPONSES else "max_tokens"] = self._token_limit
        return Request(path, self._body | own)

    def success(self, row: SpooledRow, completion: Json, record: Record) -> Json:
        response = {"status_code": 200, "request_id": record.request_id, "body": completion}
        return self._line(row) | {"response": response, "error": None}

    def failure(self, row: SpooledRow, error: GatewayError) -> Json:
        return self._line(row) | {"response": None, "error": _error(row, error)}

    def _line(self, row: SpooledRow) -> Json:
        return {"id": f"batch_req_{new_id()}", "custom_id": row.fields.get("custom_id")}


def _warn_of_repeated_ids(spool: Spool) -> None:
    """Each row is answered all the same, but whoever looks the answers up by id would lose some."""
    hashes = array("q", [0]) * (2 * spool.count)  # a table with linear probing; a set takes four times the memory
    repeats, first = 0, ""
    for row in spool:
        if (name := row.fields.get("custom_id")) is None:
            continue
        slot = (key := hash(str(name)) or 1) % len(hashes)
        while hashes[slot] not in (0, key):
            slot -= 1
        if hashes[slot]:
            repeats, first = repeats + 1, first or f"{row.place} ({str(name)[:60]!r})"
        hashes[slot] = key
    if repeats:
        log.warning(
            "%s: %d rows repeat an earlier custom_id, the first on %s. Tell their answers apart by their order",
            *(spool.name, repeats, first),
        )


Form = PlainForm | OpenAIForm
