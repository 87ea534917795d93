"""The history switches that only show once it is known how the template writes calls."""

from dataclasses import replace

from gateway.core.turn import Json
from gateway.deriving.frame import Frame
from gateway.deriving.sampler import ANSWER, CALL, ID_PATTERN, NAME, REASONING, REASONING_FIELDS, VALUE, Said
from gateway.profiles.schema import History


def history_switches(frame: Frame, call_mode: Json, reasoning_mode: Json | None) -> Json:
    sampler, calling = frame.sampler, Said(calls=[CALL])
    usual = sampler.shape
    found: Json = {"arguments": "string"} if usual.arguments_as_text else {}
    if usual.no_text is None:
        found["writes_calls"] = False  # it writes them only where the content is null
    elif usual.no_text:
        found["writes_calls"] = True  # it trips over empty content, which a relaxed rendering forgives
    named, unnamed = (sampler.earlier_turn(calling, call_mode, names_results=flag) or "" for flag in (True, False))
    if named.count(NAME) > unnamed.count(NAME):
        found["result_names"] = True
    with_text = sampler.turn(Said("", ANSWER, [CALL]), call_mode)
    if with_text and with_text.find(ANSWER) > with_text.find(VALUE):
        found["text_with_calls"] = "own_message"
    try:
        if usual.ids == ID_PATTERN:
            found["call_ids"] = ID_PATTERN
        else:
            sampler.shape = replace(usual, ids="call_of-any-length_{index}")
            if named and not sampler.earlier_turn(calling, call_mode):
                found["call_ids"] = "nine_characters"
        if reasoning_mode is not None and usual.reasoning_fields:
            known = History().reasoning_fields
            for name in REASONING_FIELDS:
                sampler.shape = replace(usual, reasoning_fields=(name,))
                if sampler.turn(Said(REASONING, "", [CALL]), reasoning_mode):
                    return found if name in known else found | {"reasoning_fields": [*known, name]}
    finally:
        sampler.shape = usual
    return found
