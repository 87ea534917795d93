"""The names that clients can ask for. They follow the upstreams' model lists."""

import logging
from dataclasses import replace

from gateway.core.errors import GatewayError, InvalidRequest, ModelUnavailable
from gateway.core.turn import Turn
from gateway.models.fitting import Fit
from gateway.models.replica_checks import Check, ReplicaChecks
from gateway.models.served import ServedModel, is_pattern, matching_pattern, with_aliases
from gateway.models.unlisted import look_for
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Defaults, Settings, StartedUpstream
from gateway.upstream.affinity import Assignment, conversation_key
from gateway.upstream.pool import Pool
from gateway.vllm.server import ListedModel, common_to, with_media_adapters

log = logging.getLogger(__name__)

# Among replicas that differ, one on the chat route is taken only when the others have this many more requests.
_CHAT_ROUTE_HANDICAP = 8


class Catalog:
    def __init__(self, settings: Settings, library: ProfileLibrary, pool: Pool) -> None:
        self.models: dict[str, ServedModel] = {}
        self.problems: dict[str, str] = {}  # of the models that could not be loaded
        self._settings = settings
        self._pool = pool
        self._listed: dict[str, ListedModel] = {}
        self._checks = ReplicaChecks(settings, library, self._take_result)
        self._built_from: object = None
        # By vLLM's name, where replicas differ: the names as each group of replicas serves them.
        self._variants: dict[str, list[tuple[list[Check], dict[str, ServedModel]]]] = {}
        self._being_checked: set[str] = set()  # and no other replica can serve it meanwhile
        self._warnings: set[str] = set()
        pool.after_check.append(self._refresh)

    def take_over(self, earlier: "Catalog") -> None:
        self._checks.take_over(earlier._checks)
        self._refresh()

    def forget(self) -> None:
        """Free the models once a reload has replaced this catalog. The garbage collector may never come to it."""
        self.models, self._variants = {}, {}
        self._checks.forget()

    @property
    def ready(self) -> bool:
        return any(check.is_live for name in self._listed for check in self._checks_of(name))

    @property
    def has_loaded_all(self) -> bool:
        """Of the models that the upstreams list. Each upstream has been asked."""
        return self._pool.has_asked_all and self._listed.keys() <= self.models.keys()

    @property
    def is_settled(self) -> bool:
        """Each upstream has been asked, and each model that they list has loaded or failed to."""
        return self._pool.has_asked_all and all(name in self.models or name in self.problems for name in self._listed)

    def is_listed(self, name: str) -> bool:
        return name in self._listed

    def listed(self) -> list[ServedModel]:
        """A model leaves the list once its upstreams have been down for longer than a request would wait."""
        named = [served for served in self.models.values() if not is_pattern(served.name)]
        return [served for served in named if self._pool.is_worth_waiting_for(served.upstream_name)]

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
            self._pool.after_check.remove(self._refresh)
            self._checks.stop()

    async def resolve(self, name: str | None, patience: float | None = None, *, may_load: bool = True) -> ServedModel:
        """Waits a bounded time for a model that may yet appear. With `may_load`, vLLM may load it as an adapter."""
        if name and name not in self.models and may_load and patience is None and self._is_unheard_of(name):
            await look_for(name, self._pool)
        served = self._find(name)
        if not served or served.upstream_name in self._being_checked:
            seconds = self._settings.timeouts.model_wait if patience is None else patience
            served = await self._pool.wait_for(lambda: self._find_checked(name), seconds) or self._find(name)
        if served:
            if served.upstream_name in self._variants:
                served = self._least_busy_variant(served)
            if name and name != served.name:
                return replace(served, name=name, pattern=served.name)
            return served
        # One upstream that never came up must not make every mistyped name worth retrying.
        if name and self.ready and not self._is_expected(name):
            raise self._not_found(name, " More may come when all upstreams are up.")
        raise GatewayError(
            503, "The model is not available yet: vLLM is still loading, or cannot be reached.", code="model_loading"
        )

    def for_conversation(self, served: ServedModel, turn: Turn) -> ServedModel:
        """Where replicas on the token route differ, the model as the conversation's own replica runs it."""
        if served.upstream_name not in self._variants or served.model.takes_chat_route:
            return served
        by_replica = {
            check.replica: variant
            for check, variant in self._variants_of(served)
            if check.is_live and not variant.model.takes_chat_route
        }
        if not by_replica:
            return served
        replica = Assignment(served.upstream_name, conversation_key(turn)).ranked(list(by_replica))[0]
        return replace(by_replica[replica], name=served.name, pattern=served.pattern)

    def _find_checked(self, name: str | None) -> ServedModel | None:
        served = self._find(name)
        return None if served and served.upstream_name in self._being_checked else served

    def _least_busy_variant(self, served: ServedModel) -> ServedModel:
        def load(check: Check, variant: ServedModel) -> tuple[float, ...]:
            replica, handicap = check.replica, _CHAT_ROUTE_HANDICAP if variant.model.takes_chat_route else 0
            return not check.is_live, replica.leaving, replica.in_flight + handicap, replica.last_used

        return min(self._variants_of(served), key=lambda choice: load(*choice))[1]

    def _variants_of(self, served: ServedModel) -> list[tuple[Check, ServedModel]]:
        """One for each replica."""
        name = served.pattern or served.name
        groups = self._variants[served.upstream_name]
        return [(check, names[name]) for checks, names in groups if name in names for check in checks]

    def _find(self, name: str | None) -> ServedModel | None:
        if name and (served := self.models.get(name)):
            return served
        all_seen = all(replica.health.last_up for replica in self._pool.replicas)
        if not name and len(self._listed) > 1:
            raise InvalidRequest(f"`model` is needed, as there are several: {', '.join(self._listed)}.", param="model")
        if not name and len(self._listed) == 1 and self._pool.has_asked_all:
            return self._find(next(iter(self._listed)))
        if name and (pattern := self._pattern_for(name)):
            return self._find(pattern)
        if name and self.problems:
            self._refuse_if_unloadable(name)
        if name and all_seen and all(each in self.models or each in self.problems for each in self._listed):
            raise self._not_found(name)
        return None

    def _pattern_for(self, name: str) -> str | None:
        """No pattern stands in for a model that is still loading, or that an upstream may yet list."""
        if not (pattern := matching_pattern(name, self._settings)):
            return None
        return (
            pattern if self._pool.has_asked_all and not self._is_expected(name) and name not in self.loading() else None
        )

    def _refuse_if_unloadable(self, name: str) -> None:
        """A model's aliases, thinking variants and adapters share its problem."""
        if alias := self._settings.aliases.get(name):
            name = alias.model or next(iter(self._listed), name)
        listed = self._listed.get(name) or self._listed.get(name.removesuffix(":think").removesuffix(":no-think"))
        if listed and (problem := self.problems.get(listed.name)):
            raise ModelUnavailable(listed.name, problem)

    def _is_expected(self, name: str) -> bool:
        """Whether the config names it, or an upstream lists it and its tokenizer is still loading."""
        expected = {*self._listed, *self._settings.models, *self._settings.aliases} - self.models.keys()
        return name in expected or name.rpartition(":")[0] in expected

    def _is_unheard_of(self, name: str) -> bool:
        is_known = name in self._listed or name in self._settings.aliases or name.rpartition(":")[0] in self._listed
        return not (is_known or matching_pattern(name, self._settings))

    def _not_found(self, name: str, note: str = "") -> GatewayError:
        message = f"There is no model {name[:200]!r}. The models are: {', '.join(self.models) or 'none'}.{note}"
        return GatewayError(404, message, code="model_not_found", param="model")

    def _refresh(self) -> None:
        replicas = self._pool.replicas
        self._checks.follow(replicas)
        state = [(each, each.health.is_up, each.health.compared_models, each.models) for each in replicas]
        if state == self._built_from:
            self._warn_of_unused_names()
            return
        self._built_from = state
        self._rebuild()

    def _take_result(self) -> None:
        self._refresh()
        self._rebuild()
        self._pool.notify()

    def _checks_of(self, name: str) -> list[Check]:
        return [check for replica in self._pool.replicas_of(name) if (check := self._checks.of(replica, name))]

    def _served(self, listed: ListedModel, group: list[Check]) -> ServedModel:
        """For replicas that run the same model."""
        fits: list[Fit] = [check.fit for check in group if check.fit]
        replica = group[0].replica
        server = with_media_adapters(common_to([fit.server for fit in fits]), listed.name, replica.models)
        parent = self._listed[replica.parent_of(replica.models[listed.name]).name]
        own = self._settings.for_model(listed.name, listed.root, parent.name, parent.root)
        # Each request goes through these, and most are empty.
        defaults = tuple(layer for layer in (self._settings.defaults, own.defaults) if layer != Defaults())
        if server.template_arguments or server.defaults:
            defaults = (Defaults(chat_template_kwargs=server.template_arguments, **server.defaults), *defaults)
        context_length = listed.context_length or parent.context_length or server.context_length
        return ServedModel(listed.name, listed.name, fits[0].model, context_length, defaults, server=server)

    def _rebuild(self) -> None:
        self._listed = self._pool.listed_models()
        self.problems, self._being_checked = {}, set()
        groups: dict[str, list[list[Check]]] = {}
        for name in self._listed:
            checks = self._checks_of(name)
            if fitting := _by_model(checks):
                groups[name] = fitting
            elif problem := next((check.problem for check in checks if check.problem), None):
                self.problems[name] = problem
            if any(check.is_pending for check in checks) and not any(check.is_live for check in checks):
                self._being_checked.add(name)
        models = {name: self._served(self._listed[name], each[0]) for name, each in groups.items()}
        self.models = with_aliases(models, self._settings)
        self._variants = {
            name: [
                (group, with_aliases(models | {name: self._served(self._listed[name], group)}, self._settings))
                for group in each
            ]
            for name, each in groups.items()
            if len(each) > 1
        }
        if models and len(models) == len(self._listed):
            for name in self._settings.aliases.keys() - self.models.keys():
                self._warn(f"aliases.{name}.model must name one of the served models: {', '.join(models)}")
        self._warn_of_unused_names()

    def _warn_of_unused_names(self) -> None:
        if not self._listed or not self._pool.has_asked_all:
            return
        known = {*self._listed, *(listed.root for listed in self._listed.values())}
        for name in self._settings.models.keys() - known:
            self._warn(f"models.{name} has no effect, as no upstream serves it. They serve: {', '.join(self._listed)}")

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)


def _by_model(checks: list[Check]) -> list[list[Check]]:
    """Those of the replicas that are up, or else what the others last showed."""
    groups: dict[object, list[Check]] = {}
    for check in [check for check in checks if check.is_live] or checks:
        if check.fit:
            groups.setdefault(check.fit.server.checkpoint, []).append(check)
    return list(groups.values())
