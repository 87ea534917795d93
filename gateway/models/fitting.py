"""Finding the model that fits what a replica runs, and what the replica can do for it."""

import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gateway.core.errors import SetupError, UpstreamError
from gateway.core.turn import Json
from gateway.models.comparison import Comparison, compare, uses_familys_renderer
from gateway.models.loading import Identified, Loader
from gateway.models.model import LoadedModel
from gateway.models.remote_template import settle_with_vllm
from gateway.vllm.questions import CHAT, TOOLS, Questions
from gateway.vllm.refusals import Cause
from gateway.vllm.server import FIRST_WITH_MEDIA_BESIDE_IDS, ListedModel, ServerFacts

_CHAT_ROUTE_LIMITS = (
    "On the chat route vLLM renders the prompt, so parity with /v1/completions is not guaranteed, "
    "and reasoning is not free under a grammar."
)
_ANY_TEMPLATE = "chatml"

Note = tuple[int, str]  # a log level, and what to say after the model's name


@dataclass(frozen=True, slots=True)
class Fit:
    model: LoadedModel
    server: ServerFacts
    notes: list[Note]
    # What a later try may find.
    lacks_tokenizer: bool = False
    lacks_answers: bool = False
    thinking_prompt: list[int] | None = None  # a sample, where vLLM writes the prompts


@dataclass(slots=True)
class _Choice:
    identified: Identified
    comparison: Comparison = field(default_factory=Comparison)
    why_chat_route: str | None = None
    # What vLLM's render route refuses, if the model's prompts are to come from there.
    rendering_refuses: frozenset[Cause] | None = None
    lacks_answers: bool = False
    is_adapters_own: bool = False  # the template, where vLLM's writes another prompt


async def find_fit(listed: ListedModel, loader: Loader, arguments: Json, questions: Questions) -> Fit:
    """Raises SetupError for what the operator named wrongly."""
    kind = await questions.kind()
    if kind != "chat":
        model, digest = await loader.without_files(listed.root)
        server = ServerFacts(checkpoint=(listed.name, digest), kind=kind, version=await questions.version())
        return Fit(model, server, [(logging.INFO, f"is served for {kind}")])
    choice = await _choose(listed.root, loader, arguments, questions)
    (model, digest), comparison = choice.identified, choice.comparison
    notes = _notes_on_model(model, choice)
    if listed.is_a_gateways and not model.vocabulary:  # such as an alias, which names no checkpoint
        notes = [(logging.INFO, "is served by another gateway, which renders its prompts")]
    takes_media = await _takes_media(model, questions, notes)
    media_limits = await questions.media_limits()
    fingerprint, frames_grammars = await questions.fingerprint(), await uses_familys_renderer(model, questions)
    may_differ = choice.is_adapters_own or bool(loader.templates and model.takes_chat_route)  # which is not compared
    takes_templates = not (frames_grammars or (fingerprint and fingerprint.renders_in_code))
    if lacks_template := may_differ and takes_templates:
        level = logging.WARNING if model.takes_chat_route else logging.INFO
        notes.append((level, "has its own template, so the chat route needs vLLM's --trust-request-chat-template"))
    may_show_tools = model.facts.reads_tools or not lacks_template
    parses_calls = may_show_tools and await _serves_tools(model, questions, notes)
    server = ServerFacts(
        checkpoint=(listed.name, digest),
        lacks_template=lacks_template,
        defaults=fingerprint.defaults if fingerprint else {},
        gives_prompt_ids=choice.rendering_refuses is not None,
        frames_grammars=frames_grammars,
        forces_calls=not (frames_grammars and model.takes_chat_route) or await questions.forces_calls(),
        refuses=choice.rendering_refuses or frozenset(),
        version=await questions.version(),
        context_length=questions.context_length,
        template_arguments=comparison.template_arguments,
        parses_calls=parses_calls,
        takes_media=takes_media,
        sampling=await questions.sampling_defaults() if takes_media else None,
        media_limits=media_limits or {},
        token_limits=await questions.token_limits(),
    )
    unplaced = [kind for kind, most in server.media_limits.items() if most and kind not in model.facts.placeholders]
    if unplaced and not model.takes_chat_route:
        cause = "its template writes no placeholder token for that"
        notes.append((logging.WARNING, f"takes the chat route for {' and '.join(unplaced)}, since {cause}"))
    if hindrance := server.too_old or model.cannot_chat:
        notes.append((logging.ERROR, f"cannot chat. {hindrance}"))
    lacks_answers = media_limits is None or choice.lacks_answers
    thinking = model.profile.thinking if server.gives_prompt_ids else None
    prompt = await questions.render(CHAT[:1], thinking.enable) if thinking else None
    return Fit(model, server, notes, model.vocabulary is None, lacks_answers, prompt)


