"""All that the operator's files say, read at one moment."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gateway.core.errors import SetupError
from gateway.key_entries import KeyName, check_limits_apply
from gateway.models.examples import wrong_operator_examples
from gateway.profiles.library import ProfileLibrary
from gateway.profiles.schema import Profile
from gateway.settings import ModelSettings, Settings
from gateway.upstream.errors import lack_of_files


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Workers get it from their parent, so that all agree, and one that starts late never meets a bad file."""

    settings: Settings
    keys: dict[str, KeyName] = field(repr=False)
    metrics_key: str = field(repr=False)
    library: ProfileLibrary
    model_files: dict[Path, bytes | None] = field(repr=False)  # while these stay, loaded models can

    @classmethod
    def of(cls, settings: Settings) -> Self:
        library = ProfileLibrary(settings.profile_dirs)
        files = [*profile_files(settings), *template_files(settings, library)]
        contents = {path: content_of(path) for path in files}
        keys = settings.client_keys()
        check_limits_apply(settings.keys, keys.values())
        return cls(settings, keys, settings.key_for_metrics(), library, contents)

    def warnings(self) -> list[str]:
        """No error, or taking a key out of the key file would not withdraw it until the config followed."""
        names = sorted({name.text for name in self.keys.values()})
        known = f"The names are: {', '.join(names)}." if names else "No key is set, so everyone may use every model."
        return wrong_operator_examples(self.library) + [
            f"keys.{name} has no effect, as no API key has that name. {known}"
            for name in self.settings.keys
            if name not in names
        ]


def profile_files(settings: Settings) -> list[Path]:
    """Dot files are an editor's, or the inner workings of a Kubernetes volume."""
    patterns = ("[!.]*.yaml", "[!.]*.yml", "[!.]*.jinja")
    return [path for folder in settings.profile_dirs for pattern in patterns for path in folder.glob(pattern)]


def template_files(settings: Settings, library: ProfileLibrary) -> list[Path]:
    users: list[ModelSettings | Profile] = [settings.for_model(), *settings.models.values(), *library.profiles.values()]
    paths = []
    for name in filter(None, (user.chat_template for user in users)):
        with suppress(SetupError):  # that is reported when a model needs it
            paths.append(library.template_path(name))
    return paths


def content_of(path: Path) -> bytes | None:
    """Raises OSError only where that tells nothing of the file."""
    try:
        return path.read_bytes()
    except OSError as error:
        if lack_of_files(error):
            raise
        return None
