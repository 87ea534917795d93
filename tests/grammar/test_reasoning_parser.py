"""With --reasoning-parser, vLLM silently skips a grammar until the prompt or the output has closed a thought."""

import json

import httpx
import pytest

from gateway.upstream.failover import Failover
from gateway.vllm.server import GrammarStart
from tests.support import real_vllm, vocabulary
from tests.support.serving import script, serving, until

TEMPLATE = vocabulary.shipped_template("chatml") + (
    "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '' }}"
)
SCHEMA = {
    "type": "object",
    "properties": {"fine": {"const": True}},
    "required": ["fine"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
REFUSAL = "I would rather talk.<|im_end|>"
THOUGHT = "<think>\nProse is free here.\n</think>\n\n"


async def test_with_a_parser_grammars_hold_and_reasoning_stays_free(standin_with_reasoning_parser, tmp_path, sent):
    url = standin_with_reasoning_parser
    direct = {"prompt": "Hello.", "max_tokens": 5, "structured_outputs": {"json": SCHEMA}} | script(REFUSAL)
    plain = httpx.post(f"{url}/v1/completions", json=direct, trust_env=False, timeout=120)
    assert plain.json()["choices"][0]["text"] == "I would rather talk."
    await check_grammars(url, GrammarStart(frozenset(["</think>"])), tmp_path, sent)


async def test_the_same_with_no_parser(standin, tmp_path, sent):
    await check_grammars(standin, GrammarStart(), tmp_path, sent)


@pytest.fixture
def sent(monkeypatch):
    """The bodies of the gateway's requests for replies."""
    bodies, stream = [], Failover.stream

    def noting(self, path, body, *rest):
        bodies.append(body)
        return stream(self, path, body, *rest)

    monkeypatch.setattr(Failover, "stream", noting)
    return bodies


async def check_grammars(url, grammar_start, tmp_path, sent):
    folder = vocabulary.write_checkpoint(tmp_path / "model", TEMPLATE)
    tools = [{"type": "function", "function": {"name": "rate", "parameters": SCHEMA}}]
    async with serving(url, tokenizer=str(folder), profile="qwen3", defaults={"temperature": 0}) as gateway:
        catalog = gateway.pipeline.catalog
        await until(lambda: any(served.server.grammar_start for served in catalog.listed()))
        assert catalog.listed()[0].server.grammar_start == grammar_start
        for output, effort, thought, requests in [
            (THOUGHT + REFUSAL, None, "Prose is free here.", 1),
            (REFUSAL, None, None, 2),
            (REFUSAL, "none", None, 1),
        ]:
            sent.clear()
            fields = {"model": real_vllm.STANDIN, "reasoning_effort": effort, "max_tokens": 100}
            answer = (await gateway.chat(output, response_format=FORMAT, **fields)).json()["choices"][0]["message"]
            assert (answer["reasoning"], json.loads(answer["content"])) == (thought, {"fine": True})
            forced = await gateway.chat(
                output, tools=tools, tool_choice="required", parallel_tool_calls=False, **fields
            )
            message = forced.json()["choices"][0]["message"]
            [call] = message["tool_calls"]
            assert (message["reasoning"], json.loads(call["function"]["arguments"])) == (thought, {"fine": True})
            assert len(sent) == 2 * requests
        within_thought = '<think>\nSo: <tool_call>\n{"name": "rate", "arguments": {}}\n</tool_call><|im_end|>'
        strict = await gateway.chat(within_thought, tools=tools, strict_tools=True, parallel_tool_calls=False)
        [call] = strict.json()["choices"][0]["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == {"fine": True}
