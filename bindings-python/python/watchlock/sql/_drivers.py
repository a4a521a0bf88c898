"""How each library runs a statement, and what it knows of its transaction.

The methods are coroutines, which never suspend if the library is a blocking one.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InvalidArgument

# The dialect and the paramstyle of each package that follows the DB-API.
_DB_API = {
    **dict.fromkeys(["psycopg", "psycopg2"], ("postgres", "format")),
    **dict.fromkeys(["pymysql", "MySQLdb", "mysql", "aiomysql"], ("mysql", "format")),
    **dict.fromkeys(["sqlite3", "aiosqlite"], ("sqlite", "qmark")),
}


def driver_for(connection: Any) -> "Driver":
    # Tracing wraps a connection in a proxy, which `type` would not see through.
    for kind in connection.__class__.__mro__:
        package = kind.__module__.partition(".")[0]
        if package in _DB_API and hasattr(connection, "cursor"):
            return Driver(connection, *_DB_API[package])
        if package == "asyncpg" and hasattr(connection, "fetchval"):
            return Asyncpg(connection)
        if package == "django" and hasattr(connection, "vendor"):
            return Django(connection, connection.vendor, "format")
        if package == "sqlalchemy" and hasattr(connection, "execute"):
            return SqlAlchemy(connection, is_async=".asyncio." in kind.__module__)
    # Only its type is named, since a connection's repr may have a password.
    kind = connection.__class__
    raise InvalidArgument(
        f"connection (a {kind.__module__}.{kind.__name__}) must be a SQLAlchemy session or "
        f"connection, or a connection of Django, asyncpg, {', '.join(_DB_API)}"
    )


class Driver:
    """A connection that follows the DB-API, or an async copy of that."""

    def __init__(self, connection: Any, dialect: str, paramstyle: str) -> None:
        self.connection = connection
        self.dialect = dialect
        self.paramstyle = paramstyle
        self.is_async = hasattr(connection, "__aenter__")

    async def open(self) -> str:
        """Gets ready to run statements, and gives the dialect."""
        return self.dialect

    async def run(self, sql: str, values: Sequence[object], is_query: bool) -> object:
        """Gives the first value of a query's first row."""
        cursor = await _settled(self.connection.cursor())
        try:
            await _settled(cursor.execute(sql, tuple(values)))
            rows = await _settled(cursor.fetchall()) if is_query else None
        finally:
            await _settled(cursor.close())
        if not rows:
            return None
        return next(iter(rows[0].values() if isinstance(rows[0], Mapping) else rows[0]))

    def is_outside_transaction(self) -> bool:
        """Whether the last statement is known to have been committed by itself."""
        return _is_in_transaction(self.connection) is False

    def is_idle(self) -> bool:
        """Whether it is known that a commit would end nothing that the caller has begun."""
        return self.is_outside_transaction()

    async def commit(self) -> None:
        await _settled(self.connection.commit())


class Asyncpg(Driver):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection, "postgres", "native")
        self.is_async = True

    async def run(self, sql: str, values: Sequence[object], is_query: bool) -> object:
        return await self.connection.fetchval(sql, *values)


class Django(Driver):
    def is_outside_transaction(self) -> bool:
        return bool(self.connection.get_autocommit())


class SqlAlchemy(Driver):
    """A session, a scoped session or a connection."""

    def __init__(self, given: Any, is_async: bool) -> None:
        self.given = given.registry() if hasattr(given, "registry") else given
        self.paramstyle = "named"
        self.is_async = is_async

    async def open(self) -> str:
        is_session = hasattr(self.given, "get_bind")
        self.connection = await _settled(self.given.connection()) if is_session else self.given
        return str(self.connection.dialect.name)

    async def run(self, sql: str, values: Sequence[object], is_query: bool) -> object:
        from sqlalchemy import text

        named = {f"p{number}": value for number, value in enumerate(values, 1)}
        result = await _settled(self.connection.execute(text(sql), named))
        return result.scalar() if is_query else None

    def is_outside_transaction(self) -> bool:
        # SQLAlchemy counts itself as in a transaction even at the isolation level AUTOCOMMIT.
        blocking = getattr(self.connection, "sync_connection", self.connection)
        driver = blocking.connection.driver_connection
        is_inside = _is_in_transaction(driver)
        if is_inside is None and hasattr(driver, "get_autocommit"):
            return bool(driver.get_autocommit())
        return is_inside is False

    def is_idle(self) -> bool:
        return not self.given.in_transaction()

    async def commit(self) -> None:
        await _settled(self.given.commit())


def _is_in_transaction(connection: Any) -> bool | None:
    """None if the driver does not say, as mysqlclient does not."""
    if hasattr(connection, "in_transaction"):
        return bool(connection.in_transaction)
    if hasattr(connection, "server_status"):
        return bool(connection.server_status & 1)
    if hasattr(getattr(connection, "info", None), "transaction_status"):
        return bool(connection.info.transaction_status)
    return None


async def _settled(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
