"""Where the output of a started vLLM goes."""

import contextlib
import logging
import math
import re
import sys
import tempfile
from logging.handlers import RotatingFileHandler
from pathlib import Path
from time import monotonic

from gateway.terminal import visible

EXCEPTION = re.compile(r"\b\w+(Error|Exception): \S")

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_LOGGED = re.compile(r"(?P<head>(\(.*?\) +)?(?P<level>[A-Z]{4,8})( [\d-]+ [\d:]+ \[\S+\]|:)) *(?P<message>.*)")
_PROGRESS_BAR = re.compile(r"\d%( Completed )?\|")
_PROGRESS_SECONDS = 5
_MOST_REMEMBERED = 1000
_FILE_BYTES = 16 * 1024 * 1024


class Output:
    """All of it goes to stderr, as a log collector wants it."""

    path: Path | None = None  # of the file that has what stderr does not

    def write(self, line: str, *, echo: bool) -> None:
        if echo:
            _print(line)

    def close(self) -> None:
        pass


class QuietOutput(Output):
    """For a terminal: stderr gets progress and warnings, and a file gets all of it."""

    def __init__(self) -> None:
        # A folder that only this user can open, since vLLM may log prompts.
        self.path = Path(tempfile.mkdtemp(prefix="gateway-"), "vllm.log")
        self._file = RotatingFileHandler(self.path, maxBytes=_FILE_BYTES, backupCount=1, encoding="utf-8")
        self._warnings: set[str] = set()
        self._error_head = ""
        self._progress_at = -math.inf

    def write(self, line: str, *, echo: bool) -> None:
        line = _COLOUR.sub("", line)
        self._file.handle(logging.makeLogRecord({"msg": line}))
        if echo and (news := self._news(line)):
            _print(visible(news))

    def close(self) -> None:
        self._file.close()

    def _news(self, line: str) -> str | None:
        logged = _LOGGED.fullmatch(line)
        if not logged:
            return line if _PROGRESS_BAR.search(line) and self._is_progress_due() else None
        level, message = logged["level"], logged["message"]
        if level == "WARNING" and self._is_new_warning(message):
            return f"{level} {message}"
        if level in ("ERROR", "CRITICAL"):
            # Each line of a traceback has the same head. Its first line and its exception say enough.
            is_first, self._error_head = logged["head"] != self._error_head, logged["head"]
            if is_first or EXCEPTION.search(message):
                return f"{level} {message}"
        return None

    def _is_new_warning(self, message: str) -> bool:
        """Each of vLLM's processes repeats them."""
        if message in self._warnings:
            return False
        if len(self._warnings) >= _MOST_REMEMBERED:
            self._warnings.clear()
        self._warnings.add(message)
        return True

    def _is_progress_due(self) -> bool:
        if monotonic() - self._progress_at < _PROGRESS_SECONDS:
            return False
        self._progress_at = monotonic()
        return True


def _print(line: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # vLLM would block if the thread that reads it ended
        sys.stderr.write(f"vllm | {line}\n")