async def _choose(root: str, loader: Loader, arguments: Json, questions: Questions) -> _Choice:
    settings = loader.settings
    best: _Choice | None = None
    try:
        current, problem = await loader.current(root), None
    except SetupError as error:
        current, problem = None, str(error)
    async for identified in _candidates(current, root, loader, questions):
        choice = _Choice(identified, await compare(identified[0], arguments, questions))
        if loader.templates:  # vLLM renders an adapter with its base model's template
            found = choice.comparison
            choice.is_adapters_own = bool(found.other_rendering or found.other_tool_rendering)
            choice.comparison = replace(found, other_rendering=None, other_tool_rendering=None)
        if identified is current or choice.comparison.was_compared:
            best = min(best or choice, choice, key=_distance)
        if best and not any(_distance(best)):
            break
    if best and current and best.comparison.other_tokenizer:
        problem = (
            f"the tokenizer from {current[0].checkpoint.source} differs from vLLM's: "
            f"{best.comparison.other_tokenizer}. Pass --tokenizer with the hub name or folder that vLLM uses."
        )
        if settings.tokenizer:
            raise SetupError(problem)
    if not best or best.comparison.other_tokenizer:
        return _Choice(await loader.without_tokenizer(root), why_chat_route=problem)

    model = best.identified[0]
    if model.wants_chat_route or not await _only_vllm_can_render(model, best.comparison, loader, questions):
        return best
    return await _rendered_by_vllm(best, root, loader, questions)


async def _only_vllm_can_render(model: LoadedModel, found: Comparison, loader: Loader, questions: Questions) -> bool:
    fingerprint = await questions.fingerprint()
    if loader.templates and not (fingerprint and fingerprint.renders_in_code):
        return False  # its prompts would be those of the base model's template
    if model.cannot_chat or model.takes_chat_route:
        return bool(await questions.render(CHAT))
    has_only_a_guess = fingerprint and fingerprint.renders_in_code and not model.checkpoint.template
    return bool(found.other_rendering or has_only_a_guess) and not _template_was_chosen(model, loader)


async def _rendered_by_vllm(best: _Choice, root: str, loader: Loader, questions: Questions) -> _Choice:
    """The gateway still steers if vLLM gives it the prompts' ids, and if it can read what the model writes."""
    model, origin, lacks_answers = best.identified[0], None, False
    refuses = await questions.refusals_in_rendering()
    if refuses is not None and model.vocabulary:
        try:
            is_named = bool(loader.settings.profile)
            origin = await settle_with_vllm(model, model.vocabulary.tokenizer, loader.library, is_named, questions)
        except UpstreamError:
            lacks_answers = True
    is_loaded = model.takes_chat_route and not origin
    return _Choice(
        best.identified if is_loaded else await loader.for_chat_route(root, model.checkpoint, origin),
        why_chat_route=_why_vllm_renders(model, best.comparison.other_rendering),
        rendering_refuses=refuses if origin else None,
        lacks_answers=lacks_answers,
    )


async def _candidates(
    current: Identified | None, root: str, loader: Loader, questions: Questions
) -> AsyncIterator[Identified]:
    """The replica may have another template, or have started before the files changed, or after the hub's did."""
    if current:
        yield current
        fingerprint = await questions.fingerprint()
        if fingerprint and fingerprint.template and not _template_was_chosen(current[0], loader):
            with suppress(SetupError):
                yield await loader.with_template(root, current[0].checkpoint, fingerprint.template)
    for identified in loader.in_use():
        yield identified
    if current:
        async for identified in loader.other_revisions(root):
            yield identified


def _distance(choice: _Choice) -> tuple[bool, ...]:
    model, found = choice.identified[0], choice.comparison
    if model.template_name and model.checkpoint.template:
        return bool(found.other_tokenizer), False, False  # no revision of the checkpoint would change that template
    return bool(found.other_tokenizer), bool(found.other_rendering), bool(found.other_tool_rendering)


