"""All that the operator's files say, read at one moment."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Workers get it from their parent, so that all agree, and one that starts late never meets a bad file."""

    settings: Settings
    keys: dict[str, str] = field(repr=False)  # each with its name
    library: ProfileLibrary
    model_files: dict[Path, bytes | None] = field(repr=False)  # while these stay, loaded models can

    @classmethod
    def of(cls, settings: Settings) -> Self:
        library = ProfileLibrary(settings.profile_dirs)
        files = [*profile_files(settings), *template_files(settings, library)]
        return cls(settings, settings.client_keys(), library, {path: content_of(path) for path in files})


def profile_files(settings: Settings) -> list[Path]:
    """Dot files are an editor's, or the inner workings of a Kubernetes volume."""
    patterns = ("[!.]*.yaml", "[!.]*.yml", "[!.]*.jinja")
    return [path for folder in settings.profile_dirs for pattern in patterns for path in folder.glob(pattern)]


def template_files(settings: Settings, library: ProfileLibrary) -> list[Path]:
    models = [settings.for_model(), *settings.models.values()]
    return [library.template_path(model.chat_template) for model in models if model.chat_template]


def content_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
