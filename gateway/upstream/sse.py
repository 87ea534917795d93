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
            self._partial.append(data)
            if b"\n" not in data:
                return []
            data = b"".join(self._partial)
            self._partial.clear()
        if data.startswith(b"data:") and data.find(b"\n") == len(data) - 2 and data.endswith(b"\n\n"):
            return [data[5:-2]]  # as nearly every token comes
        payloads, start = [], 0
        # Not `split`, which is many times slower on the long event that repeats the prompt.
        while (end := data.find(b"\n", start)) >= 0:
            if data.startswith(b"data:", start):
                payloads.append(data[start + 5 : end])
            start = end + 1
        if start < len(data):
            self._partial.append(data[start:])
        return payloads
