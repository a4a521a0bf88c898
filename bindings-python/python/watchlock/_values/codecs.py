"""The `result` option of `once`: how a value of the caller's type becomes JSON, and comes back."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from .._errors import InvalidArgument
from .options import check_function

T = TypeVar("T")


@dataclass(frozen=True)
class Codec(Generic[T]):
    """A `result` for `once` that is converted by functions of your own."""

    encode: Callable[[T], object]
    """Gives a value that `json.dumps` can write."""
    decode: Callable[[Any], T]
    """Is given that value as `json.loads` reads it."""


class Format(NamedTuple):
    encode: Callable[[Any], object]
    read: Callable[[str], Any]


_PLAIN = Format(lambda value: value, json.loads)


def format_of(result: Any) -> Format:
    """Raises `InvalidArgument` now for what would otherwise fail after the operation has run."""
    if result is None:
        return _PLAIN
    if isinstance(result, Codec):
        check_function("encode", result.encode)
        check_function("decode", result.decode)
        return Format(result.encode, lambda text: result.decode(json.loads(text)))
    try:
        return _format_of_type(result)
    except ImportError:
        raise InvalidArgument(
            f"result ({result!r}) needs pydantic 2.11 or later; install watchlock[pydantic]"
        ) from None
    except Exception as error:
        raise InvalidArgument(
            f"result ({result!r}) must be a Codec, or a type that pydantic can convert: {error}"
        ) from None


def _excludes_a_field(schema: object) -> bool:
    if isinstance(schema, dict):
        parts = (part for name, part in schema.items() if name != "default")
        return schema.get("serialization_exclude") is True or any(map(_excludes_a_field, parts))
    return isinstance(schema, list) and any(map(_excludes_a_field, schema))


@functools.lru_cache(maxsize=256)
def _format_of_type(kind: Any) -> Format:
    import pydantic

    if tuple(map(int, pydantic.VERSION.split(".")[:2])) < (2, 11):
        raise ImportError
    adapter = pydantic.TypeAdapter[Any](kind)
    adapter.rebuild()
    if _excludes_a_field(adapter.core_schema):
        raise ValueError("it has a field with exclude=True, which would not be stored")
    # By the fields' names, since an alias for writing need not be one for reading.
    dump = functools.partial(adapter.dump_python, by_alias=False, round_trip=True, warnings=False)

    def read(text: str) -> object:
        try:
            return adapter.validate_json(text, by_alias=False, by_name=True)
        except pydantic.ValidationError as error:
            # Its own message shows the values, which may be secrets.
            first = error.errors()[0]
            raise ValueError(
                f"{'.'.join(map(str, first['loc'])) or kind}: {first['msg']}"
            ) from None

    def encode(value: object) -> object:
        plain = dump(value, mode="json")
        # pydantic writes a secret as stars, and NaN as null.
        if dump(read(json.dumps(plain))) != dump(value):
            raise ValueError(f"it would come back changed as {kind!r}")
        return plain

    return Format(encode, read)
