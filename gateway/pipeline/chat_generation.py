"""One choice on the chat route, where vLLM renders the prompt."""

from weakref import WeakKeyDictionary, WeakSet

from gateway.core.changes import Change
from gateway.core.errors import UpstreamError
from gateway.core.events import Logprob
from gateway.core.markers import Markers
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.parsing.machine import Start, start_after
from gateway.parsing.syntax import Syntax
from gateway.pipeline.choice import Choice
from gateway.pipeline.model import Model
from gateway.pipeline.output import Output
from gateway.pipeline.plan import Plan
from gateway.upstream.pool import Pool
from gateway.upstream.stream import EventStream

_TAIL_TOKENS = 64
_text_syntaxes: WeakKeyDictionary[Model, Syntax] = WeakKeyDictionary()
_served_without_tool_parser: WeakSet[Model] = WeakSet()


def _text_syntax(model: Model) -> Syntax:
    """For output that comes as text, where markers can only be known by their letters."""
    if model not in _text_syntaxes:
        _text_syntaxes[model] = Syntax(model.profile, Markers({}))
    return _text_syntaxes[model]


class ChatGeneration(Choice):
    """Parses token ids where it can. Else it takes over what vLLM's parsers split off, and parses the rest as text."""

    def __init__(self, plan: Plan, index: int, pool: Pool, record: Record) -> None:
        super().__init__(plan, index, pool, record, Output(plan, index, plan.start))
        self._start = plan.start
        self._by_ids: bool | None = None  # known at the first token
        self._call_index: int | None = None
        self._had_text = False

    async def _open(self) -> EventStream:
        body = self._own_body()
        offers_tools = body.get("tool_choice") == "auto"
        try:
            if not (offers_tools and self._model in _served_without_tool_parser):
                return await self._request(body)
        except UpstreamError as error:
            if not (offers_tools and error.status == 400 and "--enable-auto-tool-choice" in error.message):
                raise
            _served_without_tool_parser.add(self._model)
        if self._model.profile.calls:
            body["tool_choice"] = "none"  # the tools are still rendered, and the gateway parses the calls
        else:
            body = {key: value for key, value in body.items() if key not in ("tools", "tool_choice")}
            self._record.changes.add(Change.TOOLS_LEFT_OUT)
        return await self._request(body)

    def _take_usage(self, usage: Json) -> None:
        self._note_cached_tokens(usage)
        self._record.usage.prompt_tokens = usage.get("prompt_tokens") or self._record.usage.prompt_tokens
        if written := usage.get("completion_tokens"):
            self._output.usage_correction = written - len(self._output.ids)

    def _take_chunk(self, chunk: Json) -> None:
        choice = chunk["choices"][0]
        delta, ids = choice.get("delta") or {}, choice.get("token_ids") or []
        if self._by_ids is None:
            self._take_prompt(chunk)
            if not (ids or choice.get("finish_reason") or any(value for key, value in delta.items() if key != "role")):
                return
            self._begin(has_ids=bool(ids))
        output = self._output
        output.logprobs += map(_logprob, (choice.get("logprobs") or {}).get("content") or ())
        if self._by_ids:
            self._take_ids(ids, choice)
        else:
            self._take_delta(delta)
            output.count(ids)
        if output.writer.stopped or output.looping:
            self._record.loops += [output.writer.open_kind or "content"] if output.looping else []
            self._finish("length", "repetition") if output.looping else self._finish("stop", None)
            if not choice.get("finish_reason"):
                self.close()
        elif choice.get("finish_reason"):
            self._finish_as_told(choice)

    def _take_prompt(self, chunk: Json) -> None:
        """vLLM's own prompt says best where the model starts."""
        model, ids, text = self._model, chunk.get("prompt_token_ids"), chunk.get("prompt_text")
        if ids:
            self._plan.prompt.token_ids[:] = ids
            self._record.usage.prompt_tokens = len(ids)
            if not text and model.vocabulary and not self._plan.turn.continue_final_message:
                text = model.vocabulary.tokenizer.decode(ids[-_TAIL_TOKENS:])
        if text:
            self._start = start_after(model.syntax, model.renderer.tail(text))

    def _begin(self, has_ids: bool) -> None:
        model, plan, start = self._model, self._plan, self._start
        # Under a grammar, either vLLM's parser splits the thought off or the model never gets to write one.
        thought_is_vllms = bool(plan.constrained_by) and model.syntax.states[start.state].part == "reasoning"
        calls_are_vllms = "tools" in plan.body and not model.profile.calls
        self._by_ids = has_ids and model.vocabulary is not None and not (thought_is_vllms or calls_are_vllms)
        start = Start("content") if thought_is_vllms else start
        self._output = Output(plan, self._index, start, None if self._by_ids else _text_syntax(model))

    def _take_ids(self, ids: list[int], choice: Json) -> None:
        output = self._output
        stopped = choice.get("finish_reason") in ("stop", "tool_calls")
        ends_with_stop = bool(stopped and ids and self._is_stop_token(ids[-1], choice))
        for token_id in ids[:-1] if ends_with_stop else ids:
            output.add(token_id)
            if output.writer.stopped or output.looping:
                return
        output.ids += ids[-1:] if ends_with_stop else []

    def _take_delta(self, delta: Json) -> None:
        output, writer = self._output, self._output.writer
        if reasoning := delta.get("reasoning") or delta.get("reasoning_content"):
            if not self._had_text and "reasoning" not in writer.written:
                output.skip_thought(_text_syntax(self._model), self._plan.tools)
            writer.reasoning(reasoning)
        if content := delta.get("content"):
            if not self._had_text and writer.open_kind == "reasoning":
                writer.boundary()
            self._had_text = True
            output.feed(content)
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            if function.get("name") and call.get("index", 0) != self._call_index:
                self._call_index = call.get("index", 0)
                writer.start_call(function["name"])
            if writer.open_kind == "call":
                writer.arguments(function.get("arguments") or "")


def _logprob(entry: Json) -> Logprob:
    token = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode()
    return Logprob(token, entry["logprob"], tuple(map(_logprob, entry.get("top_logprobs") or ())))
