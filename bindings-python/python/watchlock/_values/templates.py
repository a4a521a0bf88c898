"""Lock names that are made from the arguments of a decorated function."""

import inspect
import re
import string
from collections.abc import Callable, Iterable
from typing import Any

from .._errors import InvalidArgument

# A field that begins with a name. One with a colon is left out: `{user:1}` is a usual hash tag.
_FIELD = re.compile(r"\{(\w+)[.\[!}]")


class _Formatter(string.Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        kind: Any = type(value)
        text = kind.__repr__ if conversion in ("r", "a") else kind.__str__
        if text in (object.__str__, object.__repr__) and kind.__repr__ is object.__repr__:
            # Its text is its address, so each process would take a lock of its own.
            raise InvalidArgument(
                f"a lock's name cannot be made from a {kind.__name__}, which has no text of its "
                "own; name one of its attributes, as in {order.id}"
            )
        return super().convert_field(value, conversion)


def namer(name: object, function: Callable[..., object]) -> Callable[..., str]:
    """What gives the name for a call of `function`, from the same arguments."""
    if callable(name):
        return name
    if not isinstance(name, str):
        raise InvalidArgument(f"name ({name!r}) must be a format string or callable")
    signature, formatter = inspect.signature(function), _Formatter()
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
            if field in inspect.signature(function).parameters:
                escaped = name.replace("{", "{{").replace("}", "}}")
                raise InvalidArgument(
                    f"name ({name!r}) is the same for every call, whatever its {field}; use "
                    f"@client.locked({name!r}), or @client.locked({escaped!r}) for a hash tag"
                )
