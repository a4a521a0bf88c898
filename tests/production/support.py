"""Durations and steps that the tests share."""

import json
import os
import re
import subprocess
import uuid
from pathlib import Path

from harness import RemoteError, eventually, throughout
from harness.server import ROOT

# The bindings that make their own connections. The wasm build is given its host's Redis client.
LANGUAGES = os.environ.get("LANGUAGES", "rust,node,python").split(",")
# Those and the wasm build, which faces failovers with the same router.
BUILDS = os.environ.get("BUILDS", "rust,node,wasm,python").split(",")
# The watchdog timeout of tests that are about renewal, and long enough for it to have run out.
TIMEOUT = 3
LONGER = TIMEOUT * 1.3

DEPLOYMENT = ROOT / "docs/guides/deployment.md"
COMMAND = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/watchlock"

PRIMITIVES = {
    "lock": lambda client, name: client.lock(name),
    "read": lambda client, name: client.read(name),
    "write": lambda client, name: client.write(name),
    "semaphore": lambda client, name: client.semaphore(name, 1),
    "all": lambda client, name: client.lock_all([name, f"{name} and another"]),
}


def unique(stem="lock"):
    return f"{stem}-{uuid.uuid4().hex[:12]}"


def client_of(worker, topology, route=None, **options):
    """A client in any of `BUILDS`, which goes by way of `route` if there is one."""
    if worker.binding == "wasm":
        options["host_client"] = getattr(topology, "host_client", "ioredis")
    return worker.client(topology.url_through(route.relay) if route else topology.url, **options)


def run_javascript(program, *arguments):
    """Runs one of `programs/`, which must succeed, and gives its output."""
    command = ["node", Path(__file__).parent / "programs" / program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def command_output(url, *arguments):
    """What the `watchlock` command says, as JSON. It must succeed."""
    return json.loads(subprocess.check_output([COMMAND, "--url", url, "--json", *arguments]))


def rival_of(kind, client, name):
    return PRIMITIVES["write" if kind == "read" else kind](client, name)


def queue_up(lock, position=1):
    """Starts an acquire, and returns its call once it has that position in the queue."""
    call = lock.start_acquire()
    eventually(lambda: lock.status()["waiters"] == position, what=f"a queue of {position}")
    return call


def hold_and_wait(clients, tag, kinds=PRIMITIVES):
    """In each language, a hold of each kind in the slot of `tag`, and a waiter for it."""
    taken = [(kind, client, f"{{{tag}}}{unique()}") for client in clients for kind in kinds]
    holds = [PRIMITIVES[kind](client, name).acquire() for kind, client, name in taken]
    return holds, [queue_up(rival_of(*each)) for each in taken]


def hand_over(holds, waiters):
    assert not any(waiter.done for waiter in waiters)
    for hold in holds:
        hold.release()
    for hold, waiter in zip(holds, waiters, strict=True):
        assert waiter.result().token > hold.token


def stay_held(holds, seconds=LONGER):
    throughout(seconds, lambda: all(hold.held for hold in holds))


def fails(action):
    """Whether the action ends in Unavailable."""
    try:
        action()
    except RemoteError as error:
        if error.code != "UNAVAILABLE":
            raise
        return True
    return False


def use_every_primitive(client, name):
    """Takes, contends for, inspects, hands over, forces and releases each primitive on one name."""
    for kind, make in PRIMITIVES.items():
        hold, rival = make(client, name).acquire(), rival_of(kind, client, name)
        hold.reenter().release()
        assert rival.try_acquire() is None, kind
        waiter = rival.start_acquire()
        eventually(lambda rival=rival: rival.status()["waiters"] == 1, what=f"a {kind} waiter")
        hold.release()
        assert waiter.result().token > hold.token
        waiter.result().release()
        make(client, name).acquire()
        assert rival.force_release(), kind
        assert not rival.status()["locked"], kind

    runner = client.start_once(name).entered()
    follower = client.start("once", key=name, options={}, returns=["second"])
    assert runner.leave("first") == follower.result() == "first"
    assert client.forget(name, force=True)


def calls(server, command):
    """How often the server has run this command."""
    return server.admin.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def version(server):
    return tuple(map(int, str(server.admin.info("server")["redis_version"]).split(".")))


def has_field_ttls(server):
    """Valkey has them from 9 on, and gives its Redis version as 7.2 all the same."""
    return "hpexpire" in server.admin.command()


def documented_acl(first_rule):
    """The words of the ACL line in the deployment page that begins with this rule."""
    pattern = rf"^ACL SETUSER locks {re.escape(first_rule)}\b.*$"
    (line,) = re.findall(pattern, DEPLOYMENT.read_text(), re.MULTILINE)
    return line.split()
