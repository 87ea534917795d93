"""Rendering small conversations of the gateway's own, which happens only while a model is loaded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gateway.core.turn import Json
from gateway.template.chat_template import ChatTemplate, TemplateRefusal, completed
from gateway.template.limits import OverLimit

_TRIAL_SECONDS = 0.5  # of CPU
_LONGEST_TRIAL = 500_000  # characters
_READS_PARTS = re.compile(r"""[.'"]text\b""")
_SOUGHT = "probedtext"
_QUESTION = {"role": "user", "content": "?"}
# The shortest conversation in which each role can stand.
_PLACES = {
    "user": ["user"],
    "assistant": ["user", "assistant", "user"],
    "system": ["system", "user"],
    "tool": ["user", "assistant", "tool"],
}


@dataclass(frozen=True, slots=True)
class FittedTemplate:
    """A template, and the shape in which it must be handed messages and tools."""

    template: ChatTemplate
    roles_as_parts: frozenset[str] = frozenset()  # whose content it reads only as a list of parts
    needs_reasoning: bool = False  # it demands the field in each answer, if only as an empty text
    bare_tools: bool = False  # it looks for a tool's name and parameters outside its `function`
    # By whether there are tools: the limit that it broke on a single message. Such requests are refused at once.
    hopeless: Mapping[bool, str] = field(default_factory=dict)

    @property
    def source(self) -> str:
        return self.template.source

    def render(self, variables: Json, seconds: float | None = None) -> str:
        return self.template.render(self._shaped(variables), seconds)

    def render_or_relax(self, variables: Json, seconds: float | None = None) -> tuple[str, bool]:
        """The text, and whether it took a second try, since the template tripped over a missing or mistyped value."""
        try:
            return self.render(variables, seconds), False
        except TemplateRefusal as refusal:
            if not refusal.is_about_a_value:
                raise
        return self.template.render_relaxed(self._shaped(variables), seconds), True

    def _shaped(self, variables: Json) -> Json:
        if cause := self.hopeless.get(bool(variables.get("tools"))):
            raise TemplateRefusal(OverLimit(cause))
        if self.needs_reasoning or self.roles_as_parts:
            variables = variables | {"messages": [*map(self._message, variables["messages"])]}
        if self.bare_tools and variables.get("tools"):
            variables = variables | {"tools": [completed(tool)["function"] | tool for tool in variables["tools"]]}
        return variables

    def _message(self, message: Json) -> Json:
        if self.needs_reasoning and message["role"] == "assistant":
            message = {"reasoning_content": ""} | message
        if message["role"] in self.roles_as_parts and isinstance(message.get("content"), str):
            message = message | {"content": [{"type": "text", "text": message["content"]}]}
        return message


class Trials:
    """Of one model's templates: the usual one, and the one for requests with tools, which mostly is the same."""

    def __init__(
        self, template: ChatTemplate, tool_template: ChatTemplate, named_tokens: Mapping[str, str], arguments: Json
    ) -> None:
        """`arguments` are the template arguments with which the shape of its input is found."""
        self.templates = list(dict.fromkeys([template, tool_template]))
        self.refusal = ""  # the latest one's cause
        self._variables = {**named_tokens, "documents": None, "add_generation_prompt": True}
        self._no_tools: list[Json] | None = None
        # By whether they had tools: why a trial broke a limit. No more such trials are made.
        self._overruns: dict[bool, str] = {}
        self._hopeless: dict[bool, str] = {}
        self._have_rendered: set[bool] = set()
        if not self._try(FittedTemplate(template), [_QUESTION], None, arguments):
            self._no_tools = []  # a template made only for tools loops over them unasked
        self._fitted = [self._fit(each, arguments) for each in self.templates]

    @property
    def broken_limit(self) -> str | None:
        return next(iter(self._overruns.values()), None)

    def fitted(self) -> tuple[FittedTemplate, FittedTemplate]:
        """The usual one, and the one for tools."""
        fitted = [replace(each, hopeless=dict(self._hopeless)) for each in self._fitted]
        return fitted[0], fitted[-1]

    def render(self, messages: list[Json], tools: list[Json] | None, arguments: Json, *, relaxed: bool = False) -> str:
        """Empty if the template refuses. With `relaxed` it gets a second try, as it would for a request."""
        return self._try(self._fitted[-1 if tools else 0], messages, tools, arguments, relaxed)

    def _try(
        self,
        fitted: FittedTemplate,
        messages: list[Json],
        tools: list[Json] | None,
        arguments: Json,
        relaxed: bool = False,
    ) -> str:
        has_tools = bool(tools)
        if has_tools in self._overruns:
            self.refusal = self._overruns[has_tools]
            return ""
        variables = self._variables | arguments | {"messages": messages, "tools": tools or self._no_tools}
        try:
            text = (
                fitted.render_or_relax(variables, _TRIAL_SECONDS)[0]
                if relaxed
                else fitted.render(variables, _TRIAL_SECONDS)
            )
            if len(text) > _LONGEST_TRIAL:
                raise TemplateRefusal(OverLimit(f"it wrote {len(text):,} characters for a short conversation"))
        except TemplateRefusal as refusal:
            self.refusal = refusal.message.partition(": ")[2]
            if refusal.broken_limit:
                self._overruns[has_tools] = refusal.broken_limit
                if len(messages) == 1 and has_tools not in self._have_rendered:
                    self._hopeless[has_tools] = refusal.broken_limit
            return ""
        self._have_rendered.add(has_tools)
        return text

    def _fit(self, template: ChatTemplate, arguments: Json) -> FittedTemplate:
        fitted = FittedTemplate(template)

        def better(other: FittedTemplate, messages: list[Json], tools: list[Json] | None = None) -> FittedTemplate:
            """The other shape, if only that gets the sought word into the prompt."""
            is_needed = _SOUGHT not in self._try(fitted, messages, tools, arguments)
            return other if is_needed and _SOUGHT in self._try(other, messages, tools, arguments) else fitted

        if "reasoning_content" in template.source and "raise_exception" in template.source:
            answered = [{"role": role, "content": _SOUGHT} for role in _PLACES["assistant"]]
            fitted = better(replace(fitted, needs_reasoning=True), answered)
        if _READS_PARTS.search(template.source):
            for role, order in _PLACES.items():
                messages = [{"role": each, "content": "?"} for each in order]
                messages[order.index(role)]["content"] = _SOUGHT
                fitted = better(replace(fitted, roles_as_parts=fitted.roles_as_parts | {role}), messages)
        tool = completed({"type": "function", "function": {"name": _SOUGHT}})
        return better(replace(fitted, bare_tools=True), [_QUESTION], [tool])
