import contextlib
import uuid

import pytest

import watchlock
import watchlock.sql
from harness import RedisServer, databases

from .support import connect, query


@pytest.fixture(scope="session")
def urls(tmp_path_factory):
    """Of a database of each dialect, which has the fence's table and an `account`."""
    with databases.postgres() as postgres, databases.mysql() as mysql:
        sqlite = f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/shop.db"
        found = {"postgres": postgres, "mysql": mysql, "sqlite": sqlite}
        for url in found.values():
            with contextlib.closing(connect(url)) as connection:
                watchlock.sql.create_table(connection)
                query(connection, "CREATE TABLE account (balance integer)")
                query(connection, "INSERT INTO account VALUES (0)")
        yield found


@pytest.fixture(scope="session")
def servers():
    with RedisServer() as first, RedisServer() as second:
        yield first, second


@pytest.fixture
def clients(servers):
    """On different servers, so both can hold a name, as after Redis has forgotten a lock."""
    pair = [watchlock.Client(server.url) for server in servers]
    yield pair
    for client in pair:
        client.close(grace=0)


@pytest.fixture
def name():
    return f"account:{uuid.uuid4().hex}"


@pytest.fixture
def holds(clients, name):
    """An earlier and a later hold of one name, each of which takes itself for held."""
    return [client.lock(name).acquire() for client in clients]


@pytest.fixture
def begin(urls):
    """Opens a connection and a transaction on it. The account starts at 0."""
    with contextlib.ExitStack() as stack:

        def begin(dialect, level=None):
            connection = stack.enter_context(contextlib.closing(connect(urls[dialect])))
            if level and dialect == "mysql":
                query(connection, f"SET SESSION TRANSACTION ISOLATION LEVEL {level}")
            is_named = level and dialect == "postgres"
            query(connection, f"BEGIN ISOLATION LEVEL {level}" if is_named else "BEGIN")
            return connection

        for url in urls.values():
            with contextlib.closing(connect(url)) as connection:
                query(connection, "UPDATE account SET balance = 0")
        yield begin
