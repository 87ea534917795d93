"""With --reasoning-parser, vLLM silently skips a grammar until the prompt or the output has closed a thought."""

import json

import httpx

from tests.support import real_vllm, vocabulary
from tests.support.serving import script, serving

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


async def test_grammars_hold_and_reasoning_stays_free(standin_with_reasoning_parser, tmp_path):
    url = standin_with_reasoning_parser
    direct = {"prompt": "Hello.", "max_tokens": 5, "structured_outputs": {"json": SCHEMA}} | script(REFUSAL)
    plain = httpx.post(f"{url}/v1/completions", json=direct, trust_env=False, timeout=120)
    assert plain.json()["choices"][0]["text"] == "I would rather talk."

    folder = vocabulary.write_checkpoint(tmp_path / "model", TEMPLATE)
    tools = [{"type": "function", "function": {"name": "rate", "parameters": SCHEMA}}]
    async with serving(url, tokenizer=str(folder), profile="qwen3", defaults={"temperature": 0}) as gateway:
        for output, effort, thought in [
            (THOUGHT + REFUSAL, None, "Prose is free here."),
            (REFUSAL, None, None),
            (REFUSAL, "none", None),
        ]:
            fields = {"model": real_vllm.STANDIN, "reasoning_effort": effort, "max_tokens": 100}
            answer = (await gateway.chat(output, response_format=FORMAT, **fields)).json()["choices"][0]["message"]
            assert (answer["reasoning"], json.loads(answer["content"])) == (thought, {"fine": True})
            forced = await gateway.chat(
                output, tools=tools, tool_choice="required", parallel_tool_calls=False, **fields
            )
            message = forced.json()["choices"][0]["message"]
            [call] = message["tool_calls"]
            assert (message["reasoning"], json.loads(call["function"]["arguments"])) == (thought, {"fine": True})
