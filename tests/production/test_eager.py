"""Work that begins outside a task."""

import asyncio

import pytest

from gateway.core.eager import eagerly


async def work(ready, steps):
    try:
        steps.append("began")
        await ready.wait()
        await asyncio.sleep(0)
        steps.append("done")
    finally:
        steps.append("left")


async def test_work_that_need_not_wait_is_done_at_once():
    queue = asyncio.Queue(1)
    assert eagerly(queue.put(1)) is None
    assert queue.get_nowait() == 1


@pytest.mark.parametrize("is_ready_early", [False, True])
async def test_the_rest_goes_on_where_it_had_to_wait(is_ready_early):
    ready, steps = asyncio.Event(), []
    rest = eagerly(work(ready, steps))
    assert steps == ["began"]
    if is_ready_early:
        ready.set()
    else:
        asyncio.get_running_loop().call_soon(ready.set)
    await rest
    assert steps == ["began", "done", "left"]


async def test_a_cancelled_rest_cleans_up():
    steps = []
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await eagerly(work(asyncio.Event(), steps))
    assert steps == ["began", "left"]
