"""A holder hears of a removal long before its next renewal, which here is an hour away."""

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


def checks(proxy):
    """How many holds have been checked."""
    return sum(len(each.keys) for each in list(proxy.commands) if "check" in (each.verb or ""))


@single_process
def test_a_forced_release_is_heard(connect, name):
    client, operator = connect(watchdog_timeout=RARELY, check_interval=None), connect()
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
    client = connect(watchdog_timeout=RARELY, check_interval=0.05)
    holds, neighbour = take_every_kind(client, name), client.lock(name).acquire()
    throughout(MOMENT, lambda: all(hold.held for hold in holds.values()))
    # Another reader changes the key, which is no loss.
    connect().read(f"{name}-read").acquire().release()
    for key, hold in holds.items():
        assert hold.held
        redis.delete(key)
        wait_until_told(hold)
    assert neighbour.held
    redis.flushall()
    wait_until_told(neighbour)


def test_checks_share_scripts_and_cause_no_renewal(connect, proxy, name):
    client = connect(proxy, watchdog_timeout=RARELY, check_interval=0.05)
    holds = take_every_kind(client, name)
    eventually(lambda: any(each.verb == "check-each" and each.keys[4:] for each in proxy.commands))
    before = checks(proxy)
    eventually(lambda: checks(proxy) >= before + 10 * len(holds))
    # At most one for each hold, after subscribing.
    assert client.stats()["renewals"] <= len(holds)


def test_checks_are_on_by_default_and_go_on_after_a_reconnect(connect, proxy, redis, name):
    client = connect(proxy, watchdog_timeout=RARELY)
    hold = client.lock(name).acquire()
    proxy.cut_all()
    eventually(lambda: client.stats()["reconnects"] and checks(proxy), what="a check")
    redis.delete(name)
    wait_until_told(hold)


def test_a_false_notice_costs_only_a_renewal(connect, proxy, name):
    client = connect(proxy, watchdog_timeout=RARELY, check_interval=0.05)
    hold = client.lock(name).acquire()
    eventually(lambda: client.stats()["renewals"] == 1, what="the renewal after subscribing")
    proxy.edit(reply("check"), lambda _: "gone", times=1).wait()
    eventually(lambda: client.stats()["renewals"] >= 2, what="another renewal")
    assert hold.held


def test_checks_need_neither_channels_nor_the_client_command(connect, name):
    with RedisServer() as server:
        rules = ("on", ">p", "~*", "resetchannels", "+@all", "-client")
        server.admin.execute_command("ACL", "SETUSER", "u", *rules)
        url = server.url.replace("//", "//u:p@")
        client = connect(url, watchdog_timeout=RARELY, check_interval=0.05)
        hold = client.lock(name).acquire()
        server.admin.delete(name)
        wait_until_told(hold)
        assert client.stats()["reconnects"] == 0
