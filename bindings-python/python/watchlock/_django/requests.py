"""What the rules need of a request of Django or of REST framework."""

import contextlib
import json
from typing import Any

from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.core.serializers.json import DjangoJSONEncoder
from django.http import RawPostDataException

from .._http import bodies
from .._http.head import Head, head_of_environ, head_of_scope
from .._native import Rules


def plain(request: Any) -> Any:
    """REST framework wraps Django's request in one of its own."""
    return getattr(request, "_request", request)


def is_asgi(request: Any) -> bool:
    return isinstance(plain(request), ASGIRequest)


def head_of(request: Any, header: str) -> Head:
    if is_asgi(request):
        head = head_of_scope(request.scope, header)
    else:
        head = head_of_environ(request.META, header)
    # Behind a proxy, the settings say which headers have the scheme and the host.
    with contextlib.suppress(DisallowedHost, KeyError):
        head = head._replace(origin=f"{request.scheme}://{request.get_host()}")
    return head


def body_of(rules: Rules, request: Any, head: Head) -> tuple[Head, bytes | None]:
    # Under WSGI, Django takes a body with no length for an empty one.
    is_chunked = head.content_length is None and "HTTP_TRANSFER_ENCODING" in request.META
    if is_chunked and not is_asgi(request):
        raise Rules.length_required()
    try:
        body: bytes = plain(request).body
    except RawPostDataException:
        return _parsed_body_of(rules, request, head)
    if len(body) < int(head.content_length or 0):
        raise Rules.incomplete()
    return head, body


def _parsed_body_of(rules: Rules, request: Any, head: Head) -> tuple[Head, bytes | None]:
    # Older versions of REST framework keep no copy of the JSON that a permission has read.
    if "json" in head.content_type and (data := getattr(request, "data", None)):
        return head, json.dumps(data, cls=DjangoJSONEncoder).encode()
    form, uploads = plain(request).POST, plain(request).FILES
    fields = [(name, value) for name, values in form.lists() for value in values]
    files = [(name, it.name, it.content_type, it) for name, all in uploads.lists() for it in all]
    return bodies.of_form(rules, head, fields, files)
