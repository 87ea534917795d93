"""What a model name in a request stands for."""

from dataclasses import dataclass, replace

from gateway.models.model import LoadedModel
from gateway.settings import Defaults, Settings


@dataclass(frozen=True, slots=True)
class ServedModel:
    name: str
    upstream_name: str  # vLLM's
    model: LoadedModel
    context_length: int | None
    defaults: tuple[Defaults, ...]  # the later beats the earlier
    is_alias: bool = False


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


def _alias(name: str, served: ServedModel, defaults: Defaults) -> ServedModel:
    return replace(served, name=name, defaults=(*served.defaults, defaults), is_alias=True)
