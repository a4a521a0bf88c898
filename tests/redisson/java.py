"""Redisson as a worker. `make redisson` builds it."""

from harness import Client, Worker
from harness.server import ROOT
from production.topologies import MASTER_NAME, Cluster, Sentinel

_BUILT = ROOT / ".tools/redisson"


class Java(Worker):
    def __init__(self):
        options = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m")
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
        super().__init__(
            "java", ["java", *options, quiet, "-cp", f"{_BUILT}:{_BUILT}/lib/*", "Worker"]
        )

    def client_of(self, servers, **options):
        if isinstance(servers, Cluster):
            options.update(topology="cluster", addresses=[s.url for s in servers.servers])
        elif isinstance(servers, Sentinel):
            addresses = [sentinel.url for sentinel in servers.sentinels]
            options.update(topology="sentinel", addresses=addresses, master_name=MASTER_NAME)
        else:
            options.update(topology="single", addresses=[servers.url])
        # The first client loads a few thousand classes, which takes a while on a busy machine.
        call = self.start("connect", options=options)
        call.result(timeout=60)
        return Client(call)
