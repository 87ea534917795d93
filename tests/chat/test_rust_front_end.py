"""vLLM's Rust front end, which words its refusals otherwise, and sends the end of a reply after its stop token."""

import pytest

from gateway.core.errors import UpstreamError
from gateway.vllm.refusals import ranks_in
from gateway.vllm.server import TokenLimits
from tests.support.real_vllm import standin_server
from tests.support.serving import serving

TOOLS = [{"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}}]
CALL = ' -> tool/function_call\n[{"name": "clock", "arguments": {}}]<|im_end|><|stop|>'


@pytest.mark.vllm
async def test_both_routes_work():
    flags = ["--enable-scale-out", "--override-generation-config", '{"max_new_tokens": 100}']
    with standin_server(*flags, env={"VLLM_USE_RUST_FRONTEND": "1"}, reuse="TEST_RUST_URL") as url:
        for route in ("token", "chat"):
            async with serving(url, models={"standin": {"route": route}}) as gateway:
                reply = (await gateway.chat("\nYes.<|im_end|><|endofturn|>", skip_special_tokens=False)).json()
                [choice] = reply["choices"]
                assert (choice["message"]["content"], choice["finish_reason"]) == ("Yes.", "stop")
                assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] is not None

                [choice] = (await gateway.chat(CALL, tools=TOOLS)).json()["choices"]
                assert [call["function"]["name"] for call in choice["message"]["tool_calls"]] == ["clock"]

                facts = gateway.pipeline.catalog.models["standin"].server
                assert (facts.token_limits, facts.sampling) == (TokenLimits(default=100), None)
                assert facts.media_limits["image"] == 0


def test_its_ranks_are_read():
    message = "data parallel rank 2147483647 is not connected to this frontend; connected ranks: [0, 1]"
    assert ranks_in(UpstreamError(400, message)) == 2
