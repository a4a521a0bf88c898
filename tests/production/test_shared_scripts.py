"""Calls that are ready together share a script, but only where no proxy can misroute it."""

from harness import RedisServer, eventually, throughout
from harness.sharding import FirstKeyProxy

from .support import TIMEOUT, calls, queue_up, stay_held, unique


def several(count=20, tag=""):
    return [f"{tag}{unique()}" for _ in range(count)]


def scripts_for(server, action):
    before = calls(server, "evalsha") + calls(server, "eval")
    action()
    return calls(server, "evalsha") + calls(server, "eval") - before


def take_and_release(client, names):
    return lambda: client.lock_all(names).acquire().release()


def test_free_names_take_one_script_each_way_on_a_single_server(connect, server):
    for client in connect(server):
        work = take_and_release(client, several())
        eventually(lambda work=work: scripts_for(server, work) == 2, what="shared scripts")


def test_on_a_cluster_only_names_in_one_slot_share(connect, cluster, name):
    for client in connect(cluster, replicas=0):
        take_and_release(client, several())()
        work = take_and_release(client, several(tag=f"{{{name}}}"))
        eventually(lambda w=work: scripts_for(cluster.primary_of(name), w) == 2, what="sharing")
    assert not any("errorstat_CROSSSLOT" in node.info("errorstats") for node in cluster.nodes)


def test_a_shared_script_takes_no_name_that_is_held_or_waited_for(connect, server):
    first, second, _ = connect(server)
    names = sorted(several())
    eventually(lambda: scripts_for(server, take_and_release(first, names)) == 2)
    hold = second.lock(names[7]).acquire()
    assert first.lock_all(names).try_acquire() is None
    waiter = first.lock_all(names).start_acquire()
    # While it waits it keeps only the earlier names, so that it cannot deadlock.
    eventually(lambda: server.admin.exists(*names[:7]) == 7 and not server.admin.exists(*names[8:]))
    assert hold.held and not waiter.done
    hold.release()
    all_held = waiter.result()
    later = queue_up(second.lock(names[3]))
    all_held.release()
    assert later.result().token > all_held.tokens[names[3]]


def test_nothing_is_shared_through_a_proxy_that_routes_by_the_first_key(connect, started):
    proxy = started(FirstKeyProxy([started(RedisServer()), started(RedisServer())]))
    holds = []
    for client in connect(proxy, watchdog_timeout=TIMEOUT):
        for _ in range(3):
            names = several()
            holds.append(client.lock_all(names).acquire())
            assert all(proxy.server_of(name).admin.exists(name) for name in names)
    stay_held(holds)
    verbs = {command.verb for command in proxy.commands}
    assert "probe" in verbs and not any(verb.endswith(("-many", "-each")) for verb in verbs if verb)
    assert all(len(command.keys) == 1 for command in proxy.commands if command.verb == "renew")


def test_shared_heartbeats_keep_every_place_and_its_order(connect, proxy, name):
    client = connect(proxy, watchdog_timeout=TIMEOUT)[0]
    lock = client.lock(name)
    hold, waiters = lock.acquire(), [queue_up(lock, position) for position in range(1, 31)]
    throughout(TIMEOUT * 1.5, lambda: lock.status()["waiters"] == len(waiters))
    assert proxy.count("heartbeats")
    for waiter in waiters:
        hold.release()
        hold = waiter.result()


def test_a_crowd_of_readers_is_admitted_a_part_at_a_time(connect, server, name):
    client = connect(server)[0]
    writer = client.write(name).acquire()
    readers = [client.read(name).start_acquire() for _ in range(300)]
    eventually(lambda: client.read(name).status()["waiters"] == len(readers))
    writer.release()
    assert len({reader.result().token for reader in readers}) == len(readers)


def test_callers_that_wait_for_a_result_share_copies_of_it(connect, server, name):
    result, client = "x" * 200_000, connect(server)[0]
    runner = client.start_once(name).entered()
    callers = [client.start("once", key=name, options={}, returns=["again"]) for _ in range(100)]
    eventually(lambda: server.admin.pubsub_channels(f"*{name}"))
    client.ping()
    runner.leave(result)
    assert all(caller.result() == result for caller in callers)
    assert server.admin.info("stats")["total_net_output_bytes"] < len(result) * len(callers) / 2


def test_calls_with_different_labels_share_scripts_and_keep_their_own(connect, proxy, name):
    client, names = connect(proxy, watchdog_timeout=TIMEOUT)[0], several()

    def take_each():
        calls = [client.lock(each, label=f"for {each}").start_acquire() for each in names]
        holds = [call.result() for call in calls]
        assert all(client.lock(it).status()["holder"]["label"] == f"for {it}" for it in names)
        for call in [hold.start_release() for hold in holds]:
            call.result()
        return proxy.count("acquire-many") and proxy.count("release-many")

    eventually(take_each, what="shared scripts")

    lock, labels = client.lock(name), [None, "a", "b", None, "c"]
    lock.acquire()
    for position, label in enumerate(labels, 1):
        queue_up(client.lock(name, label=label or ""), position)
    throughout(TIMEOUT * 1.5, lambda: [it["label"] for it in lock.status()["waiting"]] == labels)
    assert proxy.count("heartbeats")


def test_a_listing_passes_over_finished_runs_many_at_a_time(connect, server, name):
    client = connect(server)[0]
    for call in [client.start("once", key=key, options={}, returns=[1]) for key in several(500)]:
        call.result()
    client.start_once(name).entered()

    def list_runs():
        assert [status["key"] for status in client.list()["once"]] == [name]

    eventually(lambda: scripts_for(server, list_runs) < 50, what="shared scripts")


def test_a_listing_reads_held_names_many_at_a_time(connect, server):
    client = connect(server)[0]
    holds = [client.lock(name, label="é" * 80).acquire() for name in sorted(several(500))]
    queue_up(client.lock(holds[0].name))

    def list_locks():
        listed = client.list()["locks"]
        found = [(it["name"], it["token"], it["holder"]["label"], it["waiters"]) for it in listed]
        assert found == [(it.name, it.token, "é" * 80, it is holds[0]) for it in holds]

    eventually(lambda: scripts_for(server, list_locks) < 50, what="shared scripts")
