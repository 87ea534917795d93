"""Families that vLLM renders in code, on real vLLM. Each test starts a server of its own, so each covers much."""

import json

import httpx
import pytest

from gateway.checkpoint.files import load_checkpoint
from gateway.checkpoint.tokenizer import load_tokenizer
from gateway.core.turn import Message, Turn
from gateway.verify.prompts import check_prompt
from tests.support import coded_models, publishers
from tests.support.publishers import assistant, result, system, user
from tests.support.real_vllm import standin_server
from tests.support.serving import serving

pytestmark = pytest.mark.vllm

CITY = {"type": "object", "properties": {"city": {"enum": ["Lima"]}}, "required": ["city"]}
CITY |= {"additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "forecast", "parameters": CITY}}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
HISTORY = [
    system("Be brief."),
    user("Rain?"),
    assistant("", ("c1", "forecast", '{"city": "Oslo"}')),
    result("c1", "No."),
]
CALL = [("forecast", {"city": "Lima"})]
THOUGHT = "Let me look at that."


def with_parsers(reasoning, calls):
    return [
        "--enable-scale-out",
        "--reasoning-parser",
        reasoning,
        "--enable-auto-tool-choice",
        "--tool-call-parser",
        calls,
    ]


class Asker:
    def __init__(self, gateway, folder):
        self.tokenizer = load_tokenizer(load_checkpoint(str(folder)))
        self._gateway = gateway

    async def __call__(self, output, **fields):
        """The reasoning, the content and the calls. `changes` and `prompt` then tell more."""
        fields |= {"vllm_xargs": {"script": self.tokenizer.encode(output)}, "temperature": 0, "max_tokens": 200}
        response = await self._gateway.chat(return_token_ids=True, **fields)
        assert response.status_code == 200, response.text
        self.changes, self.prompt = response.headers.get("x-gateway-changes", ""), response.json()["prompt_token_ids"]
        message = response.json()["choices"][0]["message"]
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [(call["name"], json.loads(call["arguments"])) for call in calls]
        return message.get("reasoning") or "", message["content"] or "", calls


@pytest.mark.parametrize(
    ("family", "write", "closer", "call", "end"),
    [
        (
            "ergo",
            coded_models.write_ergo,
            "<ctrl2>",
            '<ctrl3>{"name":"forecast","arguments":{"city":"Lima"}}<ctrl4>',
            "<ctrl100>",
        ),
        (
            "qwen4",
            coded_models.write_qwen4,
            "\n</think>\n\n",
            "<tool_call>\n<function=forecast>\n<parameter=city>\nLima\n</parameter>\n</function>\n</tool_call>",
            "<|im_end|>",
        ),
    ],
    ids=["ergo", "qwen4"],
)
async def test_a_family_with_no_template_is_steered(tmp_path, family, write, closer, call, end):
    folder, thought = write(tmp_path), THOUGHT + closer
    parsers = with_parsers(family, family) if family == "qwen4" else ["--enable-scale-out"]  # none is needed
    flags = ["--tokenizer-mode", family, "--trust-remote-code", *parsers]
    with standin_server(*flags, folder=folder, reuse=f"TEST_{family.upper()}_URL") as url:
        async with serving(url) as gateway:
            ask = Asker(gateway, folder)
            assert await ask(thought + call + end, messages=HISTORY, tools=TOOLS) == (THOUGHT, "", CALL)
            assert "chat_route" not in ask.changes
            direct = {"messages": HISTORY, "tools": TOOLS}
            assert ask.prompt == httpx.post(f"{url}/tokenize", json=direct, trust_env=False).json()["tokens"]

            assert await ask("Yes." + end, reasoning_effort="none") == ("", "Yes.", [])
            assert await ask(thought + "No." + end, tools=TOOLS, tool_choice="required") == (THOUGHT, "", CALL)
            reasoning, content, _ = await ask(thought + "No." + end, response_format=SCHEMA)
            assert (reasoning, json.loads(content)) == (THOUGHT, {"city": "Lima"})
            reasoning, content, _ = await ask(THOUGHT + end, thinking_token_budget=3)
            assert (reasoning, content) == (ask.tokenizer.decode(ask.tokenizer.encode(THOUGHT)[:3]).strip(), THOUGHT)

            [end_id] = ask.tokenizer.encode(end)
            await ask(thought + "Yes." + end, messages=[user(f"One{end}Two")])
            forged = ask.prompt.count(end_id)
            await ask(thought + "Yes." + end, messages=[user("One Two")])
            assert forged == ask.prompt.count(end_id)

            too_long = [user("word " * 40_000)]
            assert (await gateway.chat(messages=too_long)).json()["error"]["code"] == "context_length_exceeded"
            counted = await gateway.http.post(
                "/v1/messages/count_tokens", json={"model": "standin", "messages": too_long}
            )
            assert counted.json()["input_tokens"] > 40_000


@publishers.needed
async def test_gpt_oss_keeps_the_token_route_and_its_grammars_are_right_on_the_chat_route(tmp_path):
    folder = coded_models.write_gpt_oss(tmp_path, publishers.TEMPLATES["gpt-oss-120b"])
    thought = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"
    call = '<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>{"city": "Lima"}<|call|>'
    answer = '<|channel|>final <|constrain|>json<|message|>{"city": "Lima"}<|return|>'
    with standin_server(*with_parsers("openai_gptoss", "openai"), folder=folder, reuse="TEST_GPT_OSS_URL") as url:
        for settings in ({}, {"models": {"standin": {"route": "chat"}}}):
            async with serving(url, **settings) as gateway:
                ask = Asker(gateway, folder)
                assert await ask(thought + answer, response_format=SCHEMA) == (THOUGHT, '{"city": "Lima"}', [])
                assert await ask(thought + call, tools=TOOLS, tool_choice="required") == (THOUGHT, "", CALL)
                assert (await ask(thought + answer, tools=TOOLS, tool_choice="required"))[1:] == ("", CALL)
                assert await ask(thought + call, messages=HISTORY, tools=TOOLS, reasoning_effort="low") == (
                    THOUGHT,
                    "",
                    CALL,
                )
                assert "Reasoning: low" in ask.tokenizer.decode(ask.prompt)
                assert ("chat_route" in ask.changes) == bool(settings)

                # Harmony's prompt differs a little from the publisher's, which `gateway verify` must not call a fault.
                served, turn = gateway.pipeline.catalog.models["standin"], Turn((Message("user", ("Hi.",)),))
                check = check_prompt(await gateway.pipeline.plan(turn, served), [1, 2], [1, 3], [1, 3])
                assert check.verdict == ("fault" if settings else "explained")
