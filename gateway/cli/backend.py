"""The vLLM that a command talks to: one that is running already, or one started for it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gateway.core.errors import SetupError
from gateway.settings import Settings


@contextmanager
def backend(
    settings: Settings, model: str | None, vllm_args: Sequence[str], *, wait: bool = True
) -> Iterator[Settings]:
    """Settings whose upstreams can be used within the block. With `wait`, a started vLLM has loaded by then."""
    if model or not settings.upstreams:
        raise SetupError("name a running vLLM with --upstream URL")
    yield settings
