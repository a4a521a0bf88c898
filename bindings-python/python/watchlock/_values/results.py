"""The results of `once`, as JSON."""

import enum
import json
from collections.abc import Iterable
from typing import Any, Final

from .._errors import InvalidArgument
from .._native import MAX_RESULT_BYTES
from .codecs import Format

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Verdict(enum.Enum):
    """What `recover` may give in place of a result."""

    NOT_DONE = enum.auto()

    def __repr__(self) -> str:
        return "watchlock.NOT_DONE"


NOT_DONE: Final = Verdict.NOT_DONE
"""For `recover` to give: the earlier run had no effect and never will, so the operation may run."""


class Unstorable(Exception):
    """Says why a result cannot be stored."""


def write(result: object, form: Format) -> str:
    try:
        plain = form.encode(result)
    except Exception as error:
        raise Unstorable(f"it cannot be encoded: {error!s}") from error
    try:
        _check(plain)
        text = _encode(plain)
        text.encode()  # Half of a surrogate pair has no UTF-8.
    except OverflowError as error:
        raise Unstorable(str(error)) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise Unstorable(f"it is not JSON: {error!s}") from None
    return text


def _check(result: object) -> None:
    """Refuses a huge result before it is copied, and one from which JSON would drop an entry."""
    least_bytes = 0
    pending: list[Iterable[object]] = [(result,)]
    while pending:
        for value in pending.pop():
            if isinstance(value, str):
                least_bytes += len(value)
            elif isinstance(value, int):
                least_bytes += value.bit_length() // 4
            elif isinstance(value, (list, tuple)):
                least_bytes += len(value)
                pending.append(value)
            elif isinstance(value, dict):
                least_bytes += len(value)
                pending += (value.keys(), value.values())
            if least_bytes > MAX_RESULT_BYTES:
                raise OverflowError(f"it is over the limit of {MAX_RESULT_BYTES} bytes (1 MiB)")
            if isinstance(value, dict) and _has_clashing_keys(value):
                raise ValueError("two keys of a dict are the same once they are strings")


def _has_clashing_keys(value: dict[object, object]) -> bool:
    return any(
        _encode(key) in value for key in value if key is None or isinstance(key, int | float)
    )


def parse(key: str, text: str, form: Format) -> Any:
    try:
        return form.read(text)
    except Exception as error:
        raise InvalidArgument(f"the result of key {key!r} cannot be read: {error}") from None
