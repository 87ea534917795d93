import pytest

from tests.agents.scripted import TEMPLATE
from tests.rollouts.agent import KEYS
from tests.stored.conftest import let_pass, store, valkey  # noqa: F401
from tests.support import vocabulary
from tests.support.serving import serving


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return vocabulary.write_checkpoint(tmp_path_factory.mktemp("coder"), TEMPLATE, eos="<|im_end|>")


@pytest.fixture
async def fake(start_fake, checkpoint):
    fake = await start_fake(checkpoint, context_length=131_072)
    fake.tokens_per_chunk = 8
    return fake


@pytest.fixture
async def gateway(fake):
    async with serving(fake.url, profile="qwen3", api_keys=KEYS) as gateway:
        gateway.http.headers["x-api-key"] = "key-one"
        yield gateway
