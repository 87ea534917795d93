"""Which replica a request goes to."""

import collections

from gateway.apis.chat.decode import decode_chat
from gateway.settings import Settings, Timeouts, UpstreamSettings
from gateway.upstream.affinity import Assignment, conversation_key
from gateway.upstream.replica import Replica
from tests.guards.replies import THINK
from tests.support.serving import serving, until

SYSTEM = {"role": "system", "content": "You are a coding agent."}


def replicas(count):
    made = [Replica(UpstreamSettings(url=f"http://127.0.0.1:{8000 + n}"), "", Timeouts()) for n in range(count)]
    for replica in made:
        replica.health.note_up()
    return made


def conversation(number, rounds=0):
    steps = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}] * rounds
    return [SYSTEM, {"role": "user", "content": f"Task {number}"}, *steps]


def chosen(messages, among):
    key = conversation_key(decode_chat({"messages": messages}, Settings()).turn)
    return Assignment("m", key).ranked(among)[0].url


def test_all_turns_go_to_one_replica_whichever_worker_is_asked():
    for number in range(20):
        workers = [replicas(4), replicas(4)[::-1]]
        assert len({chosen(conversation(number, rounds), among) for rounds in range(3) for among in workers}) == 1


def test_conversations_with_one_system_prompt_spread():
    among = replicas(4)
    shares = collections.Counter(chosen(conversation(number), among) for number in range(400))
    assert len(shares) == 4
    assert max(shares.values()) < 130


def test_losing_a_replica_moves_only_its_own_conversations():
    among = replicas(4)
    before = [chosen(conversation(number), among) for number in range(100)]
    among[0].health.note_down()
    after = [chosen(conversation(number), among) for number in range(100)]
    assert {old for old, new in zip(before, after, strict=True) if old != new} == {among[0].url}
    assert among[0].url not in after


def test_an_overloaded_replica_sheds(monkeypatch):
    among = replicas(3)
    own = next(replica for replica in among if replica.url == chosen(conversation(1), among))
    load = {own: 3}
    monkeypatch.setattr(Replica, "in_flight", property(lambda replica: load.get(replica, 0)))
    assert chosen(conversation(1), among) == own.url
    load[own] = 20
    assert chosen(conversation(1), among) != own.url


async def test_the_requests_of_one_reply_go_to_one_replica(start_fake):
    fakes = [await start_fake(), await start_fake()]
    async with serving(*(fake.url for fake in fakes)) as gateway:
        await until(lambda: all(replica.health.is_up for replica in gateway.pipeline.pool.replicas))
        for number in range(10):
            fields = {"messages": conversation(number), "thinking_token_budget": 3, "max_tokens": 30}
            await gateway.chat("/think\nOne two three four five", **fields, **THINK)
    requests = [collections.Counter(each.headers["x-request-id"] for each in fake.received) for fake in fakes]
    assert not requests[0].keys() & requests[1].keys()
    assert min((requests[0] + requests[1]).values()) >= 2
