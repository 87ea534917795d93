"""Checking each replica against what the gateway believes, whenever it turns healthy.

A replica gets no request until then: it may have come back with another checkpoint.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from gateway.core.errors import SetupError
from gateway.models.adapters import Templates, own_templates
from gateway.models.checkup.logged import LoggedFindings
from gateway.models.fitting import Fit, find_fit
from gateway.models.grammar_start import find_grammar_start
from gateway.models.loading import Loaded, Loader
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings, Settings
from gateway.upstream.replica import Replica
from gateway.vllm.probes import Probes
from gateway.vllm.questions import Questions
from gateway.vllm.server import GrammarStart, ListedModel

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 10, 1800
# Behind a load balancer a restart does not show as down, so a replica is sampled again after this many health checks.
_CHECKS_BETWEEN_SAMPLES = 15
_SECONDS_FOR_PROBES = 3  # then requests go ahead without their results, since vLLM's queue may be long
_FOR_LOADING = ("profile", "tokenizer", "tokenizer_revision", "chat_template", "route")
_LoaderKey = tuple[str, str, Templates | None]


@dataclass(eq=False, slots=True)
class Check:
    """Of one model on one replica. Its result outlasts an outage, so that the model stays known."""

    replica: Replica
    listed: ListedModel
    fit: Fit | None = None
    problem: str | None = None  # why there is no fit
    confirmed: str | None = None  # the digest that this check has put among the replica's checkpoints
    run: int | None = None  # the replica's, in which the check began
    task: asyncio.Task[None] | None = None
    probing: asyncio.Task[GrammarStart | None] | None = None
    try_again: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_live(self) -> bool:
        health, checkpoint = self.replica.health, self.fit.server.checkpoint if self.fit else None
        return bool(checkpoint and health.is_up and health.runs(checkpoint))

    @property
    def is_pending(self) -> bool:
        return self.replica.health.awaits_comparison(self.listed.name)


class ReplicaChecks:
    def __init__(self, settings: Settings, library: ProfileLibrary, on_result: Callable[[], None]) -> None:
        self._settings = settings
        self._library = library
        self._on_result = on_result
        self._checks: dict[tuple[Replica, str], Check] = {}
        self._loaders: dict[_LoaderKey, Loader] = {}
        # Read once in each run of a replica.
        self._adapter_templates: dict[tuple[Replica, int, ListedModel], Templates | None] = {}
        self._loaded = Loaded()
        self._said: dict[tuple[str, str], set[str]] = {}  # by replica and model
        self._findings = LoggedFindings()

    def of(self, replica: Replica, name: str) -> Check | None:
        return self._checks.get((replica, self._subject(replica, name).name))

    def take_over(self, earlier: "ReplicaChecks") -> None:
        """Keep the models that a reload leaves as they are, since loading a tokenizer holds up the streams."""
        self._said, self._findings, self._loaded = earlier._said, earlier._findings, earlier._loaded
        if self._library is not earlier._library:
            return
        self._loaders = dict(earlier._loaders)
        for key, check in earlier._checks.items():
            if self._loader_key(check) == earlier._loader_key(check):
                self._checks[key] = Check(check.replica, check.listed, check.fit)

    def follow(self, replicas: list[Replica]) -> None:
        """Begin a check for each replica that has turned healthy, or lists something new."""
        self._adapter_templates = {
            (replica, run, listed): templates
            for (replica, run, listed), templates in self._adapter_templates.items()
            if replica in replicas and run == replica.health.run and replica.models.get(listed.name) == listed
        }
        subjects = {(replica, self._subject(replica, name)) for replica in replicas for name in replica.models}
        for key in self._checks.keys() - {(replica, listed.name) for replica, listed in subjects}:
            _stop(self._checks.pop(key))
            self._said.pop((key[0].url, key[1]), None)
        for replica, listed in subjects:
            check = self._checks.setdefault((replica, listed.name), Check(replica, listed))
            if not replica.health.is_up:
                _stop(check)
            elif check.run != replica.health.run or check.listed != listed:
                _stop(check)
                if check.listed != listed:
                    replica.health.forget_comparison(listed.name)
                check.listed, check.run = listed, replica.health.run
                check.task = asyncio.create_task(self._keep_checking(check, replica.health.run))

    def stop(self) -> None:
        for check in self._checks.values():
            _stop(check)

    def forget(self) -> None:
        self._checks.clear()

    def _subject(self, replica: Replica, name: str) -> ListedModel:
        """What is loaded for a name. An adapter has its parent's model, unless it has its own template or settings."""
        listed = replica.models[name]
        parent = replica.parent_of(listed)
        own = self._own_settings(listed) if parent is not listed else None
        if (own and any(getattr(own, key) for key in _FOR_LOADING)) or self._templates_of(replica, name):
            return ListedModel(name, parent.root, parent.name, None, parent.is_a_gateways)
        return ListedModel(parent.name, parent.root, None, None, parent.is_a_gateways)

    def _templates_of(self, replica: Replica, name: str) -> Templates | None:
        """An adapter's own, unless the operator has named a template for its parent."""
        listed = replica.models.get(name)
        if not listed or (parent := replica.parent_of(listed)) is listed:
            return None
        if (key := (replica, replica.health.run, listed)) not in self._adapter_templates:
            settings = self._settings.for_model(parent.name, parent.root)
            base = settings.tokenizer or parent.root
            self._adapter_templates[key] = None if settings.chat_template else own_templates(listed.root, base)
        return self._adapter_templates[key]

    def _own_settings(self, listed: ListedModel) -> ModelSettings | None:
        return self._settings.models.get(listed.name) or self._settings.models.get(listed.root)

    def _settings_for(self, check: Check) -> ModelSettings:
        listed = check.listed
        settings = self._settings.for_model(listed.parent or listed.name, listed.root)
        own = self._own_settings(check.replica.models.get(listed.name, listed)) if listed.parent else None
        if not own:
            return settings
        return settings.model_copy(update={key: getattr(own, key) for key in _FOR_LOADING if getattr(own, key)})

    def _loader_key(self, check: Check) -> _LoaderKey:
        name, settings = check.listed.name, self._settings_for(check)
        return name, settings.model_dump_json(include=set(_FOR_LOADING)), self._templates_of(check.replica, name)

    async def _keep_checking(self, check: Check, run: int) -> None:
        """Keeps trying for what is missing, since a hub that is down or a missing volume may come back."""
        pause = _FIRST_RETRY_SECONDS
        while True:
            questions = Questions(check.replica.ask, check.listed.name)
            chats = await questions.kind() == "chat"
            sample = await questions.sample(chats)
            await self._check(check, run, questions)
            if check.fit:  # by now it serves requests, so this delays none
                await self._findings.add(check.listed.name, check.fit.model, self._settings_for(check))
            is_incomplete = not check.fit or check.fit.lacks_tokenizer or check.fit.lacks_answers
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if is_incomplete else None):
                    await self._wait_for_change(check, sample, chats)
            if is_incomplete:
                pause = min(pause * 2, _LONGEST_RETRY_SECONDS)  # loading a tokenizer holds up the streams

    async def _wait_for_change(self, check: Check, sample: list[object], chats: bool) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECKS_BETWEEN_SAMPLES * self._settings.timeouts.health_check):
                    await check.try_again.wait()
                    check.try_again.clear()
                    return
            now = await Questions(check.replica.ask, check.listed.name).sample(chats)
            if now[0] and sample[0] and now[0] != sample[0]:
                check.replica.health.forget_comparison(check.listed.name)  # another tokenizer
                self._on_result()
            if any(new is not None and new != old for new, old in zip(now, sample, strict=True)):
                return

    async def _check(self, check: Check, run: int, questions: Questions) -> None:
        name, settings = check.listed.name, self._settings_for(check)
        loader = Loader(name, settings, self._library, self._loaded, self._templates_of(check.replica, name))
        loader = self._loaders.setdefault(self._loader_key(check), loader)
        arguments = self._settings.defaults.chat_template_kwargs | settings.defaults.chat_template_kwargs
        earlier = check.fit
        try:
            fit = await find_fit(check.listed, loader, arguments, questions)
            check.fit, check.problem = await self._probed(check, fit), None
        except Exception as error:
            check.fit, check.problem = None, str(error)
            if self._unsaid(check, [check.problem]):
                unexpected = not isinstance(error, SetupError)
                log.error("cannot serve %s at %s: %s", name, check.replica.url, error, exc_info=unexpected)
        checkpoint = check.fit.server.checkpoint if check.fit else None
        digest = checkpoint[1] if checkpoint else None
        check.replica.health.note_comparison(run, name, digest, earlier=check.confirmed)
        check.confirmed = digest
        if check.fit:
            self._take_fit(check, check.fit, earlier)
        self._on_result()

    async def _probed(self, check: Check, fit: Fit) -> Fit:
        """With what the engine shows soon. What it shows later is added then."""
        _stop_probing(check)
        if fit.server.kind != "chat" or not (fit.server.version or fit.server.context_length):
            return fit  # it has given no sign of being vLLM
        probes = Probes(partial(check.replica.ask, patience=self._settings.timeouts.first_token), check.listed.name)

        async def probe() -> GrammarStart | None:
            check.replica.health.note_ranks(await probes.ranks())
            return await find_grammar_start(fit.model, probes, fit.thinking_prompt)

        def with_result(task: asyncio.Task[GrammarStart | None]) -> Fit:
            return replace(fit, server=replace(fit.server, grammar_start=task.result()))

        def add_later(task: asyncio.Task[GrammarStart | None]) -> None:
            if check.probing is task and not task.cancelled():
                check.fit = with_result(task)
                self._on_result()

        check.probing = probing = asyncio.create_task(probe())
        await asyncio.wait([probing], timeout=_SECONDS_FOR_PROBES)
        if probing.done():
            return with_result(probing)
        probing.add_done_callback(add_later)
        return fit

    def _take_fit(self, check: Check, fit: Fit, earlier: Fit | None) -> None:
        name, url = check.listed.name, check.replica.url
        others = [other for other in self._checks.values() if other.listed.name == name and other is not check]
        if earlier and earlier.model is not fit.model:
            log.info("%s at %s has changed, and was loaded anew", name, url)
        notes = fit.notes
        if any(other.fit and other.is_live and other.fit.model is not fit.model for other in others):
            notes = [
                *notes,
                (logging.WARNING, "is not the same on all its replicas, so a reply cannot move between them"),
            ]
        news = self._unsaid(check, [text for _, text in notes])
        for level, text in notes:
            if text in news:
                log.log(level, "%s %s", f"{name} at {url}" if others else name, text)
        if not fit.lacks_tokenizer:
            for other in others:
                if other.fit and other.fit.lacks_tokenizer:
                    other.try_again.set()  # it may run the same checkpoint, from a folder that is not here

    def _unsaid(self, check: Check, texts: list[str]) -> set[str]:
        """Those that have not been said of this model, on this replica or another."""
        name = check.listed.name
        said = [texts for (_, model), texts in self._said.items() if model == name]
        self._said[check.replica.url, name] = set(texts)
        return set(texts).difference(*said)


def _stop(check: Check) -> None:
    if check.task:
        check.task.cancel()
    check.task = check.run = None
    _stop_probing(check)


def _stop_probing(check: Check) -> None:
    if check.probing:
        check.probing.cancel()
    check.probing = None
