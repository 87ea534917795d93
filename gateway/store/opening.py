from gateway.core.errors import SetupError
from gateway.settings import Settings
from gateway.store.base import Store
from gateway.store.memory import MemoryStore


def open_store(settings: Settings) -> Store | None:
    """None if it is switched off, or if each worker or instance would have a store of its own."""
    own = settings.response_store
    if not own.enabled:
        return None
    if not own.url:
        is_alone = settings.workers == 1 and not own.several_instances
        return MemoryStore(own.max_bytes, own.max_age) if is_alone else None
    try:
        from gateway.store.shared import SharedStore
    except ImportError:
        raise SetupError("response_store.url needs the extra `redis`: pip install '.[redis]'") from None
    try:
        return SharedStore(own.url, own.max_age)
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"response_store.url: {error}") from None
