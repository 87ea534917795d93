"""The fields of a request to vLLM that decide which tokens are drawn, and when the drawing stops."""

from gateway.core.turn import Fields, Json

_NAMES = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "n", "use_beam_search"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "length_penalty", "repetition_detection"),
    *("logit_bias", "allowed_token_ids", "bad_words"),
    *("max_tokens", "min_tokens", "thinking_token_budget", "stop", "stop_token_ids", "ignore_eos"),
)


def sampling_part(body: Json) -> Json:
    """The generate endpoint takes them nested."""
    part: Json = body.get("sampling_params", body)
    return part


def sampling_of(body: Fields) -> Json:
    return {name: body[name] for name in _NAMES if body.get(name) is not None}
