"""The request fields that every client API shares: vLLM's own, and the gateway's."""

from collections.abc import Collection
from typing import Annotated, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from gateway.core.errors import InvalidRequest
from gateway.core.turn import MOST_REDRAWS, Json, Strictness
from gateway.settings import Settings

Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[int, Field(ge=1, lt=2**31)]
# Of a call in the history, which the client replays every turn, whatever it once made of a reply.
PastName = Annotated[str, BeforeValidator(lambda name: "" if name is None else name), Field(default="")]
Name = Annotated[str, Field(min_length=1)]
Stop = Annotated[str, Field(max_length=1024)]
T = TypeVar("T")
# Stops at the first bad item. Else a body with a million of them would build a million errors.
Many = Annotated[list[T], Field(fail_fast=True)]

# With these a client could run code, reach other machines or jump the queue.
OPERATOR_FIELDS = ("chat_template", "kv_transfer_params", "ec_transfer_params", "prompt_embeds", "priority")
# vLLM merges these mappings with its own arguments.
_SMUGGLED = {"vllm_xargs": OPERATOR_FIELDS, "chat_template_kwargs": ("chat_template",)}


class RequestPart(BaseModel):
    """A part of a request. Keys that it does not know are passed over."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class SamplingFields(RequestPart):
    """These go to vLLM as they are, which also checks their finer limits."""

    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: Int64 | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    length_penalty: float | None = None
    min_tokens: Count | None = None
    logit_bias: dict[str, float] | None = None
    stop_token_ids: Many[Count] | None = None
    ignore_eos: bool | None = None
    allowed_token_ids: Many[Count] | None = None
    bad_words: Many[str] | None = None
    structured_outputs: Json | None = None
    repetition_detection: Json | None = None
    stream_interval: Positive | None = None
    cache_salt: str | None = None
    vllm_xargs: Json | None = None
    user: str | None = None
    session_id: str | None = None
    watermarking: bool | None = None


class TurnFields(SamplingFields):
    model_config = ConfigDict(extra="allow")
    # Fields of the API that ask for nothing which the gateway could do.
    without_effect: ClassVar[Collection[str]] = ()

    model: str | None = None
    stream: bool | None = None
    chat_template_kwargs: Json | None = None
    thinking_token_budget: Annotated[int, Field(ge=-1, lt=2**31)] | None = None  # -1 is no limit, as in vLLM
    loop_guard: bool | None = None
    redraws: Annotated[int, Field(ge=0, le=MOST_REDRAWS)] | None = None
    strict_tools: Strictness | None = None
    show_schema: bool | None = None
    include_stop_str_in_output: bool | None = None
    skip_special_tokens: bool | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    return_prompt_text: bool | None = None


class MediaFields(RequestPart):
    """Options for vLLM's own handling of images, audio and video."""

    mm_processor_kwargs: Json | None = None
    media_io_kwargs: Json | None = None


def refuse_operator_fields(body: Json, settings: Settings) -> None:
    """Those that are empty or zero, as some clients always send them, are only taken out of the body."""
    forbidden = [name for name in OPERATOR_FIELDS if name not in settings.allow_fields]
    given = [name for name in forbidden if body.pop(name, None)]
    for holder, names in _SMUGGLED.items():
        if isinstance(nested := body.get(holder), dict):
            given += [name for name in names if name in forbidden and nested.get(name)]
    if given:
        name = given[0]
        raise InvalidRequest(f"`{name}` is not allowed here. The operator can list it under allow_fields.", param=name)
