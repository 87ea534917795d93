"""Each replica is checked against what the gateway believes: its tokenizer, its rendering and its version."""

import asyncio
import shutil

import huggingface_hub
import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.pipeline import open_pipeline
from gateway.settings import Settings
from gateway.vllm.server import read_version
from tests.production.helpers import COMPLETIONS, SOME_TEXT, answering, error_of, sending, text_of
from tests.support import vocabulary
from tests.support.rendering_vllm import ANSWER, Running, swap_words
from tests.support.serving import HELLO, has_compared_all, serving, until

pytestmark = pytest.mark.slow

CHATML = vocabulary.shipped_template("chatml")
PROMPT = "<|im_start|>user\nHello.<|im_end|>\n<|im_start|>assistant\n"
OTHER = "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}<|assistant|>"
TOOLS = [{"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}}]
LISTS_TOOLS = "{% for tool in tools or [] %}You may use {{ tool.function.name }}.{% endfor %}" + CHATML
SCHEMA = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
QUICK = {"health_check": 0.02}


@pytest.fixture
def start(start_fake, tmp_path):
    async def start(template=CHATML, *, name="model", renders=None, **options):
        folder = vocabulary.write_checkpoint(tmp_path / name, template)
        fake = await start_fake(folder)
        return fake, Running(fake, folder, template=renders, **options)

    return start


def changes(response):
    return response.headers.get("x-gateway-changes", "")


@pytest.mark.parametrize("is_seen_down", [True, False])
async def test_another_checkpoint_at_the_same_path_is_loaded_anew(start, tmp_path, is_seen_down):
    fake, _ = await start()
    async with serving(fake.url, timeouts=QUICK) as gateway:
        before = gateway.pipeline.catalog.models["m"].model
        if is_seen_down:
            await fake.stop()
            waiting = asyncio.create_task(gateway.chat())
            await until(lambda: not gateway.pipeline.catalog.ready)
        running = Running(fake, swap_words(tmp_path / "model"))
        if is_seen_down:
            await fake.start()
            response = await waiting  # it may have been planned for the old one
            assert response.status_code == 503 or text_of(response) == ANSWER
        else:
            await until(lambda: gateway.pipeline.catalog.models["m"].model is not before)
        assert text_of(await gateway.chat()) == ANSWER
    assert set(running.prompts) == {PROMPT}


async def test_a_restart_with_the_same_files_loads_nothing_and_with_another_template_does(start, tmp_path):
    fake, running = await start()
    async with serving(fake.url, timeouts=QUICK) as gateway:
        catalog = gateway.pipeline.catalog
        before = catalog.models["m"].model
        for template in (CHATML, OTHER):
            await fake.stop()
            await until(lambda: not catalog.ready)
            (tmp_path / "model" / "chat_template.jinja").write_text(template)
            running.template = template
            await fake.start()
            await until(lambda: catalog.ready)
            await gateway.chat()
            assert (catalog.models["m"].model is before) == (template == CHATML)
    assert running.prompts == [PROMPT, "<|user|>Hello.<|assistant|>"]


async def test_two_checkpoints_under_one_name_each_get_their_own_ids(start, tmp_path, caplog):
    (first, on_first), (second, _) = await start(), await start(name="other")
    on_second = Running(second, swap_words(tmp_path / "other"))
    async with serving(first.url, second.url) as gateway:
        await until(lambda: all(each.health.is_up for each in gateway.pipeline.pool.replicas))
        await until(lambda: has_compared_all(gateway.pipeline))
        for user in range(100):
            assert [text_of(await gateway.chat(user=str(user))) for _ in range(2)] == [ANSWER] * 2
            assert len(on_first.prompts) % 2 == 0  # a conversation keeps to its replica
            if on_first.prompts and on_second.prompts:
                break
    assert set(on_first.prompts) == set(on_second.prompts) == {PROMPT}
    assert "not the same on all its replicas" in caplog.text


async def test_a_reply_waits_for_its_own_checkpoint_while_another_is_up(start, tmp_path):
    (own, _), (other, _) = await start(), await start(name="other")
    on_other = Running(other, swap_words(tmp_path / "other"))
    async with serving(own.url, other.url, timeouts=QUICK | {"model_wait": 30}) as gateway:
        first, second = gateway.pipeline.pool.replicas
        await until(lambda: first.health.compared_models and second.health.compared_models)
        answer, own.handlers[COMPLETIONS] = own.handlers[COMPLETIONS], sending(SOME_TEXT, then="stall")
        second.leaving = True  # so that the request begins on the first
        asking = asyncio.create_task(gateway.chat(stream=True))
        await until(lambda: first._requests._streams)
        own.handlers[COMPLETIONS] = answer
        await own.stop()
        await until(lambda: not first.health.is_up)
        await own.start()
        assert text_of(await asking).endswith(ANSWER)
    assert on_other.prompts == []


async def test_a_replica_whose_tokenizer_is_not_at_hand_gets_no_ids(start, start_fake, tmp_path):
    good, _ = await start()
    await start(name="hidden")
    bad = await start_fake(tmp_path / "model")
    on_bad = Running(bad, swap_words(tmp_path / "hidden"))
    async with serving(good.url, bad.url, timeouts=QUICK) as gateway:
        assert "chat_route" not in changes(await gateway.chat())
        await good.stop()
        await until(lambda: not gateway.pipeline.pool.replicas[0].health.is_up)
        assert text_of(await gateway.chat()) == ANSWER
    assert (on_bad.prompts, len(on_bad.chats)) == ([], 1)
    assert "stop_token_ids" not in on_bad.chats[0]


async def test_a_replica_with_the_same_checkpoint_in_a_folder_of_its_own_shares_the_model(start, start_fake, tmp_path):
    here, _ = await start()
    elsewhere = await start_fake(tmp_path / "only-on-that-machine")
    running = Running(elsewhere, tmp_path / "model")
    async with serving(elsewhere.url, here.url, timeouts=QUICK) as gateway:
        replicas, catalog = gateway.pipeline.pool.replicas, gateway.pipeline.catalog
        await until(lambda: all(each.health.runs(catalog.models["m"].server.checkpoint) for each in replicas))
        await here.stop()
        await gateway.chat()
    assert running.prompts == [PROMPT]


@pytest.mark.parametrize("hub_is_up", [True, False])
async def test_a_cached_hub_model_follows_the_revision_that_vllm_runs(start_fake, tmp_path, monkeypatch, hub_is_up):
    repository = tmp_path / "models--acme--chat"
    stale = vocabulary.write_checkpoint(repository / "snapshots" / "stale", CHATML)
    (stale / "generation_config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("stale")
    wanted = vocabulary.write_checkpoint(tmp_path / "hub" if hub_is_up else repository / "snapshots" / "pinned", OTHER)

    def model_info(*_, **__):
        if not hub_is_up:
            raise OSError("no network")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(wanted))
    fake = await start_fake("acme/chat")
    running = Running(fake, wanted)
    async with serving(fake.url) as gateway:
        await gateway.chat()
    assert running.prompts == ["<|user|>Hello.<|assistant|>"]


@pytest.mark.parametrize("template", [None, CHATML])
async def test_vllms_own_rendering_is_used_where_it_differs(start, template, caplog):
    fake, running = await start(template, renders=OTHER)
    async with serving(fake.url) as gateway:
        assert text_of(await gateway.chat()) == ANSWER
    assert (running.prompts, len(running.chats)) == ([], 1)
    assert "takes the chat route" in caplog.text


async def test_a_model_with_no_template_gets_vllms_reasoning_parser_and_its_effort(start):
    fake, running = await start(None, renders=OTHER)
    running.deltas = [{"reasoning": "Hm."}, {"content": ANSWER}]
    async with serving(fake.url) as gateway:
        message = (await gateway.chat(reasoning_effort="max")).json()["choices"][0]["message"]
    assert (message["reasoning"], message["content"]) == ("Hm.", ANSWER)
    assert running.chats[0]["chat_template_kwargs"]["reasoning_effort"] == "max"


async def test_a_model_that_nobody_has_a_template_for_gets_chatml(start):
    fake, running = await start(None)
    async with serving(fake.url) as gateway:
        await gateway.chat()
    assert running.prompts == [PROMPT]


@pytest.mark.parametrize("key", ["chat_template", "tokenizer"])
async def test_what_the_operator_named_wins_with_a_warning(start, tmp_path, key, caplog):
    fake, running = await start(renders=OTHER)
    async with serving(fake.url, **{key: "chatml" if key == "chat_template" else str(tmp_path / "model")}) as gateway:
        await gateway.chat()
    assert running.prompts == [PROMPT]
    [warning] = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "vLLM renders a chat otherwise" in warning
    assert "<|user|>Which city?" in warning


async def test_vllms_default_for_thinking_is_followed(start):
    template = CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}"
    fake, running = await start(template)
    running.default_arguments = {"enable_thinking": False}
    async with serving(fake.url) as gateway:
        await gateway.chat()
        await gateway.chat(reasoning_effort="high")
    assert running.prompts == [f"{PROMPT}<think></think>", PROMPT]


async def test_another_clock_is_no_other_template(start):
    fake, _ = await start("Now: {{ strftime_now('%d %b %Y %H:%M') }}." + CHATML, renders="Now: 1 Jan 1970." + CHATML)
    async with serving(fake.url) as gateway:
        assert "chat_route" not in changes(await gateway.chat())


@pytest.mark.parametrize("detokenizes", [True, False])
async def test_a_vllm_that_spells_markers_out_has_the_same_tokenizer(start, detokenizes):
    fake, running = await start()
    running.spells_markers = True
    if not detokenizes:
        del fake.handlers["/detokenize"]
    async with serving(fake.url) as gateway:
        await gateway.chat()
    assert running.prompts == [PROMPT]


async def test_a_vllm_that_takes_no_template_arguments_gets_none(start, tmp_path):
    fake, running = await start()
    running.spells_markers = True
    shutil.rmtree(tmp_path / "model")
    async with serving(fake.url) as gateway:
        for effort in (None, "low", "none"):
            assert text_of(await gateway.chat(reasoning_effort=effort)) == ANSWER
    assert [chat.get("reasoning_effort") for chat in running.chats] == [None, "high", "none"]


async def test_the_context_length_is_taken_from_tokenize_if_no_list_has_it(start):
    fake, _ = await start()
    fake.cards[0]["max_model_len"] = None
    async with serving(fake.url) as gateway:
        await gateway.chat()
    body = fake.received[-1].body
    assert len(body["prompt"]) + body["max_tokens"] == 777


async def test_chatml_is_not_guessed_for_a_vocabulary_without_its_markers(start_fake, tmp_path):
    folder = vocabulary.write_checkpoint(tmp_path / "model", None)
    file = folder / "tokenizer.json"
    definition = file.read_text().replace("<|im_", "<|other_")
    file.unlink()
    file.write_text(definition)
    fake = await start_fake(folder)
    async with serving(fake.url) as gateway:
        error = error_of(await gateway.chat())
    assert error["code"] == "no_chat_template"
    assert "--chat-template" in error["message"]


async def test_on_the_chat_route_a_missing_template_is_named_too(fake):
    message = "Default chat template is no longer allowed, so you must provide a chat template."
    fake.handlers["/v1/chat/completions"] = answering(400, {"error": {"message": message}})
    async with serving(fake.url, models={"m": {"route": "chat"}}) as gateway:
        error = error_of(await gateway.chat())
    assert error["code"] == "no_chat_template"
    assert "--chat-template" in error["message"]


async def test_another_gateways_alias_is_served_with_no_warning(fake, caplog, monkeypatch):
    def not_on_the_hub(*_, **__):
        raise OSError("there is no such repository")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", not_on_the_hub)
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", not_on_the_hub)
    access = {"api_keys": ["ann: sk-0123456789abcdefghij"], "keys": {"ann": {"models": ["quick"]}}}
    async with serving(fake.url, aliases={"quick": {"model": "m"}}, **access) as shared:
        upstream = {"url": shared.url, "api_key": "sk-0123456789abcdefghij"}
        with caplog.at_level("INFO", "gateway"):
            async with open_pipeline(Settings(upstreams=[upstream])) as pipeline:
                await pipeline.pool.wait_for(lambda: "quick" in pipeline.catalog.models, 20)
    assert "quick is served by another gateway" in caplog.text and "from the hub" not in caplog.text


async def test_a_template_that_is_not_jinja_keeps_its_model_from_being_ready(start_fake, tmp_path):
    fake = await start_fake(vocabulary.write_checkpoint(tmp_path / "model", "{% if %}"))
    async with open_pipeline(Settings(upstreams=[{"url": fake.url}])) as pipeline:
        await pipeline.pool.wait_for(lambda: pipeline.catalog.problems, 20)
        assert "not valid Jinja, line 1" in pipeline.catalog.problems["m"]
        assert not pipeline.catalog.ready


async def test_an_adapter_is_rendered_with_the_template_in_its_folder(start, tmp_path):
    fake, running = await start()
    for name, template in [("own", OTHER), ("copy", CHATML)]:
        (folder := tmp_path / name).mkdir()
        (folder / "chat_template.jinja").write_text(template)
        fake.cards.append({"id": name, "root": str(folder), "parent": "m"})
    async with serving(fake.url) as gateway:
        for name in ("m", "copy", "own"):
            await gateway.chat(model=name)
        models = gateway.pipeline.catalog.models
        assert models["copy"].model is models["m"].model
    assert running.prompts == [PROMPT, PROMPT, "<|user|>Hello.<|assistant|>"]
    explained = await asyncio.to_thread(CliRunner().invoke, main, ["profiles", "--upstream", fake.url])
    assert [text.split()[0] for text in explained.stdout.split("\n\n") if "the adapter's" in text] == ["own"]


@pytest.mark.parametrize(("route", "fields"), [("chat", {}), (None, {"add_special_tokens": True})])
async def test_on_the_chat_route_an_adapters_template_goes_with_the_request(start, tmp_path, route, fields):
    fake, running = await start()
    (tmp_path / "chat_template.jinja").write_text(OTHER)
    fake.cards.append({"id": "own", "root": str(tmp_path), "parent": "m"})
    async with serving(fake.url, models={"m": {"route": route}}) as gateway:
        for name in ("m", "own"):
            await gateway.chat(model=name, **fields)
    assert [chat.get("chat_template") for chat in running.chats] == [None, OTHER]


async def test_an_adapters_template_that_writes_its_parents_prompts_needs_no_trust_of_vllm(start, tmp_path):
    fake, running = await start()
    (tmp_path / "chat_template.jinja").write_text("{# saved by the trainer #}" + CHATML)
    fake.cards.append({"id": "own", "root": str(tmp_path), "parent": "m"})
    async with serving(fake.url) as gateway:
        await gateway.chat(model="own", add_special_tokens=True)
    assert [chat.get("chat_template") for chat in running.chats] == [None]


async def test_tools_are_described_to_an_adapter_whose_template_has_none_though_its_parents_has(start, tmp_path):
    fake, running = await start(LISTS_TOOLS)
    running.has_tool_parser = True
    (tmp_path / "chat_template.jinja").write_text(OTHER)
    fake.cards.append({"id": "own", "root": str(tmp_path), "parent": "m"})
    async with serving(fake.url) as gateway:
        assert "tools_described" in changes(await gateway.chat(model="own", tools=TOOLS))
    assert "clock" in running.prompts[0]


async def test_an_adapters_own_template_and_profile_are_obeyed(start, tmp_path):
    fake, running = await start()
    for name, parent in [("own", "m"), ("plain", "acme/named-by-the-operator")]:
        fake.cards.append({"id": name, "root": f"/adapters/{name}", "parent": parent})
    (template := tmp_path / "own.jinja").write_text(OTHER)
    async with serving(fake.url, models={"own": {"chat_template": str(template), "profile": "hermes"}}) as gateway:
        for name in ("m", "plain", "own"):
            await gateway.chat(model=name)
        assert gateway.pipeline.catalog.models["own"].model.profile.name == "hermes"
    assert running.prompts == [PROMPT, PROMPT, "<|user|>Hello.<|assistant|>"]


@pytest.mark.parametrize("checkpoints_template", [LISTS_TOOLS, CHATML], ids=["with tools", "without"])
async def test_vllms_tool_parser_serves_a_model_with_no_call_syntax(start, checkpoints_template):
    fake, running = await start(checkpoints_template, renders=LISTS_TOOLS)
    running.has_tool_parser = True
    running.deltas = [{"tool_calls": [{"index": 0, "id": "x", "function": {"name": "clock", "arguments": "{}"}}]}]
    async with serving(fake.url) as gateway:
        response = await gateway.chat(tools=TOOLS)
        await gateway.chat()
    [call] = response.json()["choices"][0]["message"]["tool_calls"]
    assert (call["function"]["name"], changes(response)) == ("clock", "chat_route")
    assert (running.chats[0]["messages"], running.chats[0]["tools"]) == (HELLO, TOOLS)
    assert running.prompts == [PROMPT]  # with no tools it keeps the token route


@pytest.mark.parametrize(("template", "has_parser"), [(LISTS_TOOLS, False), (CHATML, True)])
async def test_tools_are_described_when_vllm_cannot_serve_them(start, template, has_parser, caplog):
    fake, running = await start(template)
    running.has_tool_parser = has_parser
    async with serving(fake.url) as gateway:
        assert ("--enable-auto-tool-choice" in caplog.text) == (template == LISTS_TOOLS)
        assert changes(await gateway.chat(tools=TOOLS)) == "tools_described"
        [entry] = (await gateway.http.get("/v1/models")).json()["data"]
    [prompt] = running.prompts
    assert "### clock" in prompt
    assert "You may use" not in prompt
    assert entry["info"]["meta"]["capabilities"]["builtin_tools"] is False


@pytest.mark.parametrize("choice", ["auto", "required"])
async def test_tools_are_described_once_vllm_turns_out_to_have_no_parser(start, choice):
    fake, running = await start(LISTS_TOOLS)
    running.has_tool_parser = True
    async with serving(fake.url) as gateway:
        running.has_tool_parser = False
        assert changes(await gateway.chat(tools=TOOLS, tool_choice=choice)) == "tools_described"


async def test_a_vllm_that_is_too_old_is_named_with_both_versions(start, caplog):
    fake, running = await start(version="0.23.1")
    async with serving(fake.url) as gateway:
        error = error_of(await gateway.chat())
        assert (await gateway.http.post("/tokenize", json={"prompt": "Hi."})).status_code == 200
    assert error["code"] == "upstream_too_old"
    assert all(version in text for version in ("0.23.1", "0.24.0") for text in (error["message"], caplog.text))
    assert running.prompts == []


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("0.24.0+cpu", "0.24.0"),
        ("0.11.1rc2.dev45+g1a2b3c", "0.11.1"),
        ("0.10.1.1", "0.10.1"),
        ("v1.0", "1.0.0"),
        ("0.1.dev9876+g1a2b3c", "None"),
        ("dev", "None"),
        (7, "None"),
    ],
)
def test_versions_are_read(text, wanted):
    assert str(read_version(text)) == wanted
