"""One loaded model: its profile, template and tokenizer, compiled for rendering and parsing."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.markers import Markers
from gateway.parsing.detokenize import Pieces
from gateway.parsing.machine import start_after
from gateway.parsing.syntax import Syntax
from gateway.profiles.library import ProfileLibrary
from gateway.profiles.schema import Profile
from gateway.prompting.encoder import PromptEncoder, control_tokens
from gateway.prompting.probing import Probe
from gateway.prompting.renderer import Renderer
from gateway.prompting.shield import Shield
from gateway.prompting.template import ChatTemplate
from gateway.prompting.tool_text import tools_template
from gateway.settings import ModelSettings

_ANY_TEMPLATE = "chatml"


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """All that needs the tokenizer."""

    tokenizer: Tokenizer
    controls: dict[str, int]
    encoder: PromptEncoder
    pieces: Pieces
    special_ids: frozenset[int]
    stop_ids: list[int]
    # The checkpoint's end tokens hold one that only ends a block, so vLLM must not stop at them by itself.
    overrides_eos: bool


class Model:
    """Needs no server. Without a tokenizer, or without a template of its family, it can only take the chat route."""

    def __init__(
        self,
        names: Sequence[str],
        checkpoint: Checkpoint,
        tokenizer: Tokenizer | None,
        settings: ModelSettings,
        library: ProfileLibrary,
    ) -> None:
        self.checkpoint = checkpoint
        own_template = library.template(settings.chat_template) if settings.chat_template else None
        sources = own_template or "\n".join(filter(None, [checkpoint.template, checkpoint.tool_template]))
        selection = library.select(settings.profile, sources, names)
        profile, self.profile_reason = selection.profile, selection.reason

        # The name of the template in use, unless it is the checkpoint's own.
        self.template_name = settings.chat_template or profile.chat_template
        if not (self.template_name or checkpoint.template):
            self.template_name = profile.fallback_template
        self.lacks_template = not (self.template_name or checkpoint.template)
        self.takes_chat_route = not tokenizer or self.lacks_template or (settings.route or profile.route) == "chat"
        template, tool_template = self._templates(library)

        variables = {**checkpoint.named_tokens, "documents": None, **profile.chat_template_kwargs}
        probe = Probe(template, tool_template, variables)
        # On the chat route vLLM renders with a template of its own, of which a stand-in tells nothing.
        blind = self.lacks_template or (self.takes_chat_route and self.template_name == _ANY_TEMPLATE)
        profile, self.has_thinking_switch = _guessed(profile) if blind else _probed(profile, probe)
        self.profile = profile

        output_texts = profile.output_texts()
        templates = {template, tool_template, tools_template(profile.history.tools_prompt)}
        named = [*profile.control_tokens, *profile.stop_tokens, *checkpoint.named_tokens.values()]
        controls = (
            control_tokens(tokenizer, [*(t.source for t in templates), *output_texts], named) if tokenizer else {}
        )
        markers = Markers({text: n for text, n in controls.items() if any(text in output for output in output_texts)})
        self.shield = Shield(controls, [t.edits for t in templates])
        self.syntax = Syntax(profile, markers)
        self.renderer = Renderer(profile, template, tool_template, checkpoint.named_tokens, self.shield, markers)
        self.vocabulary = self._vocabulary(tokenizer, controls, markers) if tokenizer else None
        # Stop tokens that this tokenizer spells in several are found as text.
        self.stop_texts = [text for text in profile.stop_tokens if text not in controls]
        start = start_after(self.syntax, self.renderer.tail(probe.prompt()))
        opens_thought = self.syntax.states[start.state].part == "reasoning"
        self.thinks = bool(profile.thinking and (self.has_thinking_switch or profile.thinking.always or opens_thought))

    def _templates(self, library: ProfileLibrary) -> tuple[ChatTemplate, ChatTemplate]:
        """For requests without tools, and with."""
        if self.template_name or not self.checkpoint.template:
            template = ChatTemplate(library.template(self.template_name or _ANY_TEMPLATE))
            return template, template
        template = ChatTemplate(self.checkpoint.template)
        return template, ChatTemplate(self.checkpoint.tool_template) if self.checkpoint.tool_template else template

    def _vocabulary(self, tokenizer: Tokenizer, controls: dict[str, int], markers: Markers) -> Vocabulary:
        table = "".join(marker for state in self.syntax.states.values() for marker, _ in state.markers)
        block_ids = {token_id for token_id, stand_in in markers.by_id.items() if stand_in in table}

        def ids(*texts: str | None) -> set[int]:
            return {controls[text] for text in texts if text in controls}

        stop_ids = ids(*self.profile.stop_tokens)
        end_ids = {*self.checkpoint.end_token_ids, *ids(self.checkpoint.named_tokens.get("eos_token"))}
        # A fine-tune may keep its family's call syntax, and end its turns in its own way.
        turn_ending = ids(None if self.lacks_template else self.renderer.turn_ending())
        return Vocabulary(
            tokenizer=tokenizer,
            controls=controls,
            encoder=PromptEncoder(self.checkpoint, tokenizer, controls, self.shield),
            pieces=Pieces(tokenizer.token_bytes, markers.by_id),
            special_ids=frozenset(token.id for token in tokenizer.added.values() if token.special),
            stop_ids=sorted(stop_ids | ((end_ids | turn_ending) - block_ids)),
            overrides_eos=bool((end_ids - stop_ids) & block_ids),
        )


def _probed(profile: Profile, probe: Probe) -> tuple[Profile, bool]:
    """The profile as it holds for this template, and whether the template can switch thinking."""
    thinking, has_switch = profile.thinking, False
    if thinking:
        on, off = probe.prompt(**thinking.enable), probe.prompt(**thinking.disable)
        has_switch = bool(off) and on != off
        if on and not off:
            thinking = thinking.model_copy(update={"disable": {}})  # the template refuses it
    return profile.model_copy(update={"history": probe.history(profile), "thinking": thinking}), has_switch


def _guessed(profile: Profile) -> tuple[Profile, bool]:
    """The same with no template to ask: a named family gets a history that any of its templates takes."""
    if profile.fallback_template:
        return profile, False
    cautious = {"system": "first", "alternate": True, "parallel_calls": not profile.calls or profile.calls.parallel}
    stated = profile.history.model_fields_set
    history = profile.history.model_copy(update={key: value for key, value in cautious.items() if key not in stated})
    has_switch = bool(profile.thinking and profile.thinking.disable and profile.vllm.reasoning_parser)
    return profile.model_copy(update={"history": history}), has_switch
