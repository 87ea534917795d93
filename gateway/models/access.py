"""The catalog as a key sees it. A model that is not the key's looks like one that does not exist."""

from gateway.core.errors import GatewayError, InvalidRequest, ModelUnavailable
from gateway.core.keys import Key
from gateway.models.catalog import Catalog
from gateway.models.served import ServedModel
from gateway.settings import Settings


class KeysCatalog:
    def __init__(self, catalog: Catalog, settings: Settings, key: Key) -> None:
        self._catalog = catalog
        self._settings = settings
        self._key = key

    def listed(self) -> list[ServedModel]:
        return list(filter(self._allows, self._catalog.listed()))

    def loading(self) -> list[str]:
        return list(filter(self._key.lists, self._catalog.loading()))

    async def resolve(self, name: str | None, patience: float | None = None) -> ServedModel:
        name = name or self._only_model()
        try:
            served = await self._catalog.resolve(name, patience, may_load=self._key.lists(name or ""))
        except ModelUnavailable as error:
            if self._key.lists(error.model) or self._is_own_alias(name):
                raise
        except GatewayError as error:
            if error.status >= 500:
                raise
        else:
            if self._allows(served):
                return served
        names = ", ".join(served.name for served in self.listed()) or "none"
        message = f"There is no model {(name or '')[:200]!r} for this key. Its models are: {names}."
        raise GatewayError(404, message, code="model_not_found", param="model")

    def _allows(self, served: ServedModel) -> bool:
        """A model brings its aliases and thinking variants along. An alias brings only itself."""
        if self._key.lists(served.upstream_name):
            return True
        return self._key.lists(served.pattern or served.name)

    def _is_own_alias(self, name: str | None) -> bool:
        return name is not None and name in self._settings.aliases and self._key.lists(name)

    def _only_model(self) -> str | None:
        own = [served.name for served in self._catalog.models.values() if self._key.lists(served.name)]
        own = [name for name in own if not self._catalog.models[name].is_alias] or own
        if len(own) > 1:
            raise InvalidRequest(f"`model` is needed, as there are several: {', '.join(own)}.", param="model")
        return own[0] if own else None
