"""Running a coroutine at once and outside any task, as Python 3.12's eager tasks do, but with no task to pay for."""

from collections.abc import Awaitable, Generator
from typing import Any


class _Rest:
    def __init__(self, steps: Generator[Any, Any, None], waited_for: object) -> None:
        self._steps = steps
        self._waited_for = waited_for

    def __await__(self) -> Generator[Any, Any, None]:
        try:
            yield self._waited_for
        except BaseException:
            self._steps.close()
            raise
        yield from self._steps


def eagerly(work: Awaitable[None]) -> Awaitable[None] | None:
    """None if the work is done. If it has to wait, what is left of it, which a task must await.

    The work must not look for its task, as `asyncio.timeout` does. A cancellation reaches it as GeneratorExit.
    """
    steps = work.__await__()
    for waited_for in steps:
        return _Rest(steps, waited_for)
    return None
