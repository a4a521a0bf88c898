"""A server that gives no new connection costs no hold and no call, and gets some back."""

import pytest

from harness import RedisServer, eventually

from .support import PRIMITIVES, TIMEOUT, hand_over, hold_and_wait, stay_held, unique


def connections_to(server):
    return server.admin.info("clients")["connected_clients"]


def fill(server):
    server.admin.config_set("maxclients", connections_to(server))


def rotate_password(server):
    server.admin.execute_command("ACL", "SETUSER", "app", "resetpass", ">next")


@pytest.mark.parametrize("refuse", [fill, rotate_password])
@pytest.mark.parametrize("topology", ["server", "pair"])
def test_holds_and_calls_take_the_connections_that_are_open(request, connect, topology, refuse):
    server = request.getfixturevalue(topology)
    server.admin.execute_command("ACL", "SETUSER", "app", "on", ">first", "~*", "&*", "+@all")
    clients = connect(server.url.replace("//", "//app:first@"), watchdog_timeout=TIMEOUT)
    for client in clients:
        client.lock(unique()).acquire().release()
    refuse(server)

    calls = [
        make(each, unique()).start_acquire() for each in clients for make in PRIMITIVES.values()
    ]
    stay_held([call.result() for call in calls])
    hand_over(*hold_and_wait(clients, "tag", ["lock"]))


def test_a_full_server_gets_back_the_connections_of_busy_callers(connect, started, journal):
    server = started(RedisServer())
    clients = connect(server)
    churns = [client.lock(unique()).start_churn(journal, pause=0.01) for client in clients]
    # The test's own, and for each client the main one and its busy caller's.
    eventually(lambda: connections_to(server) >= 1 + 2 * len(clients))
    server.admin.config_set("maxclients", 1)

    # A long hold makes its client dial, in order to subscribe.
    holds = [client.lock(unique()).acquire() for client in clients]
    eventually(lambda: connections_to(server) == 1 + len(clients))
    for churn in churns:
        churn.cancel()
        churn.result()
    assert all(hold.held for hold in holds)
    assert "error" not in journal.path.read_text()
