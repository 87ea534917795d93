"""/v1/chat/completions: the chat route."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import orjson

from gateway.core.errors import UpstreamError, unusable
from gateway.core.events import Logprob
from gateway.core.json_text import as_text
from gateway.core.prompt import Prompt, packed
from gateway.core.turn import Json, Media, NamedTool, Prompting, ToolChoice
from gateway.vllm.backend import MOST_STOP_STRINGS, Backend
from gateway.vllm.chunks import Ask, CallPiece, Chunk, Parsed
from gateway.vllm.refusals import Cause
from gateway.vllm.server import ServerFacts

RENDERING_PATH = "/v1/chat/completions/render"
TOKENIZE_PATH = "/tokenize"


@dataclass(frozen=True, slots=True)
class ChatPrompt:
    """What vLLM renders a prompt from."""

    messages: list[Json]
    tools: list[Json] | None
    template_arguments: Json
    prompting: Prompting
    template: str | None = None  # in place of vLLM's own

    def fields(self) -> Json:
        """As its chat endpoint and /tokenize take them."""
        fields = {
            "messages": self.messages,
            **self.prompting.chat_fields,
            "continue_final_message": bool(self.prompting.continue_final_message),
            "add_generation_prompt": self.prompting.opens_a_turn,
        }
        if self.template:
            fields["chat_template"] = self.template
        if self.template_arguments:  # a vLLM that renders in code may refuse even an empty mapping
            fields["chat_template_kwargs"] = self.template_arguments
        return fields | {"tools": self.tools} if self.tools else fields


@dataclass(frozen=True, slots=True)
class ChatBackend(Backend):
    path = "/v1/chat/completions"
    renders_prompt = True

    prompt: ChatPrompt
    tool_choice: ToolChoice
    stop_texts: Sequence[str]  # the model's own, where the gateway does not know their ids
    thinking_budget: int | None
    # For a vLLM that reads no template arguments.
    thinks: bool | None = None
    effort: str | None = None

    def body(self, ask: Ask) -> Json:
        prompting, reporting = self.prompt.prompting, self.reporting
        body = self._shared_fields(ask) | self.rendering_body()
        body |= {"spaces_between_special_tokens": False, "return_prompt_text": True}
        if ask.after_thought:
            body |= {"continue_final_message": True, "add_generation_prompt": False, "min_tokens": 1}
            body["messages"] = [*body["messages"], ask.after_thought]
        if ask.max_tokens:
            body["max_tokens"] = ask.max_tokens
        if self.stop_texts or ask.pause_at:
            body["stop"] = list(dict.fromkeys([*self.stop_texts, *ask.pause_at]))[:MOST_STOP_STRINGS]
        if ask.pause_at:
            body["include_stop_str_in_output"] = True  # so that the gateway's parser finds the stop too
        if reporting.top_logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": reporting.top_logprobs}
        if reporting.tokens_as_ids:
            body["return_tokens_as_token_ids"] = True
        if prompting.truncate_to is not None:
            body |= {"truncate_prompt_tokens": prompting.truncate_to, "truncation_side": prompting.truncation_side}
        if self.thinking_budget is not None:
            body["thinking_token_budget"] = self.thinking_budget
        return body

    def rendering_body(self) -> Json:
        """All that bears on the prompt."""
        body = {"model": self.model} | self.prompt.fields()
        if self.thinks is not None:
            body["reasoning_effort"] = "high" if self.thinks else "none"  # such a vLLM knows only these two
        if self.effort:
            body["reasoning_effort"] = self.effort
        if self.prompt.tools:
            body["tool_choice"] = _tool_choice(self.tool_choice)
        return body

    def chunk(self, payload: Json, ask: Ask) -> Chunk:
        choice = payload["choices"][0]
        chunk = Chunk(self._checked_ids(choice.get("token_ids") or []))
        try:
            chunk.logprobs = [_logprob(entry) for entry in (choice.get("logprobs") or {}).get("content") or ()]
            chunk.parsed = _parsed(choice.get("delta") or {})
        except (LookupError, TypeError, ValueError, AttributeError):
            raise unusable("sent a chat chunk that cannot be read") from None
        text, ids = payload.get("prompt_text"), payload.get("prompt_token_ids")
        if text or ids:
            chunk.prompt = Prompt(text or "", self._checked_ids(ids or []))
        if choice.get("finish_reason") or (chunk.ids and chunk.ids[-1] in self.stop_ids):
            chunk.ending = self._ending(choice, chunk.ids)
        return chunk

    def lesson_in(self, refusal: UpstreamError, facts: ServerFacts) -> ServerFacts:
        """Only of what this request uses, since a refusal may also quote the client's words."""
        used = {
            Cause.NO_AUTO_TOOL_CHOICE: bool(self.prompt.tools) and self.tool_choice == "auto",
            Cause.THINKING_BUDGET: self.thinking_budget is not None,
            Cause.TEMPLATE_ARGUMENTS: bool(self.prompt.template_arguments),
        }
        refused = {cause for cause, is_used in used.items() if is_used and cause.explains(refusal)}
        if self.prompt.tools and self.tool_choice != "none" and Cause.NO_TOOL_PARSER.explains(refusal):
            refused.add(Cause.NO_AUTO_TOOL_CHOICE)  # a forced call is refused in other words
        return Backend.lesson_in(self, refusal, replace(facts, refuses=facts.refuses | refused))


def asking_for_model(model: str) -> Json:
    """The least that /tokenize takes. It makes vLLM look for the model, and load an adapter on first use."""
    return {"model": model, "prompt": ""}


def showing_alone(model: str, item: Media) -> Json:
    """For /tokenize, which opens media as a chat request would, and generates nothing."""
    return {"model": model, "messages": [{"role": "user", "content": [item.part]}]}


def read_prompt_ids(data: bytes, key: str = "tokens") -> list[int]:
    """The answer of /tokenize. The render route has them under `token_ids`."""
    with suppress(ValueError, KeyError, TypeError, OverflowError):
        if ids := list(packed(orjson.loads(data)[key])):
            return ids
    raise unusable("sent a prompt's token ids that cannot be read")


def with_arguments_as_text(message: Json) -> Json:
    def as_sent(call: Json) -> Json:
        return call | {"function": call["function"] | {"arguments": as_text(call["function"]["arguments"])}}

    return message | {"tool_calls": [*map(as_sent, message["tool_calls"])]} if "tool_calls" in message else message


def _tool_choice(choice: ToolChoice) -> str | Json:
    return {"type": "function", "function": {"name": choice.name}} if isinstance(choice, NamedTool) else choice


def _parsed(delta: Json) -> Parsed:
    return Parsed(
        reasoning=delta.get("reasoning") or delta.get("reasoning_content") or "",
        content=delta.get("content") or "",
        calls=[_call_piece(call) for call in delta.get("tool_calls") or ()],
    )


def _call_piece(call: Json) -> CallPiece:
    function = call.get("function") or {}
    return CallPiece(call.get("index", 0), function.get("name") or "", function.get("arguments") or "")


def _logprob(entry: Json) -> Logprob:
    token = bytes(entry["bytes"]) if entry.get("bytes") else entry["token"].encode()
    label = entry["token"] if entry.get("token", "").startswith("token_id:") else ""
    return Logprob(token, entry["logprob"], tuple(map(_logprob, entry.get("top_logprobs") or ())), label)
