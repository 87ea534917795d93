"""Reading the operator's files again, and knowing when to."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gateway.app.snapshot import Snapshot, content_of, profile_files
from gateway.core.errors import SetupError
from gateway.documents import noting_reads
from gateway.settings import Settings
from gateway.upstream.transport import certificate_files

_PACKAGE = Path(__file__).parents[1]
_SETTLING_SECONDS = 0.1  # a file that is written in place is empty or half there for a moment
_MOST_READINGS = 20
_NEED_RESTART = ("host", "port", "workers", "vllm_args", "response_store")


class ConfigFiles:
    """They are compared by content, through their paths, so a swapped link counts as a change like any other."""

    def __init__(self, load: Callable[[], Settings]) -> None:
        """Reads them for the first time, and raises SetupError for a bad one."""
        self._load = load
        self._seen: dict[Path, bytes | None] = {}
        self._adapt: Callable[[Settings], Settings] = lambda settings: settings
        self._settings: Settings  # as last read, and not adapted
        self.first = self._read()
        self._first_settings = self._settings
        self._pipes = [path for path in self._seen if path.exists() and not path.is_file()]

    def adapt_with(self, adapt: Callable[[Settings], Settings]) -> None:
        """To a vLLM that the gateway has started."""
        self._adapt = adapt
        self.first = Snapshot.of(adapt(self._first_settings))
        self._seen = self.first.model_files | self._seen

    def have_changed(self) -> bool:
        if self._pipes:
            return False
        try:
            has_new_profile = any(path not in self._seen for path in profile_files(self._settings))
            return has_new_profile or any(content_of(path) != content for path, content in self._seen.items())
        except OSError:
            return False

    def read_again(self, in_force: Settings) -> tuple[Snapshot, list[str]]:
        """The files as they are now, and the changed settings that keep their first value until a restart."""
        if self._pipes:
            raise SetupError(f"{self._pipes[0]} is no regular file, so it cannot be read again")
        snapshot = self._read_when_settled()
        first, settings = self._first_settings, self._settings
        if in_force.asks_for_key and not settings.asks_for_key:
            raise SetupError("the config names no API key any more. Opening the gateway to everyone takes a restart.")
        if first.upstreams and not settings.upstreams:
            raise SetupError("the config names no upstream any more")
        kept = snapshot.settings.model_copy(update={name: getattr(first, name) for name in _NEED_RESTART})
        return replace(snapshot, settings=kept), _needing_restart(first, settings)

    def _read_when_settled(self) -> Snapshot:
        for _ in range(_MOST_READINGS):
            try:
                snapshot = self._read()
            except SetupError:
                if self._have_settled():
                    raise
            else:
                if self._have_settled():
                    return snapshot
        raise SetupError("the files keep changing")

    def _have_settled(self) -> bool:
        time.sleep(_SETTLING_SECONDS)
        return not self.have_changed()

    def _read(self) -> Snapshot:
        with noting_reads() as reads:
            try:
                self._settings = self._load()
                snapshot = Snapshot.of(self._adapt(self._settings))
            except Exception:
                # It has not come to all the files, and the change that mends it may be to any of them.
                known = [*self._seen, *profile_files(self._settings)] if self._seen else []
                self._watch({path: content_of(path) for path in known} | reads)
                raise
        certificates = [path for upstream in snapshot.settings.upstreams for path in certificate_files(upstream)]
        self._watch(snapshot.model_files | {path: content_of(path) for path in certificates} | reads)
        return snapshot

    def _watch(self, contents: dict[Path, bytes | None]) -> None:
        self._seen = {path: content for path, content in contents.items() if not path.is_relative_to(_PACKAGE)}


def _prompting(settings: Settings) -> set[tuple[str | None, str | None]]:
    return {(model.profile, model.chat_template) for model in map(settings.for_model, ["", *settings.models])}


def _needing_restart(first: Settings, now: Settings) -> list[str]:
    names = [name for name in _NEED_RESTART if getattr(first, name) != getattr(now, name)]
    if not first.upstreams:  # the gateway has started vLLM with these
        for name in sorted(first.models.keys() | now.models.keys()):
            if first.for_model(name).vllm_args != now.for_model(name).vllm_args:
                names.append(f"models.{name}.vllm_args")
        if _prompting(first) != _prompting(now):
            names.append("the template and parsers of vLLM itself, which only the chat route uses")
        if first.upstream_api_key != now.upstream_api_key:
            names.append("upstream_api_key")
    return names
