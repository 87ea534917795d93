"""An instance that lacks a tokenizer, as after a hub token has expired."""

import asyncio
import shutil

from tests.support.processes import free_port
from tests.support.serving import serving, until
from tests.telemetry.scraping import scrape

QUICK = {"health_check": 0.02, "model_wait": 0}


async def statuses(gateway):
    return [(await gateway.http.get(path)).status_code for path in ("/ready", "/ready?strict=true")]


async def until_strictly_ready(gateway):
    async with asyncio.timeout(30):
        while await statuses(gateway) != [200, 200]:
            await asyncio.sleep(0.01)


async def test_a_model_that_did_not_load_fails_the_strict_check_and_gets_its_503s(fake, start_fake, tmp_path):
    broken = await start_fake(name="gated")
    settings = {"models": {"gated": {"tokenizer": str(tmp_path / "none")}}, "aliases": {"best": {"model": "gated"}}}
    async with serving(fake.url, broken.url, timeouts=QUICK, **settings) as gateway:
        await until(lambda: gateway.pipeline.catalog.problems)
        assert await statuses(gateway) == [200, 503]
        for name in ("gated", "gated:think", "best"):
            assert (await gateway.chat(model=name)).json()["error"]["code"] == "model_unavailable"
        assert (await gateway.chat(model="gated:typo")).status_code == 404
        metrics = await scrape(gateway)
        assert metrics("requests_total", model="gated", status="503") == metrics("requests_total", status="503") == 3
        assert metrics("requests_in_flight", model="gated") == 0


async def test_a_tokenizer_counts_while_its_vllm_is_down(fake, hyperclovax_folder, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("gateway.app.factory._RETRY_SECONDS", 0)
    models = {"gated": {"tokenizer": str(tmp_path / "late")}}
    async with serving(fake.url, f"http://127.0.0.1:{free_port()}", timeouts=QUICK, models=models) as gateway:
        await statuses(gateway)
        await until(lambda: "for lack of a tokenizer" in caplog.text)
        assert await statuses(gateway) == [200, 503]
        shutil.copytree(hyperclovax_folder, tmp_path / "late")
        await until_strictly_ready(gateway)


async def test_a_model_that_breaks_later_takes_no_instance_out_of_service(fake, start_fake, tmp_path):
    late = await start_fake(name="late")
    await late.stop()
    (tmp_path / "tokenizer_config.json").write_text("{}")
    async with serving(fake.url, late.url, timeouts=QUICK, models={"late": {"tokenizer": str(tmp_path)}}) as gateway:
        await until_strictly_ready(gateway)
        (tmp_path / "tokenizer_config.json").write_text("{")
        await late.start()
        await until(lambda: gateway.pipeline.catalog.problems)
        assert await statuses(gateway) == [200, 200]
