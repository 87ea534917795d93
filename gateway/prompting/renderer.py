"""Rendering a Turn with one model's chat template."""

import re
import secrets
from collections.abc import Mapping

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.markers import Markers
from gateway.core.turn import Json, Message, Turn
from gateway.profiles.schema import Profile
from gateway.prompting.conversation import build_conversation
from gateway.prompting.shield import Shield, is_shielded, unshield
from gateway.prompting.template import ChatTemplate

# The space shows whether the template trims the message.
_END_OF_MESSAGE = f"{secrets.randbelow(10**24):024d} "
_RESERVED_ARGUMENTS = {"messages", "tools", "add_generation_prompt", "chat_template", "continue_final_message"}


class Renderer:
    def __init__(
        self,
        profile: Profile,
        template: str,
        tool_template: str | None,
        named_tokens: Mapping[str, str],
        shield: Shield,
        markers: Markers,
    ) -> None:
        self.template = ChatTemplate(template)
        self._tool_template = ChatTemplate(tool_template) if tool_template else self.template
        self._profile = profile
        self._named_tokens = named_tokens
        self._shield = shield
        self._markers = markers

    def reads(self, variable: str) -> bool:
        return re.search(rf"\b{re.escape(variable)}\b", self.template.source) is not None

    def render(self, turn: Turn, trusted_arguments: Json) -> str:
        """The prompt, with request text shielded. `trusted_arguments` come from the profile or the operator."""
        if reserved := _RESERVED_ARGUMENTS & turn.template_kwargs.keys():
            raise InvalidRequest(f"chat_template_kwargs must not set {min(reserved)!r}.", param="chat_template_kwargs")
        conversation = build_conversation(turn, self._profile, self._shield)
        if turn.continue_final_message:
            _mark_end(conversation.messages[-1])
        text = (self._tool_template if conversation.tools else self.template).render(
            {
                **self._named_tokens,
                "documents": None,
                **trusted_arguments,
                **self._shield.value(turn.template_kwargs),
                "messages": conversation.messages,
                "tools": conversation.tools,
                "add_generation_prompt": not turn.continue_final_message and turn.add_generation_prompt is not False,
            }
        )
        if is_shielded(text) and len(self._shield.pattern.findall(unshield(text))) > len(
            self._shield.pattern.findall(text)
        ):
            turn.changes.add(Change.MARKERS_ESCAPED)
        return _cut_at_end(text) if turn.continue_final_message else text

    def tail(self, text: str) -> str:
        """The model's own turn at the end of a prompt, with stand-ins for control tokens."""
        output = self._profile.output
        ends = [at + len(start) for start in output.turn_starts if (at := text.rfind(start)) >= 0]
        if ends:
            return unshield(self._markers.mark(text[max(ends) :]))
        # With no known start, only a marker at the very end of the prompt tells anything.
        ending = text[-200:].rstrip()
        return self._markers.mark(next((m for m in output.states["start"].markers if ending.endswith(m.rstrip())), ""))

    def turn_ending(self) -> str | None:
        """The control token with which the template ends an assistant message, if it shows one."""
        turn = Turn([Message("user", ("?",)), Message("assistant", (_END_OF_MESSAGE,))], add_generation_prompt=False)
        try:
            after = self.render(turn, {}).partition(_END_OF_MESSAGE.strip())[2]
        except InvalidRequest:
            return None
        match = self._shield.pattern.match(after.lstrip())
        return match[0] if match else None


def _mark_end(message: Json) -> None:
    if isinstance(message["content"], str):
        message["content"] += _END_OF_MESSAGE
    else:
        message["content"].append({"type": "text", "text": _END_OF_MESSAGE})


def _cut_at_end(text: str) -> str:
    before, found, after = text.rpartition(_END_OF_MESSAGE.strip())
    if not found:
        raise InvalidRequest(
            "The model's chat template leaves the final message out, so it cannot be continued.", param="messages"
        )
    return before if after.startswith(" ") else before.rstrip()
