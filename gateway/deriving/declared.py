"""What a checkpoint's `response_template` says. It is laid over what the chat template shows."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from gateway.core.turn import Json
from gateway.deriving.derive import DERIVED, Derivation
from gateway.deriving.round_trip import Sample, misreadings
from gateway.deriving.sampler import ANSWER, HARD_CALL, REASONING
from gateway.profiles.schema import Calls, Example, Profile
from gateway.prompt.tool_text import write_calls

_REASONING_FIELDS = ("thinking", "reasoning", "reasoning_content")
_GROUP = re.compile(r"\(\?P?<(\w+)>(?:\\.|\[(?:\\.|[^\]\\])*\]|[^()\\\[])*\)|\(\?P=(\w+)\)")
_OPTIONAL = re.compile(r"\(\?:(?:\\.|[^()\\])*\)[?*]|^\^|(?<!\\)\$$")
_OR_IF_MISSING = re.compile(r"\(\?:([^()|]*)\|\(\?=[^()]*\)\)")  # a closer, or what follows if the model drops it
_LITERAL = re.compile(r"(?:\{[a-z]+\}|\\[\Wn]|[^\\.^$*+?()\[\]|])*")
_SLOT_NAMES = ("name", "key", "value")


class _Unreadable(Exception):
    pass


def with_declared(derivation: Derivation, declared: Any, fallback: Profile, tokens: Collection[str]) -> Derivation:
    """A part that cannot be put into a profile is named among the gaps."""
    base = derivation.profile or fallback.model_copy(update={"name": DERIVED, "examples": []})
    document = base.model_dump(exclude_unset=True) | {"output": base.output.model_dump()}
    profile, samples, gaps = base, list(derivation.samples), list(derivation.gaps)
    for part, add in [("reasoning", _add_reasoning), ("tool calls", _add_calls), ("answer", _add_answer)]:
        try:
            changed = Profile.model_validate(document).model_dump(exclude_unset=True)  # a deep copy
            changed["output"]["turn_starts"] = base.output.turn_starts or _anchors(declared, "start_anchor")
            example = add(changed, declared["fields"], tokens)
            if not example:
                continue
            sample, candidate = Sample(f"the response_template's {part}", example), Profile.model_validate(changed)
            if wrong := misreadings(candidate, [sample], tokens, ()):
                raise _Unreadable(wrong[sample.name])
        except (_Unreadable, ValidationError, KeyError, TypeError, AttributeError, IndexError) as error:
            cause = error if isinstance(error, _Unreadable) else "it is not of the documented form"
            gaps.append(f"the response_template's {part}: {cause}")
            continue
        document, profile = changed, candidate
        samples.append(sample)
    if profile is base:
        return replace(derivation, gaps=gaps)
    gaps = [gap for gap in gaps if not (profile.calls and gap.startswith("tool calls:"))]
    shows_tools = derivation.shows_tools or "tool_calls" in declared["fields"]
    return replace(derivation, profile=profile, samples=samples, gaps=gaps, shows_tools=shows_tools, is_declared=True)


def _add_reasoning(document: Json, fields: Json, tokens: Collection[str]) -> Example | None:
    field = next((fields[name] for name in _REASONING_FIELDS if name in fields), None)
    if not field:
        return None
    openers, closers = _anchors(field, "open"), _anchors(field, "close")
    states, output = document["output"]["states"], openers[0] + REASONING + closers[0]
    thinking = document["thinking"] = document.get("thinking") or {}
    known = states.setdefault("reasoning", {"part": "reasoning", "markers": {}})["markers"]
    is_new = not _state_after(closers[0].strip(), "reasoning", states)
    if is_new:
        thinking |= {"close": closers[0], "empty": openers[0] + closers[0]}
    if "empty" not in thinking or is_new:
        thinking["always"] = not thinking.get("enable")
        thinking.setdefault("empty", openers[0] + closers[0])
    states["start"]["markers"] = {opener.strip(): "reasoning" for opener in openers} | states["start"]["markers"]
    # A closer stays one marker, since vLLM's parser starts a grammar only after all of it.
    exits = {closer: _state_after(closer, "reasoning", states) or "content" for closer in map(str.strip, closers)}
    states["reasoning"]["markers"] = exits | known
    return Example(output=output, reasoning=REASONING)


def _state_after(text: str, state: str, states: Json) -> str | None:
    """Where the known markers lead, if the text is a row of them."""
    while text:
        markers = states[state].get("markers", {})
        if not (marker := max(filter(text.startswith, markers), key=len, default="")):
            return None
        text, state = text.removeprefix(marker), markers[marker]
    return state


def _add_answer(document: Json, fields: Json, tokens: Collection[str]) -> Example | None:
    field = fields.get("content")
    if not field:
        return None
    openers, closers = _anchors(field, "open"), [closer.strip() for closer in _anchors(field, "close")]
    states, inside = document["output"]["states"], "\0".join(Profile.model_validate(document).output_texts())
    new = [closer for closer in closers if closer not in inside and closer not in document.get("stop_tokens", ())]
    if openers and not any(opener.strip() in inside for opener in openers):
        states["after_reasoning"] = {"markers": {}, "calls": states["start"]["calls"]}
        for name in ("start", "after_reasoning"):
            states[name]["markers"] |= {opener.strip(): "content" for opener in openers}
        if "reasoning" in states:
            states["reasoning"]["markers"] = dict.fromkeys(states["reasoning"]["markers"], "after_reasoning")
        states["content"]["markers"] |= dict.fromkeys(new, "content")
    else:
        document["stop_tokens"] = [*document.get("stop_tokens", ()), *new]
    return Example(output="".join(openers[:1]) + ANSWER, content=ANSWER)


def _add_calls(document: Json, fields: Json, tokens: Collection[str]) -> Example | None:
    if "tool_calls" not in fields:
        return None
    spec = Calls.model_validate(_calls(fields["tool_calls"]))
    call = {"id": "probedid0", "function": {"name": HARD_CALL[0], "arguments": HARD_CALL[1]}}
    example = Example(output=write_calls([call], spec), calls=[HARD_CALL])
    # What the chat template writes has the blanks that a pattern leaves open, so it is kept where both agree.
    if misreadings(Profile.model_validate(document), [Sample("", example)], tokens, ()):
        shown = Calls.model_validate(document["calls"]) if document.get("calls") else None
        is_alike = shown and not shown.begin and (shown.arguments, shown.parameter) == (spec.arguments, spec.parameter)
        forms = [*spec.forms, *(shown.forms if shown and is_alike else ())]
        document["calls"] = spec.model_dump(exclude_unset=True) | {"forms": forms}
        for state in document["output"]["states"].values():
            state["calls"] = state.get("part") != "reasoning"
    return example


def _calls(field: Json) -> Json:
    opener, closer = "".join(_anchors(field, "open")[:1]), "".join(_anchors(field, "close")[:1])
    kind, options = field.get("content", "text"), field.get("content_args", {})
    spec: Json = {"forms": [opener + "{arguments}" + closer], "parallel": bool(field.get("repeats"))}
    if kind == "python-call-list":
        return {"begin": opener + "[", "forms": ["{name}{arguments}"], "separator": ", ", "end": "]" + closer} | {
            "arguments": "python"
        }
    if kind == "xml-inline":
        [parameter] = _spelled(options["tag_pattern"])
        is_nested = parameter.count("{key}") > 1
        return spec | {"arguments": "nested_tags" if is_nested else "tags", "parameter": parameter, "item": ""}
    if kind != "json":
        raise _Unreadable(f"no argument syntax fits the content {kind!r}")
    if options.get("string_delims"):
        return spec | {"arguments": "bare_keys", "quote": options["string_delims"][0][0]}
    if "{name}" in opener:
        return spec
    function = (field.get("transform") or {}).get("function")
    members = function if isinstance(function, dict) else {}
    name, arguments = (members.get(key, key).strip("{}").removeprefix("content.") for key in ("name", "arguments"))
    is_array = bool(field.get("transform_each")) or not field.get("repeats")
    layout = (
        {"arguments_key": arguments}
        if name == "name"
        else {"object": f'{{"{name}": "{{name}}", "{arguments}": {{arguments}}}}'}
    )
    return layout | {"forms": [opener + ("{objects}" if is_array else "{object}") + closer]}


def _anchors(field: Json, key: str) -> list[str]:
    if f"{key}_pattern" in field:
        return _spelled(field[f"{key}_pattern"])
    texts = field.get(key, [])
    return [text for text in ([texts] if isinstance(texts, str) else texts) if text.strip()]


def _spelled(pattern: str) -> list[str]:
    """The texts that a simple regular expression stands for, with slots for its named groups. It is never run."""

    def slot(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return f"{{{name if name in _SLOT_NAMES else 'id'}}}"

    plain = _OPTIONAL.sub("", _OR_IF_MISSING.sub(r"\1", _GROUP.sub(slot, pattern))).replace(r"\s+", " ")
    plain = re.sub(r"\\[sn][*?]\??", "\n", plain)  # the parser takes any blanks, or none, for a line break
    if whole := re.fullmatch(r"\(\?:([^()]*)\)", plain):
        plain = whole[1]
    options = [option for option in re.split(r"(?<!\\)\|", plain) if option.strip()]
    if not all(map(_LITERAL.fullmatch, options)):
        raise _Unreadable(f"the pattern {pattern!r} is more than text with named groups")
    return [re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], option) for option in options]
