"""Reloading within the test's event loop. test_reload_processes.py has the signals and the workers."""

import asyncio
import contextlib
import gc
import json
import weakref

import httpx
import pytest
import yaml

from gateway.app import config_files
from gateway.app.config_files import ConfigFiles
from gateway.app.server import running_server
from gateway.app.snapshot import Snapshot
from gateway.cli.options import settings_from
from gateway.core.errors import SetupError
from gateway.models import loading
from gateway.settings import load_settings
from tests.production.helpers import CHAT, COMPLETIONS, SOME_TEXT, add_mutual_tls, sending, text_of
from tests.support import vocabulary
from tests.support.serving import HELLO, Gateway, has_compared_all, until
from tests.telemetry.scraping import scrape


@contextlib.asynccontextmanager
async def reloadable(*upstreams, **first):
    def settings(changes):
        return load_settings(None, {"upstreams": list(upstreams), "port": 0} | first | changes)

    async with running_server(settings({})) as server:
        await until(lambda: server.pipeline.catalog.is_settled and has_compared_all(server.pipeline))

        async def reload(**changes):
            await server.generations.prepare(Snapshot.of(settings(changes)))
            server.generations.commit()

        url = f"http://127.0.0.1:{server.port}"
        async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=False) as http:
            gateway = Gateway(url, server.pipeline, http)
            gateway.reload, gateway.server = reload, server
            yield gateway


async def test_new_requests_get_the_new_settings_with_no_new_load(fake):
    async with reloadable(fake.url, api_keys=["old"]) as gateway:
        model, replicas = gateway.pipeline.catalog.models["m"].model, gateway.pipeline.pool.replicas
        await gateway.reload(api_keys=["new"], aliases={"gpt-4o": "m"}, defaults={"top_k": 7}, limits={"n": 1})
        assert (await gateway.chat(headers={"x-api-key": "old"})).status_code == 401
        gateway.http.headers["x-api-key"] = "new"
        assert text_of(await gateway.chat(model="gpt-4o")) == "Hi."
        assert fake.received[-1].body["top_k"] == 7
        assert (await gateway.chat(n=2)).status_code == 400
        after = gateway.server.pipeline
        assert after.catalog.models["m"].model is model
        assert after.pool.replicas == replicas


@pytest.mark.slow
async def test_a_request_in_flight_resumes_on_the_old_upstreams(start_fake, gemma2_folder):
    """The name now stands for another model, which must never get the old one's tokens."""
    first, spare, other = await start_fake(), await start_fake(), await start_fake(gemma2_folder)
    first.handlers["/v1/completions"] = sending(SOME_TEXT, then="stall")
    async with reloadable(first.url, spare.url) as gateway:
        gateway.pipeline.pool.replicas[1].leaving = True  # so that the request begins on the first
        asking = asyncio.create_task(gateway.chat(stream=True))
        await until(lambda: gateway.pipeline.pool.replicas[0]._requests._streams)
        await gateway.reload(upstreams=[other.url])
        await first.stop()
        assert text_of(await asking).startswith("Some")
        assert (len(spare.received), len(other.received)) == (1, 0)
        assert (await gateway.chat()).status_code == 200
        assert len(other.received) == 1

        await until(lambda: len(gateway.server.generations.pipelines) == 1)
        health = [sample for sample in (await scrape(gateway)).samples if sample.name == "gateway_upstream_healthy"]
        assert [sample.labels["upstream"] for sample in health] == [other.url]


@pytest.mark.slow
async def test_the_limit_on_requests_in_flight_counts_those_from_before(fake):
    fake.handlers["/v1/completions"] = sending(SOME_TEXT, then="stall")
    async with (
        reloadable(fake.url) as gateway,
        gateway.http.stream("POST", CHAT, json={"messages": HELLO, "stream": True}),
    ):
        await gateway.reload(limits={"in_flight": 1})
        assert (await gateway.chat()).status_code == 429


@pytest.mark.slow
async def test_a_reload_that_would_lose_a_model_is_refused(fake, tmp_path):
    (template := tmp_path / "broken.jinja").write_text("{% for message in messages %}")
    async with reloadable(fake.url) as gateway:
        with pytest.raises(SetupError, match="m could no longer be served"):
            await gateway.reload(chat_template=str(template))
        assert text_of(await gateway.chat()) == "Hi."


