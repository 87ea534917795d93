"""The profile of a model whose prompts only vLLM can write, found by trying vLLM as one tries a template."""

import asyncio
from dataclasses import replace

from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.abandon import in_thread, stop_if_abandoned
from gateway.core.errors import UpstreamError
from gateway.core.turn import Json
from gateway.models.model import LoadedModel
from gateway.models.origin import Origin, settle_profile
from gateway.profiles.library import FALLBACK, ProfileLibrary, Selection
from gateway.prompt.encoder import control_tokens
from gateway.template.chat_template import ChatTemplate, TemplateRefusal
from gateway.template.trials import Trials
from gateway.vllm.chat import with_arguments_as_text
from gateway.vllm.questions import Questions

# Code shows no list of its arguments, so those of vLLM's own API are tried.
_ARGUMENTS: dict[str, list[str]] = {"enable_thinking": [], "thinking": [], "reasoning_effort": []}


class _RemoteTemplate(ChatTemplate):
    """For use in a thread, while the loop asks vLLM."""

    def __init__(self, tokenizer: Tokenizer, questions: Questions, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__("")
        self.source = "\0".join(tokenizer.added)  # it could write any of them
        self.arguments = _ARGUMENTS
        self.written: list[str] = []
        self.failure: UpstreamError | None = None
        self._tokenizer, self._questions, self._loop = tokenizer, questions, loop

    def render(self, variables: Json, seconds: float | None = None) -> str:
        stop_if_abandoned()
        asking = self._questions.rendering(
            [*map(with_arguments_as_text, variables["messages"])],
            {name: variables[name] for name in _ARGUMENTS if name in variables},
            variables["tools"],
            opens_a_turn=variables["add_generation_prompt"],
        )
        try:
            ids = asyncio.run_coroutine_threadsafe(asking, self._loop).result()
        except UpstreamError as error:
            if error.status in (400, 422):
                raise TemplateRefusal(error) from None
            self.failure = error
            raise
        self.written.append(text := self._tokenizer.decode(ids))
        return text


async def settle_with_vllm(
    model: LoadedModel, tokenizer: Tokenizer, library: ProfileLibrary, is_named: bool, questions: Questions
) -> Origin | None:
    """None if vLLM's own parsers may know more. Raises UpstreamError if vLLM stops answering."""
    template = _RemoteTemplate(tokenizer, questions, asyncio.get_running_loop())

    def settle() -> Origin:
        own = model.origin
        selection = library.select(None, None, []) if own.is_derived else Selection(own.profile, own.reason)
        trials = Trials(template, template, {}, {})
        return settle_profile(selection, trials, model.checkpoint, tokenizer, library, is_named)

    origin = await in_thread(settle)
    if template.failure:
        raise template.failure
    profile, fingerprint = origin.profile, await questions.fingerprint()
    may_reason = not fingerprint or fingerprint.flags.get("reasoning_parser")
    lacks_reasoning = may_reason and origin.is_derived and not any(each.reasoning for each in profile.examples)
    if profile.name == FALLBACK or lacks_reasoning or (origin.misread and not is_named):
        return None
    controls = control_tokens(tokenizer, template.written, profile.control_tokens)
    written = "".join(template.written)
    named = [*profile.control_tokens, *(text for text in controls if text in written)]
    profile = profile.model_copy(update={"control_tokens": named})
    reason = origin.reason.replace("from its chat template", "from vLLM's prompts")
    return replace(origin, profile=profile, reason=reason)
