"""What each release of vLLM can do for the gateway. It ignores fields that it does not know."""

import re
from dataclasses import dataclass

_RELEASE = re.compile(r"v?(\d+)\.(\d+)(?:\.(\d+))?")
# A build from source with no git tags calls itself 0.1.dev, and says nothing about its age.
_UNTAGGED = re.compile(r"0\.[01](\.0)?(\.?dev|\+|$)")


@dataclass(frozen=True, order=True, slots=True)
class Version:
    numbers: tuple[int, ...]

    def __str__(self) -> str:
        return ".".join(map(str, self.numbers))


@dataclass(frozen=True, slots=True)
class Feature:
    name: str
    since: Version

    def lacking_in(self, version: Version | None) -> str | None:
        """A sentence with both versions. A server that tells no version is taken to be new."""
        if version and version < self.since:
            return f"vLLM {version} is too old for {self.name}: that needs {self.since} or newer."
        return None


TOKEN_IDS = Feature("the token route", Version((0, 10, 2)))
GRAMMARS = Feature("structured outputs and forced tool calls", Version((0, 11, 1)))
ALL_GRAMMARS = Feature("some of the grammars for structured outputs and tool calls", Version((0, 24, 0)))
THINKING_BUDGETS = Feature("thinking budgets on the chat route", Version((0, 24, 0)))
MEDIA_WITH_TOKEN_IDS = Feature("images, audio and video on the token route", Version((0, 32, 0)))


def read_version(text: object) -> Version | None:
    if not isinstance(text, str) or _UNTAGGED.match(text):
        return None
    release = _RELEASE.match(text[:40])
    return Version(tuple(int(number or 0) for number in release.groups())) if release else None
