"""vllm-router behind the gateway. `make test-router` runs this."""

import contextlib
import os

import psutil

from tests.production.helpers import BODIES, CHAT, COMPLETIONS, SOME_TEXT, error_of, raw_request, sending, text_of
from tests.support.processes import free_port, running
from tests.support.serving import HELLO, script, serving, until


@contextlib.asynccontextmanager
async def router(*workers):
    port = free_port()
    command = [os.environ["VLLM_ROUTER"], "--policy", "cache_aware", "--worker-urls", *workers]
    command += ["--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1"]
    with running([*command, "--prometheus-port", free_port()], port) as process:
        yield process
        listeners = [c for c in psutil.Process(process.process.pid).net_connections() if c.status == "LISTEN"]
        assert {listener.laddr.ip for listener in listeners} == {"127.0.0.1"}
        process.process.kill()


async def test_real_vllm_answers_through_the_router_as_it_does_directly(standin):
    output = "/think\nAdd them.<|im_end|>\n<|im_start|>assistant\nFour. 안녕<|im_end|><|endofturn|>"
    async with router(standin) as routed, serving(routed.url) as behind, serving(standin) as direct:
        replies = [(await gateway.chat(output, return_token_ids=True)).json() for gateway in (behind, direct)]
        assert replies[0]["choices"] == replies[1]["choices"]
        assert replies[0]["choices"][0]["message"]["reasoning"] == "Add them."
        stream = await behind.openai().chat.completions.create(
            model="standin", messages=HELLO, stream=True, extra_body=script(output)
        )
        assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == "Four. 안녕"
        assert (await behind.chat(logit_bias={"9999999": 1})).status_code == 400


async def test_a_conversation_stays_on_the_worker_that_began_it(start_fake):
    def conversation(topic, turns):
        first = {"role": "user", "content": f"{topic} " * 300}
        return [first, *[{"role": "assistant", "content": "Hi."}, *HELLO] * turns]

    def topics_by_worker():
        return [{request.body["user"] for request in worker.received} for worker in workers]

    workers, topics = [await start_fake(), await start_fake()], ["ships", "bread", "chess", "moss", "tides"]
    async with router(*(worker.url for worker in workers)) as routed, serving(routed.url) as gateway:
        for worker in workers:
            worker.handlers[COMPLETIONS] = sending(SOME_TEXT, then="stall")
        async with contextlib.AsyncExitStack() as held:  # open at once, so that load spreads them
            for n, topic in enumerate(topics, start=1):
                body = {"messages": conversation(topic, 0), "user": topic}
                await held.enter_async_context(raw_request(gateway.url, CHAT, body))
                await until(lambda n=n: sum(worker.running for worker in workers) == n)
        homes = topics_by_worker()
        assert all(homes)
        for worker in workers:
            worker.handlers[COMPLETIONS] = worker.complete
        for turns in (1, 2, 3):
            for topic in sorted(topics):
                assert text_of(await gateway.chat(messages=conversation(topic, turns), user=topic)) == "Hi."
        assert topics_by_worker() == homes


async def test_leaving_and_breaking_pass_through(fake):
    async with router(fake.url) as routed, serving(routed.url) as gateway:
        fake.handlers[COMPLETIONS] = sending(SOME_TEXT, then="cut")
        assert error_of(await gateway.chat(stream=True))["code"] == "upstream_broken"
        fake.handlers[COMPLETIONS], fake.seconds_per_chunk = fake.complete, 0.05
        async with raw_request(gateway.url, CHAT, BODIES[CHAT] | {"ignore_eos": True}):
            await until(lambda: fake.running)
        await until(lambda: not fake.running, seconds=5)
