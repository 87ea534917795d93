"""Several upstreams, upstreams that come and go, and the gateway's own stop."""

import asyncio

import httpx
import pytest

from gateway.app.server import Stop, drain, running_server
from gateway.core.record import Observer
from gateway.pipeline import Pipeline
from gateway.settings import load_settings
from tests.production.helpers import (
    BODIES,
    CHAT,
    COMPLETIONS,
    SOME_TEXT,
    answering,
    error_of,
    raw_request,
    sending,
    text_of,
)
from tests.support.serving import has_compared_all, serving, until

QUICK = {"health_check": 0.02, "model_wait": 0}


async def listed(gateway):
    return {
        entry["id"]: entry for entry in (await gateway.http.get("/v1/models")).json()["data"] if ":" not in entry["id"]
    }


async def all_healthy(gateway):
    await until(lambda: all(server.health.is_up for server in gateway.pipeline.pool.replicas))
    await until(lambda: has_compared_all(gateway.pipeline))


async def test_models_are_routed_by_name_and_the_list_follows(start_fake, gemma2_folder):
    first, second = await start_fake(), await start_fake(gemma2_folder, name="g")
    async with serving(first.url, {"url": second.url, "api_key": "for-g"}, timeouts=QUICK) as gateway:
        catalog = gateway.pipeline.catalog
        second.cards.append({"id": "tuned", "root": "/adapters/tuned", "parent": "g", "max_model_len": None})
        await until(lambda: {"m", "tuned"} <= catalog.models.keys())
        for name in ("m", "g", "tuned"):
            assert (await gateway.chat(model=name)).json()["model"] == name
        assert [(r.body["model"], r.headers.get("authorization")) for r in first.received] == [("m", None)]
        base, adapter = second.received
        assert adapter.body == base.body | {"model": "tuned"}
        assert adapter.headers["authorization"] == "Bearer for-g"
        assert error_of(await gateway.chat())["param"] == "model"

        second.cards.pop()
        await until(lambda: "tuned" not in catalog.models)
        assert (await gateway.chat(model="tuned")).status_code == 404
        await second.stop()
        await until(lambda: not gateway.pipeline.pool.can_serve("g"))
        assert list(await listed(gateway)) == ["m"]
        assert error_of(await gateway.chat(model="g"))["code"] == "upstream_unreachable"
        await second.start()
        await all_healthy(gateway)
        assert list(await listed(gateway)) == ["m", "g"]


async def test_an_upstream_that_never_answered_keeps_only_configured_names_pending(start_fake):
    up, down = await start_fake(), await start_fake()
    down.handlers["/health"] = answering(503, {})
    async with serving(up.url, down.url, timeouts=QUICK, models={"late": {}}) as gateway:
        for name, status in {"m": 200, "typo": 404, "m:typo": 404, "late": 503, "late:think": 503}.items():
            assert (await gateway.chat(model=name)).status_code == status, name


async def test_a_new_context_length_leaves_the_model_loaded(fake):
    async with serving(fake.url, timeouts=QUICK) as gateway:
        catalog = gateway.pipeline.catalog
        model = catalog.models["m"].model
        fake.cards[0]["max_model_len"] = 4096
        await until(lambda: catalog.models["m"].context_length == 4096)
        assert catalog.models["m"].model is model


async def test_requests_with_no_conversation_take_turns_and_the_least_busy_goes_first(start_fake):
    replicas = [await start_fake(), await start_fake(context_length=4096)]
    async with serving(*(replica.url for replica in replicas)) as gateway:
        await all_healthy(gateway)
        for _ in range(4):
            await gateway.http.post(COMPLETIONS, json=BODIES[COMPLETIONS])
        assert [len(replica.received) for replica in replicas] == [2, 2]
        assert (await listed(gateway))["m"]["max_model_len"] == 4096

        for replica in replicas:
            replica.received.clear()
            replica.handlers[COMPLETIONS] = sending(then="stall")
        async with raw_request(gateway.url, CHAT, BODIES[CHAT]):
            await until(lambda: any(replica.running for replica in replicas))
            idle = next(replica for replica in replicas if not replica.running)
            idle.handlers[COMPLETIONS] = idle.complete
            for _ in range(3):
                await gateway.http.post(COMPLETIONS, json=BODIES[COMPLETIONS])
            assert len(idle.received) == 3


