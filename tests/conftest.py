import contextlib

import pytest

from tests.support import real_vllm, vocabulary
from tests.support.fake_vllm import FakeVllm
from tests.support.serving import serving
from tests.support.shared_tokenizers import shared_tokenizers  # noqa: F401


def pytest_collection_modifyitems(items):
    for item in items:
        if {"standin", "standin_with_reasoning_parser", "smollm2"} & set(item.fixturenames):
            item.add_marker(pytest.mark.vllm)


@pytest.fixture(scope="session")
def standin():
    """The URL of real vLLM with scripted output. Its model is named "standin"."""
    with real_vllm.standin_server() as url:
        yield url


@pytest.fixture(scope="module")
def standin_with_reasoning_parser():
    with real_vllm.standin_server("--reasoning-parser", "qwen3", reuse="TEST_REASONING_PARSER_URL") as url:
        yield url


@pytest.fixture(scope="session")
def smollm2():
    """The URL of real vLLM with a real model."""
    with real_vllm.smollm2_server() as url:
        yield url


@pytest.fixture(scope="session")
def hyperclovax_folder(tmp_path_factory):
    return vocabulary.write_checkpoint(tmp_path_factory.mktemp("hcx"), vocabulary.shipped_template("hyperclovax"))


@pytest.fixture(scope="session")
def gemma2_folder(tmp_path_factory):
    template = vocabulary.shipped_template("gemma2")
    return vocabulary.write_checkpoint(tmp_path_factory.mktemp("gemma"), template, bos="<bos>", eos="<eos>")


@pytest.fixture
async def start_fake(hyperclovax_folder):
    """Starts fake vLLMs, by default with HyperCLOVA X under the name "m"."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(root=hyperclovax_folder, **options):
            fake = FakeVllm(root, **options)
            await fake.start()
            stack.push_async_callback(fake.stop)
            return fake

        yield start


@pytest.fixture
async def fake(start_fake):
    return await start_fake()


@pytest.fixture
async def gateway(fake):
    """The gateway at its defaults, in front of `fake`."""
    async with serving(fake.url) as gateway:
        yield gateway
