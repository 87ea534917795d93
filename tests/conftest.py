import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import real_vllm, vocabulary
from tests.support.clocks import no_stalls, patient_gateway  # noqa: F401
from tests.support.fake_vllm import FakeVllm
from tests.support.serving import serving
from tests.support.shared_tokenizers import shared_tokenizers  # noqa: F401

SERVERS = {
    "standin": real_vllm.standin_server,
    "smollm2": real_vllm.smollm2_server,
    "standin_with_reasoning_parser": lambda: real_vllm.standin_server(
        *("--reasoning-parser", "qwen3", "--enable-sleep-mode", "--max-num-queued-reqs", 6),
        *("--data-parallel-size", 2, "--api-server-count", 1),
        env={"VLLM_SERVER_DEV_MODE": "1"},
        reuse="TEST_REASONING_PARSER_URL",
    ),
}


def pytest_collection_modifyitems(items):
    """Tests run in the order in which their servers come up, and one that starts its own runs last."""

    def turn(item):
        needed = [n for n, name in enumerate(SERVERS, start=1) if name in item.fixturenames]
        return len(SERVERS) + 1 if item.get_closest_marker("vllm") else max(needed, default=0)

    items.sort(key=turn)
    for item in items:
        if turn(item):
            item.add_marker(pytest.mark.vllm)


@pytest.fixture(scope="session")
def last_test_by_server(request):
    return {name: item for item in request.session.items for name in SERVERS if name in item.fixturenames}


@pytest.fixture(scope="session")
def server_lifetimes():
    with contextlib.ExitStack() as everything:
        yield {name: everything.enter_context(contextlib.ExitStack()) for name in SERVERS}


@pytest.fixture(scope="session", autouse=True)
def starting_servers(last_test_by_server, server_lifetimes):
    """vLLM takes a minute to start, so those that the chosen tests need start one by one while other tests run."""

    def start(name):
        return server_lifetimes[name].enter_context(SERVERS[name]())

    starter = ThreadPoolExecutor(1)
    yield {name: starter.submit(start, name) for name in SERVERS if name in last_test_by_server}
    starter.shutdown(cancel_futures=True)


@pytest.fixture(autouse=True)
def stopping_servers(request, last_test_by_server, server_lifetimes):
    """Each vLLM holds about 4 GB, so it stops after the last test that needs it."""
    yield
    for name, last_test in last_test_by_server.items():
        if last_test is request.node:
            server_lifetimes[name].close()


@pytest.fixture(scope="session")
def standin(starting_servers):
    """The URL of real vLLM with scripted output. Its model is named "standin"."""
    return starting_servers["standin"].result()


@pytest.fixture(scope="session")
def standin_with_reasoning_parser(starting_servers):
    return starting_servers["standin_with_reasoning_parser"].result()


@pytest.fixture(scope="session")
def smollm2(starting_servers):
    """The URL of real vLLM with a real model."""
    return starting_servers["smollm2"].result()


@pytest.fixture(scope="session")
def hyperclovax_folder(tmp_path_factory):
    return vocabulary.write_checkpoint(tmp_path_factory.mktemp("hcx"), vocabulary.shipped_template("hyperclovax"))


@pytest.fixture(scope="session")
def gemma2_folder(tmp_path_factory):
    template = vocabulary.shipped_template("gemma2")
    return vocabulary.write_checkpoint(tmp_path_factory.mktemp("gemma"), template, bos="<bos>", eos="<eos>")


@pytest.fixture
def two_workers(tmp_path):
    """Arguments of `gateway serve`. One worker may be ready long before the other."""
    (config := tmp_path / "two-workers.yaml").write_text("timeouts: {model_wait: 120}")
    return ["--workers", 2, "--config", config]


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
