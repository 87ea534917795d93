"""Finding a model's tokenizer files, in a folder or on the Hugging Face Hub."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.checkpoint.ranked import TEKKEN, TIKTOKEN
from gateway.checkpoint.sentencepiece import SENTENCEPIECE
from gateway.checkpoint.tekken_template import tekken_template
from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.documents import read_text

CHECKPOINT_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
]
_WHOLE_TOKENIZERS = ["tokenizer.json", TEKKEN, TIKTOKEN]
_TOKENIZER_FILES = [*_WHOLE_TOKENIZERS, SENTENCEPIECE, "*.tiktoken"]
# What vLLM takes from generation_config.json as its defaults.
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")
_HUB_SECONDS = 10
_ADVICE = "Pass --tokenizer with a hub name or a folder that holds the model's tokenizer.json."


@dataclass(frozen=True, slots=True)
class Checkpoint:
    source: str = ""
    tokenizer_file: Path | None = None
    template: str | None = None
    tool_template: str | None = None  # some checkpoints have another template for requests with tools
    named_tokens: dict[str, str] = field(default_factory=dict)  # bos_token and the like, which templates use
    end_token_ids: tuple[int, ...] = ()
    added_tokens: dict[str, Json] = field(default_factory=dict)  # by id, as tokenizer_config.json lists them
    sampling: Json = field(default_factory=dict)  # from generation_config.json
    response_template: Any = None  # the publisher's description of the model's output, for transformers
    control_tokens: tuple[str, ...] = ()  # that steer the model, though they are not flagged special
    architectures: tuple[str, ...] = ()  # from config.json

    @property
    def tokenizes_in_code(self) -> bool:
        """Its file tells what each id spells, but not all of how a text is split."""
        return self.tokenizer_file is not None and self.tokenizer_file.name not in _WHOLE_TOKENIZERS


def load_checkpoint(source: str, revision: str | None = None) -> Checkpoint:
    return _read(source, _locate(source, revision))


def newest_checkpoint(source: str, revision: str | None = None) -> Checkpoint:
    """The hub's, where the cached copy may be from before a fix. With no network, the cached one."""
    return _from_hub(source, revision) or load_checkpoint(source, revision)


def _from_hub(source: str, revision: str | None) -> Checkpoint | None:
    if is_local(source):
        return None
    from huggingface_hub import HfApi

    with suppress(Exception):  # no network, which the hub client reports with its HTTP library's errors too
        HfApi().model_info(source, revision=revision, timeout=_HUB_SECONDS)  # a download would wait for ever
        return _read(source, _fetch(source, revision))
    return None


def other_revisions(source: str, revision: str | None = None) -> Iterator[Checkpoint]:
    """What vLLM may run in place of the cached copy: the hub's newest, and then older ones in the cache."""
    if is_local(source):
        return
    if newest := _from_hub(source, revision):
        yield newest
    if not revision:
        for folder in sorted(_repository(source).glob("snapshots/*"), key=lambda path: -path.stat().st_mtime):
            with suppress(SetupError):
                yield _read(source, folder)


def sampling_at_hand(source: str) -> Json | None:
    """A model's own sampling values, if they can be had without the network."""
    folder = Path(source).expanduser() if is_local(source) else _snapshot(source, None)
    file = folder / "generation_config.json"
    try:
        return sampling_in(read_json(file)) if file.is_file() else None
    except (OSError, SetupError):
        return None


def sampling_in(generation_config: Json) -> Json:
    """By their names in a request."""
    values = {name: value for name in _SAMPLING if type(value := generation_config.get(name)) in (int, float)}
    limit = generation_config.get("max_new_tokens")
    return values | {"max_tokens": limit} if type(limit) is int and limit > 0 else values


def _read(source: str, folder: Path) -> Checkpoint:
    config = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    templates = _templates(folder, config)
    generation_config = read_json(folder / "generation_config.json")
    end_ids = generation_config.get("eos_token_id")
    named = {key: value.get("content") if isinstance(value, dict) else value for key, value in config.items()}
    tokenizer_file = _tokenizer_file(folder)
    if tokenizer_file and tokenizer_file.name == TEKKEN:
        named = {"bos_token": "<s>", "eos_token": "</s>"} | named
        if not templates and (own := tekken_template(tokenizer_file)):
            templates = {"default": own}
    controls, architectures = config.get("chat_control_tokens"), read_json(folder / "config.json").get("architectures")
    return Checkpoint(
        source=source,
        tokenizer_file=tokenizer_file,
        template=templates.get("default") or templates.get("tool_use"),
        tool_template=templates.get("tool_use"),
        named_tokens={key: value for key, value in named.items() if key.endswith("_token") and isinstance(value, str)},
        end_token_ids=tuple(n for n in (end_ids if isinstance(end_ids, list) else [end_ids]) if isinstance(n, int)),
        added_tokens=_added_tokens(folder, config),
        sampling=sampling_in(generation_config),
        response_template=config.get("response_template"),
        control_tokens=tuple(map(str, controls)) if isinstance(controls, list) else (),
        architectures=tuple(map(str, architectures)) if isinstance(architectures, list) else (),
    )


