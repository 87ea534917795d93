"""The gateway as `gateway verify` asks it, in this process."""

import orjson

from gateway import exact_json
from gateway.apis import in_process
from gateway.apis.chat.routes import ChatCompletions
from gateway.core.errors import GatewayError
from gateway.core.record import Observer, Record, new_id
from gateway.core.turn import Json
from gateway.pipeline import Pipeline
from gateway.upstream.stream import EventSplitter
from gateway.vllm.direct import Observed


class Records(Observer):
    """Keeps each request's record until it is taken."""

    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}

    def request_ended(self, record: Record) -> None:
        self.by_id[record.request_id] = record


class Gateway:
    """The chat endpoint that `gateway serve` runs, called without a socket."""

    def __init__(self, pipeline: Pipeline, records: Records) -> None:
        self.pipeline = pipeline
        self._records = records
        self._endpoint = ChatCompletions(pipeline)

    async def chat(self, body: Json, *, stream: bool) -> tuple[Observed, Record]:
        request_id = f"verify-{new_id()}"
        options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        response = await in_process.post(self._endpoint, exact_json.dumps(body | options), request_id)
        is_stream = stream and response.status_code == 200
        payloads = EventSplitter().feed(response.content) if is_stream else [response.content]
        reply, record = Observed(), self._records.by_id.pop(request_id)
        for answer in (orjson.loads(payload) for payload in payloads if payload.strip() != b"[DONE]"):
            if "error" in answer:
                raise GatewayError(record.status, answer["error"]["message"])
            reply.add(answer)
        return reply, record
