"""The names that clients can ask for. They follow the upstreams' model lists."""

import asyncio
import logging
from dataclasses import dataclass, replace

from gateway.core.errors import GatewayError, InvalidRequest, SetupError
from gateway.pipeline.loading import CHAT_ROUTE_LIMITS, load_served_model
from gateway.pipeline.model import Model
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Defaults, Settings, StartedUpstream
from gateway.upstream.pool import Pool
from gateway.upstream.server import Card

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 10, 1800


@dataclass(frozen=True, slots=True)
class Target:
    """What a name stands for."""

    name: str
    served_name: str  # vLLM's
    model: Model
    context_length: int | None
    defaults: tuple[Defaults, ...]  # the later beats the earlier
    is_alias: bool = False


def with_aliases(targets: dict[str, Target], settings: Settings) -> dict[str, Target]:
    """The targets, each followed by its thinking variants, and then the operator's aliases."""

    def alias(name: str, target: Target, defaults: Defaults) -> Target:
        return replace(target, name=name, defaults=(*target.defaults, defaults), is_alias=True)

    named = dict(targets)
    for name, target in targets.items():
        if target.model.thinks:
            for suffix, thinking in [(":think", True), (":no-think", False)]:
                named.setdefault(name + suffix, alias(name + suffix, target, Defaults(thinking=thinking)))
    only = next(iter(targets)) if len(targets) == 1 else ""
    bases = dict(named)
    for name, entry in settings.aliases.items():
        if base := bases.get(entry.model or only):
            named[name] = alias(name, base, entry.defaults)
    return named


class Catalog:
    def __init__(self, settings: Settings, library: ProfileLibrary, pool: Pool) -> None:
        self.targets: dict[str, Target] = {}
        self.problems: dict[str, str] = {}  # of the models that could not be loaded
        self._settings = settings
        self._library = library
        self._pool = pool
        self._cards: dict[str, Card] = {}
        self._models: dict[Card, Model] = {}
        self._loaders: dict[Card, asyncio.Task[None]] = {}

    @property
    def ready(self) -> bool:
        return any(self._pool.can_serve(target.served_name) for target in self.targets.values())

    def listed(self) -> list[Target]:
        """A model leaves the list once its upstreams have been down for longer than a request would wait."""
        return [target for target in self.targets.values() if self._pool.is_worth_waiting_for(target.served_name)]

    def loading(self) -> list[str]:
        """The names that a vLLM of the gateway's own will serve once it is up."""
        started = [name for up in self._settings.upstreams if isinstance(up, StartedUpstream) for name in up.models]
        listed = {target.name for target in self.listed()}
        return [name for name in started if name not in listed and name not in self.problems]

    async def follow(self) -> None:
        """Keep up with the upstreams until cancelled."""
        try:
            await self._pool.watch(self._refresh)
        finally:
            for loader in self._loaders.values():
                loader.cancel()

    async def resolve(self, name: str | None, patience: float | None = None) -> Target:
        """Waits a bounded time for a model that may yet appear."""
        if target := self._find(name):
            return target
        seconds = self._settings.timeouts.model_wait if patience is None else patience
        if target := await self._pool.wait_for(lambda: self._find(name), seconds):
            return target
        # One upstream that never came up must not make every mistyped name worth retrying.
        if name and self.ready and not self._is_expected(name):
            raise self._not_found(name, " More may come when all upstreams are up.")
        raise GatewayError(
            503, "The model is not available yet: vLLM is still loading, or cannot be reached.", code="model_loading"
        )

    def _find(self, name: str | None) -> Target | None:
        if name and (target := self.targets.get(name)):
            return target
        self._refresh()  # a command may have checked an upstream before the watch did
        all_seen = all(server.seen for server in self._pool.servers)
        if not name and len(self._cards) > 1:
            raise InvalidRequest(f"`model` is needed, as there are several: {', '.join(self._cards)}.", param="model")
        if not name and len(self._cards) == 1 and all(server.healthy is not None for server in self._pool.servers):
            return self._find(next(iter(self._cards)))
        if problem := self.problems.get(name or ""):
            raise GatewayError(503, f"The gateway cannot serve {name}: {problem}", code="model_unavailable")
        if name and all_seen and all(served in self.targets or served in self.problems for served in self._cards):
            raise self._not_found(name)
        return None

    def _is_expected(self, name: str) -> bool:
        """Whether the config names it, or an upstream lists it and its tokenizer is still loading."""
        expected = {*self._cards, *self._settings.models, *self._settings.aliases} - self.targets.keys()
        return name in expected or name.rpartition(":")[0] in expected

    def _not_found(self, name: str, note: str = "") -> GatewayError:
        message = f"There is no model {name[:200]!r}. The models are: {', '.join(self.targets) or 'none'}.{note}"
        return GatewayError(404, message, code="model_not_found", param="model")

    def _refresh(self) -> None:
        if (cards := self._pool.cards()) != self._cards:
            self._cards = cards
            bases = {self._base(card) for card in cards.values()}
            for card in self._loaders.keys() - bases:
                self._loaders.pop(card).cancel()
                self._models.pop(card, None)
                self.problems.pop(card.name, None)
            for card in bases - self._loaders.keys():
                self._loaders[card] = asyncio.create_task(self._load(card))
            self._rebuild()

    def _base(self, card: Card) -> Card:
        """What is loaded for the card. A LoRA adapter has its parent's, and another context needs no new load."""
        return replace(self._parent(card), context_length=None)

    def _parent(self, card: Card) -> Card:
        return self._cards.get(card.parent or "", card)

    async def _load(self, card: Card) -> None:
        """Keeps trying, since a hub that is down or a missing volume may come back."""
        settings, reported = self._settings.for_model(card.name, card.root), None
        pause = _FIRST_RETRY_SECONDS
        while True:
            try:
                model, problem = await load_served_model(card, settings, self._library, self._pool)
            except Exception as error:
                problem = self.problems[card.name] = str(error)
                if problem != reported:
                    log.error("cannot serve %s: %s", card.name, problem, exc_info=not isinstance(error, SetupError))
            else:
                self._models[card] = model
                self.problems.pop(card.name, None)
                if problem != reported or not problem:
                    _announce(card.name, model, problem)
            self._rebuild()
            self._pool.notify()
            if not (reported := problem):
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_RETRY_SECONDS)  # loading a tokenizer holds up the streams

    def _rebuild(self) -> None:
        targets = {}
        for name, card in self._cards.items():
            base = self._base(card)
            if model := self._models.get(base):
                defaults = (self._settings.defaults, self._settings.for_model(name, base.name, base.root).defaults)
                context_length = card.context_length or self._parent(card).context_length
                targets[name] = Target(name, name, model, context_length, defaults)
        self.targets = with_aliases(targets, self._settings)
        if targets and len(targets) == len(self._cards):
            for name in self._settings.aliases.keys() - self.targets.keys():
                log.warning("aliases.%s.model must name one of the served models: %s", name, ", ".join(targets))


def _announce(name: str, model: Model, problem: str | None) -> None:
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
