"""One loaded model: its profile, template and tokenizer, compiled for rendering and parsing."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.errors import SetupError
from gateway.core.markers import Markers
from gateway.models.origin import Origin, settle_profile
from gateway.parsing.detokenize import Pieces
from gateway.parsing.machine import Start, start_after
from gateway.parsing.syntax import Syntax
from gateway.profiles.common_calls import with_common_calls
from gateway.profiles.library import FALLBACK, ProfileLibrary
from gateway.profiles.schema import Profile
from gateway.prompt.defusing import likely_markers
from gateway.prompt.encoder import PromptEncoder, control_tokens
from gateway.prompt.renderer import Renderer
from gateway.prompt.schema_text import schema_template
from gateway.prompt.shield import Shield
from gateway.prompt.tool_text import tools_template
from gateway.settings import ModelSettings
from gateway.template.chat_template import ChatTemplate, InvalidTemplate
from gateway.template.facts import TemplateFacts, probe
from gateway.template.trials import Trials
from gateway.vllm.backend import TokenFacts

_ANY_TEMPLATE = "chatml"


@dataclass(frozen=True, slots=True)
class Vocabulary(TokenFacts):
    """All that needs the tokenizer."""

    controls: dict[str, int]
    encoder: PromptEncoder
    pieces: Pieces


class LoadedModel:
    """Needs no server. Without a tokenizer, or without a template of its family, it can only take the chat route."""

    def __init__(
        self,
        names: Sequence[str],
        checkpoint: Checkpoint,
        tokenizer: Tokenizer | None,
        settings: ModelSettings,
        library: ProfileLibrary,
        origin: Origin | None = None,
    ) -> None:
        """`origin` is a profile that was settled against vLLM's own prompts."""
        selection = library.select(settings.profile, _template_sources(checkpoint, settings, library), names)
        # The name of the template in use, unless it is the checkpoint's own.
        self.template_name = _template_name(checkpoint, settings, selection.profile)
        self.checkpoint = checkpoint
        self.lacks_template = not (self.template_name or checkpoint.template)
        self.origin = Origin(selection.profile, selection.reason)
        self.wants_chat_route = wants_chat_route = (settings.route or selection.profile.route) == "chat"
        try:
            template, tool_template = self._templates(library)
        except SetupError as error:
            if self.template_name:
                raise
            if isinstance(error, InvalidTemplate) and not wants_chat_route:
                raise SetupError(
                    f"{checkpoint.source}: {str(error).rstrip('.')}. Mend it, or pass --chat-template."
                ) from None
            self.lacks_template = True  # vLLM may be able to render it
            self.origin = replace(self.origin, gaps=[str(error)])
            template = tool_template = ChatTemplate(library.template(_ANY_TEMPLATE))
        self.takes_chat_route = wants_chat_route or self.lacks_template or not tokenizer or checkpoint.tokenizes_in_code
        is_guess = not (checkpoint.template or settings.chat_template or selection.profile.chat_template)
        # Why the gateway cannot write a chat prompt. Completions need none, so the model still loads.
        self.cannot_chat: str | None = None
        if is_guess and tokenizer and not self.takes_chat_route:
            self.cannot_chat = _misfit(template, self.template_name, tokenizer)
        trials = Trials(template, tool_template, checkpoint.named_tokens, selection.profile.chat_template_kwargs)
        if origin:
            self.origin = origin
        elif self._knows_template():
            self.origin = settle_profile(selection, trials, checkpoint, tokenizer, library, bool(settings.profile))
        self.profile = self.origin.profile
        self.profile_reason = self.origin.reason
        if self.profile.schema_prompt:
            schema_template(self.profile.schema_prompt)  # so that a mistake in it shows now

        templates = {template, tool_template, tools_template(self.profile.history.tools_prompt)}
        controls = self._control_tokens(tokenizer, templates) if tokenizer else {}
        self.shield = Shield(
            controls if tokenizer else self._likely_controls([template, tool_template], library),
            [each.edits for each in templates],
            by_shape=not tokenizer,
        )
        self.facts = probe(trials, self.profile, self.shield.pattern)
        self.origin = replace(self.origin, costliness=self.facts.broken_limit)
        if self._knows_template():
            self.profile, self.has_thinking_switch = _probed(self.profile, self.facts), self.facts.switches_thinking
        else:
            self.profile, self.has_thinking_switch = _guessed(self.profile, self.origin.is_derived)

        markers = self._markers(controls)
        self.syntax = Syntax(self.profile, markers)
        self.renderer = Renderer(self.profile, self.facts, checkpoint.named_tokens, self.shield, markers)
        self.vocabulary = self._vocabulary(tokenizer, controls, markers) if tokenizer else None
        # Stop tokens that this tokenizer spells in several are found as text.
        self.stop_texts = [text for text in self.profile.stop_tokens if text not in controls]
        self.thinks = self._thinks()

    @cached_property
    def text_syntax(self) -> Syntax:
        """For output that comes as text, where markers can only be known by their letters."""
        return Syntax(self.profile, Markers({}))

    @cached_property
    def with_common_calls(self) -> "LoadedModel":
        """The same model as it takes tools, where neither its profile nor vLLM knows how it writes a call."""
        model, vocabulary = copy.copy(self), self.vocabulary
        vars(model).pop("text_syntax", None)
        model.profile = with_common_calls(self.profile)
        markers = model._markers(vocabulary.controls if vocabulary else {})
        model.syntax = Syntax(model.profile, markers)
        model.renderer = Renderer(model.profile, self.facts, self.checkpoint.named_tokens, self.shield, markers)
        if vocabulary:
            model.vocabulary = replace(vocabulary, pieces=Pieces(vocabulary.tokenizer.token_bytes, markers.by_id))
        return model

    def start_after(self, prompt: str) -> Start:
        """The parser's first state, from how a rendered prompt ends."""
        return start_after(self.syntax, self.renderer.tail(prompt))

    def may_think(self, state: str) -> bool:
        return self.thinks and self.syntax.may_think(state)

    def _knows_template(self) -> bool:
        """On the chat route vLLM renders with a template of its own, of which the generic one tells nothing."""
        return not (self.lacks_template or (self.takes_chat_route and self.template_name == _ANY_TEMPLATE))

    def _control_tokens(self, tokenizer: Tokenizer, templates: Iterable[ChatTemplate]) -> dict[str, int]:
        profile = self.profile
        trusted_texts = [*(template.source for template in templates), *profile.output_texts()]
        named = [*profile.control_tokens, *profile.stop_tokens, *self.checkpoint.named_tokens.values()]
        named += self.checkpoint.control_tokens
        return control_tokens(tokenizer, trusted_texts, named)

    def _likely_controls(self, templates: Iterable[ChatTemplate], library: ProfileLibrary) -> set[str]:
        """With no tokenizer to ask. With no template either, the turns may be those of any family."""
        profile = self.profile
        texts = [*(template.source for template in templates), *profile.output_texts()]
        for each in [profile] if self._knows_template() else library.profiles.values():
            texts += [*each.output.turn_starts, *each.stop_tokens]
        named = [*profile.control_tokens, *self.checkpoint.control_tokens, *self.checkpoint.named_tokens.values()]
        named += [token.get("content", "") for token in self.checkpoint.added_tokens.values() if token.get("special")]
        return likely_markers(texts).union(filter(None, named))

    def _markers(self, controls: dict[str, int]) -> Markers:
        """The control tokens that the parser looks for."""
        output_texts = "\0".join(self.profile.output_texts())
        return Markers({text: token_id for text, token_id in controls.items() if text in output_texts})

    def _thinks(self) -> bool:
        thinking = self.profile.thinking
        if not thinking:
            return False
        start = self.start_after(self.facts.prompt)
        prompt_opens_reasoning = self.syntax.states[start.state].part == "reasoning"
        return self.has_thinking_switch or thinking.always or prompt_opens_reasoning

    def _templates(self, library: ProfileLibrary) -> tuple[ChatTemplate, ChatTemplate]:
        """For requests without tools, and with."""
        if self.template_name or not self.checkpoint.template:
            template = ChatTemplate(library.template(self.template_name or _ANY_TEMPLATE))
            return template, template
        template = ChatTemplate(self.checkpoint.template)
        return template, ChatTemplate(self.checkpoint.tool_template) if self.checkpoint.tool_template else template

    def _vocabulary(self, tokenizer: Tokenizer, controls: dict[str, int], markers: Markers) -> Vocabulary:
        table = markers.mark(self.profile.texts_within_turn())
        block_ids = {token_id for token_id, character in markers.by_id.items() if character in table}

        def ids(*texts: str | None) -> set[int]:
            return {controls[text] for text in texts if text in controls}

        stop_ids = ids(*self.profile.stop_tokens)
        end_ids = {*self.checkpoint.end_token_ids, *ids(self.checkpoint.named_tokens.get("eos_token"))}
        # A fine-tune may keep its family's call syntax, and end its turns in its own way.
        turn_ending = ids(None if self.lacks_template else self.facts.turn_ending)
        return Vocabulary(
            tokenizer=tokenizer,
            controls=controls,
            encoder=PromptEncoder(self.checkpoint, tokenizer, controls, self.shield),
            pieces=Pieces(tokenizer.token_bytes, markers.by_id),
            special_ids=frozenset(token.id for token in tokenizer.added.values() if token.special),
            stop_ids=sorted(stop_ids | ((end_ids | turn_ending) - block_ids)),
            overrides_eos=bool((end_ids - stop_ids) & block_ids),
        )


