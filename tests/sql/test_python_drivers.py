"""Each Python library that `watchlock.sql` knows, with its defaults and in autocommit."""

import asyncio
import contextlib
import inspect
import sqlite3

import aiomysql
import aiosqlite
import asyncpg
import mysql.connector
import MySQLdb
import psycopg
import psycopg2.extras
import pymysql
import pytest
import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as async_orm

from watchlock import InvalidArgument, LockLost
from watchlock.sql import create_table, fence

from .support import connect, mysql_options, query, sqlite_path, tokens_of


def for_psycopg2(url, autocommit):
    connection = psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
    connection.autocommit = autocommit
    return connection


def for_mysql(opener, **options):
    return lambda url, autocommit: opener(**mysql_options(url), autocommit=autocommit, **options)


def for_sqlite(opener):
    return lambda url, autocommit: opener(
        sqlite_path(url), isolation_level=None if autocommit else ""
    )


def for_sqlalchemy(scheme, opener, create=sqlalchemy.create_engine):
    def open_(url, autocommit):
        options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}
        url = f"{scheme}:{url.partition(':')[2]}"
        return opener(create(url, poolclass=sqlalchemy.NullPool, **options))

    return open_


def for_async_sqlalchemy(scheme, opener):
    return for_sqlalchemy(scheme, opener, async_orm.create_async_engine)


def scoped(engine):
    return orm.scoped_session(orm.sessionmaker(engine))


def async_scoped(engine):
    return async_orm.async_scoped_session(async_orm.async_sessionmaker(engine), lambda: 0)


DRIVERS = {
    "postgres psycopg": lambda url, autocommit: psycopg.connect(url, autocommit=autocommit),
    "postgres psycopg async": lambda url, autocommit: psycopg.AsyncConnection.connect(
        url, autocommit=autocommit, row_factory=psycopg.rows.dict_row
    ),
    "postgres psycopg2": for_psycopg2,
    "mysql pymysql": for_mysql(pymysql.connect),
    "mysql pymysql bytes": for_mysql(pymysql.connect, use_unicode=False),
    "mysql mysqlclient": for_mysql(MySQLdb.connect),
    "mysql connector": for_mysql(mysql.connector.connect),
    "mysql aiomysql": for_mysql(lambda database, **rest: aiomysql.connect(db=database, **rest)),
    "sqlite sqlite3": for_sqlite(sqlite3.connect),
    "sqlite aiosqlite": for_sqlite(aiosqlite.connect),
    "postgres session": for_sqlalchemy("postgresql+psycopg2", orm.Session),
    "postgres connection": for_sqlalchemy("postgresql+psycopg", lambda engine: engine.connect()),
    "postgres async session": for_async_sqlalchemy("postgresql+asyncpg", async_orm.AsyncSession),
    "mysql session": for_sqlalchemy("mysql+mysqldb", orm.Session),
    "mysql scoped session": for_sqlalchemy("mysql+pymysql", scoped),
    "mysql async connection": for_async_sqlalchemy("mysql+aiomysql", lambda it: it.connect()),
    "sqlite session": for_sqlalchemy("sqlite", orm.Session),
    "sqlite async scoped session": for_async_sqlalchemy("sqlite+aiosqlite", async_scoped),
}


async def settled(result):
    return await result if inspect.isawaitable(result) else result


def run(urls, driver, scenario, autocommit=False):
    async def main():
        connection = await settled(DRIVERS[driver](url, autocommit))
        try:
            await scenario(connection, url)
        finally:
            await settled(connection.close())

    url = urls[driver.split()[0]]
    asyncio.run(main())


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_fence_is_part_of_the_transaction(urls, driver, holds, name):
    earlier, later = holds

    async def scenario(connection, url):
        with contextlib.closing(connect(url)) as other:
            query(other, "DROP TABLE watchlock_fence")
        await settled(create_table(connection))
        assert tokens_of(url, name) == []

        await settled(fence(connection, later))
        await settled(connection.rollback())
        for hold in (earlier, later):
            await settled(fence(connection, hold))
            await settled(connection.commit())
            assert tokens_of(url, name) == [hold.token]
        with pytest.raises(LockLost, match="a later holder"):
            await settled(fence(connection, earlier))

    run(urls, driver, scenario)


# mysqlclient does not say whether a transaction is open.
@pytest.mark.parametrize("driver", sorted(DRIVERS.keys() - {"mysql mysqlclient"}))
def test_autocommit_is_refused(urls, driver, holds):
    async def scenario(connection, _):
        with pytest.raises(InvalidArgument, match="not in a transaction"):
            await settled(fence(connection, holds[0]))

    run(urls, driver, scenario, autocommit=True)


@pytest.mark.parametrize("driver", ["postgres psycopg", "postgres session", "sqlite sqlite3"])
def test_making_the_table_leaves_an_open_transaction_open(urls, driver, holds, name):
    async def scenario(connection, url):
        fence(connection, holds[0])
        create_table(connection)
        connection.rollback()
        assert tokens_of(url, name) == []

    run(urls, driver, scenario)


def test_asyncpg(urls, holds, name):
    async def main():
        async with asyncpg.create_pool(urls["postgres"], min_size=1) as pool:
            await pool.execute("DROP TABLE watchlock_fence")
            await create_table(pool)
            async with pool.acquire() as connection:
                for outside in (pool, connection):
                    with pytest.raises(InvalidArgument, match="not in a transaction"):
                        await fence(outside, holds[0])
                async with connection.transaction():
                    await fence(connection, holds[1])
                with pytest.raises(LockLost):
                    async with connection.transaction():
                        await fence(connection, holds[0])

    asyncio.run(main())
    assert tokens_of(urls["postgres"], name) == [holds[1].token]


def test_an_engine_is_refused_and_its_password_is_not_shown(holds):
    engine = sqlalchemy.create_engine("postgresql+psycopg://shop:secret@127.0.0.1:1/shop")
    with pytest.raises(InvalidArgument, match=r"Engine\) must be a SQLAlchemy session") as refusal:
        fence(engine, holds[0])
    assert "secret" not in str(refusal.value)