@pytest.mark.slow
async def test_a_changed_template_is_loaded_and_the_old_model_freed(fake, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text("{{ messages[0].content }}")
    async with reloadable(fake.url, chat_template=str(template)) as gateway:
        first = weakref.ref(gateway.pipeline.catalog.models["m"].model.vocabulary.encoder)
        gc.freeze()
        short = (await gateway.chat()).json()["usage"]["prompt_tokens"]
        template.write_text("{{ messages[0].content * 3 }}")
        await gateway.reload()
        assert (await gateway.chat()).json()["usage"]["prompt_tokens"] > short
        await until(lambda: len(gateway.server.generations.pipelines) == 1)
        assert first() is None


@pytest.mark.slow
async def test_a_changed_profile_loads_no_tokenizer_and_only_its_own_models(fake, tmp_path, monkeypatch):
    (profiles := tmp_path / "profiles").mkdir()
    async with reloadable(fake.url, profile_dirs=[profiles]) as gateway:
        model = gateway.pipeline.catalog.models["m"].model
        monkeypatch.setattr(loading, "load_tokenizer", None)
        (profiles / "other.yaml").write_text("version: 1\nextends: generic")
        await gateway.reload()
        assert gateway.server.pipeline.catalog.models["m"].model is model

        name = model.profile.name
        (profiles / f"{name}.yaml").write_text(f"version: 1\nextends: {name}\nstop_tokens: [i.]")
        await gateway.reload()
        assert text_of(await gateway.chat()) == "H"


@pytest.mark.slow
async def test_a_reply_in_flight_goes_on_when_a_reload_finds_newer_files(start_fake, tmp_path):
    folder = vocabulary.write_checkpoint(tmp_path / "model", vocabulary.shipped_template("hyperclovax"))
    fake, cut = await start_fake(folder), asyncio.Event()

    async def break_off_later(request, body):
        fake.handlers[COMPLETIONS] = fake.complete
        response = await sending(SOME_TEXT)(request, body)
        await cut.wait()
        return response

    fake.handlers[COMPLETIONS] = break_off_later
    async with reloadable(fake.url) as gateway:
        model = gateway.pipeline.catalog.models["m"].model
        asking = asyncio.create_task(gateway.chat())
        await until(lambda: fake.running)
        (folder / "generation_config.json").write_text('{"temperature": 0.5}')
        await gateway.reload()
        await until(lambda: gateway.server.pipeline.catalog.models["m"].model is not model)
        cut.set()
        assert (await asking).status_code == 200


@pytest.mark.slow
async def test_a_renewed_client_certificate_is_used_and_a_broken_one_refused(fake, tmp_path, monkeypatch):
    authority, url = await add_mutual_tls(fake, tmp_path, monkeypatch)
    certificate, clients = tmp_path / "client.pem", []
    upstream = {"url": url, "client_certificate": certificate}

    async def note_client(request, body):
        clients.append(request.transport.get_extra_info("peercert")["subjectAltName"][0][1])
        return await fake.complete(request, body)

    fake.handlers[COMPLETIONS] = note_client
    authority.issue_cert("old").private_key_and_cert_chain_pem.write_to_path(certificate)
    files = ConfigFiles(lambda: load_settings(None, {"upstreams": [upstream]}))
    async with reloadable(upstream) as gateway:
        await gateway.chat()
        authority.issue_cert("new").private_key_and_cert_chain_pem.write_to_path(certificate)
        assert files.have_changed()
        await gateway.reload()
        await gateway.chat()
        certificate.write_text("half written")
        with pytest.raises(SetupError, match="cannot load the client_certificate"):
            await gateway.reload()
        await gateway.chat()
    assert clients == ["old", "new", "new"]


@pytest.mark.slow
async def test_the_trace_has_the_replies_from_before_across_and_after_a_reload(fake, tmp_path):
    trace, reloaded = tmp_path / "trace.jsonl", asyncio.Event()

    async def after_the_reload(request, body):
        await reloaded.wait()
        return await fake.complete(request, body)

    async with reloadable(fake.url, trace=trace) as gateway:
        await gateway.chat(headers={"x-request-id": "before"})
        fake.handlers[COMPLETIONS] = after_the_reload
        across = asyncio.create_task(gateway.chat(headers={"x-request-id": "across"}))
        await until(lambda: len(fake.received) == 2)
        await gateway.reload(aliases={"new": "m"})
        reloaded.set()
        await across
        await until(lambda: len(gateway.server.generations.pipelines) == 1)
        await gateway.chat(model="new", headers={"x-request-id": "after"})
    entries = [json.loads(line) for line in trace.read_text().splitlines()]
    assert [entry["request_id"] for entry in entries] == ["before", "across", "after"]
    assert all("Hello" in entry["prompt"] and "Hi." in entry["choices"][0]["output"] for entry in entries)


@pytest.mark.slow
async def test_stored_responses_and_a_keys_use_outlive_a_reload(fake):
    async with reloadable(fake.url, api_keys=["ann: a"], keys={"ann": {"requests_per_minute": 2}}) as gateway:
        responses = gateway.openai("a").responses
        made = await responses.create(model="m", input="Hello.")
        await gateway.reload(api_keys=["bob: b", "ann: a"])
        assert (await responses.retrieve(made.id)).output_text == "Hi."
        assert (await gateway.chat(headers={"x-api-key": "a"})).status_code == 429


@pytest.mark.slow
async def test_a_model_that_is_down_stays_known_through_a_reload(fake):
    async with reloadable(fake.url) as gateway:
        await fake.stop()
        await gateway.reload(timeouts={"model_wait": 30})
        asking = asyncio.create_task(gateway.chat(model="m"))
        await fake.start()
        assert text_of(await asking) == "Hi."


@pytest.mark.slow
async def test_a_name_under_models_that_nothing_serves_is_warned_about_once(fake, hyperclovax_folder, caplog):
    models = {"m": {}, str(hyperclovax_folder): {}, "M": {}}
    async with reloadable(fake.url, models=models) as gateway:
        await gateway.pipeline.pool.check(gateway.pipeline.pool.replicas[0])
    [warning] = [message for message in caplog.messages if "no effect" in message]
    assert warning == "models.M has no effect, as no upstream serves it. They serve: m"


class TestTheFiles:
    @pytest.fixture
    def files(self, tmp_path, monkeypatch):
        monkeypatch.setattr(config_files, "_SETTLING_SECONDS", 0)
        (tmp_path / "profiles").mkdir()
        (tmp_path / "keys").write_text("ann: first")
        (tmp_path / "vllm-key").write_text("one")
        self.config = tmp_path / "config.yaml"
        self.write()
        return ConfigFiles(lambda: settings_from(self.config))

    def write(self, **changes):
        upstream = {"url": "http://127.0.0.1:1", "api_key_file": "vllm-key"}
        values = {"upstreams": [upstream], "api_key_file": "keys", "profile_dirs": ["profiles"]}
        self.config.write_text(yaml.safe_dump(values | changes))

    @pytest.mark.parametrize(
        ("name", "text"),
        [("keys", "ann: second"), ("vllm-key", "two"), ("profiles/own.yaml", "version: 1\nextends: generic")],
    )
    def test_a_change_to_any_of_them_is_seen_once(self, files, tmp_path, name, text):
        assert not files.have_changed()
        (tmp_path / name).write_text(text)
        assert files.have_changed()
        assert files.read_again(files.first.settings)[1] == []
        assert not files.have_changed()

    def test_a_kubernetes_volume_swaps_a_link(self, files, tmp_path):
        (tmp_path / "keys").unlink()
        (tmp_path / "keys").symlink_to("..data/keys")
        for version in ("second", "third"):
            (tmp_path / version).mkdir()
            (tmp_path / version / "keys").write_text(f"ann: {version}")
            (tmp_path / "..next").symlink_to(version)
            (tmp_path / "..next").rename(tmp_path / "..data")
            assert files.have_changed()
            assert files.read_again(files.first.settings)[0].keys == {version: ("ann", True)}

    def test_a_missing_file_is_refused_once_and_seen_when_it_comes(self, files, tmp_path):
        self.write(api_key_file="later")
        with pytest.raises(SetupError, match="later: No such file"):
            files.read_again(files.first.settings)
        assert not files.have_changed()
        (tmp_path / "later").write_text("key")
        assert files.have_changed()

    @pytest.mark.parametrize(
        ("changes", "cause"), [({"api_key_file": None}, "no API key"), ({"upstreams": []}, "upstream")]
    )
    def test_a_file_that_has_lost_its_keys_or_upstreams_is_refused(self, files, changes, cause):
        self.write(**changes)
        with pytest.raises(SetupError, match=cause):
            files.read_again(files.first.settings)

    def test_what_needs_a_restart_is_named_and_keeps_its_value(self, files):
        self.write(port=1234, workers=3, limits={"n": 2})
        snapshot, needing_restart = files.read_again(files.first.settings)
        assert needing_restart == ["port", "workers"]
        assert (snapshot.settings.port, snapshot.settings.workers, snapshot.settings.limits.n) == (9000, 1, 2)
