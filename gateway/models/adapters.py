"""The chat template that a LoRA adapter was trained with."""

from pathlib import Path

from gateway.checkpoint.files import is_local, load_checkpoint
from gateway.core.errors import SetupError

Templates = tuple[str, str | None]  # the usual one, and the one for requests with tools


def own_templates(adapter: str, base: str) -> Templates | None:
    """None if the adapter has none that can be read, or only a copy of its base model's. Needs no network."""
    own = _at_hand(adapter)
    return own if own and own != _at_hand(base) else None


def _at_hand(source: str) -> Templates | None:
    try:
        if not is_local(source):
            from huggingface_hub import try_to_load_from_cache

            config = try_to_load_from_cache(source, "tokenizer_config.json")
            if not isinstance(config, str):
                return None
            source = str(Path(config).parent)
        checkpoint = load_checkpoint(source)
    except (SetupError, OSError, ValueError):
        return None
    return (checkpoint.template, checkpoint.tool_template) if checkpoint.template else None
