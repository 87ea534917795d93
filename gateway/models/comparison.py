"""Whether a replica tokenizes and renders as a loaded model does."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.core.errors import InvalidRequest
from gateway.core.sequences import shared_length
from gateway.core.turn import Json, Message, Tool, Turn
from gateway.models.model import LoadedModel, Vocabulary
from gateway.vllm.fingerprint import Fingerprint
from gateway.vllm.questions import CHAT, TEXT, TOOL, TOOLS, Questions

_WITH_SYSTEM = [{"role": "system", "content": "Be brief."}, CHAT[0]]
_SAMPLED_IDS = range(300, 300_000, 1999)
_MOST_MARKERS = 64
_IDS_AT_ONCE = 20_000
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
_ANY_DATE = "\ue000"


@dataclass(slots=True)
class Comparison:
    """Each text says where the two first differ."""

    was_compared: bool = False
    other_tokenizer: str | None = None
    other_splitting: str | None = None  # of one vocabulary, since transformers rebuilds some tokenizers
    other_rendering: str | None = None
    other_tool_rendering: str | None = None
    template_arguments: Json = field(default_factory=dict)  # defaults of vLLM's that explain its rendering


async def compare(model: LoadedModel, arguments: Json, questions: Questions) -> Comparison:
    """`arguments` are the template arguments that the operator's config gives every request."""
    fingerprint, vocabulary = await questions.fingerprint(), model.vocabulary
    found = Comparison(template_arguments=fingerprint.template_arguments if fingerprint else {})
    if not vocabulary:
        return found
    await _compare_tokenizers(found, model, vocabulary, questions)
    if fingerprint:
        await _compare_tokenizer_files(found, model, vocabulary, fingerprint, questions)
    if found.other_tokenizer or model.takes_chat_route or await uses_familys_renderer(model, questions):
        return found
    arguments = model.profile.chat_template_kwargs | found.template_arguments | arguments
    await _compare_chats(found, model, vocabulary, arguments, questions)
    if model.profile.calls and not found.other_rendering:
        await _compare_tools(found, model, vocabulary, arguments, questions)
    if fingerprint and not (found.other_rendering or fingerprint.renders_in_code):
        found.other_rendering = await asyncio.to_thread(_other_template, model, fingerprint)
    return found


async def uses_familys_renderer(model: LoadedModel, questions: Questions) -> bool:
    """Whether vLLM runs the code that the profile names, whose prompts say nothing of the publisher's template."""
    profile = model.profile
    if not profile.vllm.renderer:
        return False
    if fingerprint := await questions.fingerprint():
        return fingerprint.renderer == profile.vllm.renderer
    ids = await questions.render(CHAT)
    prompt = await questions.detokenize(ids) if ids else None
    return prompt is None or profile.output.turn_start_in(prompt) is not None


