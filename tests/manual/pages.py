"""The README and the pages under docs/, taken apart."""

import re
import shlex

from tests.support.vocabulary import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)


def text_of(page):
    return page.read_text("utf-8")


def prose_of(page):
    return _FENCED.sub("", text_of(page))


def blocks(language, pages=PAGES):
    """Each code block of that language, with its page's name."""
    return [(page.name, code) for page in pages for tag, code in _FENCED.findall(text_of(page)) if tag == language]


def commands(program):
    """The arguments of each call of the program in a shell block, with its page's name."""
    found = []
    for name, code in blocks("sh"):
        for words in _lines_of(code):
            if program in words:
                arguments = words[words.index(program) + 1 :]
                found.append((name, arguments[: arguments.index(">")] if ">" in arguments else arguments))
    return found


def _lines_of(code):
    pending = ""
    for line in code.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # a quoted argument goes on in the next line
            continue
        pending = ""
        yield words
    assert not pending, f"unclosed quote in {pending!r}"
