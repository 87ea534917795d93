"""From rendered text to token ids."""

import re
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from threading import Lock

import orjson

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer, spelling_tokenizer
from gateway.core.abandon import stop_if_abandoned
from gateway.core.errors import InvalidRequest, WouldBlock
from gateway.core.memo import Memo
from gateway.core.prompt import BlockIds, packed
from gateway.prompt.shield import Shield, is_shielded, unshield

LEAST_BLOCK = 8192  # characters
_LOOKS_LIKE_CONTROL = re.compile(r"[<\[][|｜].*|.*[|｜][>\]]")
_BRACKETED = re.compile(r".*[<>\[\]].*")
_KEPT_BYTES = 64 * 1024 * 1024


class Cutter:
    """Cuts a prompt into blocks that tokenize alone as they do within it.

    A tokenizer first splits a text at its added tokens, and then works on each piece alone. So a cut right before a
    control token changes no id, as long as nothing that stands before that token bears on it.
    """

    def __init__(self, tokenizer: Tokenizer, markers: re.Pattern[str]) -> None:
        self._tokenizer = tokenizer
        self._markers = markers
        self._stands_alone: dict[str, bool] = {}

    def blocks(self, text: str) -> Iterator[str]:
        """A cut depends only on the text before it, so a prompt that grows keeps all its blocks but the last."""
        start = 0
        match = self._markers.search(text, LEAST_BLOCK)
        while match:
            if self._may_cut_before(match[0]):
                yield text[start : match.start()]
                start = match.start()
            match = self._markers.search(text, max(start + LEAST_BLOCK, match.end()))
        yield text[start:]

    def _may_cut_before(self, marker: str) -> bool:
        if marker not in self._stands_alone:
            token = self._tokenizer.added[marker]
            is_plain = not (token.lstrip or token.normalized or self._needs_a_word_boundary(marker))
            self._stands_alone[marker] = is_plain and not self._may_be_overlapped(marker)
        return self._stands_alone[marker]

    def _needs_a_word_boundary(self, marker: str) -> bool:
        """Also if the tokenizer adds something to the start of a text that begins with it."""
        encode = self._tokenizer.encode
        return encode(f"a{marker}") != encode("a") + encode(marker) or len(encode(marker)) != 1

    def _may_be_overlapped(self, marker: str) -> bool:
        """By an added token that begins before it, or by another that begins with it."""
        for other in self._tokenizer.added:
            at = other.find(marker[0], 1 if other == marker else 0)
            while at >= 0:
                if other.startswith(marker, at) or marker.startswith(other[at:]):
                    return True
                at = other.find(marker[0], at + 1)
        return False


def control_tokens(tokenizer: Tokenizer, trusted_texts: Iterable[str], named: Iterable[str]) -> dict[str, int]:
    """The added tokens that steer the model. Others, such as runs of spaces or HTML tags, are plain vocabulary."""
    used, named = "\0".join(trusted_texts), set(named)
    return {
        text: token.id
        for text, token in tokenizer.added.items()
        if token.special
        or text in named
        or (len(text) > 2 and (_LOOKS_LIKE_CONTROL.fullmatch(text) or (_BRACKETED.fullmatch(text) and text in used)))
    }


@dataclass(frozen=True, slots=True)
class _Block:
    ids: "array[int]"
    json: bytes


class PromptEncoder:
    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer, controls: dict[str, int], shield: Shield) -> None:
        self._tokenizer = tokenizer
        self._controls = controls
        # The token for unknown characters steers nothing, and is the only way to write them.
        unknown = checkpoint.named_tokens.get("unk_token", "<unk>")
        self._control_ids = frozenset(token_id for text, token_id in controls.items() if text != unknown)
        self._markers = shield.splitter
        self._normalizes_markers = any(tokenizer.added[text].normalized for text in controls)
        self._speller: tuple[Tokenizer, str] | None = None
        self._speller_lock = Lock()
        self._cutter = Cutter(tokenizer, shield.pattern)
        self._blocks = Memo[str, _Block](_KEPT_BYTES)

    def encode(self, text: str, *, may_block: bool = True) -> Sequence[int]:
        """Whole markers become their tokens, and shielded ones are spelled in ordinary tokens."""
        if not may_block:
            return self.encode_whole(text, may_block=False)
        *earlier, last = self._cutter.blocks(text)
        if not earlier:
            return self.encode_whole(text)
        blocks = [*map(self._kept_block, earlier), self._encode_block(last)]
        ids = BlockIds("I")
        ids.json_pieces = [block.json for block in blocks if block.ids]
        for block in blocks:
            ids.extend(block.ids)
        return ids

    def encode_whole(self, text: str, *, may_block: bool = True) -> list[int]:
        """The same, with nothing taken from earlier prompts."""
        if not is_shielded(text):
            ids = self._tokenizer.encode(text)
            if not self._gained_markers(text, ids):
                return ids
        if not (self._speller or may_block):
            raise WouldBlock
        return self._encode_apart(text)

    def _kept_block(self, text: str) -> _Block:
        if not (block := self._blocks.find(text)):
            block = self._encode_block(text)
            self._blocks.keep(text, block, sum(map(sys.getsizeof, [text, block.ids, block.json])))
        return block

    def _encode_block(self, block: str) -> _Block:
        stop_if_abandoned()
        ids = self.encode_whole(block)
        return _Block(packed(ids), orjson.dumps(ids)[1:-1])

    def _gained_markers(self, text: str, ids: list[int]) -> bool:
        """A tokenizer's normalizer can turn look-alike letters into a marker."""
        if not self._tokenizer.normalizes or (text.isascii() and not self._normalizes_markers):
            return False
        return sum(map(self._control_ids.__contains__, ids)) > len(self._markers.findall(text))

    def _encode_apart(self, text: str) -> list[int]:
        pieces = self._markers.split(text)
        texts = [unshield(piece) for piece in pieces[::2]]
        markers = [self._tokenizer.added[piece] for piece in pieces[1::2]]
        for n, marker in enumerate(markers):
            if marker.lstrip:
                texts[n] = texts[n].rstrip()
            if marker.rstrip:
                texts[n + 1] = texts[n + 1].lstrip()
        # One call, so that each stretch is tokenized as it would be after its marker, not as the start of a text.
        speller, separator = self._loaded_speller()
        separator_id, marker_ids = speller.added[separator].id, (marker.id for marker in markers)
        ids = []
        for token_id in speller.encode(separator.join(texts)):
            if token_id == separator_id:
                ids.append(next(marker_ids))
            elif token_id in self._control_ids:
                ids += self._letter_by_letter(token_id)
            else:
                ids.append(token_id)
        return ids

    def _letter_by_letter(self, token_id: int) -> list[int]:
        """Some vocabularies reach a marker's id by ordinary merges too."""
        marker = self._tokenizer.token_bytes(token_id).decode()
        ids = [n for letter in marker for n in self._tokenizer.letter_ids(letter)]
        if not self._control_ids.isdisjoint(ids):
            raise InvalidRequest(f"This model's tokenizer cannot write {marker!r} as plain text.", param="messages")
        return ids

    def _loaded_speller(self) -> tuple[Tokenizer, str]:
        """Loaded on first use: it doubles the tokenizer's memory, and most servers never see a marker in a request."""
        with self._speller_lock:
            if not self._speller:
                self._speller = spelling_tokenizer(self._tokenizer, self._controls)
            return self._speller