def _template_was_chosen(model: LoadedModel, loader: Loader) -> bool:
    """By the operator, or by a profile in place of the checkpoint's."""
    settings = loader.settings
    if settings.chat_template or settings.route == "token" or model.profile.chat_template:
        return True
    if model.checkpoint.template:
        return bool(settings.tokenizer)
    return model.template_name != _ANY_TEMPLATE and bool(settings.tokenizer or settings.profile)


def _why_vllm_renders(model: LoadedModel, difference: str | None) -> str:
    if not model.checkpoint.template:
        return "its checkpoint has no chat template, and vLLM has a way of its own to render it."
    if not difference:
        return "only vLLM can run its template or its tokenizer."
    return (
        f"vLLM renders a chat otherwise than the template from {model.checkpoint.source}: {difference}. Give the "
        "gateway vLLM's --chat-template, its --revision as tokenizer_revision, or its template arguments as defaults."
    )


def _notes_on_model(model: LoadedModel, choice: _Choice) -> list[Note]:
    found = choice.comparison
    notes = [(logging.INFO, f"gets the profile {model.profile.name}, because {model.profile_reason}")]
    notes += [(logging.WARNING, text) for text in model.origin.warnings()]
    if choice.rendering_refuses is not None:
        return [*notes, (logging.INFO, f"gets its prompts' ids from vLLM: {choice.why_chat_route}")]
    if model.takes_chat_route:
        why = "its profile or the config says so."
        if model.lacks_template:
            why = "it has no chat template; pass --chat-template."
        return [*notes, (logging.WARNING, f"takes the chat route: {choice.why_chat_route or why} {_CHAT_ROUTE_LIMITS}")]
    if model.template_name:
        notes.append((logging.INFO, f"is rendered with the template {model.template_name}"))
    if not found.was_compared:
        notes.append((logging.INFO, "was not compared with vLLM's tokenizer, since vLLM does not answer /tokenize"))
    if found.other_splitting:
        notes.append((logging.INFO, f"has vLLM's vocabulary, but splits some text otherwise: {found.other_splitting}"))
    if found.template_arguments:
        notes.append((logging.INFO, f"follows vLLM's default template arguments {found.template_arguments}"))
    if difference := found.other_rendering or found.other_tool_rendering:
        is_profiles_choice = model.template_name and model.template_name == model.profile.chat_template
        origin = model.template_name or f"from {model.checkpoint.source}"
        text = f"keeps the template {origin}, though vLLM renders a chat otherwise: {difference}"
        notes.append((logging.INFO if is_profiles_choice else logging.WARNING, text))
    return notes


async def _serves_tools(model: LoadedModel, questions: Questions, notes: list[Note]) -> bool:
    """For a model whose calls the gateway cannot read: whether vLLM puts tools in a prompt, and parses calls."""
    if model.profile.calls:
        return False
    plain, with_tools = await questions.render(CHAT), await questions.render(CHAT, tools=TOOLS)
    if plain and with_tools:
        shows_tools = plain != with_tools
    else:
        shows_tools = model.facts.reads_tools or (model.takes_chat_route and not model.checkpoint.template)
    if shows_tools and await questions.parses_tool_calls():
        notes.append((logging.INFO, "has no call syntax in its profile, so vLLM's tool parser serves tools"))
        return True
    if shows_tools and (model.facts.reads_tools or with_tools):
        cause = "has a call syntax that nothing here can parse, so it is asked to write the common one."
        advice = "Start vLLM with --enable-auto-tool-choice and --tool-call-parser, or give the model a profile."
        notes.append((logging.WARNING, f"{cause} {advice}"))
    return False


async def _takes_media(model: LoadedModel, questions: Questions, notes: list[Note]) -> bool:
    if model.takes_chat_route or not model.facts.placeholders:
        return False
    if await questions.takes_media_with_token_ids():
        return True
    advice = f"Start vLLM {FIRST_WITH_MEDIA_BESIDE_IDS} or newer with --enable-scale-out."
    notes.append((logging.WARNING, f"takes the chat route for images, audio and video. {advice} {_CHAT_ROUTE_LIMITS}"))
    return False
