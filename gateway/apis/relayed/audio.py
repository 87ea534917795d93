"""Speech to text."""

from time import perf_counter

from gateway.apis.body import parse_body
from gateway.apis.endpoint import DONE, sse
from gateway.apis.exchange import Exchange
from gateway.apis.fields import refuse_operator_fields
from gateway.apis.relayed.base import Relayed
from gateway.apis.relayed.form import Form, read_form
from gateway.apis.relayed.requests import AudioRequest
from gateway.core.errors import InvalidRequest, broken
from gateway.models.served import ServedModel
from gateway.vllm.relayed import note_usage


class Transcriptions(Relayed):
    api = "transcriptions"
    path = "/v1/audio/transcriptions"
    shapes = (AudioRequest,)
    media_type = "multipart/form-data"
    may_answer_in_text = True

    async def answer(self, exchange: Exchange) -> None:
        form = await read_form(exchange.headers.get(b"content-type", b""), await exchange.body())
        self._check(form)
        if form.is_on("stream"):
            exchange.keep_alive()
        served = await self.pipeline.route(form.get("model"), exchange.record)
        form.fields["model"] = [served.upstream_name]
        if form.is_on("stream"):
            await self._stream(exchange, served, form)
        else:
            await self.relay(exchange, served, form.encoded())

    def _check(self, form: Form) -> None:
        limits = self.settings.limits
        if extra_arguments := form.get("vllm_xargs"):
            try:
                parsed = parse_body(extra_arguments.encode(), limits.nesting)
            except InvalidRequest:
                raise InvalidRequest("`vllm_xargs` must be a JSON object.", param="vllm_xargs") from None
            refuse_operator_fields({"vllm_xargs": parsed}, self.settings)
        try:
            beams = float(form.get("n") or 1)
        except ValueError:
            raise InvalidRequest("`n` must be a number.", param="n") from None
        if beams > limits.n:
            raise InvalidRequest(f"`n` is {beams:g}; the limit is {limits.n}.", param="n", code="limit_exceeded")

    async def _stream(self, exchange: Exchange, served: ServedModel, form: Form) -> None:
        record, wants_usage = exchange.record, form.is_on("stream_include_usage")
        # Each part of a long recording has a finish reason, so only the usage shows that the last has come.
        form.fields["stream_include_usage"] = ["true"]
        if not wants_usage:
            form.fields.pop("stream_continuous_usage_stats", None)
        with self.naming_a_missing_route(served):
            stream, _ = await self.pipeline.failover(served, record).stream(self.path, form.encoded())
        record.first_token = perf_counter()
        is_whole = False
        try:
            while chunks := await stream.read():
                record.last_token = perf_counter()
                is_whole = not chunks[-1]["choices"]
                note_usage(chunks[-1], record)
                shown = [chunk | {"model": served.name} for chunk in chunks if wants_usage or chunk["choices"]]
                if shown:
                    await exchange.write(b"".join(map(sse, shown)))
        finally:
            stream.close()
        if not is_whole:
            raise broken("ended the stream before the recording's end")
        await exchange.write(DONE, last=True)


class Translations(Transcriptions):
    api = "translations"
    path = "/v1/audio/translations"
