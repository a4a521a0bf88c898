import contextlib
import sqlite3
from urllib.parse import urlsplit

import psycopg
import pymysql

DIALECTS = ("postgres", "mysql", "sqlite")


def mysql_options(url):
    return {"host": "127.0.0.1", "port": urlsplit(url).port, "user": "root", "database": "shop"}


def sqlite_path(url):
    return url.removeprefix("sqlite:///")


def connect(url):
    """A connection whose transactions are begun and ended by statements."""
    if url.startswith("postgres"):
        return psycopg.connect(url, autocommit=True)
    if url.startswith("mysql"):
        return pymysql.connect(**mysql_options(url), autocommit=True)
    return sqlite3.connect(sqlite_path(url), 60, isolation_level=None, check_same_thread=False)


def query(connection, sql):
    """Gives the first column."""
    with contextlib.closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return [row[0] for row in cursor.fetchall()] if cursor.description else None


def balance(connection):
    return query(connection, "SELECT balance FROM account")[0]


def tokens_of(url, name):
    """What has been committed."""
    with contextlib.closing(connect(url)) as connection:
        return query(connection, f"SELECT token FROM watchlock_fence WHERE name = '{name}'")
