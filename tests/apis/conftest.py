"""Loading a model takes longer than most of these tests, so each module shares one gateway, on the module's loop."""

import pytest
import pytest_asyncio

from tests.apis.wire import fake_and_gateway


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(hyperclovax_folder):
    async with fake_and_gateway(hyperclovax_folder) as pair:
        yield pair


@pytest.fixture
def fake(shared):
    fake = shared[0]
    fake.received.clear()
    handlers = dict(fake.handlers)
    yield fake
    fake.handlers = handlers


@pytest.fixture
def gateway(shared):
    return shared[1]
