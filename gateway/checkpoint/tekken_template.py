"""The chat template of a checkpoint that has only a `tekken.json`, whose version says how a chat is written."""

import re
from pathlib import Path

_VERSION = re.compile(rb'"version"\s*:\s*"v(\d+)"')
_VERSIONS = (3, 7, 11, 13, 15)
# A line that ends with "{# 7-11 #}" is for those versions alone, so that the result holds no other's markers.
_ONLY = re.compile(r" *\{# (?:(\d+)-(\d+)|think) #\}$")
_SOURCE = Path(__file__).with_name("tekken.jinja")


def tekken_template(file: Path) -> str | None:
    data = file.read_bytes()
    match = _VERSION.search(data)
    if not match or int(match[1]) not in _VERSIONS:
        return None
    version, thinks = int(match[1]), b'"[THINK]"' in data
    kept = []
    for line in _SOURCE.read_text("utf-8").splitlines():
        only = _ONLY.search(line)
        if not only:
            kept.append(line)
        elif int(only[1]) <= version <= int(only[2]) if only[1] else thinks:
            kept.append(line[: only.start()])
    return "\n".join(kept)
