"""Fencing a transaction in PostgreSQL, MySQL or SQLite.

    with client.lock("account:42") as hold, connection.transaction():
        watchlock.sql.fence(connection, hold)
        ...

Both functions take the connection of a DB-API driver, of asyncpg or of Django, or a SQLAlchemy
session or connection. With an async one, they have to be awaited.
"""

from collections.abc import Coroutine
from typing import Any, Protocol, overload

from .._base.hold import BaseHold
from .._base.steps import finish
from .._errors import InvalidArgument
from .._native import fence_statements, fence_table, judge_fence
from ._drivers import Driver, driver_for

__all__ = ["create_table", "fence"]


class _Async(Protocol):
    def __aenter__(self) -> Any: ...


class _Asyncpg(Protocol):
    def fetchval(self, query: str, /) -> Any: ...


@overload
def fence(connection: _Async | _Asyncpg, hold: BaseHold) -> Coroutine[Any, Any, None]: ...
@overload
def fence(connection: object, hold: BaseHold) -> Any: ...
def fence(connection: object, hold: BaseHold) -> Any:
    """Shuts out every earlier holder, and keeps later ones waiting until the transaction ends.

    Make it the transaction's first statement. It waits for the transaction of an earlier holder
    that is still open. It raises `LockLost` if the hold is lost or a later holder has been there,
    and `InvalidArgument` outside a transaction, or for a read hold or a semaphore's. After any
    error, or if it is cancelled, roll the transaction back.
    """
    if not isinstance(hold, BaseHold):
        raise InvalidArgument(f"hold (a {type(hold).__name__}) must be a hold")
    driver = driver_for(connection)
    return _perform(driver, _fence(driver, hold))


@overload
def create_table(connection: _Async | _Asyncpg) -> Coroutine[Any, Any, None]: ...
@overload
def create_table(connection: object) -> Any: ...
def create_table(connection: object) -> Any:
    """Makes the table that `fence` needs, unless it exists. Several processes may call it at once.

    It commits, unless a transaction was already open.
    """
    driver = driver_for(connection)
    return _perform(driver, _create_table(driver))


def _perform(driver: Driver, operation: Coroutine[Any, Any, None]) -> Any:
    return operation if driver.is_async else finish(operation.__await__())


async def _fence(driver: Driver, hold: BaseHold) -> None:
    hold.check()
    statements = fence_statements(hold._spec, hold._tokens, await driver.open(), driver.paramstyle)
    for sql, values, name in statements:
        answer = await driver.run(sql, values, is_query=name is not None)
        if name is not None:
            verdict = answer.decode() if isinstance(answer, bytes | bytearray) else str(answer)
            judge_fence(name, verdict, driver.is_outside_transaction())
    hold.check()


async def _create_table(driver: Driver) -> None:
    was_idle = driver.is_idle()
    await driver.run(fence_table(await driver.open()), [], is_query=False)
    if was_idle and not driver.is_idle():
        await driver.commit()
