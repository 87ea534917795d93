"""Work in a thread that ends when nobody waits for it any more. A thread cannot be cancelled, so the work must ask."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from threading import Event
from typing import TypeVar

T = TypeVar("T")

_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


async def in_thread(work: Callable[[], T]) -> T:
    abandoned = Event()

    def run() -> T:
        _abandoned.set(abandoned)
        return work()

    try:
        return await asyncio.to_thread(run)
    finally:
        abandoned.set()


def stop_if_abandoned() -> None:
    abandoned = _abandoned.get()
    if abandoned and abandoned.is_set():
        raise asyncio.CancelledError
