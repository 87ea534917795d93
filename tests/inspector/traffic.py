"""A trace that the gateway writes in front of the fake vLLM. Each request's id says what it is there for."""

from tests.apis import wire
from tests.apis.wire import called, said, thought, turn
from tests.support.fake_vllm import FakeVllm, PrefixCache
from tests.support.serving import script, serving

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
HOSTILE = f"{MARKUP} 😀 `touch ran` $(touch ran) ' <|im_end|> \x1b[2J\x9b\u202e\nJSON\ntouch ran"
TOOLS = [{"type": "function", "function": wire.FUNCTION}]
IDS = ["first", "second", "changed", "repaired", "unreadable", "cut", "refused", "drawn", "strict"]
IDS += ["responses", "messages", "hostile"]


def system(hour):
    return {"role": "system", "content": f"You help travellers. It is {hour} o'clock. Be brief."}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


async def write_trace(folder, path):
    fake = FakeVllm(folder)
    fake.cache = PrefixCache()
    await fake.start()
    async with serving(fake.url, trace=path, api_keys=["support: key-1", "research: key-2"]) as gateway:

        async def send(request_id, output, key="key-1", post=None, **fields):
            gateway.http.headers.update({"x-request-id": request_id, "x-api-key": key})
            fake.script = output
            await (post(gateway, **fields) if post else gateway.chat(**fields))

        history = [user("Is Oslo far north?"), assistant("Yes, at 60 degrees."), user("And Tromsø?")]
        await send("first", turn(said("Yes, at 60 degrees.")), messages=[system(9), *history[:1]], user="ann")
        await send("second", turn(said("Further.")), messages=[system(9), *history], user="ann", temperature=1.9)
        history += [assistant("Further."), user("How do I get there?")]
        await send("changed", turn(said("By boat.")), messages=[system(10), *history], user="ann")
        slip = turn(thought("I need the forecast."), called('{"city": "Lima",}'))
        await send("repaired", slip, messages=[user("Will it rain in Lima?")], tools=TOOLS, user="bob", stream=True)
        unreadable = turn(called('{"city": "Li"ma" "x"}'))
        await send("unreadable", unreadable, "key-2", messages=[user("And in Quito?")], tools=TOOLS, temperature=0)
        await send("cut", turn(said("Once upon a time there was")), "key-2", messages=[user("A story.")], max_tokens=4)
        await send("refused", "", model="marmot")

        async def mend_at_second_draw(request, body):
            fake.handlers["/v1/completions"] = fake.complete
            return await fake.complete(request, body | script(misfit))

        misfit, fake.handlers["/v1/completions"] = turn(called('{"town": "Cusco"}')), mend_at_second_draw
        await send("drawn", turn(called('{"city": "Cusco"}')), messages=[user("And in Cusco?")], tools=TOOLS)
        await send("strict", misfit, messages=[user("Surely?")], tools=TOOLS, strict_tools=True)
        await send("responses", turn(said("Four.")), post=wire.post_responses, input="Two and two?")
        await send("messages", turn(said("Six.")), post=wire.post_messages, messages=[user("Three and three?")])
        await send("hostile", turn(said(f"⟦{MARKUP}⟧")), messages=[user(HOSTILE)], user=MARKUP, **{MARKUP: 1})
    await fake.stop()
