"""Servers that refuse, hide or drop things, as managed ones and their proxies do."""

import itertools

import pytest

from harness import RedisServer, eventually, raises, request, throughout

from .support import (
    PRIMITIVES,
    TIMEOUT,
    documented_acl,
    has_field_ttls,
    queue_up,
    rival_of,
    stay_held,
    unique,
    use_every_primitive,
    version,
)
from .topologies import Cluster, Pair, slot_of

UNKNOWN = "ERR unknown command"


def test_a_proxy_that_rejects_scripts_across_slots(connect, proxy):
    def is_unroutable(command):
        return command.name.startswith("EVAL") and len(set(map(slot_of, command.keys))) != 1

    proxy.reject(request(is_unroutable), "CROSSSLOT Keys don't hash to one slot", None)
    clients = connect(proxy, watchdog_timeout=TIMEOUT)
    makers = list(itertools.islice(itertools.cycle(PRIMITIVES.values()), 20))
    holds = [make(client, unique()).acquire() for client in clients for make in makers]
    throughout(TIMEOUT * 1.3, lambda: not any(hold.loss_signals for hold in holds))
    for hold in holds:
        hold.release()
    for client in clients:
        client.ping()
        use_every_primitive(client, unique())
    # One probe shows that nothing may be shared.
    assert {command.verb for command in proxy.commands if is_unroutable(command)} == {"probe"}


@pytest.mark.parametrize("refusal", ["renamed", "acl"])
def test_a_server_that_refuses_everything_administrative(connect, started, name, refusal):
    refused = ("client", "info", "config", "wait", "script", "cluster", "hello")
    config = {
        "renamed": "".join(f'rename-command {command} ""\n' for command in refused),
        "acl": "user default on nopass ~* &* +@all " + " ".join(f"-{c}" for c in refused),
    }
    server = started(RedisServer(config=config[refusal]))
    clients = connect(server, watchdog_timeout=TIMEOUT)
    stay_held([client.lock(unique()).acquire() for client in clients])
    for client in clients:
        use_every_primitive(client, unique())

    for client in connect(server, replicas=1, unavailable_after=60):
        with raises("UNAVAILABLE", "WAIT"):
            client.lock(name).acquire()
        eventually(lambda: not server.admin.exists(name), what="the undoing")


@pytest.mark.parametrize("topology", [Pair, Cluster])
def test_the_documented_acl_is_enough(connect, started, topology):
    topology = started(topology())
    for server in topology.servers:
        server.admin.execute_command(*documented_acl("reset"))
        if has_field_ttls(server):
            server.admin.execute_command(*documented_acl("+hpexpire"))
        if isinstance(topology, Cluster):
            server.admin.execute_command(*documented_acl("+asking"))
        if isinstance(topology, Cluster) and version(server) >= (7,):
            server.admin.execute_command(*documented_acl("+spublish"))
    url = topology.url.replace("//", "//locks:PASSWORD@")
    clients = connect(url, prefix="app:", watchdog_timeout=TIMEOUT, keep_alive=0.5)
    holds = [make(client, unique()).acquire() for client in clients for make in PRIMITIVES.values()]
    runs = [client.start_once(unique()).entered() for client in clients]
    for client in clients:
        client.ping()
        use_every_primitive(client, unique())
    watcher, scope = clients[0].lock(holds[0].name), clients[0].lock(unique()).enter()
    watcher.start_acquire(inside=scope)
    eventually(lambda: any(waiter["holds"] for waiter in watcher.status()["waiting"]))
    if isinstance(topology, Cluster):
        topology.begin_migration(f"app:{holds[0].name}").move_all()
    stay_held(holds + [run.hold for run in runs])

    denied = {entry["object"] for node in topology.nodes for entry in node.acl_log(1000)}
    assert denied == set()


def test_list_needs_scan_and_skips_keys_that_the_user_may_not_touch(connect, server):
    server.admin.execute_command(*documented_acl("reset"))
    connect(server)[0].lock_all(["app:ours", "theirs"]).acquire()
    clients = connect(server.url.replace("//", "//locks:PASSWORD@"))
    more = ["~watchlock:*app:*", "~watchlock:ping"]
    server.admin.execute_command("ACL", "SETUSER", "locks", *more)
    for client in clients:
        with raises("UNAVAILABLE", "scan"):
            client.list()
    server.admin.execute_command("ACL", "SETUSER", "locks", "+scan")
    for client in clients:
        assert [status["name"] for status in client.list()["locks"]] == ["app:ours"]


