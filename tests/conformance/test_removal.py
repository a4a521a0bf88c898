"""A holder hears of a removal long before its next renewal, which here is an hour away."""

import pytest

from harness import RedisServer, eventually, reply, throughout

from .support import MOMENT, single_process

RARELY = 3 * 3600


def take_every_kind(client, name):
    """Each hold by its key."""
    return {
        f"{name}-lock": client.lock(f"{name}-lock").acquire(),
        f"{name}-read": client.read(f"{name}-read").acquire(),
        f"{name}-write": client.write(f"{name}-write").acquire(),
        f"{name}-semaphore": client.semaphore(f"{name}-semaphore", 2).acquire(),
        f"watchlock:once:{name}": client.start_once(name).entered().hold,
    }


def wait_until_told(hold):
    eventually(lambda: not hold.held, what="the loss")


def settle(client, holds):
    """Waits until the holds are old enough to be tracked, and their first checks are over."""
    throughout(1.2, lambda: all(hold.held for hold in holds))
    return client.stats()["renewals"]


@single_process
def test_a_forced_release_is_heard(connect, name):
    client, operator = connect(watchdog_timeout=RARELY), connect()
    young = client.lock(name).acquire()
    operator.lock(name).force_release()
    wait_until_told(young)

    *locks, (_, run) = take_every_kind(client, name).items()
    for key, hold in locks:
        operator.lock(key).force_release()
        wait_until_told(hold)
    operator.forget(name, force=True)
    wait_until_told(run)


def test_a_deleted_key_is_heard_and_a_neighbour_is_not_disturbed(connect, redis, name):
    client = connect(watchdog_timeout=RARELY)
    holds, neighbour = take_every_kind(client, name), client.lock(name).acquire()
    renewals = settle(client, holds.values())
    # Another reader changes the key, which is no reason to ask for a renewal.
    connect().read(f"{name}-read").acquire().release()
    throughout(MOMENT, lambda: client.stats()["renewals"] == renewals)
    for key, hold in holds.items():
        redis.delete(key)
        wait_until_told(hold)
    assert neighbour.held
    redis.flushall()
    wait_until_told(neighbour)


def test_tracking_comes_back_after_a_reconnect(connect, proxy, redis, name):
    client = connect(proxy, watchdog_timeout=RARELY)
    hold = client.lock(name).acquire()
    eventually(lambda: proxy.count("HMGET") == 1, what="tracking")
    proxy.cut_all()
    eventually(lambda: proxy.count("HMGET") >= 2, what="tracking again")
    settle(client, [hold])
    redis.delete(name)
    wait_until_told(hold)


def test_a_renewal_keeps_its_key_tracked_with_no_second_read(connect, proxy, redis, name):
    client = connect(proxy, watchdog_timeout=6)
    hold = client.lock(name).acquire()
    eventually(lambda: proxy.count("HMGET") == 1, what="tracking")
    renewals = client.stats()["renewals"]
    eventually(lambda: client.stats()["renewals"] > renewals, what="a renewal")
    throughout(MOMENT, lambda: hold.held)
    reads = proxy.count("HMGET")
    # Redis 6.2 reports a script's changes in spite of NOLOOP.
    assert reads == 1 or redis.info("server")["redis_version"].startswith("6.")
    redis.delete(name)
    wait_until_told(hold)
    eventually(lambda: proxy.count("HMGET") > reads, what="the read that a notice causes")


def test_a_false_notice_costs_only_a_check(connect, proxy, name):
    client = connect(proxy, watchdog_timeout=RARELY)
    hold = client.lock(name).acquire()
    eventually(lambda: client.stats()["renewals"] == 1, what="the check after subscribing")
    proxy.reject(reply("HMGET"), "ERR not today").wait()
    eventually(lambda: client.stats()["renewals"] >= 2, what="another check")
    assert hold.held


@pytest.mark.parametrize("rule", ["-client", "resetchannels"])
def test_where_tracking_is_refused_renewals_still_tell(connect, name, rule):
    with RedisServer() as server:
        server.admin.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "&*", "+@all", rule)
        client = connect(server.url.replace("//", "//u:p@"), watchdog_timeout=3)
        hold = client.lock(name).acquire()
        settle(client, [hold])
        connections = server.admin.info("stats")["total_connections_received"]
        server.admin.delete(name)
        wait_until_told(hold)
        assert server.admin.info("stats")["total_connections_received"] <= connections + 3
        assert client.stats()["reconnects"] == 0
