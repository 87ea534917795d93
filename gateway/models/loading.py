"""Loading a model from its checkpoint's files."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from weakref import WeakValueDictionary

from gateway.checkpoint.files import Checkpoint, load_checkpoint, other_revisions, sampling_at_hand
from gateway.checkpoint.tokenizer import Tokenizer, load_tokenizer
from gateway.core.errors import SetupError
from gateway.models.adapters import Templates
from gateway.models.model import LoadedModel, taken_from
from gateway.models.origin import Origin
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings

# A model, and a digest of all that it was loaded from.
Identified = tuple[LoadedModel, str]
# One at a time: loading holds the interpreter's lock, so more threads gain nothing and starve the event loop.
_LOADING = ThreadPoolExecutor(1, thread_name_prefix="loading")


def load_model(source: str, settings: ModelSettings, library: ProfileLibrary, *names: str) -> LoadedModel:
    """A model for the token route, from a hub name or a folder. Blocks, and needs no server."""
    checkpoint = _checkpoint(source, settings)
    return LoadedModel([source, *names, checkpoint.source], checkpoint, load_tokenizer(checkpoint), settings, library)


class Loaded:
    """What is in use, by all that it was made from. It outlasts reloads, so that they load only what they change."""

    def __init__(self) -> None:
        self.tokenizers: WeakValueDictionary[str, Tokenizer] = WeakValueDictionary()
        self.models: WeakValueDictionary[tuple[str, ...], LoadedModel] = WeakValueDictionary()


class Loader:
    """The models behind one served name. Replicas whose files have the same content get the same one."""

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        library: ProfileLibrary,
        loaded: Loaded,
        templates: Templates | None = None,
    ) -> None:
        self.templates = templates  # an adapter's, in place of the checkpoint's
        self.settings = settings
        self._name = name
        self.library = library
        self._loaded = loaded
        self._in_use: WeakValueDictionary[str, LoadedModel] = WeakValueDictionary()
        self._lock = asyncio.Lock()

    def in_use(self) -> list[Identified]:
        """Those for the token route."""
        return [(model, digest) for digest, model in self._in_use.items() if not model.takes_chat_route]

    async def current(self, root: str) -> Identified:
        """From the files as they are now."""
        return await self._load(root, await asyncio.to_thread(_checkpoint, root, self.settings))

    async def other_revisions(self, root: str) -> AsyncIterator[Identified]:
        checkpoints = other_revisions(self.settings.tokenizer or root, self.settings.tokenizer_revision)
        while checkpoint := await asyncio.to_thread(next, checkpoints, None):
            try:
                yield await self._load(root, _with_own_sampling(checkpoint, root))
            except SetupError:
                continue

    async def with_template(self, root: str, checkpoint: Checkpoint, template: str) -> Identified:
        return await self._load(root, replace(checkpoint, template=template, tool_template=None))

    async def for_chat_route(self, root: str, checkpoint: Checkpoint, origin: Origin | None = None) -> Identified:
        return await self._load(root, checkpoint, "chat", origin)

    async def without_files(self, root: str) -> Identified:
        """For a model that cannot chat. The operator's template and profile are meant for others."""
        model = await asyncio.to_thread(LoadedModel, [], Checkpoint(), None, ModelSettings(), self.library)
        return self._in_use.setdefault(f"{root} no files", model), f"{root} no files"

    async def without_tokenizer(self, root: str) -> Identified:
        try:
            checkpoint = await asyncio.to_thread(_checkpoint, root, self.settings)
        except SetupError:
            if self.settings.tokenizer:
                raise
            checkpoint = Checkpoint()
        return await self._load(root, checkpoint, route="untokenized")

    async def _load(
        self, root: str, checkpoint: Checkpoint, route: str = "own", origin: Origin | None = None
    ) -> Identified:
        if self.templates:
            checkpoint = replace(checkpoint, template=self.templates[0], tool_template=self.templates[1])
        async with self._lock:
            files = await asyncio.to_thread(_digest, checkpoint)
            digest = f"{files} {route}{_profile_digest(origin)}"
            model = self._in_use.get(digest) or await _in_turn(
                lambda: self._model(root, checkpoint, files, route, origin)
            )
            self._in_use[digest] = model
        return model, digest

    def _model(self, root: str, checkpoint: Checkpoint, files: str, route: str, origin: Origin | None) -> LoadedModel:
        """Blocks. `files` is the checkpoint's digest."""
        settings = self.settings.model_copy(update={"route": "chat"}) if route == "chat" else self.settings
        names, loaded = [root, self._name, checkpoint.source], self._loaded
        key = self._name, files, route, _profile_digest(origin), taken_from(self.library, names, checkpoint, settings)
        if model := loaded.models.get(key):
            return model
        tokenizer = None
        if route != "untokenized":
            tokenizer = loaded.tokenizers[files] = loaded.tokenizers.get(files) or load_tokenizer(checkpoint)
        model = loaded.models[key] = LoadedModel(names, checkpoint, tokenizer, settings, self.library, origin)
        return model


async def _in_turn(load: Callable[[], LoadedModel]) -> LoadedModel:
    return await asyncio.get_running_loop().run_in_executor(_LOADING, copy_context().run, load)


def _checkpoint(root: str, settings: ModelSettings) -> Checkpoint:
    return _with_own_sampling(load_checkpoint(settings.tokenizer or root, settings.tokenizer_revision), root)


def _with_own_sampling(checkpoint: Checkpoint, root: str) -> Checkpoint:
    """vLLM takes its sampling values from the model, wherever the tokenizer comes from."""
    sampling = None if checkpoint.source == root else sampling_at_hand(root)
    return checkpoint if sampling is None else replace(checkpoint, sampling=sampling)


def _profile_digest(origin: Origin | None) -> str:
    return " " + hashlib.sha256(origin.profile.model_dump_json().encode()).hexdigest() if origin else ""


def _digest(checkpoint: Checkpoint) -> str:
    digest = hashlib.sha256(ascii(replace(checkpoint, source="", tokenizer_file=None)).encode())
    try:
        if checkpoint.tokenizer_file:
            digest.update(checkpoint.tokenizer_file.read_bytes())
    except OSError as error:
        digest.update(str(error).encode())  # loading the tokenizer reports it
    return digest.hexdigest()
