"""/v1/completions: relayed to vLLM, with the profile's defaults."""

from contextlib import suppress
from time import perf_counter

from gateway import exact_json
from gateway.apis.body import check_count, compacted, validated
from gateway.apis.decoding import check_choices
from gateway.apis.endpoint import DONE, Endpoint, sse
from gateway.apis.exchange import Exchange
from gateway.apis.fields import Positive, RequestPart, SamplingFields, refuse_operator_fields
from gateway.core.prompt import packed
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.generation.traced import note_sampling, spelt_markers
from gateway.models.served import ServedModel
from gateway.planning.raw_completions import completion_defaults
from gateway.vllm.relayed import check_finished, is_token_ids, note_completion, read_answer


class _CompletionRequest(RequestPart):
    """Only what the gateway itself reads. vLLM checks the rest."""

    model: str | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    stop: str | list[str] | None = None
    n: Positive | None = None


class CompletionRequest(_CompletionRequest, SamplingFields):
    """For the description only."""

    prompt: str | list[str] | list[int] | list[list[int]]
    max_tokens: int | None = None
    logprobs: int | None = None
    echo: bool | None = None


class Completions(Endpoint):
    api = "completions"
    path = "/v1/completions"
    shapes = (CompletionRequest,)

    async def answer(self, exchange: Exchange) -> None:
        record, limits = exchange.record, self.settings.limits
        body = await exchange.json()
        check_count(body.get("stop"), limits.stops, "stop")
        request = validated(_CompletionRequest, body)
        check_choices(request.n, limits)
        if not is_token_ids(body.get("prompt")):
            check_count(body.get("prompt"), max(1, limits.messages // (request.n or 1)), "prompt")
        refuse_operator_fields(body, self.settings)
        if request.stream:
            exchange.keep_alive()
        served = await self.pipeline.route(request.model, record)
        served.check_generates_text()
        filled, changes = completion_defaults(body, served)
        body |= filled | {"model": served.upstream_name}
        record.changes |= changes
        if record.is_traced or self.pipeline.observer.reads_sampling:
            note_sampling(body, served, record)
        if record.is_traced:
            trace_prompt(body, served, record)
        if is_token_ids(body.get("prompt")):
            with suppress(TypeError, OverflowError):  # vLLM names what is wrong with them
                body["prompt"] = packed(body["prompt"])
        elif isinstance(body.get("prompt"), str):
            body["prompt"] = compacted(body["prompt"])
        if request.stream:
            await self._relay(exchange, served, body, request.stream_options or {})
        else:
            answer = read_answer(await self.pipeline.failover(served, record).post(self.path, body))
            check_finished(answer.get("choices"))
            note_completion(answer, record)
            if record.is_traced:
                trace_output([answer], served, record)
            await exchange.respond(answer | {"model": served.name})

    async def _relay(self, exchange: Exchange, served: ServedModel, body: Json, options: Json) -> None:
        if served.default("include_usage"):
            options = body["stream_options"] = {"include_usage": True, "continuous_usage_stats": True}
        record, wants_usage = exchange.record, options.get("include_usage")
        if not wants_usage:
            body["stream_options"] = {"include_usage": True}  # for the metrics
        # Otherwise a client that leaves just before the end would have used none of its key's tokens.
        counts_along = bool(record.admission) and not (wants_usage and options.get("continuous_usage_stats"))
        if counts_along:
            body["stream_options"] = body["stream_options"] | {"continuous_usage_stats": True}
        stream, _ = await self.pipeline.failover(served, record).stream(self.path, body)
        record.first_token = perf_counter()
        traced: list[Json] = []
        try:
            while chunks := await stream.read():
                record.last_token = perf_counter()
                if record.is_traced:
                    traced += chunks
                for chunk in chunks:
                    chunk["model"] = served.name
                    note_completion(chunk, record)
                    if counts_along and chunk["choices"]:
                        chunk["usage"] = None
                if data := b"".join([sse(chunk) for chunk in chunks if wants_usage or chunk["choices"]]):
                    await exchange.write(data)
        finally:
            stream.close()
            if traced:
                trace_output(traced, served, record)
        await exchange.write(DONE, last=True)


def trace_prompt(body: Json, served: ServedModel, record: Record) -> None:
    prompt = body.get("prompt")
    text = prompt if isinstance(prompt, str) else exact_json.dumps(prompt).decode()
    record.traced |= {"prompt": text, "prompt_markers": spelt_markers(text, served.model)}


def trace_output(answers: list[Json], served: ServedModel, record: Record) -> None:
    """`answers` are the chunks of a stream, or one whole answer."""
    pieces: dict[int, list[Json]] = {}
    for answer in answers:
        for choice in answer["choices"]:
            pieces.setdefault(choice.get("index", 0), []).append(choice)
    outputs = {index: "".join(piece.get("text") or "" for piece in each) for index, each in pieces.items()}
    record.traced["choices"] = [
        {
            "output": outputs[index],
            "markers": spelt_markers(outputs[index], served.model),
            "parts": [],
            "finish_reason": pieces[index][-1].get("finish_reason"),
            "stop_reason": pieces[index][-1].get("stop_reason"),
        }
        for index in sorted(pieces)
    ]
