"""A replicated pair, Sentinel and Cluster, on free loopback ports.

Each has the `url`, `admin` and `nodes` that the conformance suite needs of a topology.
"""

import contextlib
import random

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from harness import RedisServer, eventually, free_port
from harness.server import HOST

MASTER_NAME = "locks"
# How long a failover may take on a busy machine. A split vote costs a second election.
FAILOVER = 45

REPLICATION = ("--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1)


def slot_of(name):
    return key_slot(name.encode())


def replication(server):
    return server.admin.info("replication")


def start_replica(primary, *options, host=HOST, start=RedisServer):
    # In the file rather than on the command line, so that a Sentinel's rewrite of it lasts.
    return start(*REPLICATION, *options, config=f"replicaof {host} {primary.port}\n")


def wait_for_replica(primary):
    def acknowledges():
        replica = replication(primary).get("slave0", {})
        return replica.get("state") == "online" and replica["offset"] > 0

    eventually(acknowledges, FAILOVER, "an online replica")


@contextlib.contextmanager
def slow_full_sync(primary, replica, tag):
    """Restarts a replica empty, and keeps it loading for the block, as a large data set would."""
    replica.kill()
    replica.wipe()
    ballast = {f"{{{tag}}}ballast-{n}": random.randbytes(600).hex() for n in range(1000)}
    primary.admin.mset(ballast)
    # It answers between keys, as it does between the megabytes of a large data set.
    replica.start("--key-load-delay", 100_000, "--loading-process-events-interval-bytes", 1024)
    eventually(lambda: is_loading(replica), FAILOVER, "a full sync")
    yield
    assert is_loading(replica)
    replica.admin.config_set("key-load-delay", 0)
    primary.admin.delete(*ballast)
    eventually(lambda: not is_loading(replica), FAILOVER, "the end of the full sync")


def is_loading(server):
    return server.admin.info("persistence")["loading"]


def _words(server, *command):
    """A reply as the server gave it, whatever redis-py would make of it."""
    return server.admin.execute_command(*command)


class Topology(contextlib.ExitStack):
    """Servers that end together. Given a `Network`, they can be partitioned from each other."""

    #: What the WebAssembly build reaches it with, in the words of the worker.
    host_client = "ioredis"
    sentinels = ()

    def __init__(self, network=None, **options):
        super().__init__()
        self.start_server = network.start_server if network else RedisServer
        #: Every server that stores keys.
        self.servers = []
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.start(**options)
            on_failure.pop_all()

    def add(self, server):
        self.servers.append(self.enter_context(server))
        return server

    @property
    def nodes(self):
        return [server.admin for server in self.servers]

    @property
    def hosts(self):
        return [*self.servers, *self.sentinels]

    def at(self, port):
        return next(server for server in self.servers if server.port == int(port))


class Pair(Topology):
    """A primary and a replica, with nothing to fail over for them."""

    def start(self):
        self.primary = self.add(RedisServer(*REPLICATION))
        self.replica = self.add(start_replica(self.primary))
        self.url, self.admin = self.primary.url, self.primary.admin
        wait_for_replica(self.primary)

    def primary_of(self, _name=None):
        return self.primary

    def replica_of(self, _primary):
        return self.replica


class Sentinel(Topology):
    """A primary, a replica and three Sentinels, which take `down_after` seconds to act."""

    host_client = "ioredis-sentinel"

    def start(self, down_after=30, options=(), replica_follows=HOST):
        """`replica_follows` is how the replica spells the primary's host."""
        start = self.start_server
        primary = self.add(start(*REPLICATION, *options))
        replica = self.add(start_replica(primary, *options, host=replica_follows, start=start))
        wait_for_replica(primary)
        ids = {free_port(): random.randbytes(20).hex() for _ in range(3)}
        self.sentinels = []
        for port, own_id in ids.items():
            # Told of each other, so that they need not wait to hear each other's greetings.
            lines = [
                f"myid {own_id}",
                f"resolve-hostnames {'no' if replica_follows == HOST else 'yes'}",
                f"monitor {MASTER_NAME} {HOST} {primary.port} 2",
                f"down-after-milliseconds {MASTER_NAME} {int(down_after * 1000)}",
                f"failover-timeout {MASTER_NAME} 5000",
                f"known-replica {MASTER_NAME} {HOST} {replica.port}",
                *(f"known-sentinel {MASTER_NAME} {HOST} {p} {ids[p]}" for p in ids if p != port),
            ]
            config = "".join(f"sentinel {line}\n" for line in lines)
            sentinel = start("--sentinel", port=port, config=config)
            self.sentinels.append(self.enter_context(sentinel))
        self.url = self.url_through(lambda port: port)
        self.admin = primary.admin
        self.wait_until_whole()

    def url_through(self, relay):
        first, *others = (f"{HOST}:{relay(sentinel.port)}" for sentinel in self.sentinels)
        return f"redis://{first}?master_name={MASTER_NAME}" + "".join(f"&addr={a}" for a in others)

    def _ask(self, subcommand):
        live = (each for each in self.sentinels if each.process.poll() is None)
        return [_words(each, "SENTINEL", subcommand, MASTER_NAME) for each in live]

    def primary_of(self, _name=None):
        """The primary that most Sentinels name."""
        ports = [port for _, port in self._ask("get-master-addr-by-name")]
        return self.at(max(ports, key=ports.count))

    def replica_of(self, primary):
        return next(server for server in self.servers if server is not primary)

    def wait_for_promotion(self, replica, _name=None):
        """Returns as soon as any Sentinel names this server."""
        address = [HOST, str(replica.port)]
        eventually(lambda: address in self._ask("get-master-addr-by-name"), FAILOVER, "a failover")

    def switch_over(self, _name=None):
        """A manual failover, after which the old primary takes writes for several seconds more."""
        replica = self.replica_of(self.primary_of())
        eventually(self._begins_failover, FAILOVER, "a manual failover")
        self.wait_for_promotion(replica)

    force_over = switch_over

    def _begins_failover(self):
        try:
            return _words(self.sentinels[0], "SENTINEL", "FAILOVER", MASTER_NAME)
        except redis.ResponseError as error:
            # The Sentinel is not yet satisfied with the replica.
            if not any(code in str(error) for code in ("NOGOODSLAVE", "INPROG")):
                raise
            return False

    @contextlib.contextmanager
    def switching_over(self):
        """Draws out the moment of a manual failover in which the replica has been promoted and no
        Sentinel names it yet. Sentinel sees a promotion by INFO, so that is refused meanwhile."""
        replica = self.replica_of(self.primary_of())
        _words(self.sentinels[0], "SENTINEL", "SET", MASTER_NAME, "failover-timeout", 60_000)
        _words(replica, "ACL", "SETUSER", "default", "-info")
        _words(self.sentinels[0], "SENTINEL", "FAILOVER", MASTER_NAME)
        eventually(lambda: _words(replica, "ROLE")[0] == "master", FAILOVER, "a promotion")
        yield
        _words(replica, "ACL", "SETUSER", "default", "+info")
        self.wait_for_promotion(replica)

    def wait_until_whole(self):
        def is_whole():
            masters = [_pairs(each) for each in self._ask("master")]
            replicas = [_pairs(each) for listed in self._ask("replicas") for each in listed]
            return (
                len({(each["port"], each["flags"]) for each in masters}) == 1
                and masters[0]["flags"] == "master"
                and {(r["flags"], r["master-link-status"], r["master-port"]) for r in replicas}
                == {("slave", "ok", masters[0]["port"])}
            )

        eventually(is_whole, FAILOVER, "Sentinels that agree on a primary and its replica")
        wait_for_replica(self.primary_of())


def _pairs(words):
    return dict(zip(words[::2], words[1::2], strict=True))


class Cluster(Topology):
    """Three primaries with a replica each, which fail over after `node_timeout` seconds."""

    host_client = "ioredis-cluster"

    def start(self, node_timeout=30, more_options=tuple):
        options = (
            # Nodes ping each other every half timeout, so a short one makes them agree soon.
            *("--cluster-enabled", "yes", "--cluster-node-timeout", 2000),
            *("--cluster-replica-validity-factor", 0, "--cluster-allow-replica-migration", "no"),
        )
        for epoch in range(1, 7):
            server = self.add(self.start_server(*REPLICATION, *options, *more_options()))
            server.id = _words(server, "CLUSTER", "MYID")
            _words(server, "CLUSTER", "SET-CONFIG-EPOCH", epoch)
        primaries, replicas = self.servers[:3], self.servers[3:]
        for index, primary in enumerate(primaries):
            share = range(REDIS_CLUSTER_HASH_SLOTS)[index * 5462 : (index + 1) * 5462]
            _words(primary, "CLUSTER", "ADDSLOTS", *share)
        for index, server in enumerate(self.servers):
            for other in self.servers[:index]:
                _words(server, "CLUSTER", "MEET", HOST, other.port)
        for primary, replica in zip(primaries, replicas, strict=True):
            eventually(lambda p=primary, r=replica: p.id in self._view(r), FAILOVER, "a meeting")
            _words(replica, "CLUSTER", "REPLICATE", primary.id)
        self.wait_until_whole()
        for server in self.servers:
            server.admin.config_set("cluster-node-timeout", int(node_timeout * 1000))
        # A replica's, since any one node has to be enough.
        self.url = replicas[0].url
        self.admin = self.enter_context(_ClusterAdmin(HOST, primaries[0].port))

    def url_through(self, relay):
        first, *others = (f"{HOST}:{relay(server.port)}" for server in self.servers[:3])
        return f"redis://{first}?" + "&".join(f"addr={address}" for address in others)

    @staticmethod
    def _view(server):
        """The lines of CLUSTER NODES, by node id."""
        lines = map(str.split, _words(server, "CLUSTER", "NODES").splitlines())
        return {words[0]: words for words in lines}

    def _is_ok(self, server):
        return "cluster_state:ok" in _words(server, "CLUSTER", "INFO")

    def primaries(self):
        return [server for server in self.servers if replication(server)["role"] == "master"]

    def primary_of(self, name):
        slot = slot_of(name)
        ranges = _words(self.servers[0], "CLUSTER", "SLOTS")
        return next(self.at(owner[1]) for low, high, owner, *_ in ranges if low <= slot <= high)

    def replica_of(self, primary):
        return next(s for s in self.servers if replication(s).get("master_port") == primary.port)

    def name_on(self, primary, stem):
        """A name that this primary owns."""
        names = (f"{stem}-{number}" for number in range(1000))
        return next(name for name in names if self.primary_of(name) is primary)

    def wait_for_promotion(self, replica, _name=None):
        """Returns as soon as this server takes writes."""
        eventually(
            lambda: replication(replica)["role"] == "master" and self._is_ok(replica),
            FAILOVER,
            "a failover",
        )

    def switch_over(self, name, *how):
        replica = self.replica_of(self.primary_of(name))
        _words(replica, "CLUSTER", "FAILOVER", *how)
        self.wait_for_promotion(replica)

    def force_over(self, name):
        """A manual failover that does not wait for the replica to catch up."""
        self.switch_over(name, "FORCE")

    def wait_until_whole(self):
        def is_whole():
            views = [self._view(server) for server in self.servers]
            # Each node's flags, primary and slots.
            shapes = [
                {node: (w[2].removeprefix("myself,"), w[3], w[8:]) for node, w in view.items()}
                for view in views
            ]
            flags = sorted(flags for flags, _, _ in shapes[0].values())
            # Nodes can agree while a link is still down or owes a pong, as just after a
            # partition. A replica with no link to its primary refuses CLUSTER FAILOVER.
            links = {(w[4], w[7]) for view in views for w in view.values()}
            return (
                all(shape == shapes[0] for shape in shapes)
                and flags == ["master"] * 3 + ["slave"] * 3
                and links == {("0", "connected")}
                and all(map(self._is_ok, self.servers))
            )

        eventually(is_whole, FAILOVER, "a Cluster whose nodes agree")
        for primary in self.primaries():
            wait_for_replica(primary)

    def begin_migration(self, name):
        """Starts to move the slot of `name` to another primary."""
        source = self.primary_of(name)
        target = next(primary for primary in self.primaries() if primary is not source)
        return Migration(self, slot_of(name), source, target)

    def migrate(self, name):
        self.begin_migration(name).finish()


class Migration:
    """One slot on its way, by the steps that `redis-cli --cluster reshard` takes."""

    def __init__(self, cluster, slot, source, target):
        self.cluster, self.slot, self.source, self.target = cluster, slot, source, target
        _words(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        _words(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)

    def move(self, *keys):
        _words(self.source, "MIGRATE", HOST, self.target.port, "", 0, 5000, "KEYS", *keys)

    def move_all(self):
        while keys := _words(self.source, "CLUSTER", "GETKEYSINSLOT", self.slot, 100):
            self.move(*keys)

    def finish(self):
        self.move_all()
        others = [p for p in self.cluster.primaries() if p not in (self.source, self.target)]
        for primary in (self.target, self.source, *others):
            _words(primary, "CLUSTER", "SETSLOT", self.slot, "NODE", self.target.id)
        eventually(
            lambda: all(self._names_target(server) for server in self.cluster.servers),
            FAILOVER,
            "agreement on the slot's owner",
        )

    def _names_target(self, server):
        ranges = _words(server, "CLUSTER", "SLOTS")
        return any(a <= self.slot <= b and o[1] == self.target.port for a, b, o, *_ in ranges)


class _ClusterAdmin(redis.RedisCluster):
    def __init__(self, host, port):
        super().__init__(host, port, protocol=2, decode_responses=True)

    def pubsub_channels(self, pattern="*"):
        return super().pubsub_channels(pattern, target_nodes=self.ALL_NODES)
