"""One loaded model: its profile, template and tokenizer, compiled for rendering and parsing."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.errors import InvalidRequest
from gateway.core.markers import Markers
from gateway.core.turn import Message, Turn
from gateway.parsing.detokenize import Pieces
from gateway.parsing.machine import start_after
from gateway.parsing.syntax import Syntax
from gateway.profiles.library import ProfileLibrary
from gateway.prompting.encoder import PromptEncoder, control_tokens
from gateway.prompting.renderer import Renderer
from gateway.prompting.shield import Shield
from gateway.settings import ModelSettings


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
    """Needs no server. Without a tokenizer it can only take the chat route."""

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
        selection = library.select(settings.profile, own_template or checkpoint.template, names)
        self.profile = profile = selection.profile
        self.profile_reason = selection.reason
        self.takes_chat_route = not tokenizer or (settings.route or profile.route) == "chat"

        # The name of the template in use, unless it is the checkpoint's own.
        self.template_name = settings.chat_template or profile.chat_template
        if not (self.template_name or checkpoint.template):
            self.template_name = profile.fallback_template or "chatml"
        template = library.template(self.template_name) if self.template_name else checkpoint.template or ""
        tool_template = None if self.template_name else checkpoint.tool_template

        output_texts = profile.output_texts()
        named = [*profile.control_tokens, *profile.stop_tokens, *checkpoint.named_tokens.values()]
        controls = control_tokens(tokenizer, [template, tool_template or "", *output_texts], named) if tokenizer else {}
        markers = Markers({text: n for text, n in controls.items() if any(text in output for output in output_texts)})
        self.shield = Shield(controls)
        self.syntax = Syntax(profile, markers)
        self.renderer = Renderer(profile, template, tool_template, checkpoint.named_tokens, self.shield, markers)
        self.vocabulary = self._vocabulary(tokenizer, controls, markers) if tokenizer else None
        # Stop tokens that this tokenizer spells in several are found as text.
        self.stop_texts = [text for text in profile.stop_tokens if text not in controls]
        self.has_thinking_switch = self._has_thinking_switch()
        self.thinks = bool(
            profile.thinking and (self.has_thinking_switch or profile.thinking.always or self._opens_thought())
        )

    def _vocabulary(self, tokenizer: Tokenizer, controls: dict[str, int], markers: Markers) -> Vocabulary:
        profile = self.profile
        ends = [
            self.checkpoint.named_tokens.get("eos_token"),
            None if profile.stop_tokens else self.renderer.turn_ending(),
        ]
        end_ids = {*self.checkpoint.end_token_ids, *(controls[text] for text in ends if text in controls)}
        table = "".join(marker for state in self.syntax.states.values() for marker, _ in state.markers)
        block_ids = {token_id for token_id, stand_in in markers.by_id.items() if stand_in in table}
        stop_ids = {controls[text] for text in profile.stop_tokens if text in controls}
        return Vocabulary(
            tokenizer=tokenizer,
            controls=controls,
            encoder=PromptEncoder(self.checkpoint, tokenizer, controls, self.shield),
            pieces=Pieces(tokenizer.token_bytes, markers.by_id),
            special_ids=frozenset(token.id for token in tokenizer.added.values() if token.special),
            stop_ids=sorted(stop_ids | (end_ids - block_ids)),
            overrides_eos=bool((end_ids - stop_ids) & block_ids),
        )

    def _has_thinking_switch(self) -> bool:
        thinking = self.profile.thinking
        return thinking is not None and any(map(self.renderer.reads, [*thinking.enable, *thinking.disable]))

    def _opens_thought(self) -> bool:
        try:
            text = self.renderer.render(Turn([Message("user", ("?",))]), self.profile.chat_template_kwargs)
        except InvalidRequest:
            return False
        return self.syntax.states[start_after(self.syntax, self.renderer.tail(text)).state].part == "reasoning"
