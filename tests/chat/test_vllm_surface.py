"""Every route and request field of the installed vLLM is one that the gateway has decided about.

When a new vLLM fails these, serve what it added, refuse it by name, or list it here as safe to leave out.
"""

import ast
import re
from pathlib import Path

import httpx
import pytest

from gateway.apis.chat.request import ChatRequest, StreamOptions
from gateway.apis.fields import OPERATOR_FIELDS
from gateway.apis.messages.request import MessagesRequest
from gateway.apis.registry import ENDPOINTS
from gateway.apis.responses.request import ResponsesRequest
from gateway.app.factory import PAGE_PATHS
from tests.support.real_vllm import standin_python

pytestmark = pytest.mark.vllm

OPERATORS_ROUTES = """
    /abort_requests /collective_rpc /fault_tolerance/apply /fault_tolerance/status /finish_weight_update
    /get_world_size /init_weight_transfer_engine /is_paused /is_scaling_elastic_ep /is_sleeping /kv_event_sources
    /pause /release_kv_cache_memory /reset_encoder_cache /reset_mm_cache /reset_prefix_cache /resume /scale_elastic_ep
    /server_info /shutdown_weight_transfer_engine /sleep /start_draft_weight_update /start_profile /start_weight_update
    /stop_profile /update_weight_version /update_weights /v1/load_lora_adapter /v1/unload_lora_adapter /wake_up
    /weight_checker /weight_info /load /ping /readyz /health_generate /checkpoint/prepare /checkpoint/restore
    /checkpoint/status /v1/fault_tolerance/apply /v1/fault_tolerance/status /inference/v1/abort_requests
    /inference/v1/render_fingerprint
"""
# They would go round the gateway's prompt and parser, or no common client needs them.
UNSERVED_ROUTES = """
    /invocations /inference/v1/generate /cohere/v2/chat /v2/embed /v1/realtime
    /v1/chat/completions/render /v1/chat/completions/derender /v1/completions/render
    /cohere/v2/chat/render
    /v1/completions/derender /v1/messages/render /v1/responses/render /v1/responses/{response_id}/cancel
"""
CLOSED = {*OPERATORS_ROUTES.split(), *UNSERVED_ROUTES.split()}

# Ignored, and named in the log. They shape only vLLM's render routes, or data that the gateway never returns.
FOR_RENDERING = {"mm_payload", "return_mm_kwargs"}
IGNORED_IN_BOTH = {"request_id", "spaces_between_special_tokens"}
IGNORED_IN_CHAT = {*IGNORED_IN_BOTH, "return_token_offsets", "routed_experts_prompt_start"}
IGNORED_IN_RESPONSES = {*IGNORED_IN_BOTH, "enable_response_messages", "top_logprobs"}
READ_BEFORE_DECODING = {"previous_response_id", "prompt", "previous_input_messages"}


@pytest.fixture(scope="module")
def description(standin):
    return httpx.get(f"{standin}/openapi.json", trust_env=False, timeout=120).json()


def routes_in_the_source():
    """A running server shows only those that its model and its flags turn on."""
    [package] = standin_python().parent.parent.glob("lib/*/site-packages/vllm")
    for file in package.glob("entrypoints/**/*.py"):
        text = file.read_text()
        if "@router." not in text and "@app." not in text:
            continue
        for node in ast.walk(ast.parse(text)):
            for call in getattr(node, "decorator_list", ()):
                first = call.args[0] if isinstance(call, ast.Call) and call.args else None
                if isinstance(first, ast.Constant) and str(first.value).startswith("/"):
                    yield first.value


def test_every_route_is_served_or_closed(description):
    theirs = {*routes_in_the_source(), *description["paths"]}
    served = {*PAGE_PATHS, *(endpoint.path for endpoint in ENDPOINTS), "/v1/responses/{response_id}"}
    assert {"/v1/rerank", "/v1/audio/transcriptions", "/sleep"} <= theirs
    assert theirs - served - CLOSED == set()


async def test_the_closed_routes_are_closed(gateway, fake):
    for path in CLOSED:
        for method in ("GET", "POST"):
            assert (await gateway.http.request(method, path)).status_code == 404, path
    assert not fake.received


@pytest.mark.parametrize(
    ("name", "shape", "others"),
    [
        ("ChatCompletionRequest", ChatRequest, IGNORED_IN_CHAT),
        ("StreamOptions", StreamOptions, set()),
        ("ResponsesRequest", ResponsesRequest, IGNORED_IN_RESPONSES | READ_BEFORE_DECODING),
        ("AnthropicMessagesRequest", MessagesRequest, set()),
    ],
)
def test_every_field_is_read_refused_or_known_to_be_harmless(description, name, shape, others):
    theirs = description["components"]["schemas"][name]["properties"].keys()
    decided = {*shape.model_fields, *getattr(shape, "without_effect", ()), *OPERATOR_FIELDS, *FOR_RENDERING, *others}
    assert theirs - decided == set()


def test_the_manual_names_the_ignored_fields():
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    assert [name for name in FOR_RENDERING | IGNORED_IN_CHAT | IGNORED_IN_RESPONSES if f"`{name}`" not in manual] == []


def test_deployments_are_pinned_to_the_release_that_the_tests_run():
    root = Path(__file__).parents[2]
    tested = re.search(r"VLLM_VERSION:-([\d.]+)", (root / "scripts" / "with-vllm").read_text())[1]
    files = [*root.glob("docker/compose*.yaml"), root / "deploy" / "helm" / "values.yaml"]
    pins = [pin for file in files for pin in re.findall(r"(?:vllm-openai[\w-]*:|tag: )v([\d.]+)", file.read_text())]
    assert set(pins) == {tested}
