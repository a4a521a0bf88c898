"""Lock names that are made from the arguments of a decorated function."""

import datetime
import enum
import inspect
import re
import string
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from .._errors import InvalidArgument

# A field that begins with a name. One with a colon is left out: `{user:1}` is a usual hash tag.
_FIELD = re.compile(r"\{(\w+)[.\[!}]")

# The types whose `repr` is the same in every process, and those whose `str` is.
_LITERALS = (str, bytes, int, float, bool, type(None), UUID, Decimal, datetime.date)
_SCALARS = (*_LITERALS, datetime.time, datetime.timedelta, PurePath)


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_literal, value))
    return type(value) in _LITERALS


def _has_fixed_text(value: Any, conversion: str | None) -> bool:
    """Other text may show an address, or the order of a set, which differ between processes."""
    kind: Any = type(value)
    has_text = isinstance(value, _SCALARS) or kind.__str__ is not object.__str__
    if conversion in ("r", "a") or not has_text:
        return _is_literal(value)
    if conversion == "s":
        # The template vouches for the class's own `__str__`, unless that lists a collection.
        return isinstance(value, _SCALARS) or not isinstance(value, Iterable)
    if isinstance(value, enum.Enum):
        # A member of `class Kind(str, Enum)` gives its value or its name, by Python's version.
        return not isinstance(value, _SCALARS) or format(value) == format(value.value)
    return isinstance(value, _SCALARS)


class _Formatter(string.Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if not _has_fixed_text(value, conversion):
            remedy = "name one of its attributes, as in {order.id} or {kind.value}"
            if _has_fixed_text(value, "s"):
                remedy += ", or write {field!s} if its str() is the same everywhere"
            raise InvalidArgument(
                f"a lock's name cannot be made from a {type(value).__name__}, whose text may "
                f"differ between processes, each of which would take its own lock; {remedy}"
            )
        return super().convert_field(value, conversion)


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """From Python 3.14 annotations are evaluated here, and may name what only a checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def namer(name: object, function: Callable[..., object]) -> Callable[..., str]:
    """What gives the name for a call of `function`, from the same arguments."""
    if callable(name):
        return name
    if not isinstance(name, str):
        raise InvalidArgument(f"name ({name!r}) must be a format string or callable")
    signature, formatter = signature_of(function), _Formatter()
    try:
        fields = [field for _, field, _, _ in formatter.parse(name) if field is not None]
    except ValueError as error:
        raise InvalidArgument(f"name ({name!r}) must be a format string: {error}") from None
    for field in fields:
        if re.split(r"[.\[]", field)[0] not in signature.parameters:
            raise InvalidArgument(
                f"name ({name!r}) has the field {{{field}}}, but the decorated function's "
                f"parameters are ({', '.join(signature.parameters)}); "
                "write a hash tag as {{tag}}"
            )

    def name_for(*args: object, **kwargs: object) -> str:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return formatter.vformat(name, (), bound.arguments)

    return name_for


def refuse_template(names: Iterable[str], function: Callable[..., object]) -> None:
    """A lock's name is fixed, so one that names a parameter would be one lock for all calls."""
    for name in names:
        for field in _FIELD.findall(name):
            if field in signature_of(function).parameters:
                escaped = name.replace("{", "{{").replace("}", "}}")
                raise InvalidArgument(
                    f"name ({name!r}) is the same for every call, whatever its {field}; use "
                    f"@client.locked({name!r}), or @client.locked({escaped!r}) for a hash tag"
                )
