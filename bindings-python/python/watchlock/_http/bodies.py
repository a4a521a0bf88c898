"""A request's body under WSGI, and one that a framework has already parsed as a form."""

import uuid
from collections.abc import Iterable
from typing import IO, Any
from urllib.parse import quote, urlencode

from .._native import Rules
from .head import Head

_READ_BYTES = 256 * 1024


def declared_length(head: Head, environ: dict[str, Any]) -> int | None:
    """`None` if the server ends the stream by itself."""
    declared = head.content_length
    if declared is None and not environ.get("wsgi.input_terminated"):
        if "HTTP_TRANSFER_ENCODING" in environ:
            raise Rules.length_required()
        return 0
    if declared is not None and not declared.isdecimal():
        raise Rules.length_required()
    return None if declared is None else int(declared)


def read(rules: Rules, stream: IO[bytes], length: int | None = None) -> bytes:
    """Up to `length` bytes, or to the stream's end."""
    body = bytearray()
    while len(body) != length:
        if not (chunk := stream.read(_READ_BYTES if length is None else length - len(body))):
            break
        body += chunk
        rules.check_size(len(body))
    return bytes(body)


def of_form(
    rules: Rules,
    head: Head,
    fields: Iterable[tuple[str, str]],
    files: Iterable[tuple[str, str, str | None, IO[bytes]]],
) -> tuple[Head, bytes | None]:
    """Writes a form again, since a check for CSRF consumes the body before any view is called.

    A file is its field, name, type and content. An empty form gives no body, as that is all that a
    framework shows of one that something else has read.
    """
    if not head.content_type.lower().startswith("multipart/"):
        return head, urlencode(list(fields)).encode() or None
    boundary, body = uuid.uuid4().hex, bytearray()

    def add(name: str, more: str, content: bytes) -> None:
        disposition = f'Content-Disposition: form-data; name="{_quoted(name)}"{more}'
        body.extend(f"--{boundary}\r\n{disposition}\r\n\r\n".encode() + content + b"\r\n")
        rules.check_size(len(body))

    for name, value in fields:
        add(name, "", value.encode())
    for name, filename, kind, file in files:
        position = file.tell()
        file.seek(0)
        content = read(rules, file)
        file.seek(position)
        kind = f"\r\nContent-Type: {quote(kind, safe='/+;= ')}" if kind else ""
        add(name, f'; filename="{_quoted(filename)}"{kind}', content)
    head = head._replace(content_type=f"multipart/form-data; boundary={boundary}")
    return head, (bytes(body) + f"--{boundary}--\r\n".encode() if body else None)


def _quoted(name: str) -> str:
    return quote(name, safe="[] ")
