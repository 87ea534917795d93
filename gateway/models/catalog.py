"""The names that clients can ask for. They follow the upstreams' model lists."""

import asyncio
import logging
from dataclasses import replace

from gateway.core.errors import GatewayError, InvalidRequest, ModelUnavailable, SetupError
from gateway.models.loading import CHAT_ROUTE_LIMITS, load_served_model
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel, with_aliases
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings, StartedUpstream
from gateway.upstream.listing import ListedModel
from gateway.upstream.pool import Pool

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 10, 1800
_NOT_FOR_LOADING = {"defaults", "vllm_args"}


class Catalog:
    def __init__(self, settings: Settings, library: ProfileLibrary, pool: Pool) -> None:
        self.models: dict[str, ServedModel] = {}
        self.problems: dict[str, str] = {}  # of the models that could not be loaded
        self._settings = settings
        self._library = library
        self._pool = pool
        self._listed: dict[str, ListedModel] = {}
        self._loaded: dict[ListedModel, LoadedModel] = {}
        self._loaders: dict[ListedModel, asyncio.Task[None]] = {}
        self._warnings: set[str] = set()
        pool.after_check.append(self._refresh)

    def take_over(self, earlier: "Catalog") -> None:
        """Keep the models that a reload leaves as they are, since loading a tokenizer holds up the streams."""
        if self._library is earlier._library:
            for listed, loader in earlier._loaders.items():
                if listed in earlier._loaded and self._loads_alike(listed, earlier._settings):
                    self._loaded[listed] = earlier._loaded[listed]
                    if loader.done():
                        self._loaders[listed] = loader
        self._refresh()

    def _loads_alike(self, listed: ListedModel, other: Settings) -> bool:
        ours, theirs = (settings.for_model(listed.name, listed.root) for settings in (self._settings, other))
        return ours.model_dump(exclude=_NOT_FOR_LOADING) == theirs.model_dump(exclude=_NOT_FOR_LOADING)

    @property
    def ready(self) -> bool:
        return any(self._pool.can_serve(served.upstream_name) for served in self.models.values())

    @property
    def has_loaded_all(self) -> bool:
        """Of the models that the upstreams list. Each upstream has been asked."""
        all_asked = all(replica.healthy is not None for replica in self._pool.replicas)
        return all_asked and self._listed.keys() <= self.models.keys()

    @property
    def is_settled(self) -> bool:
        """Each upstream has been asked, and each model that they list has loaded or failed to."""
        all_asked = all(replica.healthy is not None for replica in self._pool.replicas)
        bases = {self._base(listed) for listed in self._listed.values()}
        return all_asked and all(base in self._loaded or base.name in self.problems for base in bases)

    def is_listed(self, name: str) -> bool:
        return name in self._listed

    def listed(self) -> list[ServedModel]:
        """A model leaves the list once its upstreams have been down for longer than a request would wait."""
        return [served for served in self.models.values() if self._pool.is_worth_waiting_for(served.upstream_name)]

    def loading(self) -> list[str]:
        """The names that a vLLM of the gateway's own will serve once it is up."""
        started = [name for up in self._settings.upstreams if isinstance(up, StartedUpstream) for name in up.models]
        listed = {served.name for served in self.listed()}
        return [name for name in started if name not in listed and name not in self.problems]

    async def follow(self) -> None:
        """Keep up with the upstreams until cancelled."""
        try:
            await self._pool.watch()
        finally:
            for loader in self._loaders.values():
                loader.cancel()

    async def resolve(self, name: str | None, patience: float | None = None) -> ServedModel:
        """Waits a bounded time for a model that may yet appear."""
        if served := self._find(name):
            return served
        seconds = self._settings.timeouts.model_wait if patience is None else patience
        if served := await self._pool.wait_for(lambda: self._find(name), seconds):
            return served
        # One upstream that never came up must not make every mistyped name worth retrying.
        if name and self.ready and not self._is_expected(name):
            raise self._not_found(name, " More may come when all upstreams are up.")
        raise GatewayError(
            503, "The model is not available yet: vLLM is still loading, or cannot be reached.", code="model_loading"
        )

    def _find(self, name: str | None) -> ServedModel | None:
        if name and (served := self.models.get(name)):
            return served
        all_seen = all(replica.seen for replica in self._pool.replicas)
        if not name and len(self._listed) > 1:
            raise InvalidRequest(f"`model` is needed, as there are several: {', '.join(self._listed)}.", param="model")
        if not name and len(self._listed) == 1 and all(replica.healthy is not None for replica in self._pool.replicas):
            return self._find(next(iter(self._listed)))
        if name and self.problems:
            self._refuse_if_unloadable(name)
        if name and all_seen and all(each in self.models or each in self.problems for each in self._listed):
            raise self._not_found(name)
        return None

    def _refuse_if_unloadable(self, name: str) -> None:
        """A model's aliases, thinking variants and adapters share its problem."""
        if alias := self._settings.aliases.get(name):
            name = alias.model or next(iter(self._listed), name)
        listed = self._listed.get(name) or self._listed.get(name.removesuffix(":think").removesuffix(":no-think"))
        if listed and (problem := self.problems.get(self._parent(listed).name)):
            raise ModelUnavailable(listed.name, problem)

    def _is_expected(self, name: str) -> bool:
        """Whether the config names it, or an upstream lists it and its tokenizer is still loading."""
        expected = {*self._listed, *self._settings.models, *self._settings.aliases} - self.models.keys()
        return name in expected or name.rpartition(":")[0] in expected

    def _not_found(self, name: str, note: str = "") -> GatewayError:
        message = f"There is no model {name[:200]!r}. The models are: {', '.join(self.models) or 'none'}.{note}"
        return GatewayError(404, message, code="model_not_found", param="model")

    def _refresh(self) -> None:
        listing = self._pool.listed_models()
        if listing == self._listed:
            self._warn_of_unused_names()
            return
        self._listed = listing
        bases = {self._base(listed) for listed in listing.values()}
        for base in self._loaders.keys() - bases:
            self._loaders.pop(base).cancel()
            self.problems.pop(base.name, None)
        for base in self._loaded.keys() - bases:
            del self._loaded[base]
        for base in bases - self._loaders.keys():
            self._loaders[base] = asyncio.create_task(self._load(base))
        self._rebuild()

    def _base(self, listed: ListedModel) -> ListedModel:
        """What is loaded for it. A LoRA adapter has its parent's, and another context needs no new load."""
        return replace(self._parent(listed), context_length=None)

    def _parent(self, listed: ListedModel) -> ListedModel:
        return self._listed.get(listed.parent or "", listed)

    async def _load(self, listed: ListedModel) -> None:
        """Keeps trying, since a hub that is down or a missing volume may come back."""
        settings = self._settings.for_model(listed.name, listed.root)
        reported = None
        pause = _FIRST_RETRY_SECONDS
        while True:
            try:
                model, problem = await load_served_model(listed, settings, self._library, self._pool)
            except Exception as error:
                problem = self.problems[listed.name] = str(error)
                if problem != reported:
                    log.error("cannot serve %s: %s", listed.name, problem, exc_info=not isinstance(error, SetupError))
            else:
                self._loaded[listed] = model
                self.problems.pop(listed.name, None)
                if problem != reported or not problem:
                    _announce(listed.name, model, problem)
            self._rebuild()
            self._pool.notify()
            if not problem:
                return
            reported = problem
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_RETRY_SECONDS)  # loading a tokenizer holds up the streams

    def _rebuild(self) -> None:
        models = {}
        for name, listed in self._listed.items():
            base = self._base(listed)
            if model := self._loaded.get(base):
                defaults = (self._settings.defaults, self._settings.for_model(name, base.name, base.root).defaults)
                context_length = listed.context_length or self._parent(listed).context_length
                models[name] = ServedModel(name, name, model, context_length, defaults)
        self.models = with_aliases(models, self._settings)
        if models and len(models) == len(self._listed):
            for name in self._settings.aliases.keys() - self.models.keys():
                self._warn(f"aliases.{name}.model must name one of the served models: {', '.join(models)}")
        self._warn_of_unused_names()

    def _warn_of_unused_names(self) -> None:
        if not self._listed or any(replica.healthy is None for replica in self._pool.replicas):
            return
        known = {*self._listed, *(listed.root for listed in self._listed.values())}
        for name in self._settings.models.keys() - known:
            self._warn(f"models.{name} has no effect, as no upstream serves it. They serve: {', '.join(self._listed)}")

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)


def _announce(name: str, model: LoadedModel, problem: str | None) -> None:
    log.info("%s gets the profile %s, because %s", name, model.profile.name, model.profile_reason)
    if model.takes_chat_route:
        cause = (
            "it has no chat template; pass --chat-template."
            if model.lacks_template
            else "its profile or the config says so."
        )
        log.warning("%s takes the chat route: %s %s.", name, problem or cause, CHAT_ROUTE_LIMITS)
    elif model.template_name:
        log.info("%s is rendered with the template %s", name, model.template_name)
