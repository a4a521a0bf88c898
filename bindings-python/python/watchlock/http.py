"""Settling a request whose outcome is unknown, by its scope and its `Idempotency-Key`."""

from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, overload

from . import _blocking, aio
from ._base.client import BaseClient
from ._base.steps import Steps, awaitable, finish
from ._errors import InvalidArgument
from ._http.policy import ScopeId, scope_text
from ._native import Command, Rules

__all__ = ["forget_request", "resolve_request"]

_Headers = Mapping[str, str] | Iterable[tuple[str, str]]


@overload
def resolve_request(
    client: _blocking.Client,
    scope: ScopeId,
    key: str,
    status: int,
    headers: _Headers = (),
    body: bytes | str = b"",
    *,
    token: int | None = None,
    force: bool = False,
) -> bool: ...
@overload
def resolve_request(
    client: aio.Client,
    scope: ScopeId,
    key: str,
    status: int,
    headers: _Headers = (),
    body: bytes | str = b"",
    *,
    token: int | None = None,
    force: bool = False,
) -> Coroutine[Any, Any, bool]: ...
def resolve_request(
    client: BaseClient[Any],
    scope: ScopeId,
    key: str,
    status: int,
    headers: _Headers = (),
    body: bytes | str = b"",
    *,
    token: int | None = None,
    force: bool = False,
) -> Any:
    """Stores the response that retries of this request get, and says whether it did.

    As `client.resolve`, it acts only on an unknown outcome unless `force`, and with a `token` only
    on that run. A `body` that is text is stored as UTF-8. With an `aio` client, await it.
    """
    pairs = list(headers.items() if isinstance(headers, Mapping) else headers)
    try:
        record = Rules.to_record(status, pairs, body.encode() if isinstance(body, str) else body)
    except (TypeError, OverflowError) as error:
        raise InvalidArgument(
            f"a response is a status, headers of str, and a body of bytes or str ({error})"
        ) from None
    return _call(client, _settle(client, scope, key, record, token, force))


@overload
def forget_request(
    client: _blocking.Client,
    scope: ScopeId,
    key: str,
    *,
    token: int | None = None,
    force: bool = False,
) -> bool: ...
@overload
def forget_request(
    client: aio.Client, scope: ScopeId, key: str, *, token: int | None = None, force: bool = False
) -> Coroutine[Any, Any, bool]: ...
def forget_request(
    client: BaseClient[Any],
    scope: ScopeId,
    key: str,
    *,
    token: int | None = None,
    force: bool = False,
) -> Any:
    """Says that this request had no effect, so that a retry runs. Gives whether it was cleared.

    As `client.forget`, it acts only on an unknown outcome unless `force`, and with a `token` only
    on that run. With an `aio` client, await it.
    """
    return _call(client, _settle(client, scope, key, None, token, force))


def _settle(
    client: BaseClient[Any],
    scope: ScopeId,
    key: str,
    record: str | None,
    token: int | None,
    force: bool,
) -> Steps[bool]:
    """A key has a record for each redirect that its client has followed."""
    if not isinstance(key, str):
        raise InvalidArgument(f"key ({type(key)}) must be a str")
    is_settled = False
    for name in Rules.keys_of(scope_text(scope), key):
        spec = client._settings.once(name, {})
        is_settled |= yield from client._run(Command.settle(spec, record, token, force))
        if is_settled and record is not None:
            break
    return is_settled


def _call(client: BaseClient[Any], steps: Steps[bool]) -> Any:
    async def call() -> bool:
        return await awaitable(steps)

    return call() if isinstance(client, aio.Client) else finish(steps)
