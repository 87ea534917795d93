"""A real reranker and a real speech model behind one gateway."""

import contextlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx
import openai
import pytest

from tests.support.real_vllm import ON_A_SMALL_CPU, vllm_server
from tests.support.serving import events_of, serving, until
from tests.telemetry.scraping import scrape

RERANKER, WHISPER = "cross-encoder/ms-marco-MiniLM-L6-v2", "openai/whisper-tiny"
# "Hello. One, two, three.", spoken by eSpeak NG.
SPEECH = ("counting.ogg", Path(__file__).with_name("counting.ogg").read_bytes(), "audio/ogg")
QUERY = "What is the capital of France?"
DOCUMENTS = ["Bananas are yellow.", "Paris is the capital of France."]

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def upstreams():
    def start(model):
        flags = [*ON_A_SMALL_CPU, "--enable-tokenizer-info-endpoint", "--max-num-seqs", 4]
        return servers.enter_context(vllm_server(model, *flags, env={"VLLM_CPU_KVCACHE_SPACE": "1"}))

    with contextlib.ExitStack() as servers, ThreadPoolExecutor(2) as starter:
        yield dict(zip((RERANKER, WHISPER), starter.map(start, (RERANKER, WHISPER)), strict=True))


@pytest.fixture
async def gateway(upstreams):
    async with serving(*upstreams.values(), api_keys=["key"], aliases={"whisper-1": {"model": WHISPER}}) as gateway:
        await until(lambda: gateway.pipeline.catalog.has_loaded_all)
        gateway.http.headers["authorization"] = "Bearer key"
        yield gateway


@pytest.fixture
def direct(upstreams):
    with httpx.Client(base_url=upstreams[RERANKER], trust_env=False, timeout=120) as client:
        yield client


async def test_each_model_is_listed_with_its_kind_and_causes_no_warning(gateway, caplog):
    kinds = {model.id: model.kind async for model in gateway.openai("key").models.list()}
    assert kinds == {RERANKER: "rerank", WHISPER: "transcription", "whisper-1": "transcription"}
    client = anthropic.AsyncAnthropic(base_url=gateway.url, api_key="key", _strict_response_validation=True)
    assert [model.id async for model in client.models.list()] == list(kinds)
    logged = [record for record in caplog.get_records("setup") if record.name.startswith("gateway")]
    assert not [record for record in logged if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        *((path, {"query": QUERY, "documents": DOCUMENTS[1:]}) for path in ("/v1/rerank", "/rerank", "/v2/rerank")),
        *((path, {"text_1": QUERY, "text_2": DOCUMENTS[0]}) for path in ("/v1/score", "/score")),
        ("/classify", {"input": QUERY}),
        ("/pooling", {"input": QUERY}),
        ("/tokenize", {"prompt": QUERY, "return_token_strs": True}),
        ("/detokenize", {"tokens": [101, 3000, 102]}),
    ],
)
async def test_the_answer_is_vllms_own(gateway, direct, path, body):
    ours = await gateway.openai("key").post(gateway.url + path, body=body | {"model": RERANKER}, cast_to=object)
    theirs = direct.post(path, json=body).json()
    assert ours | {"id": 0, "created": 0} == theirs | {"id": 0, "created": 0}


async def test_the_reranker_ranks_and_its_tokens_are_counted(gateway):
    body = {"model": RERANKER, "query": QUERY, "documents": DOCUMENTS}
    answer = (await gateway.http.post("/v2/rerank", json=body)).json()
    assert [result["index"] for result in answer["results"]] == [1, 0]
    series = f'gateway_tokens_total{{api="rerank",kind="prompt",model="{RERANKER}"}} {answer["usage"]["prompt_tokens"]}'
    assert series in (await scrape(gateway)).text


async def test_binary_answers_and_the_get_routes_pass(gateway, direct):
    body = {"model": RERANKER, "input": QUERY, "encoding_format": "bytes"}
    ours = await gateway.http.post("/pooling", json=body)
    assert ours.content == direct.post("/pooling", json=body).content
    assert json.loads(ours.headers["metadata"])["data"][0]["shape"] == [1]
    assert (await gateway.http.get("/version")).json() == direct.get("/version").json()
    info = await gateway.http.get("/tokenizer_info", params={"model": RERANKER})
    assert info.json() == direct.get("/tokenizer_info").json()


async def test_speech_is_transcribed_and_translated(gateway):
    audio = gateway.openai("key").audio
    text = (await audio.transcriptions.create(model="whisper-1", file=SPEECH, language="en")).text
    assert "hello" in text.lower()
    stream = await audio.transcriptions.create(model="whisper-1", file=SPEECH, language="en", stream=True)
    assert "".join([chunk.choices[0]["delta"]["content"] async for chunk in stream]) == text
    assert "hello" in (await audio.translations.create(model=WHISPER, file=SPEECH)).text.lower()

    form = {"model": WHISPER, "stream": "true", "stream_include_usage": "true"}
    *_, last = events_of(await gateway.http.post("/v1/audio/translations", data=form, files={"file": SPEECH}))
    assert last["usage"]["completion_tokens"] > 0


async def test_a_wrong_request_names_its_cause(gateway):
    client = gateway.openai("key")
    with pytest.raises(openai.BadRequestError, match="audio"):
        await client.audio.transcriptions.create(model=WHISPER, file=("a.wav", b"no sound"))
    with pytest.raises(openai.NotFoundError, match="has no route /v1/audio/transcriptions"):
        await client.audio.transcriptions.create(model=RERANKER, file=SPEECH)
    with pytest.raises(openai.NotFoundError, match="cannot chat"):
        await client.chat.completions.create(model=RERANKER, messages=[{"role": "user", "content": "Hi."}])