async def _compare_tokenizer_files(
    found: Comparison, model: LoadedModel, vocabulary: Vocabulary, fingerprint: Fingerprint, questions: Questions
) -> None:
    """A few texts can miss a difference, and can show one that lies only in how a text is split."""
    file, tokenizer = model.checkpoint.tokenizer_file, vocabulary.tokenizer
    files = [file, file.with_name("tokenizer_config.json")] if file else []
    if not await asyncio.to_thread(any, map(fingerprint.differs_in, files)):
        if model.checkpoint.tokenizes_in_code:
            found.other_tokenizer = None
        return
    if found.other_tokenizer or model.checkpoint.tokenizes_in_code:
        return
    # The markers that are in use have been compared, and the names of spare ones do not matter.
    every_id, added = range(tokenizer.id_limit // 2), {token.id for token in tokenizer.added.values()}
    for start in every_id[::_IDS_AT_ONCE]:
        ids = [n for n in every_id[start : start + _IDS_AT_ONCE] if tokenizer.token_name(n) and n not in added]
        theirs, ours = await questions.detokenize(ids), await asyncio.to_thread(tokenizer.decode, ids)
        if theirs is not None and _squeezed(theirs) != _squeezed(ours):
            found.other_tokenizer = f"their files differ, and so do some of the ids from {start} on"
            return


def _other_template(model: LoadedModel, fingerprint: Fingerprint) -> str | None:
    """Two templates can agree on short chats, and differ in how they write a call or its result. Blocks."""
    if theirs := fingerprint.template:
        is_same = theirs.splitlines() == model.facts.template.source.splitlines()
        return None if is_same else "its --chat-template is another"
    if model.template_name or not (file := model.checkpoint.tokenizer_file):
        return None
    names = [name for name in _TEMPLATE_FILES if fingerprint.files.get(name) or file.with_name(name).is_file()]
    differing = [name for name in names or ["tokenizer_config.json"] if fingerprint.differs_in(file.with_name(name))]
    return f"its {differing[0]} is another" if differing else None


async def _compare_tokenizers(
    found: Comparison, model: LoadedModel, vocabulary: Vocabulary, questions: Questions
) -> None:
    tokenizer = vocabulary.tokenizer
    used = "\0".join([model.facts.template.source, *model.profile.stop_tokens, *model.profile.output_texts()])
    named = model.checkpoint.named_tokens
    ends = (named.get("bos_token"), named.get("eos_token"))
    markers = [marker for marker in vocabulary.controls if marker in used or marker in ends][:_MOST_MARKERS]
    words = (tokenizer.token_bytes(n).decode(errors="ignore") for n in _SAMPLED_IDS)
    plain_words = [word for word in words if word.strip().isalnum()]
    for text in (TEXT, "".join([*(f"{marker}word\n" for marker in markers), *plain_words])):
        ours, theirs = tokenizer.encode(text), await questions.tokenize(text)
        if theirs is None:
            return
        found.was_compared = True
        if ours == theirs:
            continue
        at = shared_length(ours, theirs)
        spelled = tokenizer.decode(ours[at : at + 4])
        difference = f"{spelled!r} gives {ours[at : at + 4]} here and {theirs[at : at + 4]} there"
        if not await _is_one_vocabulary(vocabulary, ours, theirs, questions):
            found.other_tokenizer = difference
            return
        found.other_splitting = found.other_splitting or difference


async def _is_one_vocabulary(vocabulary: Vocabulary, ours: list[int], theirs: list[int], questions: Questions) -> bool:
    """Whether each side reads the other's ids as the same text."""
    text = _squeezed(_spell(vocabulary, ours))
    if _squeezed(_spell(vocabulary, theirs)) != text:
        return False
    if (their_text := await questions.detokenize(ours)) is not None:
        return _squeezed(their_text) == text
    # Some of vLLM's tokenizers write a marker as its token only where they render a chat.
    spelled_out = set(vocabulary.controls.values()).intersection(ours).difference(theirs)
    return not spelled_out or not spelled_out.isdisjoint(await questions.render(CHAT) or ())


async def _compare_chats(
    found: Comparison, model: LoadedModel, vocabulary: Vocabulary, arguments: Json, questions: Questions
) -> None:
    chats = [(messages, await questions.render(messages, arguments)) for messages in (CHAT, _WITH_SYSTEM)]

    def difference(defaults: Json) -> str | None:
        for messages, theirs in chats:
            ours = list(_renderings(model, messages, defaults | arguments))
            # A template that takes no system message gets it in another way.
            if theirs and (ours or messages is CHAT) and (text := _difference(vocabulary, ours, theirs)):
                return text
        return None

    found.other_rendering = difference({})
    if found.other_rendering and (thinking := model.profile.thinking):
        for defaults in (thinking.disable, thinking.enable):
            if not difference(defaults):
                found.other_rendering, found.template_arguments = None, defaults | found.template_arguments
                return


async def _compare_tools(
    found: Comparison, model: LoadedModel, vocabulary: Vocabulary, arguments: Json, questions: Questions
) -> None:
    messages = [Message("assistant" if n % 2 else "user", (said["content"],)) for n, said in enumerate(CHAT)]
    turn = Turn(tuple(messages), tools=(Tool(**TOOL),))
    try:
        ours = model.renderer.render(turn, found.template_arguments | arguments)
    except InvalidRequest:
        return
    if ours.changes or "strftime_now" in model.facts.template.source:
        return  # the gateway writes these tools itself, or the clock would be blamed on them
    if theirs := await questions.render(CHAT, arguments, TOOLS):
        found.other_tool_rendering = _difference(vocabulary, [ours.text], theirs)


def _renderings(model: LoadedModel, messages: list[Json], arguments: Json) -> Iterator[str]:
    """vLLM hands some templates their text as lists of parts, and has a clock of its own."""
    as_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
    variables = {**model.checkpoint.named_tokens, "documents": None, "tools": None, "add_generation_prompt": True}
    for clock in ({}, {"strftime_now": lambda _: _ANY_DATE}):
        for each in (messages, as_parts):
            with suppress(InvalidRequest):
                yield model.facts.template.render(variables | arguments | clock | {"messages": each})


def _difference(vocabulary: Vocabulary, renderings: list[str], ids: list[int]) -> str | None:
    """By text, so that another way of splitting it does not count."""
    theirs = _comparable(vocabulary, ids)
    for text in renderings:
        pieces = [_comparable(vocabulary, vocabulary.tokenizer.encode(piece)) for piece in text.split(_ANY_DATE)]
        if re.fullmatch(".{0,40}".join(map(re.escape, pieces)), theirs):
            return None
    ours = _comparable(vocabulary, vocabulary.tokenizer.encode(renderings[0] if renderings else ""))
    start = max(0, shared_length(ours, theirs) - 20)
    return f"{ours[start : start + 80]!r} here and {theirs[start : start + 80]!r} there"


def _comparable(vocabulary: Vocabulary, ids: list[int]) -> str:
    """Without the space that some tokenizers put at the start and after each control token."""
    controls = set(vocabulary.controls.values())
    pieces, after_control = [], True
    for token_id in ids:
        piece = vocabulary.tokenizer.token_bytes(token_id) or b"[%d]" % token_id
        pieces.append(piece.lstrip(b" ") if after_control else piece)
        after_control = token_id in controls or not pieces[-1]
    return b"".join(pieces).decode(errors="replace")


def _spell(vocabulary: Vocabulary, ids: list[int]) -> str:
    return b"".join(vocabulary.tokenizer.token_bytes(n) or b"[%d]" % n for n in ids).decode(errors="replace")


def _squeezed(text: str) -> str:
    return "".join(text.split())
