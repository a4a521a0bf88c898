"""A private Redis server on a free loopback port."""

import atexit
import collections
import os
import random
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .process import Faultable
from .waiting import PATIENCE, eventually

ROOT = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
CLUSTER_BUS_OFFSET = 10_000

_claims = collections.deque()


def server_binary():
    """The server to test against: $REDIS_SERVER, or the one that `make setup` provides."""
    return os.environ.get("REDIS_SERVER") or str(ROOT / ".tools/bin/redis-server")


def free_port():
    """A loopback port that is free, as is its Cluster bus port.

    It lies below the ephemeral range, so no outgoing connection takes it while a server restarts.
    The UDP port of the same number stays bound, as a claim that parallel test processes respect.
    """
    while True:
        port = random.SystemRandom().randrange(12_000, 22_000)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((HOST, port))
            for candidate in (port, port + CLUSTER_BUS_OFFSET):
                with socket.socket() as probe:
                    probe.bind((HOST, candidate))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > 64:
            _claims.popleft().close()
        return port


class RedisServer(Faultable):
    """A running server without persistence. `args` are extra command-line options.

    `config` is the text of a configuration file, which Sentinel needs. The conformance suite takes
    any other topology that offers `url`, `admin`, `nodes` and use as a context manager.
    """

    def __init__(self, *args, port=None, password=None, config=""):
        self.port = port or free_port()
        #: Where it listens, even if `port` comes to be that of a relay in front of it.
        self.own_port = self.port
        self.url = f"redis://{HOST}:{self.port}"
        self.directory = Path(tempfile.mkdtemp(prefix="watchlock-"))
        self.log = self.directory / "redis.log"
        (self.directory / "redis.conf").write_text(config)
        self._command = [
            *(server_binary(), "redis.conf", "--bind", HOST, "--port", self.port),
            *("--save", ""),
            *(("--requirepass", password) if password else ()),
            *args,
        ]
        #: A redis-py client that reaches every key.
        self.admin = redis.Redis(
            HOST,
            self.port,
            password=password,
            protocol=2,
            decode_responses=True,
            socket_timeout=PATIENCE,
            retry=Retry(NoBackoff(), 1),
        )
        #: A redis-py client for each server that clients may subscribe on.
        self.nodes = [self.admin]
        self.process = None
        atexit.register(self.close)
        self.start()

    def start(self, *args):
        """Starts the server on its port. After `kill` it has only the data that it had saved."""
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [str(part) for part in (*self._command, *args)],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        eventually(self._is_ready, timeout=30, what="a ready server")

    def wipe(self):
        """Deletes the data that a server which is not running has saved."""
        shutil.rmtree(self.directory / "appendonlydir", ignore_errors=True)
        for name in ("dump.rdb", "appendonly.aof"):
            (self.directory / name).unlink(missing_ok=True)

    def _is_ready(self):
        log = self.log.read_text(errors="replace")
        assert self.process.poll() is None, f"the server exited:\n{log}"
        return "eady to accept connections" in log or "Sentinel ID is" in log

    def close(self):
        atexit.unregister(self.close)
        self.admin.close()
        if self.process:
            self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
