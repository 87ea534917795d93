"""Reading server-sent events. Split as bytes: text-line splitters also break at U+2028 and U+0085."""


class EventSplitter:
    def __init__(self) -> None:
        self._partial: list[bytes] = []

    @property
    def rest(self) -> bytes:
        """What has come since the last line's end."""
        return b"".join(self._partial)

    def feed(self, data: bytes) -> list[bytes]:
        """The payloads of the `data:` lines that are now whole. vLLM writes one such line per event."""
        if self._partial:
            if b"\n" not in data:
                self._partial.append(data)
                return []
            data = b"".join([*self._partial, data])
            self._partial.clear()
        lines = data.split(b"\n")
        if rest := lines.pop():
            self._partial.append(rest)
        payloads = []
        for line in lines:  # a comprehension would cost a call for each token
            if line and line.startswith(b"data:"):
                payloads.append(line[5:])
        return payloads
