"""What goes wrong. Each fault takes the `Run`, strikes within `run.fault`, and undoes itself."""

import time

import redis

from harness import eventually
from production.topologies import FAILOVER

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
        worker.network.is_blocked = True
        _outlast(worker)
        worker.network.is_blocked = False


def cut_connections(run):
    with run.fault("cut"):
        for _ in range(10):
            for worker in run.workers:
                worker.network.cut()
            time.sleep(run.random.uniform(0, 0.4))


def delay_connections(run):
    with run.fault("delay"):
        for worker in run.workers:
            worker.network.delay = run.random.uniform(0, 0.6)
        time.sleep(5)
        for worker in run.workers:
            worker.network.delay = 0


def restart_primary(run):
    """It is back before anything fails over, without the lock."""
    primary = run.primary()
    run.wait_for_long_turn()
    with run.fault("restart"):
        primary.kill()
        primary.start()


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
    def is_done():
        try:
            run.servers.switch_over(LOCK)
        except redis.ResponseError as error:
            # The Sentinels are not yet satisfied with the replica.
            if not any(code in str(error) for code in ("NOGOODSLAVE", "INPROG")):
                raise
            return False
        return True

    run.wait_for_long_turn()
    with run.fault("switch-over"):
        eventually(is_done, FAILOVER, "a manual failover")


def kill_replica(run):
    replica = run.servers.replica_of(run.primary())
    with run.fault("kill-replica"):
        replica.kill()
        time.sleep(4)
        replica.start()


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
]
_REPLICATED = [kill_primary, freeze_primary, switch_over, kill_replica, freeze_replica]
FAULTS = {
    "single": [*_ANYWHERE, freeze_server],
    "sentinel": [*_ANYWHERE, *_REPLICATED, kill_sentinel],
    "cluster": [*_ANYWHERE, *_REPLICATED, reshard],
}
