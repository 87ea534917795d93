"""Rendering a Turn with one model's chat template."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.markers import Markers
from gateway.core.turn import Json, Message, Turn
from gateway.profiles.schema import Profile
from gateway.prompting.conversation import Conversation, KnownMessages, append_text, build_conversation
from gateway.prompting.replayed import open_thought
from gateway.prompting.shield import Shield, is_shielded, unshield
from gateway.prompting.template import ChatTemplate
from gateway.prompting.tool_text import opener_of_all

# The space shows whether the template trims the message.
_END_OF_MESSAGE = f"{secrets.randbelow(10**24):024d} "
_LONG_HISTORY = 16  # messages
_RESERVED_ARGUMENTS = {"messages", "tools", "add_generation_prompt", "chat_template", "continue_final_message"}
# The first words of a message, which neither trimming, JSON quoting nor the removal of a /switch would change.
_SAMPLE = re.compile(r"(?<![\w/])\w[\w ,.]{0,40}(?<! )")


class Renderer:
    def __init__(
        self,
        profile: Profile,
        template: ChatTemplate,
        tool_template: ChatTemplate,
        named_tokens: Mapping[str, str],
        shield: Shield,
        markers: Markers,
    ) -> None:
        self.template = template
        self._tool_template = tool_template
        self._profile = profile
        self._named_tokens = named_tokens
        self._shield = shield
        self._markers = markers
        self._known = KnownMessages(profile.history, shield)

    def reads(self, variable: str) -> bool:
        word = re.compile(rf"\b{re.escape(variable)}\b")
        return any(word.search(template.source) for template in (self.template, self._tool_template))

    def render(self, turn: Turn, trusted_arguments: Json) -> str:
        """The prompt, with request text shielded. `trusted_arguments` come from the profile or the operator."""
        if reserved := _RESERVED_ARGUMENTS & turn.template_kwargs.keys():
            raise InvalidRequest(f"chat_template_kwargs must not set {min(reserved)!r}.", param="chat_template_kwargs")
        if (thought := self._thought_to_continue(turn)) is None:
            text = self._render(turn, trusted_arguments)
        else:
            before = replace(
                turn, messages=turn.messages[:-1], continue_final_message=False, add_generation_prompt=True
            )
            text = self._within_thought(self._render(before, trusted_arguments)) + self._shield.text(thought)
        if not is_shielded(text):
            return text
        if not self._shield.is_needed(text):
            return unshield(text)
        turn.changes.add(Change.MARKERS_ESCAPED)
        return text

    def tail(self, text: str) -> str:
        """The model's own turn at the end of a prompt, with marker characters for control tokens."""
        return unshield(self._markers.mark(self._profile.output.tail_of(text)))

    def turn_ending(self) -> str | None:
        """The control token with which the template ends an assistant message, if it shows one."""
        turn = Turn([Message("user", ("?",)), Message("assistant", (_END_OF_MESSAGE,))], add_generation_prompt=False)
        try:
            after = self.render(turn, {}).partition(_END_OF_MESSAGE.strip())[2]
        except InvalidRequest:
            return None
        match = self._shield.pattern.match(after.lstrip())
        return match[0] if match else None

    def _render(self, turn: Turn, trusted_arguments: Json) -> str:
        # A short history is not worth keeping, and most never come back.
        known = self._known if len(turn.messages) >= _LONG_HISTORY else None
        conversation = build_conversation(turn, self._profile, self._shield, rendered_here=True, known=known)
        if turn.continue_final_message:
            append_text(conversation.messages[-1], _END_OF_MESSAGE)
        variables = {
            **self._named_tokens,
            "documents": None,
            **trusted_arguments,
            **self._shielded_arguments(turn),
            "messages": conversation.messages,
            "tools": conversation.tools,
            "add_generation_prompt": not turn.continue_final_message and turn.add_generation_prompt is not False,
        }
        text = self._template_for(conversation).render(variables, turn.changes)
        if any(conversation.call_texts) and (opener := opener_of_all(self._profile.calls)):
            text = _put_before(text, opener, conversation.call_texts)
        if not _holds_all(text, conversation.messages):
            turn.changes.add(Change.TEXT_LEFT_OUT)
        return _cut_at_end(text) if turn.continue_final_message else text

    def _template_for(self, conversation: Conversation) -> ChatTemplate:
        if self._tool_template is self.template:
            return self.template
        uses_tools = conversation.tools or any(message["role"] == "tool" for message in conversation.messages)
        return self._tool_template if uses_tools else self.template

    def _shielded_arguments(self, turn: Turn) -> Json:
        try:
            return {key: self._shield.value(value) for key, value in turn.template_kwargs.items()}
        except RecursionError:
            raise InvalidRequest("chat_template_kwargs is nested too deeply.", param="chat_template_kwargs") from None

    def _thought_to_continue(self, turn: Turn) -> str | None:
        """A template would close the thought, or cut it off."""
        output = self._profile.output
        if not (turn.continue_final_message and turn.messages[-1].role == "assistant" and turn.messages[:-1]):
            return None
        can_reopen = output.turn_starts and output.thought_openers()
        return open_thought(turn.messages[-1].text, self._profile) if can_reopen else None

    def _within_thought(self, prompt: str) -> str:
        opener = self._profile.output.thought_openers()[0]
        if prompt.rstrip().endswith(opener.rstrip()):
            return prompt
        thinking = self._profile.thinking
        on_own_line = thinking and f"{opener}\n" in thinking.empty
        return prompt[: self._profile.output.turn_start_in(prompt)] + opener + ("\n" if on_own_line else "")


def _put_before(text: str, opener: str, call_texts: Sequence[str]) -> str:
    """Counts from the end, since a list of tools may show the opener too."""
    first, *rests = text.rsplit(opener, len(call_texts))
    return first + "".join(said + opener + rest for said, rest in zip(call_texts, rests, strict=False))


def _holds_all(text: str, messages: list[Json]) -> bool:
    """Whether the template wrote something of every message."""
    at = 0
    for message in messages:
        content = message["content"]
        for said in [content] if isinstance(content, str) else [part.get("text", "") for part in content]:
            if sample := _SAMPLE.search(said, 0, 400):
                found = text.find(sample[0], at)
                if found < 0 and (found := text.find(sample[0])) < 0:
                    return False
                at = found
    return True


def _cut_at_end(text: str) -> str:
    before, found, after = text.rpartition(_END_OF_MESSAGE.strip())
    if not found:
        raise InvalidRequest(
            "The model's chat template leaves the final message out, so it cannot be continued.", param="messages"
        )
    return before if after.startswith(" ") else before.rstrip()
