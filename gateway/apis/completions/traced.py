"""What the trace shows of /v1/completions, where the gateway renders and parses nothing."""

from gateway import exact_json
from gateway.core.record import Record
from gateway.core.turn import Json


def trace_prompt(body: Json, record: Record) -> None:
    prompt = body.get("prompt")
    record.traced = {"prompt": prompt if isinstance(prompt, str) else exact_json.dumps(prompt).decode(), "choices": []}


def trace_output(answers: list[Json], record: Record) -> None:
    """`answers` are the chunks of a stream, or one whole answer."""
    pieces: dict[int, list[Json]] = {}
    for answer in answers:
        for choice in answer["choices"]:
            pieces.setdefault(choice.get("index", 0), []).append(choice)
    record.traced["choices"] = [
        {
            "output": "".join(piece.get("text") or "" for piece in pieces[index]),
            "markers": [],
            "parts": [],
            "finish_reason": pieces[index][-1].get("finish_reason"),
            "stop_reason": pieces[index][-1].get("stop_reason"),
        }
        for index in sorted(pieces)
    ]
