"""/v1/chat/completions: the chat route."""

import orjson

from gateway.core.changes import Change
from gateway.core.errors import UpstreamError, unusable
from gateway.core.events import Logprob
from gateway.core.turn import Json, NamedTool, Turn
from gateway.generation.backends.base import MOST_STOP_STRINGS, Backend
from gateway.generation.chunks import Ask, CallPiece, Chunk, Parsed
from gateway.planning.plan import ChatPlan
from gateway.planning.tools import cannot_force_a_call
from gateway.prompt.conversation import Conversation
from gateway.upstream.failover import Failover, Tries
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventStream

_REMEMBER_SECONDS = 30  # that a replica has no tool parser


def prompt_fields(turn: Turn, conversation: Conversation, template_arguments: Json) -> Json:
    """The fields from which vLLM renders a prompt."""
    fields = {
        "messages": conversation.messages,
        **turn.chat_fields,
        "continue_final_message": bool(turn.continue_final_message),
        "add_generation_prompt": not turn.continue_final_message and turn.add_generation_prompt is not False,
    }
    if template_arguments:  # a vLLM that renders in code may refuse even an empty mapping
        fields["chat_template_kwargs"] = template_arguments
    return fields | {"tools": conversation.tools} if conversation.tools else fields


async def rendered_ids(model: str, fields: Json, failover: Failover) -> list[int]:
    answer = await failover.post("/tokenize", {"model": model} | fields)
    try:
        return list(orjson.loads(answer)["tokens"])
    except (ValueError, KeyError, TypeError):
        raise unusable("sent a token count that cannot be read") from None


class ChatBackend(Backend):
    path = "/v1/chat/completions"
    can_carry_on = False
    _plan: ChatPlan

    def body(self, ask: Ask) -> Json:
        plan, turn, model = self._plan, self._plan.turn, self._plan.served.model
        body = self._shared_fields(ask) | prompt_fields(turn, plan.conversation, plan.template_arguments)
        body |= {"spaces_between_special_tokens": False, "return_prompt_text": True}
        if ask.max_tokens:
            body["max_tokens"] = ask.max_tokens
        own_stops = [] if model.vocabulary or turn.sampling.get("ignore_eos") else model.stop_texts
        if own_stops or ask.pause_at:
            body["stop"] = list(dict.fromkeys([*own_stops, *ask.pause_at]))[:MOST_STOP_STRINGS]
        if ask.pause_at:
            body["include_stop_str_in_output"] = True  # so that the gateway's parser finds the stop too
        if turn.top_logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": turn.top_logprobs}
        if turn.tokens_as_ids:
            body["return_tokens_as_token_ids"] = True
        if turn.truncate_prompt_tokens is not None:
            body |= {"truncate_prompt_tokens": turn.truncate_prompt_tokens, "truncation_side": turn.truncation_side}
        if turn.thinking_budget is not None and (model.thinks or not model.checkpoint.template):
            body["thinking_token_budget"] = turn.thinking_budget
        if "tools" in body:
            body["tool_choice"] = self._tool_choice()
        return body

    async def open(self, ask: Ask, failover: Failover, tries: Tries | None) -> tuple[EventStream, Replica]:
        body, replica = self.body(ask), failover.next_replica()
        if body.get("tool_choice") == "auto" and replica and replica.health.lacks_tool_parser:
            body = self._without_tool_parser(body)
        while True:
            try:
                return await self._stream(body, failover, tries)
            except UpstreamError as error:
                if not (error.status == 400 and (plainer := self._without_refused(body, error.message, failover))):
                    raise
                body = plainer

    def chunk(self, payload: Json) -> Chunk:
        choice = payload["choices"][0]
        chunk = Chunk(self._checked_ids(choice.get("token_ids") or []))
        try:
            chunk.logprobs = [_logprob(entry) for entry in (choice.get("logprobs") or {}).get("content") or ()]
            chunk.parsed = self._parsed(payload, choice.get("delta") or {})
        except (LookupError, TypeError, ValueError, AttributeError):
            raise unusable("sent a chat chunk that cannot be read") from None
        if choice.get("finish_reason"):
            chunk.ending = self._ending(choice, chunk.ids)
        return chunk

    async def prompt_ids(self, failover: Failover) -> list[int]:
        plan = self._plan
        fields = prompt_fields(plan.turn, plan.conversation, plan.template_arguments)
        return await rendered_ids(plan.served.upstream_name, fields, failover)

    def _tool_choice(self) -> str | Json:
        plan, choice = self._plan, self._plan.turn.tool_choice
        if plan.served.model.profile.calls:
            # The gateway's own grammar does the forcing, and vLLM's tool parser would put another in its place.
            return "auto" if choice == "auto" and not plan.grammar else "none"
        if isinstance(choice, NamedTool):
            return {"type": "function", "function": {"name": choice.name}}
        return choice

    def _without_refused(self, body: Json, refusal: str, failover: Failover) -> Json | None:
        """The request as a vLLM takes it that lacks some flag, or renders in code."""
        if body.get("tool_choice") == "auto" and "--enable-auto-tool-choice" in refusal:
            if refuser := failover.assignment.replica:
                refuser.health.note_no_tool_parser()
            return self._without_tool_parser(body)
        if "--tool-call-parser" in refusal:
            raise cannot_force_a_call(self._plan.served.model.profile) from None
        if "thinking_token_budget" in body and "thinking_token_budget" in refusal:
            self._plan.turn.ignore("thinking_token_budget")
            return _without(body, "thinking_token_budget")
        if "chat_template_kwargs" in body and "chat_template is not supported" in refusal:
            return self._without_template_arguments(body)
        return None

    def _without_template_arguments(self, body: Json) -> Json:
        """Such a renderer switches thinking by `reasoning_effort`, of which it knows two."""
        arguments, plainer = body["chat_template_kwargs"], _without(body, "chat_template_kwargs")
        if self._plan.turn.template_kwargs.keys() - {"enable_thinking", "reasoning_effort"}:
            self._plan.turn.ignore("chat_template_kwargs")
        effort = arguments.get("reasoning_effort")
        thinks = arguments.get("enable_thinking", effort and effort != "none")
        return plainer if thinks is None else plainer | {"reasoning_effort": "high" if thinks else "none"}

    def _without_tool_parser(self, body: Json) -> Json:
        if self._plan.served.model.profile.calls:
            return body | {"tool_choice": "none"}  # the tools are still rendered, and the gateway parses the calls
        self._plan.turn.changes.add(Change.TOOLS_LEFT_OUT)
        return _without(body, "tools", "tool_choice")

    def _parsed(self, payload: Json, delta: Json) -> Parsed:
        return Parsed(
            prompt_ids=self._checked_ids(payload.get("prompt_token_ids") or []),
            prompt_text=payload.get("prompt_text") or "",
            reasoning=delta.get("reasoning") or delta.get("reasoning_content") or "",
            content=delta.get("content") or "",
            calls=[_call_piece(call) for call in delta.get("tool_calls") or ()],
        )


def _without(body: Json, *keys: str) -> Json:
    return {key: value for key, value in body.items() if key not in keys}


def _call_piece(call: Json) -> CallPiece:
    function = call.get("function") or {}
    return CallPiece(call.get("index", 0), function.get("name") or "", function.get("arguments") or "")


def _logprob(entry: Json) -> Logprob:
    token = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode()
    label = entry["token"] if entry.get("token", "").startswith("token_id:") else ""
    return Logprob(token, entry["logprob"], tuple(map(_logprob, entry.get("top_logprobs") or ())), label)
