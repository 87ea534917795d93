"""Rendering a Turn with one model's chat template."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.core.errors import InvalidRequest
from gateway.core.markers import Markers
from gateway.core.names import Change
from gateway.core.turn import Format, Json, Media, Turn
from gateway.profiles.schema import Profile
from gateway.prompt.conversation import Conversation, Known, build_conversation, with_text
from gateway.prompt.replayed import open_thought
from gateway.prompt.schema_text import schema_text, shows_schema
from gateway.prompt.shield import Shield, is_shielded, unshield
from gateway.template.chat_template import TemplateRefusal
from gateway.template.facts import SCHEMA_ARGUMENT, TemplateFacts
from gateway.template.trials import FittedTemplate

# The space shows whether the template trims the message.
_END_OF_MESSAGE = f"{secrets.randbelow(10**24):024d} "
_IN_LAST_TOOL = f"{secrets.randbelow(10**24):024d}"
_LONG_HISTORY = 16  # messages
_RESERVED_ARGUMENTS = {"messages", "tools", "add_generation_prompt", "chat_template", "continue_final_message"}
# The first words of a message, which neither trimming, JSON quoting nor the removal of a /switch would change.
_SAMPLE = re.compile(r"(?<![\w/])\w[\w ,.]{0,40}(?<! )")


class Rendered(NamedTuple):
    text: str  # with request text shielded
    media: Sequence[Media]  # in the order of the prompt
    changes: set[Change]


class Renderer:
    def __init__(
        self,
        profile: Profile,
        facts: TemplateFacts,
        named_tokens: Mapping[str, str],
        shield: Shield,
        markers: Markers,
    ) -> None:
        self._facts = facts
        self._profile = profile
        self._named_tokens = named_tokens
        self._shield = shield
        self._markers = markers
        self._known = Known(profile, shield)

    def render(self, turn: Turn, trusted_arguments: Json) -> Rendered:
        """`trusted_arguments` come from the profile or the operator."""
        if reserved := _RESERVED_ARGUMENTS.intersection(turn.prompting.template_arguments):
            raise InvalidRequest(f"chat_template_kwargs must not set {min(reserved)!r}.", param="chat_template_kwargs")
        if (thought := self._thought_to_continue(turn)) is None:
            text, media, changes = self._render_with_schema(turn, trusted_arguments)
        else:
            opening = replace(turn.prompting, continue_final_message=False, add_generation_prompt=True)
            before = replace(turn, messages=turn.messages[:-1], prompting=opening)
            text, media, changes = self._render_with_schema(before, trusted_arguments)
            text = self._within_thought(text) + self._shield.text(thought)
        if not is_shielded(text):
            return Rendered(text, media, changes)
        if (plain := self._shield.lifted(text)) is not None:
            return Rendered(plain, media, changes)
        return Rendered(text, media, changes | {Change.MARKERS_ESCAPED})

    def tail(self, text: str) -> str:
        """The model's own turn at the end of a prompt, with marker characters for control tokens."""
        return unshield(self._markers.mark(self._profile.output.tail_of(text)))

    def _render_with_schema(self, turn: Turn, trusted_arguments: Json) -> Rendered:
        """The answer's schema goes where the publisher has it. Where that is a message, `mend` puts it there."""
        if not shows_schema(turn, is_prescribed=True):
            return self._render(turn, trusted_arguments)
        unshown, rendered = replace(turn, format=replace(turn.format, is_shown=False)), None
        is_set = SCHEMA_ARGUMENT in trusted_arguments or SCHEMA_ARGUMENT in turn.prompting.template_arguments
        if self._profile.schema_prompt:
            rendered = self._render_with_text_after_tools(unshown, trusted_arguments, schema_text(turn, self._profile))
        elif self._facts.schema_wrap and not is_set:
            rendered = self._render(unshown, trusted_arguments | self._schema_argument(turn.format))
        if not rendered:
            return self._render(turn, trusted_arguments)
        return rendered._replace(changes=rendered.changes | {Change.SCHEMA_SHOWN})

    def _render_with_text_after_tools(self, turn: Turn, trusted_arguments: Json, added: str) -> Rendered | None:
        """It ends the message in which the template lists the tools. None if there is no such message."""
        if not (turn.tools and self._profile.history.lists_tools and self._facts.system_ending):
            return None
        *others, last = [tool for tool in turn.tools if not tool.deferred]
        marked = replace(turn, tools=(*others, replace(last, name=last.name + _IN_LAST_TOOL)))
        rendered = self._render(marked, trusted_arguments)
        before, _, after = rendered.text.rpartition(_IN_LAST_TOOL)
        rest_of_message, ending, later = after.partition(self._facts.system_ending)
        if not (before and ending):
            return None
        before = before.replace(_IN_LAST_TOOL, "")
        return rendered._replace(
            text=f"{before}{rest_of_message.rstrip()}\n\n{self._shield.text(added)}{ending}{later}"
        )

    def _render(self, turn: Turn, trusted_arguments: Json) -> Rendered:
        # A short history is not worth keeping, and most never come back.
        known = self._known if len(turn.messages) >= _LONG_HISTORY else None
        conversation = build_conversation(turn, self._profile, self._shield, rendered_here=True, known=known)
        messages, changes, continues = (
            conversation.messages,
            conversation.changes,
            turn.prompting.continue_final_message,
        )
        if continues:
            messages = [*messages[:-1], with_text(messages[-1], _END_OF_MESSAGE)]
        variables = {
            **self._named_tokens,
            "documents": None,
            **trusted_arguments,
            **self._shielded_arguments(turn),
            "messages": messages,
            "tools": conversation.tools,
            "add_generation_prompt": turn.prompting.opens_a_turn,
        }
        try:
            text, was_relaxed = self._template_for(conversation).render_or_relax(variables)
        except TemplateRefusal as refusal:  # which may quote the request
            raise InvalidRequest(unshield(refusal.message), param=refusal.param, code=refusal.code) from None
        if was_relaxed:
            changes = changes | {Change.TEMPLATE_RELAXED}
        if any(conversation.call_texts) and self._profile.calls and (opener := self._profile.calls.opener_of_all()):
            text = _put_before(text, opener, conversation.call_texts)
        if not _holds_all(text, messages):
            changes = changes | {Change.TEXT_LEFT_OUT}
        return Rendered(_cut_at_end(text) if continues else text, conversation.media, changes)

    def _template_for(self, conversation: Conversation) -> FittedTemplate:
        facts = self._facts
        if facts.tool_template is facts.template:
            return facts.template
        uses_tools = conversation.tools or any(message["role"] == "tool" for message in conversation.messages)
        return facts.tool_template if uses_tools else facts.template

    def _schema_argument(self, answer: Format) -> Json:
        schema = dict(answer.schema or {})
        if answer.description and answer.description != schema.get("description"):
            schema["description"] = f"{answer.description}\n{schema.get('description', '')}".strip()
        try:
            return self._facts.schema_argument(self._shield.value(schema))
        except RecursionError:
            raise InvalidRequest("The answer's schema is nested too deeply.", param="response_format") from None

    def _shielded_arguments(self, turn: Turn) -> Json:
        try:
            return {key: self._shield.value(value) for key, value in turn.prompting.template_arguments.items()}
        except RecursionError:
            raise InvalidRequest("chat_template_kwargs is nested too deeply.", param="chat_template_kwargs") from None

    def _thought_to_continue(self, turn: Turn) -> str | None:
        """A template would close the thought, or cut it off."""
        output = self._profile.output
        if not (turn.prompting.continue_final_message and turn.messages[-1].role == "assistant" and turn.messages[:-1]):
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