def _added_tokens(folder: Path, config: Json) -> dict[str, Json]:
    listed = config.get("added_tokens_decoder") or {}
    with suppress(AttributeError, LookupError, TypeError):
        if all(n.isdecimal() and isinstance(token["content"], str) for n, token in listed.items()):
            return dict(listed)
    raise SetupError(f"{folder}/tokenizer_config.json: added_tokens_decoder must give each id an object with `content`")


def is_local(source: str) -> bool:
    """Whether the source can only be a path, and no hub name."""
    return source.startswith(("/", ".", "~")) or source.count("/") > 1 or Path(source).exists()


def _locate(source: str, revision: str | None) -> Path:
    if not is_local(source):
        return _download(source, revision)
    path = Path(source).expanduser()
    if not path.exists():
        raise SetupError(f"the folder {source} does not exist on the gateway's machine. {_ADVICE}")
    return path.parent if path.is_file() else path


def _download(name: str, revision: str | None) -> Path:
    if cached := _cached(name, revision):
        return cached
    from huggingface_hub import errors

    try:
        return _fetch(name, revision)
    except errors.GatedRepoError:
        raise SetupError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name} and set HF_TOKEN for the gateway, "
            "or pass --tokenizer with a folder that holds its tokenizer.json."
        ) from None
    except Exception as error:  # the hub client raises its HTTP library's errors too
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(
            f"could not get {name} from the hub ({cause}). If it is private or gated, set HF_TOKEN. {_ADVICE}"
        ) from None


def _fetch(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, revision=revision, allow_patterns=CHECKPOINT_FILES))
    if not _tokenizer_file(folder):  # the other kinds are large, and of no use beside a tokenizer.json
        wanted = [*CHECKPOINT_FILES, *_TOKENIZER_FILES]
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    return folder


def _tokenizer_file(folder: Path) -> Path | None:
    return next((file for name in _TOKENIZER_FILES for file in sorted(folder.glob(name)) if file.is_file()), None)


def _repository(name: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"


def _snapshot(name: str, revision: str | None) -> Path:
    repository = _repository(name)
    reference = repository / "refs" / (revision or "main")
    return repository / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision or "main")


def _cached(name: str, revision: str | None) -> Path | None:
    """The copy that vLLM or an earlier start left, so that starting needs no network."""
    folder = _snapshot(name, revision)
    # Anything less could be a download that is still going on.
    has_files = _tokenizer_file(folder) and (folder / "generation_config.json").is_file()
    config = read_json(folder / "tokenizer_config.json")
    return folder if has_files and config and _templates(folder, config) else None


def _templates(folder: Path, config: Json) -> dict[str, str]:
    processors = read_json(folder / "chat_template.json").get("chat_template")
    listed: Any = config.get("chat_template") or processors or []
    try:
        named = {"default": listed} if isinstance(listed, str) else listed
        templates = dict(named) if isinstance(named, dict) else {item["name"]: item["template"] for item in named}
    except (KeyError, TypeError):
        raise SetupError(f"{folder}: chat_template is neither a text nor a list of names and templates") from None
    # vLLM takes the processor's template, which knows media, unless the request has tools.
    if isinstance(processors, str) and templates.get("default", processors) != processors:
        if not (folder / "chat_template.jinja").is_file():
            templates.setdefault("tool_use", templates["default"])
        templates["default"] = processors
    for name, file in [("default", "chat_template.jinja"), ("tool_use", "additional_chat_templates/tool_use.jinja")]:
        if (folder / file).is_file():
            templates[name] = read_text(folder / file)
    return templates


def read_json(path: Path) -> Json:
    if not path.is_file():
        return {}
    try:
        values = json.loads(read_text(path))  # transformers writes Infinity, which orjson refuses
    except ValueError as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise SetupError(f"{path} must hold a JSON object, in braces")
    return values
