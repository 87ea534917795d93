"""vLLM's flags that act on its chat endpoint, which most requests never reach. Each is honoured or refused."""

from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.launcher.flags import Flags

# By flag: the values that ask for nothing, and what to do instead.
REFUSED = {
    "anthropic-disabled-thinking-effort": (
        ("auto",),
        "Disabled thinking is the effort none: see reasoning_effort_map.",
    ),
    "cohere-is-reasoning-model": ((), "Cohere's API is not served."),
    "enable-per-request-metrics": (("false",), "The request log has each request's timings."),
    "enable-prompt-token-ids": (("false",), "Send token ids to /v1/completions."),
    "enable-return-routed-experts": (("false",), "Chat replies and rollouts have no routed_experts."),
    "fingerprint-mode": (("none",), "Chat replies have no system_fingerprint."),
    "fingerprint-value": ((), "Chat replies have no system_fingerprint."),
    "per-request-spec-decode-metrics": (("none",), "vLLM's /metrics has the acceptance rates."),
    "response-role": (("assistant",), "A reply's role is always assistant."),
    "return-sampling-mask": (("false",), "Chat replies and rollouts have no sampling_mask."),
    "return-tokens-as-token-ids": (("false",), "Set return_tokens_as_token_ids in the request."),
    "tokens-only": (("false",), "The gateway needs vLLM's tokenizer."),
    "tool-server": ((), "The gateway runs no tools."),
}
_STRICT_LEVELS = {"function": "function", "parameter": True}


def flags_without_effect(flags: Flags) -> list[str]:
    """A sentence or two for each."""
    found = [
        f"vLLM's --{name} has no effect on chat behind the gateway. {advice}"
        for name, (harmless, advice) in REFUSED.items()
        if name in flags and (flags.value(name) or str(flags.is_on(name))).lower() not in harmless
    ]
    if len(str(flags.mapping("reasoning-config").get("reasoning_end_str", "")).split()) > 1:
        found.append(
            "The phrase in vLLM's --reasoning-config has no effect behind the gateway. "
            "Put it in a profile's thinking.close."
        )
    grammars = {key.replace("-", "_"): value for key, value in flags.mapping("structured-outputs-config").items()}
    if grammars.get("backend", "auto") not in ("auto", "xgrammar"):
        found.append(
            f"The backend {grammars['backend']} in vLLM's --structured-outputs-config cannot read the gateway's "
            "grammars, so schemas and forced calls would fail. Leave it out."
        )
    if str(grammars.get("disable_any_whitespace")).lower() == "true":
        found.append(
            "disable_any_whitespace in vLLM's --structured-outputs-config has no effect behind the gateway, "
            "which limits whitespace itself. Leave it out."
        )
    return found


def refuse_flags_without_effect(flags: Flags) -> None:
    if found := flags_without_effect(flags):
        raise SetupError(" ".join(found))


def chat_defaults(flags: Flags) -> Json:
    """The keys of `defaults` that do in the gateway what these flags do in vLLM."""
    values = {
        "reasoning_effort_map": flags.mapping("reasoning-effort-map"),
        "exclude_tools_when_tool_choice_none": flags.is_on("exclude-tools-when-tool-choice-none"),
        "join_text_parts": flags.value("chat-template-content-format") == "string",
        "strict_tools": _STRICT_LEVELS.get((flags.value("tool-strict-level") or "").lower()),
        "include_usage": flags.is_on("enable-force-include-usage"),
    }
    return {key: value for key, value in values.items() if value}
