"""What goes wrong. Each fault takes the `Run`, strikes within `run.fault`, and undoes itself."""

import time

from production.topologies import slow_full_sync

from .history import LONG_TIMEOUT

LOCK = "account"


def _outlast(worker):
    """Long enough for the worker's lease to end, and for others to take their turns."""
    time.sleep(worker.timeout + 1.5)


def freeze_holder(run):
    worker = run.freeze_a_holder()
    with run.fault("freeze", worker.name):
        _outlast(worker)
        worker.thaw()


def kill_holder(run):
    worker = run.freeze_a_holder()
    with run.fault("kill", worker.name):
        worker.kill()
        worker.start()


def kill_waiter(run):
    holder = run.wait_for_long_turn()
    worker = run.random.choice([worker for worker in run.workers if worker is not holder])
    with run.fault("kill", worker.name):
        worker.kill()
        worker.start()


def partition_holder(run):
    worker = run.wait_for_long_turn()
    with run.fault("partition", worker.name):
        worker.route.is_blocked = True
        _outlast(worker)
        worker.route.is_blocked = False


def cut_connections(run):
    with run.fault("cut"):
        for _ in range(10):
            for worker in run.workers:
                worker.route.cut()
            time.sleep(run.random.uniform(0, 0.4))


def delay_connections(run):
    with run.fault("delay"):
        for worker in run.workers:
            worker.route.delay = run.random.uniform(0, 0.6)
        time.sleep(5)
        for worker in run.workers:
            worker.route.delay = 0


def restart_primary(run):
    """It is back at once, with what its append-only file has."""
    primary = run.primary()
    run.wait_for_long_turn()
    with run.fault("restart"):
        primary.kill()
        primary.start()


def restart_empty(run):
    """It is back at once without its data, which its replica then drops too."""
    primary = run.primary()
    run.wait_for_long_turn()
    with run.fault("restart-empty"):
        primary.kill()
        primary.wipe()
        primary.start()


def wipe_server(run):
    """It is back without its data once every lease has ended and every caller has given up, so
    that nothing but the order of tokens has to outlive that."""
    with run.fault("wipe"):
        run.servers.kill()
        run.servers.wipe()
        time.sleep(14)
        run.forget_once_keys()
        run.servers.start()


def freeze_server(run):
    with run.fault("freeze-server"):
        run.primary().freeze()
        time.sleep(4)
        run.primary().thaw()


def _fail_over(run, name, strike, revive):
    primary = run.primary()
    replica = run.servers.replica_of(primary)
    run.wait_for_long_turn()
    with run.fault(name):
        strike(primary)
        run.servers.wait_for_promotion(replica)
    time.sleep(2)
    revive(primary)


def kill_primary(run):
    _fail_over(run, "kill-primary", lambda server: server.kill(), lambda server: server.start())


def freeze_primary(run):
    _fail_over(run, "freeze-primary", lambda server: server.freeze(), lambda server: server.thaw())


def switch_over(run):
    """While locks change hands as fast as they can."""
    with run.fault("switch-over"):
        run.servers.switch_over(LOCK)


def switch_over_a_holder(run):
    run.wait_for_long_turn()
    switch_over(run)


def switch_over_behind(run):
    """To a replica that has had nothing from the primary for 1.5 s."""
    primary = run.primary()
    replica = run.servers.replica_of(primary)
    with run.fault("switch-over-behind"):
        run.network.partition([replica], [primary])
        time.sleep(1.5)
        run.servers.force_over(LOCK)
        run.network.heal()


def _partition(run, name, minority, majority):
    """Fails over in the majority. The old primary goes on taking writes for as long as it will."""
    replica = run.servers.replica_of(run.primary())
    with run.fault(name):
        run.network.partition(minority, majority)
        run.servers.wait_for_promotion(replica)
    time.sleep(LONG_TIMEOUT + 1.5)
    run.network.heal()


def _all_but(hosts, minority):
    return [host for host in hosts if host not in minority]


def split(run):
    """The primary, one Sentinel and half of the workers, from the rest."""
    routes = [worker.route for worker in run.workers]
    minority = [run.primary(), *run.random.sample(routes, len(routes) // 2)]
    if run.servers.sentinels:
        minority.append(run.random.choice(run.servers.sentinels))
    _partition(run, "split", minority, _all_but(run.servers.hosts + routes, minority))


def isolate_primary(run):
    """From every other server. The workers reach them all."""
    minority = [run.primary()]
    _partition(run, "isolate-primary", minority, _all_but(run.servers.hosts, minority))


def cut_off_replica(run):
    """From every other server, so that it is no candidate for promotion either."""
    minority = [run.servers.replica_of(run.primary())]
    with run.fault("cut-off-replica"):
        run.network.partition(minority, _all_but(run.servers.hosts, minority))
        time.sleep(LONG_TIMEOUT + 1)
        run.network.heal()


def restart_replica(run):
    replica = run.servers.replica_of(run.primary())
    with run.fault("restart-replica"):
        replica.kill()
        time.sleep(run.random.choice([0, LONG_TIMEOUT + 1]))
        replica.start()


def reload_replica(run):
    primary = run.primary()
    replica = run.servers.replica_of(primary)
    with run.fault("reload-replica"), slow_full_sync(primary, replica, LOCK):
        time.sleep(LONG_TIMEOUT + 1)


def freeze_replica(run):
    replica = run.servers.replica_of(run.primary())
    with run.fault("freeze-replica"):
        replica.freeze()
        time.sleep(4)
        replica.thaw()


def kill_sentinel(run):
    sentinel = run.random.choice(run.servers.sentinels)
    with run.fault("kill-sentinel"):
        sentinel.kill()
        time.sleep(3)
        sentinel.start()


def reshard(run):
    with run.fault("reshard"):
        migration = run.servers.begin_migration(LOCK)
        time.sleep(1)
        migration.move_all()
        time.sleep(1)
        migration.finish()


_ANYWHERE = [
    freeze_holder,
    kill_holder,
    kill_waiter,
    partition_holder,
    cut_connections,
    delay_connections,
    restart_primary,
    restart_empty,
]
_REPLICATED = [
    *(kill_primary, freeze_primary, switch_over, switch_over_a_holder, switch_over_behind),
    *(restart_replica, reload_replica, freeze_replica),
    *(split, isolate_primary, cut_off_replica),
]
FAULTS = {
    "single": [*_ANYWHERE, freeze_server, wipe_server],
    "sentinel": [*_ANYWHERE, *_REPLICATED, kill_sentinel],
    "cluster": [*_ANYWHERE, *_REPLICATED, reshard],
}
