"""One request of a trace, for a terminal. Every text in it goes through `visible`."""

from rich.console import Console
from rich.text import Text

from gateway.core.turn import Json
from gateway.terminal import visible

_PROMPT_TAIL = 4000  # characters
# Before each line of a text, so that the text cannot pass for a heading.
_GUTTER = "  │ "
_LISTS = {"changes": "Changes", "repairs": "Repairs", "malformed_calls": "Malformed", "loops": "Loops"}


def print_entry(console: Console, entry: Json, *, whole_prompt: bool) -> None:
    def section(title: str, remark: str = "", style: str = "bold") -> None:
        heading = Text.assemble((f"{title:9}", style), " ", visible(remark))
        heading.rstrip()
        console.print(heading, soft_wrap=True)

    if left_out := entry.get("left_out_before"):
        section("Left out", f"{left_out:,} requests, which could not be written in time", "bold yellow")
    facts = [entry["request_id"], entry["time"], entry["api"], entry["model"], entry["key_name"]]
    facts += [f"status {entry['status']}", f"{entry['duration_ms']:,.0f} ms"]
    section("Request", "  ".join(filter(None, facts)), "bold reverse")
    for key, title in _LISTS.items():
        if entry[key]:
            section(title, ", ".join(entry[key]))
    if (prompt := entry["prompt"]) is not None:
        remark = "an estimate, since vLLM renders it" if entry["prompt_is_estimate"] else ""
        remark = remark or f"{entry['prompt_tokens']:,} tokens"
        if len(prompt) > _PROMPT_TAIL and not whole_prompt:
            prompt, remark = prompt[-_PROMPT_TAIL:], f"{remark}; this is its end, and --full shows all"
        section("Prompt", remark)
        _print_text(console, prompt)
    for n, choice in enumerate(entry["choices"]):
        remarks = [f"choice {n}"] if len(entry["choices"]) > 1 else []
        section("Output", "; ".join([*remarks, "⟦control tokens⟧ are marked"] if choice["markers"] else remarks))
        _print_text(console, _marked(choice["output"], choice["markers"]))
        for part in choice["parts"]:
            section(part["kind"].capitalize(), _call_remark(part) if part["kind"] == "call" else "")
            _print_text(console, part["text"])
        stopped_at = "" if choice["stop_reason"] is None else f", at {choice['stop_reason']!r}"
        section("Finish", f"{choice['finish_reason'] or 'unfinished'}{stopped_at}")
    if error := entry["error"]:
        section("Error", ": ".join(filter(None, [error["code"], error["message"]])), "bold red")
    console.print()


def _call_remark(part: Json) -> str:
    return f"{part['name']}  {part['id']}{'' if part['complete'] else '  incomplete'}"


def _marked(text: str, markers: list[list[int]]) -> str:
    pieces, done = [], 0
    for start, end in markers:
        pieces += [text[done:start], f"⟦{text[start:end]}⟧"]
        done = end
    return "".join([*pieces, text[done:]])


def _print_text(console: Console, text: str) -> None:
    # Past rich, which takes seconds to lay out a long prompt.
    console.file.write("".join(f"{_GUTTER}{visible(line)}\n" for line in text.split("\n")))
