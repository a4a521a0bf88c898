"""The results of `once`, as JSON."""

import json
from typing import Any

from ._errors import InvalidArgument
from ._native import Claim, Request

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def storing(claim: Claim, result: object) -> tuple[Request, str]:
    """The request that ends a run, and the JSON. If there is none, the request will fail."""
    if not claim.is_open:
        # An operation that released its own hold has stored nothing, and must not seem to have.
        claim.check()
    try:
        text = _encode(result)
        return Request.returned(claim, text), text
    except Exception as error:
        return Request.unstorable(claim, f"it is not JSON: {error!s}"), "null"


def parse(key: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"the result of key {key!r} cannot be read: {error}") from None
