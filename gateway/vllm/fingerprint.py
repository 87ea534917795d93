"""/inference/v1/render_fingerprint: the files and flags with which a replica renders its prompts."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from gateway.core.turn import Effort, Json

FINGERPRINT_PATH = "/inference/v1/render_fingerprint"
_JINJA = "hf"


@dataclass(frozen=True, slots=True)
class Fingerprint:
    digest: str  # of all that follows, and of vLLM's version
    renderer: str
    files: Json  # the SHA-256 of each by its name, or None for one that the checkpoint lacks
    flags: Json

    @property
    def renders_in_code(self) -> bool:
        return self.renderer != _JINJA

    @property
    def template(self) -> str | None:
        """The one that vLLM uses in place of the checkpoint's."""
        text = self.flags.get("chat_template") or self.flags.get("chat_template_fallback")
        return text if isinstance(text, str) and not self.renders_in_code else None

    @property
    def template_arguments(self) -> Json:
        arguments = self.flags.get("default_chat_template_kwargs")
        return arguments if isinstance(arguments, dict) else {}

    @property
    def defaults(self) -> Json:
        """The keys of the config's `defaults` that do what its other flags do."""
        efforts = self.flags.get("reasoning_effort_map")
        efforts = efforts if isinstance(efforts, dict) else {}
        values = {
            "reasoning_effort_map": {effort: str(efforts[effort]) for effort in get_args(Effort) if effort in efforts},
            "exclude_tools_when_tool_choice_none": self.flags.get("exclude_tools_when_tool_choice_none") is True,
            "join_text_parts": self.flags.get("chat_template_content_format") == "string",
        }
        return {key: value for key, value in values.items() if value}

    def differs_in(self, file: Path) -> bool:
        """Whether the replica has other content under this file's name, or only one side has it. Blocks."""
        ours = hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None
        return bool(self.files.get(file.name) != ours)


def read_fingerprint(answer: Json) -> Fingerprint | None:
    """None for a layout other than the first."""
    digest, manifest = answer.get("render_fingerprint"), answer.get("manifest")
    if not (isinstance(digest, str) and digest.startswith("rf1:") and isinstance(manifest, dict)):
        return None
    files, flags = manifest.get("files"), manifest.get("flags")
    renderer = digest.partition(";renderer=")[2].partition(";")[0]
    if renderer and isinstance(files, dict) and isinstance(flags, dict):
        return Fingerprint(digest, renderer, files, flags)
    return None
