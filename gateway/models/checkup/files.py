"""Whether a checkpoint's files agree. Programs read different ones, and so each gets another model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gateway.checkpoint.files import Checkpoint, read_json
from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.models.checkup.findings import Finding, listed, quoted
from gateway.template.chat_template import ChatTemplate
from gateway.template.trials import Trials

_WITHOUT_TEXT_OUTPUT = re.compile(r"(Classification|MaskedLM|(?<!LMHead)Model)$")
_HIGHEST_USUAL_TEMPERATURE = 1.5
_LEAST_USUAL_LIMIT = 256
_CONVERSATIONS = [["user"], ["user", "assistant", "user"], ["system", "user"]]


@dataclass(frozen=True, slots=True)
class End:
    """A token at which vLLM stops."""

    id: int
    place: str  # the key and the file that say so


@dataclass(frozen=True, slots=True)
class Files:
    """Each as it stands, where a Checkpoint has only the value that counts."""

    model_config: Json
    tokenizer_config: Json
    special_tokens_map: Json
    generation_config: Json
    generation_ends: list[End]  # those of the model's files, which are all that transformers stops at
    ends: list[End]  # with the tokenizer's

    @property
    def is_for_other_tasks(self) -> bool:
        """Such as embeddings or speech."""
        names = self.model_config.get("architectures")
        cannot_write = isinstance(names, list) and any(_WITHOUT_TEXT_OUTPUT.search(str(name)) for name in names)
        return cannot_write or self.model_config.get("is_encoder_decoder") is True


def read_files(checkpoint: Checkpoint, tokenizer: Tokenizer) -> Files:
    assert checkpoint.tokenizer_file
    folder = checkpoint.tokenizer_file.parent
    config = read_json(folder / "config.json")
    if (folder / "generation_config.json").is_file():
        generation_ends = [End(n, "eos_token_id in generation_config.json") for n in checkpoint.end_token_ids]
    else:
        generation_ends = [End(n, "eos_token_id in config.json") for n in _ids(_of_text_model(config, "eos_token_id"))]
    own = tokenizer.id_of(checkpoint.named_tokens.get("eos_token", ""))
    ends = [*generation_ends, *([] if own is None else [End(own, "eos_token in tokenizer_config.json")])]
    others = read_json(folder / "tokenizer_config.json"), read_json(folder / "special_tokens_map.json")
    return Files(config, *others, read_json(folder / "generation_config.json"), generation_ends, ends)


def token_findings(checkpoint: Checkpoint, tokenizer: Tokenizer, files: Files, used: set[int]) -> Iterator[Finding]:
    """`used` are the tokens that plain chat needs."""
    yield from _unknown_tokens(checkpoint, tokenizer, files)
    yield from _named_twice(files)
    yield from _other_bos(checkpoint, tokenizer, files)
    yield from _numbered_twice(checkpoint, tokenizer, used)
    size = _of_text_model(files.model_config, "vocab_size")
    if type(size) is int and (beyond := sorted(n for n in used if n >= size and tokenizer.token_name(n))):
        yield Finding(
            "fault",
            "files_disagree",
            "vLLM refuses or fails on each chat request, or the model can never end its turn.",
            f"config.json has a vocab_size of {size}, so the model has no embedding for "
            f"{listed(f'{tokenizer.token_name(n)} (id {n})' for n in beyond)}.",
            "Call resize_token_embeddings(len(tokenizer)) after adding tokens, train them, and save the model again.",
        )
    stated, ends = _ids(files.model_config.get("eos_token_id")), {end.id for end in files.ends}
    if stated and ends and ends.isdisjoint(stated):
        yield Finding(
            "warning",
            "files_disagree",
            "None in vLLM. A program that reads only config.json stops at another token.",
            f"eos_token_id is {listed(map(str, stated))} in config.json, "
            f"but the other files have {listed(map(str, sorted(ends)))}.",
            f"Set eos_token_id in config.json to {sorted(ends)}.",
        )


def _unknown_tokens(checkpoint: Checkpoint, tokenizer: Tokenizer, files: Files) -> Iterator[Finding]:
    for name in ("bos_token", "eos_token"):
        if (text := checkpoint.named_tokens.get(name)) and tokenizer.id_of(text) is None:
            yield Finding(
                "fault",
                "files_disagree",
                "transformers and vLLM make up an id for it, which the model never saw and cannot write.",
                f"{name} is {quoted(text)} in tokenizer_config.json, but the vocabulary has no such token.",
                f"Set {name} to a token of the vocabulary, or take tokenizer.json from the same training.",
            )
    given = files.generation_config.get("eos_token_id")
    stated = given if isinstance(given, list) else [] if given is None else [given]
    if odd := [value for value in stated if type(value) is not int]:
        yield Finding(
            "fault",
            "eos_not_an_id",
            "vLLM and transformers take only numbers there, so requests fail or answers run on.",
            f"eos_token_id in generation_config.json holds {listed(map(repr, odd))}, which is no token id.",
            f"Write a whole number in its place, with no quotes: {listed(_id_meant(tokenizer, v) for v in odd)}.",
        )
    for end in files.generation_ends:
        if not tokenizer.token_name(end.id):
            yield Finding(
                "fault",
                "files_disagree",
                "The model cannot write this EOS, so it ends no answer.",
                f"{end.place} has {end.id}, but the vocabulary has no such token. The file may be another model's.",
                f"Take {end.id} out of {end.place}.",
                made_up_for=True,
            )


def _id_meant(tokenizer: Tokenizer, value: object) -> str:
    found = (value if value.isdigit() else tokenizer.id_of(value)) if isinstance(value, str) else None
    return "the id of the token that ends a turn" if found is None else str(found)


def _other_bos(checkpoint: Checkpoint, tokenizer: Tokenizer, files: Files) -> Iterator[Finding]:
    name = checkpoint.named_tokens.get("bos_token", "")
    if files.is_for_other_tasks or (own := tokenizer.id_of(name)) is None:
        return
    stated = {
        "config.json": _of_text_model(files.model_config, "bos_token_id"),
        "generation_config.json": files.generation_config.get("bos_token_id"),
    }
    if others := {file: n for file, n in stated.items() if type(n) is int and n != own}:
        yield Finding(
            "warning",
            "files_disagree",
            "None in vLLM, which goes by the tokenizer. It may be another model's, and a converter may take either.",
            f"The tokenizer's BOS is {name} (id {own}), "
            f"but bos_token_id is {listed(f'{n} in {file}' for file, n in others.items())}.",
            f"Set bos_token_id to {own}, if the tokenizer is the one that was used in training.",
        )


def _named_twice(files: Files) -> Iterator[Finding]:
    for name in ("bos_token", "eos_token"):
        own, mapped = (_content(file.get(name)) for file in (files.tokenizer_config, files.special_tokens_map))
        if own and mapped and own != mapped:
            is_ignored = "added_tokens_decoder" in files.tokenizer_config
            yield Finding(
                "warning" if is_ignored else "fault",
                "files_disagree",
                "None in transformers and vLLM, which go by tokenizer_config.json here. Other programs may not."
                if is_ignored
                else f"transformers and vLLM go by special_tokens_map.json here, and take {mapped} for {name}.",
                f"{name} is {quoted(own)} in tokenizer_config.json, and {quoted(mapped)} in special_tokens_map.json.",
                f"Give {name} the same value in both.",
            )


def _numbered_twice(checkpoint: Checkpoint, tokenizer: Tokenizer, used: set[int]) -> Iterator[Finding]:
    stated = {token["content"]: int(n) for n, token in checkpoint.added_tokens.items()}
    moved = {text: tokenizer.id_of(text) for text, n in stated.items() if tokenizer.id_of(text) != n}
    if moved:
        matters = any(n in used or stated[text] in used for text, n in moved.items())
        pairs = (f"{text} ({stated[text]} and {'none' if n is None else n})" for text, n in moved.items())
        yield Finding(
            "fault" if matters else "warning",
            "files_disagree",
            "The model gets other tokens for these markers than in training, if that went by the other file.",
            f"tokenizer_config.json and tokenizer.json give different ids to {listed(pairs)}.",
            "Save both files again from the tokenizer that was used in training, with save_pretrained().",
        )


def second_template_findings(checkpoint: Checkpoint, files: Files) -> Iterator[Finding]:
    """An edit to the template in tokenizer_config.json has no effect while another file has one."""
    hidden = files.tokenizer_config.get("chat_template")
    if not (checkpoint.template and isinstance(hidden, str)) or hidden.strip() == checkpoint.template.strip():
        return
    assert checkpoint.tokenizer_file
    is_processors = not checkpoint.tokenizer_file.with_name("chat_template.jinja").is_file()
    winner = "chat_template.json" if is_processors else "chat_template.jinja"
    prompts = zip(_prompts(checkpoint.template, checkpoint), _prompts(hidden, checkpoint), strict=True)
    differing = next(((served, other) for served, other in prompts if served != other), None)
    if is_processors and not differing:
        return  # a processor's template is meant to differ: it knows media
    how = f": {quoted(differing[0])} against {quoted(differing[1])}" if differing else ", though not for plain chat"
    yield Finding(
        "fault" if differing and not is_processors else "warning",
        "files_disagree",
        f"The model is served with the template in {winner}. If it was trained with the other, answers are worse.",
        f"{winner} and tokenizer_config.json hold different chat templates{how}.",
        f"Put the template that the model was trained with in {winner}, and remove the one in tokenizer_config.json.",
    )


def system_message_findings(source: str, checkpoint: Checkpoint) -> Iterator[Finding]:
    plain, _, with_system = _prompts(source, checkpoint)
    if plain and plain == with_system:
        yield Finding(
            "warning",
            "system_left_out",
            "The model ignores system messages, with no error.",
            "The chat template leaves a system message out of the prompt.",
            "If the model was trained with system messages, have the template write them as in training.",
            made_up_for=True,
        )


def _prompts(source: str, checkpoint: Checkpoint) -> list[str]:
    """Empty where the template fails."""
    try:
        template = ChatTemplate(source)
    except SetupError:
        return [""] * len(_CONVERSATIONS)
    trials = Trials(template, template, checkpoint.named_tokens, {})
    return [trials.render([{"role": role, "content": "…"} for role in roles], None, {}) for roles in _CONVERSATIONS]


def sampling_findings(checkpoint: Checkpoint) -> Iterator[Finding]:
    """vLLM takes these as its defaults."""
    temperature, limit = checkpoint.sampling.get("temperature", 1), checkpoint.sampling.get("max_tokens")
    if temperature > _HIGHEST_USUAL_TEMPERATURE:
        yield Finding(
            "warning",
            "odd_defaults",
            "Answers drift into nonsense, unless the request sets a temperature.",
            f"generation_config.json has a temperature of {temperature}.",
            "Lower it to 1 or less.",
        )
    if limit and limit < _LEAST_USUAL_LIMIT:
        yield Finding(
            "warning",
            "odd_defaults",
            f"Answers are cut off after {limit} tokens.",
            f"generation_config.json has a max_new_tokens of {limit}.",
            "Remove max_new_tokens from it.",
        )


def _of_text_model(config: Json, key: str) -> Any:
    """A model that also takes media keeps its language model's values apart."""
    nested = config.get("text_config")
    return nested.get(key) if config.get(key) is None and isinstance(nested, dict) else config.get(key)


def _ids(value: object) -> list[int]:
    return [n for n in (value if isinstance(value, list) else [value]) if type(n) is int]


def _content(token: object) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None