def taken_from(library: ProfileLibrary, names: Sequence[str], checkpoint: Checkpoint, settings: ModelSettings) -> str:
    """All that a LoadedModel gets from the library and the settings. While that stays, the model can."""
    selection = library.select(settings.profile, _template_sources(checkpoint, settings, library), names)
    template_name = _template_name(checkpoint, settings, selection.profile)
    profiles = [each.model_dump(exclude_unset=True) for each in (selection.profile, library.get(FALLBACK))]
    templates = [library.template(name) for name in (template_name, _ANY_TEMPLATE) if name]
    is_built_in = library.is_built_in(selection.profile.name)
    return ascii([settings.route, selection.reason, is_built_in, profiles, template_name, templates])


def _template_sources(checkpoint: Checkpoint, settings: ModelSettings, library: ProfileLibrary) -> str:
    """The text that profiles are matched against."""
    if settings.chat_template:
        return library.template(settings.chat_template)
    return "\n".join(filter(None, [checkpoint.template, checkpoint.tool_template]))


def _template_name(checkpoint: Checkpoint, settings: ModelSettings, profile: Profile) -> str | None:
    name = settings.chat_template or profile.chat_template
    return name if name or checkpoint.template else profile.fallback_template


def _misfit(fallback: ChatTemplate, name: str | None, tokenizer: Tokenizer) -> str | None:
    """A model that has no token for any marker of a template was not trained on it."""
    markers = likely_markers([fallback.source])
    if not markers or any(marker in tokenizer.added for marker in markers):
        return None
    return (
        f"The checkpoint has no chat template, and its vocabulary lacks the markers of {name}. "
        "Pass --chat-template with the template that the model was trained on."
    )


def _probed(profile: Profile, facts: TemplateFacts) -> Profile:
    """The profile as it holds for this template."""
    thinking = profile.thinking
    if thinking and facts.refuses_not_to_think:
        thinking = thinking.model_copy(update={"disable": {}})
    return profile.model_copy(update={"history": facts.history, "thinking": thinking})


def _guessed(profile: Profile, is_derived: bool) -> tuple[Profile, bool]:
    """The same with no template to ask, and whether it can switch thinking.

    A named family gets a history that any of its templates takes.
    """
    if profile.fallback_template:
        return profile, False
    cautious = {"system": "first", "alternate": True, "parallel_calls": not profile.calls or profile.calls.parallel}
    stated = profile.history.model_fields_set
    history = profile.history.model_copy(update={key: value for key, value in cautious.items() if key not in stated})
    has_switch = bool(profile.thinking and profile.thinking.disable and (is_derived or profile.vllm.reasoning_parser))
    return profile.model_copy(update={"history": history}), has_switch
