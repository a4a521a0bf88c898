"""Sends 100 debits to a DRF view under ATOMIC_REQUESTS, and prints how many were applied.

Its arguments are the database's URL, Redis's, and "fenced" or "unfenced".
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connection, connections
from django.test import Client
from django.urls import path

import watchlock
import watchlock.sql

url, client, mode = urlsplit(sys.argv[1]), watchlock.Client(sys.argv[2]), sys.argv[3]
engine = {"sqlite": "sqlite3"}.get(url.scheme, url.scheme)
database = {"NAME": url.path[1:], "HOST": url.hostname, "PORT": url.port, "USER": url.username}
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={
        "default": {"ENGINE": f"django.db.backends.{engine}", "ATOMIC_REQUESTS": True, **database}
    },
    REST_FRAMEWORK={"DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None},
)
django.setup()

from rest_framework.decorators import api_view  # noqa: E402
from rest_framework.response import Response  # noqa: E402


def balance():
    with connection.cursor() as cursor:
        cursor.execute("SELECT balance FROM account")
        return cursor.fetchone()[0]


@api_view(["POST"])
def debit(request):
    # Authentication reads before the view does. SQLite would refuse to write after that.
    if engine != "sqlite3":
        balance()
    with client.lock("account:django") as hold, connection.cursor() as cursor:
        if mode == "fenced":
            watchlock.sql.fence(connection, hold)
        cursor.execute("UPDATE account SET balance = %s", [balance() - 1])
    time.sleep(0.005)  # What a view does after the lock, such as serialising.
    return Response(status=201)


def send(count):
    statuses = {Client().post("/debit").status_code for _ in range(count)}
    connections.close_all()
    assert statuses == {201}


urlpatterns = [path("debit", debit)]
watchlock.sql.create_table(connection)
with ThreadPoolExecutor(4) as threads:
    list(threads.map(send, [25] * 4))
print(-balance())

try:
    with client.lock("account:django") as hold:
        watchlock.sql.fence(connection, hold)
except watchlock.InvalidArgument as refusal:
    print(refusal)
