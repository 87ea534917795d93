"""The web server of `gateway inspect`. All of it lies under a secret path, so no cookie carries the token elsewhere."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from operator import attrgetter
from pathlib import Path
from threading import Lock

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway import exact_json
from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.inspector.detail import detail_of
from gateway.inspector.filters import Filter
from gateway.inspector.index import Index
from gateway.inspector.summary import summary_of

_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILTER_WORDS = ("since", "until", "key", "user", "model", "fault", "text", "zone")
_ROWS, _MOST_ROWS, _MOST_NAMES = 100, 5000, 200
# With trusted types, the browser itself refuses to make markup of any string.
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class _Api:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = Lock()
        self._problem: str | None = None

    def route(self, path: str, answer: Callable[[Request], Json | None]) -> Route:
        """Starlette runs it in a thread."""

        def endpoint(request: Request) -> Response:
            try:
                with self._lock:
                    self._refresh()
                    body, status = answer(request), 200
            except SetupError as error:
                body, status = {"error": str(error)}, 400
            if body is None:
                body, status = {"error": "This request is no longer in the trace."}, 404
            return Response(exact_json.dumps(body), status, media_type="application/json")

        return Route(path, endpoint)

    def state(self, _: Request) -> Json:
        """The page asks for this every second, and for the rest when the revision has changed."""
        index = self._index
        index.read_older()
        return {
            "file": index.trace.path.name,
            "revision": index.revision,
            "requests": len(index.requests),
            "unread": len(index.unread),
            "damaged_lines": index.damaged_lines.total(),
            "left_out": index.left_out.total(),
            "problem": self._problem or index.refusal,
        }

    def names(self, _: Request) -> Json:
        """What the filters offer."""
        rows = [request.row for request in self._index.requests]

        def commonest(field: str) -> list[str]:
            return sorted(name for name, _ in Counter(map(attrgetter(field), rows)).most_common(_MOST_NAMES) if name)

        def causes(field: str) -> list[str]:
            return sorted({name for names in set(map(attrgetter(field), rows)) for name in names})

        names = {"key": commonest("key_name"), "user": commonest("user"), "model": commonest("model")}
        return names | {"faults": causes("faults"), "rescues": causes("rescues")}

    def requests(self, request: Request) -> Json:
        asked = request.query_params.get("limit", "")
        limit = min(int(asked[:9]), _MOST_ROWS) if asked.isdecimal() else _ROWS
        found = list(islice(self._index.newest(_filter_in(request)), limit + 1))
        rows = [asdict(each.row) | {"place": each.place} for each in found[:limit]]
        return {"rows": rows, "has_more": len(found) > limit, "is_at_limit": limit == _MOST_ROWS}

    def detail(self, request: Request) -> Json | None:
        if (n := self._index.position_of(request.path_params["place"])) is None:
            return None
        entry = self._index.requests[n].entry()
        return detail_of(entry, self._index.requests[:n]) if entry else None

    def summary(self, request: Request) -> Json:
        return summary_of([each.row for each in self._index.newest(_filter_in(request))])

    def _refresh(self) -> None:
        try:
            self._index.refresh()
            self._problem = None
        except SetupError as error:
            self._problem = str(error)


def _filter_in(request: Request) -> Filter:
    return Filter.of(**{name: request.query_params.get(name) for name in _FILTER_WORDS})


def _file_route(file: Path) -> Route:
    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[file.suffix])

    content = file.read_bytes()
    return Route("/" if file.name == "index.html" else f"/{file.name}", endpoint)


def inspector(index: Index, token: str) -> ASGIApp:
    api = _Api(index)
    routes = [
        api.route("/api/state", api.state),
        api.route("/api/names", api.names),
        api.route("/api/requests", api.requests),
        api.route("/api/requests/{place}", api.detail),
        api.route("/api/summary", api.summary),
        *(_file_route(file) for file in _PAGE.iterdir() if file.suffix in _MEDIA_TYPES),
    ]
    inside = Starlette(routes=[Mount(f"/{token}", routes=routes)])
    refusal = PlainTextResponse("Open the whole address that `gateway inspect` printed, with its token.\n", 403)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            await send({**message, "headers": [*message["headers"], *_HEADERS]} if "headers" in message else message)

        given = scope["path"].removeprefix("/").partition("/")[0]
        has_token = secrets.compare_digest(given.encode(), token.encode())
        await (inside if has_token else refusal)(scope, receive, send_with_headers)

    return app
