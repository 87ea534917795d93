"""Finding a model's tokenizer files, in a folder or on the Hugging Face Hub."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.documents import read_text

_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
]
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


def load_checkpoint(source: str, revision: str | None = None) -> Checkpoint:
    folder = _locate(source, revision)
    config = _read_json(folder / "special_tokens_map.json") | _read_json(folder / "tokenizer_config.json")
    templates = _templates(folder, config)
    end_ids = _read_json(folder / "generation_config.json").get("eos_token_id")
    named = {key: value.get("content") if isinstance(value, dict) else value for key, value in config.items()}
    return Checkpoint(
        source=source,
        tokenizer_file=next(filter(Path.is_file, [folder / "tokenizer.json"]), None),
        template=templates.get("default") or templates.get("tool_use"),
        tool_template=templates.get("tool_use"),
        named_tokens={key: value for key, value in named.items() if key.endswith("_token") and isinstance(value, str)},
        end_token_ids=tuple(n for n in (end_ids if isinstance(end_ids, list) else [end_ids]) if isinstance(n, int)),
        added_tokens=config.get("added_tokens_decoder") or {},
    )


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
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=_FILES))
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


def _cached(name: str, revision: str | None) -> Path | None:
    """The copy that vLLM or an earlier start left, so that starting needs no network."""
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    reference = repository / "refs" / (revision or "main")
    folder = repository / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision or "main")
    # Anything less could be a download that is still going on.
    has_files = all((folder / file).is_file() for file in ("tokenizer.json", "generation_config.json"))
    config = _read_json(folder / "tokenizer_config.json")
    return folder if has_files and config and _templates(folder, config) else None


def _templates(folder: Path, config: Json) -> dict[str, str]:
    listed: Any = config.get("chat_template") or _read_json(folder / "chat_template.json").get("chat_template") or []
    try:
        named = {"default": listed} if isinstance(listed, str) else listed
        templates = dict(named) if isinstance(named, dict) else {item["name"]: item["template"] for item in named}
    except (KeyError, TypeError):
        raise SetupError(f"{folder}: chat_template is neither a text nor a list of names and templates") from None
    for name, file in [("default", "chat_template.jinja"), ("tool_use", "additional_chat_templates/tool_use.jinja")]:
        if (folder / file).is_file():
            templates[name] = read_text(folder / file)
    return templates


def _read_json(path: Path) -> Json:
    if not path.is_file():
        return {}
    try:
        values = json.loads(read_text(path))  # transformers writes Infinity, which orjson refuses
    except ValueError as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    return values if isinstance(values, dict) else {}
