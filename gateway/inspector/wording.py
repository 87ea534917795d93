"""Plain words for each name in a trace. Those of changes and repairs are the manual's, which ships in the wheel."""

import re
from functools import cache
from pathlib import Path

from gateway.inspector.entry import Discarded
from gateway.inspector.verdict import FAULTS, FLAWS, RESCUES

_PACKAGE = Path(__file__).parents[1]
_ROW = re.compile(r"^\| `(\w+)` \| (.+) \|$", re.MULTILINE)
_LINK = re.compile(r"\[([^\]]+)\]\([^)]+\)")


@cache
def _table(page: str) -> dict[str, str]:
    # The wheel carries the pages inside the package; a checkout has them beside it.
    path = next(filter(Path.is_file, [_PACKAGE / "docs" / page, _PACKAGE.parent / "docs" / page]))
    return {name: _LINK.sub(r"\1", text).replace("\\|", "|") for name, text in _ROW.findall(path.read_text("utf-8"))}


def change_in_words(name: str) -> str:
    """With `code` in backticks. Empty for a name that this release does not know."""
    return _table("changes.md").get(name, "")


def fault_in_words(name: str) -> str:
    return FAULTS.get(name, "")


def why_discarded(draw: Discarded, *, names_choice: bool) -> str:
    flaw = draw.flaw
    which = "The first draw" if draw.outcome == "replaced" else "A redraw"
    which += f" of {flaw.tool}" if flaw.tool else ""
    which += f" in choice {draw.choice}" if names_choice else ""
    where = f": {flaw.keyword} fails at {flaw.path}" if flaw.path else ""
    return f"{which} {FLAWS.get(flaw.cause, 'could not be checked')}{where}."


def rescue_in_words(name: str) -> str:
    if slip := _table("repairs.md").get(name):
        return f"Repaired: the model wrote {slip[0].lower()}{slip[1:]}"
    return RESCUES.get(name, "")
