"""What the rules need of a request, apart from its body, as ASGI and WSGI give it."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote


class Head(NamedTuple):
    method: str
    origin: str
    target: bytes
    key: str | None
    content_length: str | None
    content_type: str
    content_encoding: str


def head_of_scope(scope: Mapping[str, Any], key_header: str) -> Head:
    names = (key_header.encode(), b"content-length", b"content-type", b"content-encoding", b"host")
    found: dict[bytes, str] = {}
    for name, value in scope["headers"]:
        if (name := name.lower()) in names:
            text = value.decode("latin-1")
            found[name] = f"{found[name]}, {text}" if name in found else text
    key, length, kind, encoding, host = map(found.get, names)
    path = scope.get("raw_path") or quote(scope["path"]).encode()
    target = _joined(path, scope.get("query_string", b""))
    origin = f"{scope.get('scheme', 'http')}://{host or ''}"
    return Head(scope["method"], origin, target, key, length, kind or "", encoding or "")


def head_of_environ(environ: Mapping[str, Any], key_header: str) -> Head:
    # WSGI decodes the path, so that `%2F` is a slash. Most servers also keep it as it was sent.
    path = environ.get("RAW_URI") or environ.get("REQUEST_URI") or ""
    if not path.startswith("/"):
        decoded = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        path = quote(decoded, encoding="latin-1")
    query = environ.get("QUERY_STRING", "")
    return Head(
        environ["REQUEST_METHOD"],
        f"{environ.get('wsgi.url_scheme', 'http')}://{environ.get('HTTP_HOST', '')}",
        _joined(path.partition("?")[0].encode("latin-1"), query.encode("latin-1")),
        environ.get("HTTP_" + key_header.upper().replace("-", "_")),
        environ.get("CONTENT_LENGTH") or None,
        environ.get("CONTENT_TYPE", ""),
        environ.get("HTTP_CONTENT_ENCODING", ""),
    )


def _joined(path: bytes, query: bytes) -> bytes:
    return path + b"?" + query if query else path
