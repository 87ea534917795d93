"""A multipart form: read for its model, and written again for vLLM."""

import asyncio
import sys
from collections.abc import AsyncGenerator
from dataclasses import dataclass

import httpx
from python_multipart.exceptions import FormParserError
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from gateway.core.errors import InvalidRequest
from gateway.upstream.transport import Encoded

_MOST_FIELDS = 200
_PIECE_BYTES = 64 * 1024


class _InMemoryParser(MultiPartParser):
    spool_max_size = sys.maxsize  # the body's size is limited already, and the disk may be read-only


@dataclass(slots=True)
class Form:
    fields: dict[str, list[str]]
    files: dict[str, tuple[str, bytes, str | None]]  # each with its name and its media type

    def get(self, name: str) -> str | None:
        """Of several values the last, as vLLM takes it."""
        return self.fields[name][-1] if name in self.fields else None

    def is_on(self, name: str) -> bool:
        """With the spellings that pydantic takes for true."""
        return (self.get(name) or "").lower() in ("true", "1", "yes", "on", "t", "y")

    def encoded(self) -> Encoded:
        request = httpx.Request("POST", "/", data=self.fields, files=self.files)
        return Encoded(request.read(), request.headers["content-type"])


async def read_form(content_type: bytes, data: bytes) -> Form:
    if not content_type.lower().startswith(b"multipart/form-data"):
        raise InvalidRequest("The body must be multipart/form-data, with the audio as `file`.", param="file")
    headers = Headers(raw=[(b"content-type", content_type)])
    try:
        parts = await _InMemoryParser(headers, _pieces(data), max_files=1, max_fields=_MOST_FIELDS).parse()
    except (MultiPartException, FormParserError) as error:
        raise InvalidRequest(f"The body is not a valid form: {error}") from None
    form = Form({}, {})
    for name, value in parts.multi_items():
        if isinstance(value, str):
            form.fields.setdefault(name, []).append(value)
        else:
            form.files[name] = (value.filename or name, await value.read(), value.content_type)
    await parts.close()
    if "file" not in form.files:
        raise InvalidRequest("The form has no `file`. With curl, write -F file=@NAME.", param="file")
    return form


async def _pieces(data: bytes) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(data), _PIECE_BYTES):
        yield data[start : start + _PIECE_BYTES]
        await asyncio.sleep(0)  # other requests' tokens go out meanwhile
