"""Resuming and cached tokens on real vLLM."""

import itertools
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from gateway.apis.chat.decode import decode_chat
from gateway.settings import Settings, Timeouts, UpstreamSettings
from gateway.upstream.affinity import Assignment, conversation_key
from gateway.upstream.replica import Replica
from tests.guards.replies import END, THINK, ask
from tests.support import real_vllm, vocabulary
from tests.support.processes import gateway_process, wait_until
from tests.support.serving import serving

LONG = [{"role": "user", "content": "Tell me more. " * 150}]
THOUGHT = "/think\nLet me count: one, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve, thirteen."
STORY = {
    "model": vocabulary.SMOLLM2,
    "messages": [{"role": "user", "content": "Write a long story about a lighthouse keeper."}],
    "temperature": 0,
    "max_tokens": 80,
}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("output", "fields"),
    [
        (f"\nOne, two, three, four, five, six, seven{END}", {"stop": "two"}),
        (THOUGHT, {"thinking_token_budget": 5, "max_tokens": 40, **THINK}),
        (
            f"{THOUGHT}<|im_end|>\n<|im_start|>assistant\n{{}}{END}",
            {"response_format": {"type": "json_object"}, **THINK},
        ),
    ],
    ids=["a stop string", "a budget", "a grammar after reasoning"],
)
async def test_cached_tokens_tell_what_was_cached_before_the_reply(standin, output, fields, stream):
    async with serving(standin) as gateway:
        await ask(gateway, f"\nHi.{END}")  # shows that this vLLM reports them
        request = {"stream": stream, "messages": LONG, "cache_salt": secrets.token_hex(), **fields}
        (_, cold), (_, warm) = [await ask(gateway, output, **request) for _ in range(2)]
    assert cold["prompt_tokens_details"]["cached_tokens"] == 0
    assert warm["prompt_tokens"] - 128 <= warm["prompt_tokens_details"]["cached_tokens"] <= warm["prompt_tokens"]


def story(gateway, user, disturb=lambda: None):
    """The text and usage of a streamed reply, which is disturbed after its tenth piece."""
    pieces = []
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0, timeout=900) as client:
        options = {"stream": True, "stream_options": {"include_usage": True}, "user": user}
        for chunk in client.chat.completions.create(**STORY, **options):
            pieces += [choice.delta.content or "" for choice in chunk.choices]
            if len(pieces) == 10:
                disturb()
    return "".join(pieces), chunk.usage.prompt_tokens, chunk.usage.completion_tokens


def user_who_is_sent_to(url, urls):
    replicas = [Replica(UpstreamSettings(url=each), "", Timeouts()) for each in urls]

    def destination(user):
        key = conversation_key(decode_chat(STORY | {"user": user}, Settings()).turn)
        return Assignment("m", key).ranked(replicas)[0].url

    return next(user for user in map(str, itertools.count()) if destination(user) == url)


@pytest.mark.vllm
def test_replies_outlive_a_killed_vllm(smollm2):
    """One kill hits two replies: one goes on on a second server, and one on the vLLM that the gateway restarts."""
    arguments = [vocabulary.SMOLLM2, "--max-model-len", 2048, "--", *real_vllm.ON_A_SMALL_CPU]
    with gateway_process(*arguments, seconds=900) as supervisor:
        wait_until(lambda: "vLLM has loaded" in supervisor.log, "the supervisor's first check")
        (vllm,) = [child for child in psutil.Process(supervisor.process.pid).children() if "serve" in child.cmdline()]
        doomed = f"http://127.0.0.1:{vllm.cmdline()[vllm.cmdline().index('--port') + 1]}"
        user = user_who_is_sent_to(doomed, [doomed, smollm2])
        with gateway_process("--upstream", doomed, "--upstream", smollm2) as front, ThreadPoolExecutor() as threads:
            wait_until(lambda: all(f"{url} serves" in front.log for url in (doomed, smollm2)), "both replicas")
            undisturbed = story(front, user)
            both_under_way = threading.Barrier(2, action=vllm.kill, timeout=300)
            replies = list(threads.map(lambda gateway: story(gateway, user, both_under_way.wait), [front, supervisor]))
            for gateway in (front, supervisor):
                wait_until(lambda gateway=gateway: '"resumes":1' in gateway.log, "the request log")
    assert replies == [undisturbed] * 2
    assert undisturbed[2] == STORY["max_tokens"]