async def test_a_failing_replica_costs_no_request(start_fake):
    replicas = [await start_fake(), await start_fake()]
    async with serving(*(replica.url for replica in replicas)) as gateway:
        await all_healthy(gateway)
        await gateway.chat()
        good, bad = sorted(replicas, key=lambda replica: len(replica.received))  # the conversation's own goes bad
        for bad.handlers[COMPLETIONS] in [answering(503, {}), answering(500, {}), sending(), sending(then="cut")]:
            bad.received.clear()
            assert [text_of(await gateway.chat(stream=stream)) for stream in (True, False)] == ["Hi."] * 2
            assert bad.received
        await bad.stop()
        assert [text_of(await gateway.chat()) for _ in range(2)] == ["Hi."] * 2

        good.handlers[COMPLETIONS] = answering(503, {"error": {"message": "queue is full"}})
        assert error_of(await gateway.chat())["message"] == "queue is full"


async def test_an_unhealthy_replica_gets_nothing(start_fake):
    sick, well = await start_fake(), await start_fake()
    async with serving(sick.url, well.url, timeouts=QUICK) as gateway:
        await all_healthy(gateway)
        sick.handlers["/health"] = answering(503, {})
        await until(lambda: not gateway.pipeline.pool.replicas[0].health.is_up)
        for _ in range(3):
            await gateway.chat()
        assert (len(sick.received), len(well.received)) == (0, 3)


async def test_a_request_that_kills_engines_spares_some(start_fake):
    replicas = [await start_fake() for _ in range(4)]
    async with serving(*(replica.url for replica in replicas)) as gateway:
        await all_healthy(gateway)
        for replica in replicas:
            replica.handlers[COMPLETIONS] = answering(500, {})
        assert (await gateway.chat()).status_code == 500
        assert sorted(len(replica.received) for replica in replicas) == [0, 1, 1, 1]


@pytest.mark.slow
async def test_requests_wait_for_an_upstream_to_come_up_or_back(fake):
    await fake.stop()
    async with serving(fake.url, wait=False, timeouts=QUICK) as impatient:
        response = await impatient.chat()
        assert (response.status_code, error_of(response)["code"]) == (503, "model_loading")
    async with serving(fake.url, wait=False, timeouts=QUICK | {"model_wait": 60}) as gateway:
        for _ in ("up", "back"):
            request = asyncio.create_task(gateway.chat())
            await asyncio.wait([request], timeout=0.1)
            assert (await gateway.http.get("/ready")).status_code == 503
            assert (await gateway.http.get("/v1/models")).status_code == 200
            await fake.start()
            assert text_of(await request) == "Hi."
            await fake.stop()


async def test_a_request_waits_out_an_upstream_that_drops_connections_as_it_dies(fake):
    async def dying(request, body):
        if len(fake.received) <= 2:
            request.transport.abort()
        return await fake.complete(request, body)

    fake.handlers[COMPLETIONS] = dying
    async with serving(fake.url, timeouts=QUICK | {"model_wait": 60}) as gateway:
        assert text_of(await gateway.chat()) == "Hi."
    assert len(fake.received) == 3


async def test_a_model_list_that_cannot_be_read_does_not_end_the_checks(fake):
    fake.handlers["/v1/models"] = answering(200, {"data": [{"id": "m", "max_model_len": "long"}]})
    async with serving(fake.url, wait=False, timeouts=QUICK) as gateway:
        await until(
            lambda: (
                gateway.pipeline.pool.replicas[0].health.is_known and not gateway.pipeline.pool.replicas[0].health.is_up
            )
        )
        del fake.handlers["/v1/models"]
        await until(lambda: gateway.pipeline.catalog.ready)


async def test_a_drain_refuses_new_requests_and_ends_the_rest_with_an_error(fake):
    fake.handlers[COMPLETIONS] = sending(SOME_TEXT, then="stall")
    async with (
        running_server(load_settings(None, {"upstreams": [fake.url], "port": 0})) as server,
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{server.port}", timeout=60, verify=False) as http,
    ):
        bodies = [(path, body | {"stream": stream}) for path, body in BODIES.items() for stream in (True, False)]
        requests = asyncio.gather(*(http.post(path, json=body) for path, body in bodies))
        await until(lambda: fake.running == 4)
        draining = asyncio.create_task(drain(server, stop := Stop()))
        await until(lambda: server.pipeline.draining)
        assert [(await http.get(path)).status_code for path in ("/health", "/ready")] == [200, 503]
        late = await http.post(CHAT, json=BODIES[CHAT])
        assert (late.status_code, late.headers["connection"], fake.running) == (503, "close", 4)
        stop.hurry()
        await draining
        assert [error_of(response)["code"] for response in await requests] == ["shutting_down"] * 4


async def test_a_model_is_found_when_a_command_checked_its_upstream_before_the_watch(fake):
    pipeline = Pipeline(load_settings(None, {"upstreams": [fake.url]}), Observer())
    await pipeline.pool.check(pipeline.pool.replicas[0])
    assert (await pipeline.catalog.resolve("m", 30)).name == "m"
    await pipeline.pool.close()
