"""A rollout is named in a client's base URL."""

import re

ID_RULE = "a rollout's id has up to 200 ASCII letters, digits and `_.:@=+-`, and begins with a letter, a digit or `_`"
_ID = re.compile(r"\w[\w.:@=+-]{0,199}", re.A)
_ROOT = "rollouts/"


def split_path(path: str) -> tuple[str | None, str]:
    """The rollout that an API's path is below, if any, and the rest of it. The id may be one that is not valid."""
    steps = path.lstrip("/")
    name, found, rest = steps.removeprefix(_ROOT).partition("/v1/")
    return (name.strip("/"), found + rest) if found and steps.startswith(_ROOT) else (None, path)


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))
