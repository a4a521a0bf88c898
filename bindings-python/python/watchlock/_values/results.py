"""The results of `once`, as JSON."""

import json
from collections.abc import Iterable
from typing import Any

from .._errors import InvalidArgument
from .._native import MAX_RESULT_BYTES, Command, HoldState
from .codecs import Format

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def storing(state: HoldState, result: object, form: Format) -> tuple[Command, str]:
    """The command that ends a run, and the JSON. If there is none, the command will fail."""
    if not state.is_open:
        # An operation that released its own hold has stored nothing, and must not seem to have.
        state.check()
    try:
        plain = form.encode(result)
    except Exception as error:
        return Command.unstorable(state, f"it cannot be encoded: {error!s}"), "null"
    try:
        _check(plain)
        text = _encode(plain)
        return Command.returned(state, text), text
    except OverflowError as error:
        return Command.unstorable(state, str(error)), "null"
    except (TypeError, ValueError, RecursionError) as error:
        return Command.unstorable(state, f"it is not JSON: {error!s}"), "null"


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
