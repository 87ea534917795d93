"""What a model name in a request stands for."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.turn import Json
from gateway.models.model import LoadedModel
from gateway.settings import Defaults, Settings
from gateway.vllm.server import ServerFacts


@dataclass(frozen=True, slots=True)
class ServedModel:
    name: str
    upstream_name: str  # vLLM's
    model: LoadedModel
    context_length: int | None
    defaults: tuple[Defaults, ...]  # the later beats the earlier
    is_alias: bool = False
    server: ServerFacts = field(default_factory=ServerFacts)
    pattern: str | None = None  # the alias that the name matched, if it is not that alias itself

    @property
    def default_sampling(self) -> Json:
        """What vLLM gives a request that sets nothing."""
        return self.model.checkpoint.sampling if self.server.sampling is None else self.server.sampling

    def default(self, name: str) -> Any:
        """The operator's value for a key of `defaults`, if there is one."""
        for layer in reversed(self.defaults):
            if (value := getattr(layer, name)) is not None:
                return value
        return None

    def knowing(self, facts: ServerFacts) -> "ServedModel":
        return replace(self, server=facts, context_length=self.context_length or facts.context_length)

    def check_generates_text(self) -> None:
        if self.server.kind != "chat":
            message = f"The model {self.name!r} cannot chat or complete text: its kind is {self.server.kind}."
            raise GatewayError(404, message, code="unsupported_route", param="model")


def with_aliases(models: dict[str, ServedModel], settings: Settings) -> dict[str, ServedModel]:
    """The models, then their thinking variants, and then the operator's aliases."""
    named = dict(models)
    for name, served in models.items():
        if served.model.thinks:
            for suffix, thinking in [(":think", True), (":no-think", False)]:
                named.setdefault(name + suffix, _alias(name + suffix, served, Defaults(thinking=thinking)))
    only = next(iter(models)) if len(models) == 1 else ""
    bases = dict(named)
    for name, entry in settings.aliases.items():
        if base := bases.get(entry.model or only):
            named[name] = _alias(name, base, entry.defaults)
    return named


def is_pattern(alias: str) -> bool:
    return "*" in alias


def matching_pattern(name: str, settings: Settings) -> str | None:
    """The first in the config. Only `*` is special, since clients' names hold brackets, as `opus[1m]` does."""
    for alias in filter(is_pattern, settings.aliases):
        if fnmatchcase(name, alias.replace("[", "[[]").replace("?", "[?]")):
            return alias
    return None


def _alias(name: str, served: ServedModel, defaults: Defaults) -> ServedModel:
    return replace(served, name=name, defaults=(*served.defaults, defaults), is_alias=True)
