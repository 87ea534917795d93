"""One thing that is wrong with a checkpoint. The field names are those of the JSON reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

_LONGEST_QUOTE = 120
_MOST_LISTED = 8


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Literal["fault", "warning"]
    cause: str
    symptom: str  # what a user will see
    message: str  # why
    remedy: str
    made_up_for: bool = False  # by the gateway, so that only other ways to run the model show the symptom

    @property
    def harms_clients(self) -> bool:
        return self.severity == "fault" and not self.made_up_for


def quoted(text: str) -> str:
    """So that white space shows."""
    half = _LONGEST_QUOTE // 2
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:half]}…{text[-half:]}")


def listed(items: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = f" and {len(distinct) - _MOST_LISTED:,} more" if len(distinct) > _MOST_LISTED else ""
    return ", ".join(distinct[:_MOST_LISTED]) + more
