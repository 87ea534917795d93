"""Showing a model's or a user's text on a terminal."""

import re

from rich.console import Console, RenderableType
from rich.text import Text

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """With escapes for the characters that would steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


def print_trimmed(console: Console, renderable: RenderableType) -> None:
    """Without the blanks that rich pads lines with, which a log or a pasted report would keep."""
    for segments in console.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