def test_a_user_limited_to_the_prefix_needs_nothing_more(connect, server):
    server.admin.execute_command("ACL", "SETUSER", "app", "on", ">pw", "resetchannels")
    server.admin.execute_command("ACL", "SETUSER", "app", "~app:*", "+@all")
    url = server.url.replace("//", "//app:pw@")
    for client in connect(url, prefix="app:", watchdog_timeout=TIMEOUT):
        use_every_primitive(client, unique())
    for client in connect(url, prefix="other:", unavailable_after=60):
        with raises("UNAVAILABLE", "NOPERM"):
            client.lock(unique()).acquire()


@pytest.mark.parametrize("answer", ["reject", "cut"])
def test_waiters_are_served_in_order_without_pub_sub(connect, proxy, name, answer):
    if answer == "reject":
        proxy.reject(request("SUBSCRIBE"), UNKNOWN, times=None)
    else:
        proxy.cut(request("SUBSCRIBE"), times=None)
    locks = [client.lock(name) for client in connect(proxy)]
    hold = locks[0].acquire()
    waiters = [queue_up(lock, position) for position, lock in enumerate(locks, 1)]
    for waiter in waiters:
        assert not waiter.done
        hold.release()
        hold = waiter.result()
    assert proxy.count("SUBSCRIBE") > 0


@pytest.mark.parametrize("keep_alive", [0.3, None])
def test_idle_connections_that_are_dropped_without_a_word(connect, proxy, keep_alive):
    proxy.idle_timeout = 1.5
    holders, rivals = (connect(proxy, keep_alive=keep_alive) for _ in range(2))
    names = [unique() for _ in holders]
    holds = [client.lock(name).acquire() for client, name in zip(holders, names, strict=True)]
    waiters = [queue_up(client.lock(name)) for client, name in zip(rivals, names, strict=True)]
    throughout(4, lambda: not any(waiter.done for waiter in waiters))
    for release in [hold.start_release() for hold in holds]:
        release.result()
    assert all(waiter.result(timeout=15).held for waiter in waiters)
    assert (proxy.links_discarded == 0) == bool(keep_alive)


def test_connections_that_the_server_closes_are_replaced(connect, server):
    clients = connect(server, watchdog_timeout=TIMEOUT)
    locks = [client.lock(unique()) for client in clients]
    holds, waiters = [lock.acquire() for lock in locks], [queue_up(lock) for lock in locks]
    channels = eventually(
        lambda: len(open := server.admin.pubsub_channels()) == 3 * len(locks) and sorted(open)
    )
    for kind in ("pubsub", "normal"):
        assert server.admin.client_kill_filter(_type=kind)
    stay_held(holds)
    assert sorted(server.admin.pubsub_channels()) == channels
    for hold, waiter in zip(holds, waiters, strict=True):
        hold.release()
        assert waiter.result().held


def test_renewal_and_release_work_at_maxmemory(connect, server):
    clients = connect(server, watchdog_timeout=TIMEOUT)
    taken = [(kind, client, unique()) for client in clients for kind in PRIMITIVES]
    holds = [PRIMITIVES[kind](client, name).acquire() for kind, client, name in taken]
    runs = [client.start_once(unique()).entered() for client in clients]

    server.admin.config_set("maxmemory", 1)
    for client in connect(server, unavailable_after=0.5):
        with raises("UNAVAILABLE", "OOM"):
            client.lock(unique()).acquire()
    stay_held(holds + [run.hold for run in runs])
    for hold in holds:
        hold.release()
    assert server.admin.exists(*(name for _, _, name in taken)) == 0
    assert [run.leave("stored") for run in runs] == ["stored"] * len(runs)

    server.admin.config_set("maxmemory", 0)
    assert all(rival_of(*each).try_acquire() for each in taken)


@pytest.mark.parametrize(("policy", "warnings"), [("volatile-lru", 1), ("noeviction", 0)])
def test_an_eviction_policy_is_warned_of_once(connect, server, policy, warnings):
    server.admin.config_set("maxmemory-policy", policy)
    clients = connect(server)
    for _ in range(2):
        for client in clients:
            client.lock(unique()).acquire().release()
        server.admin.client_kill_filter(_type="normal")

    def counts():
        return {client.worker.stderr.count(policy) for client in clients}

    eventually(lambda: counts() == {warnings})
    throughout(0.5, lambda: counts() == {warnings})
