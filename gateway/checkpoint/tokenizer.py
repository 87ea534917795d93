"""The one module that knows the `tokenizers` library, whose 0.x and 1.x differ."""

import re
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import tokenizers

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.ranked import BYTE_OF, TEKKEN, TIKTOKEN, TOKEN_FLAGS, ranked_definition
from gateway.checkpoint.sentencepiece import SENTENCEPIECE, sentencepiece_definition
from gateway.core.errors import SetupError
from gateway.core.turn import Json

_Library: Any = tokenizers.Tokenizer
_COMPILES = hasattr(_Library, "compile")
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")


@dataclass(frozen=True, slots=True)
class AddedToken:
    id: int
    special: bool
    lstrip: bool
    rstrip: bool
    normalized: bool


class Tokenizer:
    def __init__(
        self, definition: str, *, spells_special_tokens: bool = False, more_tokens: Sequence[Any] = ()
    ) -> None:
        loaded = _Library.from_str(definition)
        loaded.add_tokens(list(more_tokens))
        # Kept for the spelling tokenizer, since the file may be gone or changed by then.
        self.definition = b"" if spells_special_tokens else definition.encode()
        self.normalizes = loaded.normalizer is not None
        self._spells = spells_special_tokens
        if _COMPILES:
            loaded.padding = loaded.truncation = None
            self._backend = loaded.compile()
            added = self._backend.added_tokens
        else:
            loaded.no_padding()
            loaded.no_truncation()
            loaded.encode_special_tokens = spells_special_tokens
            self._backend = loaded
            added = loaded.get_added_tokens_decoder()
        self.added = {t.content: AddedToken(n, t.special, t.lstrip, t.rstrip, t.normalized) for n, t in added.items()}
        self._added_texts: dict[int, str] = {token.id: text for text, token in self.added.items()}
        # A model's vocabulary may be padded past its tokenizer's, but not by this much. The loop guard needs the cap.
        self.id_limit = min(2 * max(self._backend.get_vocab_size(), *self._added_texts, 256), 0x110000)
        self._anchor = self.encode("a")

    def encode(self, text: str) -> list[int]:
        """The ids of the text, with no BOS added: templates write their own."""
        if _COMPILES:
            ids: list[int] = self._backend.encode(
                text, add_special_tokens=False, encode_special_tokens=self._spells
            ).ids
        else:
            # The batch call releases the GIL and skips offsets.
            ids = self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def leading_ids(self) -> list[int]:
        """What the tokenizer puts before a text when it is asked to add special tokens: mostly a BOS, or nothing."""
        ids: list[int] = self._backend.encode("a", add_special_tokens=True).ids
        return ids[: ids.index(self._anchor[0])] if self._anchor and self._anchor[0] in ids else []

    def id_of(self, token: str) -> int | None:
        """Of the one token that has this name, or spells this text."""
        if token in self.added:
            return self.added[token].id
        named: int | None = self._backend.token_to_id(token)
        return ids[0] if named is None and len(ids := self.encode(token)) == 1 else named

    def letter_ids(self, letter: str) -> list[int]:
        """The ids of one letter, without the space that some tokenizers put before a text."""
        own = self._backend.token_to_id(letter)
        if own is not None and self.token_bytes(own) == letter.encode():
            return [own]
        return [n for n in self.encode(letter) if self.token_bytes(n) != b" "]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(ids), skip_special_tokens=False))

    def token_name(self, token_id: int) -> str:
        """As the vocabulary spells it."""
        if not 0 <= token_id < self.id_limit:
            return ""
        return self._added_texts.get(token_id) or self._backend.id_to_token(token_id) or ""

    def token_bytes(self, token_id: int) -> bytes:
        """What the token adds to a text. Empty for the spare ids at the end of a model's vocabulary."""
        if token_id in self._added_texts:
            return self._added_texts[token_id].encode()
        if (name := self._backend.id_to_token(token_id)) is None:
            return b""
        # After another token, since decoders drop the space at the start of a text.
        text = self.decode([*self._anchor, token_id]).removeprefix(self.decode(self._anchor))
        if "\ufffd" in text:
            if match := _BYTE_TOKEN.fullmatch(name):
                return bytes.fromhex(match[1])
            if all(character in BYTE_OF for character in name):
                return bytes(BYTE_OF[character] for character in name)
        return text.encode()


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    file = checkpoint.tokenizer_file
    # A .tiktoken file names none of its markers.
    if not file or (file.suffix == ".tiktoken" and not checkpoint.added_tokens):
        raise SetupError(
            f"{checkpoint.source} has no tokenizer.json. Pass --tokenizer with a hub name or a folder that has one."
        )
    try:
        if file.name in (TEKKEN, TIKTOKEN) or file.suffix == ".tiktoken":
            return Tokenizer(ranked_definition(file, checkpoint.added_tokens))
        tokenizer = Tokenizer(
            sentencepiece_definition(file.read_bytes()) if file.name == SENTENCEPIECE else file.read_text("utf-8")
        )
        if any(token["content"] not in tokenizer.added for token in checkpoint.added_tokens.values()):
            tokenizer = Tokenizer(orjson.dumps(_definition(tokenizer, checkpoint)).decode())
    except Exception as error:  # the library raises bare Exception
        cause = "it is only a Git LFS pointer. Run `git lfs pull`." if _is_lfs_pointer(file) else error
        raise SetupError(f"could not read {file}: {cause}") from None
    return tokenizer


def _is_lfs_pointer(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(64).startswith(b"version https://git-lfs")
    return False


def spelling_tokenizer(tokenizer: Tokenizer, spelled: Collection[str]) -> tuple[Tokenizer, str]:
    """A tokenizer that writes special and `spelled` tokens in ordinary ones, and a secret one that splits as they did.

    The library edits the definition: reading that here would hold the GIL, and so all streams, for half a second.
    """
    separator = f"\uf8ff{secrets.token_hex(12)}\uf8ff"
    more = [
        tokenizers.AddedToken(text, special=True, normalized=token.normalized)
        for text, token in tokenizer.added.items()
        if text in spelled and not token.special
    ]
    more.append(tokenizers.AddedToken(separator, normalized=False))
    return Tokenizer(tokenizer.definition.decode(), spells_special_tokens=True, more_tokens=more), separator


def _definition(tokenizer: Tokenizer, checkpoint: Checkpoint) -> Json:
    """tokenizer.json, with the tokens that only tokenizer_config.json lists, as transformers adds them."""
    definition: Json = orjson.loads(tokenizer.definition)
    listed = {int(n): TOKEN_FLAGS | token | {"id": int(n)} for n, token in checkpoint.added_tokens.items()}
    listed |= {token["id"]: token for token in definition.get("added_tokens", [])}
    definition["added_tokens"] = [listed[n] for n in sorted(listed)]
    return definition
