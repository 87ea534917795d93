"""From token ids to text, one token at a time."""

import codecs
from collections.abc import Callable, Mapping

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Pieces(dict[int, str | bytes]):
    """What each token stands for: text, a marker character, or bytes that are not whole characters."""

    def __init__(self, token_bytes: Callable[[int], bytes], marker_characters: Mapping[int, str]) -> None:
        super().__init__(marker_characters)
        self._token_bytes = token_bytes

    def __missing__(self, token_id: int) -> str | bytes:
        data = self._token_bytes(token_id)
        try:
            self[token_id] = data.decode()
        except UnicodeDecodeError:
            self[token_id] = data
        return self[token_id]


class Detokenizer:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._partial: codecs.IncrementalDecoder | None = None

    @property
    def mid_character(self) -> bool:
        return self._partial is not None

    def step(self, token_id: int) -> str:
        piece = self._pieces[token_id]
        if isinstance(piece, str):
            return self.flush() + piece if self._partial else piece
        decoder = self._partial or _Utf8Decoder("replace")
        text = decoder.decode(piece)
        self._partial = decoder if decoder.getstate()[0] else None
        return text

    def whole_text(self, ids: list[int]) -> str | None:
        """None if a character is split between tokens, which then need `step`."""
        try:
            return None if self._partial else "".join(map(self._pieces.__getitem__, ids))  # type: ignore[arg-type]
        except TypeError:
            return None

    def flush(self) -> str:
        """A replacement character for bytes that never became whole."""
        decoder, self._partial = self._partial, None
        return decoder.decode(b"", final=True) if decoder else ""
