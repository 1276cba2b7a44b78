"""Serves the static files. They hold no data, so they need no token."""

from functools import cache
from pathlib import Path

from litestar import Response, get
from litestar.handlers import HTTPRouteHandler

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def handlers() -> list[HTTPRouteHandler]:
    return [_handler(name, content) for name, content in _files().items()]


@cache
def _files() -> dict[Path, bytes]:
    """Read once, so that an upgrade on disk cannot pair new pages with the running daemon."""
    return {file: file.read_bytes() for file in _FOLDER.iterdir() if file.suffix in _TYPES}


def _handler(file: Path, content: bytes) -> HTTPRouteHandler:
    @get("/" if file.name == "index.html" else f"/console/{file.name}")
    async def serve() -> Response[bytes]:
        return Response(content, media_type=_TYPES[file.suffix], headers=_HEADERS)

    return serve
