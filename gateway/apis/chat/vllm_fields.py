"""The fields that vLLM adds to chat, beyond those that every API shares."""

from gateway.apis.chat.request import ChatRequest
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Turn


def take_vllm_fields(request: ChatRequest, turn: Turn) -> None:
    if request.use_beam_search:
        raise InvalidRequest("`use_beam_search` is not served in chat. Use /v1/completions.", param="use_beam_search")
    turn.truncate_prompt_tokens = request.truncate_prompt_tokens
    turn.truncation_side = request.truncation_side or "left"
    if request.add_special_tokens:
        turn.chat_fields["add_special_tokens"] = True
    request.fill_media_options(turn)
    _take_logprob_fields(request, turn)
    shown, last = turn.presentation, turn.messages[-1]
    shown.prompt_text = bool(request.return_prompt_text)
    if request.echo and (last.role == "assistant" or request.add_generation_prompt is False):
        shown.text_before = last.text
    if request.stream_options and request.stream_options.continuous_usage_stats:
        if turn.stream and shown.streams_usage:
            shown.running_usage = True
        else:
            turn.ignore("stream_options.continuous_usage_stats")


def _take_logprob_fields(request: ChatRequest, turn: Turn) -> None:
    if request.prompt_logprobs is not None and turn.stream:
        turn.ignore("prompt_logprobs")  # no chunk has a place for them
    elif request.prompt_logprobs is not None:
        turn.prompt_logprobs = request.prompt_logprobs
    elif request.echo and not turn.stream:
        turn.prompt_logprobs = turn.top_logprobs
    if request.logprob_token_ids and not request.logprobs:
        turn.ignore("logprob_token_ids")
    elif request.logprob_token_ids:
        turn.sampling["logprob_token_ids"] = request.logprob_token_ids
    turn.tokens_as_ids = bool(request.logprobs and request.return_tokens_as_token_ids)
