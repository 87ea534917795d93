"""Loading profiles, and choosing one for a model."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.documents import read_mapping, read_text, validate
from gateway.profiles.schema import Profile

FALLBACK = "generic"
_FAMILIES = Path(__file__).with_name("families")
_PACKAGE = Path(__file__).parents[1]
# The wheel carries the templates inside the package; a checkout has them beside it.
_TEMPLATES = next(filter(Path.is_dir, [_PACKAGE / "chat_templates", _PACKAGE.parent / "chat_templates"]))
_NOT_INHERITED = ("description", "match", "examples")
_FIRST_MARKER = re.compile(r".[^>\]\n]*")
_MERGED_BY_KEY = ("output", "calls", "thinking", "history", "vllm")


@dataclass(frozen=True, slots=True)
class Selection:
    profile: Profile
    reason: str


class ProfileLibrary:
    """The built-in profiles and the operator's, which replace built-in ones of the same name."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = folders
        self._files: dict[str, list[Path]] = {}
        for folder in [_FAMILIES, *folders]:
            if not folder.is_dir():
                raise SetupError(f"the profile folder {folder} does not exist")
            for path in sorted(folder.iterdir()):
                if path.suffix in (".yaml", ".yml") and not path.name.startswith("."):
                    self._files.setdefault(path.stem, []).append(path)
        self._documents = {path: read_mapping(path) for paths in self._files.values() for path in paths}
        self.profiles = {
            name: validate(Profile, self._inherit(paths[-1], ()) | {"name": name}, paths[-1])
            for name, paths in sorted(self._files.items())
        }

    def _inherit(self, path: Path, children: tuple[Path, ...]) -> Json:
        values = dict(self._documents[path])
        if (parent_name := values.pop("extends", None)) is None:
            return values
        # An operator's file may extend the built-in profile that it replaces.
        parents = [file for file in self._files.get(str(parent_name), []) if file not in (path, *children)]
        if not parents:
            raise SetupError(f"{path}: extends: {parent_name!r} is no profile, or extends this one in turn")
        parent = self._inherit(parents[-1], (path, *children))
        for key in _MERGED_BY_KEY:
            if isinstance(parent.get(key), dict) and isinstance(values.get(key), dict):
                values[key] = parent[key] | values[key]
        dropped = ("version",) if parent_name == path.stem else ("version", *_NOT_INHERITED)
        return {key: value for key, value in parent.items() if key not in dropped} | values

    def file(self, name: str) -> Path:
        return self._files[name][-1]

    def is_built_in(self, name: str) -> bool:
        return self.file(name).parent == _FAMILIES

    def get(self, name: str) -> Profile:
        if name not in self.profiles:
            raise SetupError(f"there is no profile {name!r}; the profiles are {', '.join(self.profiles)}")
        return self.profiles[name]

    def select(self, wanted: str | None, template: str | None, names: Iterable[str]) -> Selection:
        if wanted:
            return Selection(self.get(wanted), "the operator named it")
        names = list(names)
        # A name is all that tells an operator's fine-tune from its base, whose template it shares.
        own = [p for p in self.profiles.values() if not (self.is_built_in(p.name) or p.match.template)]
        if named := _by_name(own, names):
            return named
        if template and (fitting := [p for p in self.profiles.values() if _fits(p, template)]):
            best = max(fitting, key=self._rank)
            return Selection(best, f"its chat template holds {', '.join(map(repr, best.match.template))}")
        if named := _by_name([p for p in self.profiles.values() if not _rules_out(template, p)], names):
            return named
        return Selection(self.profiles[FALLBACK], "no other profile fits its chat template or its name")

    def _rank(self, profile: Profile) -> tuple[bool, int]:
        """A profile that the operator added beats the built-in ones. Then the most markers win."""
        return self._files[profile.name][0].parent != _FAMILIES, len(profile.match.template)

    def template_path(self, name: str) -> Path:
        """A template by its name, from an operator's profile folder or the package, or by its path."""
        folders = [*reversed(self._folders), _TEMPLATES]
        for path in [*(folder / file for folder in folders for file in (f"{name}.jinja", name)), Path(name)]:
            if path.is_file():
                return path
        shipped = ", ".join(sorted(path.stem for path in _TEMPLATES.glob("*.jinja")))
        raise SetupError(f"the chat template {name!r} is neither a file nor one of {shipped}")

    def template(self, name: str) -> str:
        return read_text(self.template_path(name))


def _by_name(profiles: Sequence[Profile], names: Sequence[str]) -> Selection | None:
    for name in names:
        if globs := [(glob, p) for p in profiles for glob in p.match.names if fnmatch(name.lower(), glob.lower())]:
            glob, best = max(globs, key=lambda pair: len(pair[0]))
            return Selection(best, f"its name {name!r} fits {glob!r}")
    return None


def _fits(profile: Profile, template: str) -> bool:
    match = profile.match
    has_all = bool(match.template) and all(marker in template for marker in match.template)
    return has_all and not any(marker in template for marker in match.template_lacks)


def _rules_out(template: str | None, profile: Profile) -> bool:
    """A fine-tune often keeps its base model's name, and brings a template with other markers."""
    if not template or profile.chat_template:
        return False
    starts = [word for start in profile.output.turn_starts if (word := _FIRST_MARKER.match(start))]
    return bool(starts) and not any(word[0] in template for word in starts)
