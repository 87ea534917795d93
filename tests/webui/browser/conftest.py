import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import real_vllm
from tests.support.chromium import chromium
from tests.support.processes import Process, free_port, gateway_process, running
from tests.support.vocabulary import ROOT
from tests.webui.browser.chat_page import ChatPage
from tests.webui.browser.relay import Relay

PATIENCE_MS = 90_000
MODELS = {"hyperclovax": 32768, "keeps-thoughts": 32768, "small-context": 8192, "gemma": 32768}
SETTINGS = {
    "models": {
        "keeps-thoughts": {
            "profile": "hyperclovax-seed-think-14b",
            "chat_template": str(Path(__file__).with_name("keeps_thoughts.jinja")),
        },
        "gemma": {"chat_template": "gemma2"},
    }
}


@dataclass
class Stack:
    webui: Process
    gateway: Process
    relay: Relay
    untamed_relay: Relay  # behind a second gateway, which leaves background tasks alone
    vllm_url: str


def open_webui(folder, port, gateway_url, second_url):
    """Beside the connections, these settings only skip the login and keep open-webui off every other host."""
    environment = {
        "OPENAI_API_BASE_URLS": f"{gateway_url}/v1;{second_url}//v1",
        "OPENAI_API_KEYS": "none;none",
        "PATH": os.defpath,
        "HOME": folder,
        "DATA_DIR": folder,
        "WEBUI_AUTH": "false",
        "WEBUI_SECRET_KEY": "local-test-key-0123456789abcdef0123",
        "OFFLINE_MODE": "true",
        "ENABLE_PERSISTENT_CONFIG": "false",
        # It probes Ollama's usual ports unless it is given another address, even with Ollama off.
        "ENABLE_OLLAMA_API": "false",
        "OLLAMA_BASE_URL": gateway_url,
        "OPENAI_API_BASE_URL": f"{gateway_url}/v1",
        "RAG_EMBEDDING_ENGINE": "openai",
        "RAG_OPENAI_API_BASE_URL": f"{gateway_url}/v1",
        "ENABLE_COMMUNITY_SHARING": "false",
        "ANONYMIZED_TELEMETRY": "false",
        "DO_NOT_TRACK": "true",
        "CORS_ALLOW_ORIGIN": f"http://127.0.0.1:{port}",
    }
    variables = [f"{name}={value}" for name, value in environment.items()]
    command = [os.environ["OPEN_WEBUI"], "serve", "--host", "127.0.0.1", "--port", port]
    return running(["env", "-i", *variables, *command], port, cwd=folder)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open-webui")
    with contextlib.ExitStack() as servers:

        def gateway(name, relay, settings):
            config = folder / f"{name}.yaml"
            # No resuming, so that a test can show how an error looks.
            config.write_text(json.dumps(settings | {"limits": {"resumes": 0}}))
            servers.enter_context(relay.serving())
            process = gateway_process("--upstream", relay.url, "--config", config, wait_for="/health")
            return servers.enter_context(process)

        # open-webui and vLLM both take long to start, so they start together.
        relay, untamed_relay = Relay(MODELS), Relay({"untamed": 8192})
        first = gateway("first", relay, SETTINGS)
        second = gateway("second", untamed_relay, {"background_tasks": False})
        webui = servers.enter_context(open_webui(folder, free_port(), first.url, second.url))
        vllm_url = relay.upstream = untamed_relay.upstream = servers.enter_context(real_vllm.standin_server())
        webui.wait_for("/health", seconds=400)
        for process, names in [(first, MODELS), (second, ["untamed"])]:
            for name in names:
                process.wait_for(f"/v1/models/{name}")
        yield Stack(webui, first, relay, untamed_relay, vllm_url)


@pytest.fixture(scope="session")
def browser(stack):
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1000, "height": 640}, locale="en-US")
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield context


@pytest.fixture
def chat(stack, browser, request):
    """Each test leaves a picture of its page in .cache/screenshots."""
    with browser.new_page() as page:
        yield ChatPage(page, stack.webui.url)
        page.screenshot(path=ROOT / ".cache" / "screenshots" / f"{request.node.name}.png")
