"""The fault tests prove nothing unless the proxy does what it says."""

import time

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import Proxy, RedisServer, eventually, message, reply, request

BUMP = "-- watchlock lock renew\nreturn redis.call('incr', KEYS[1])"


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def proxy(server):
    server.admin.flushall()
    with Proxy(server.port) as proxy:
        yield proxy


def connect(proxy, timeout=10, protocol=2):
    return redis.Redis(
        "127.0.0.1",
        proxy.port,
        socket_timeout=timeout,
        protocol=protocol,
        retry=Retry(NoBackoff(), 0),
    )


def test_a_rejected_script_is_answered_in_its_turn_and_never_runs(server, proxy):
    server.admin.script_load(BUMP)
    client = connect(proxy)
    bump = client.register_script(BUMP)
    assert bump(["n"]) == 1
    proxy.reject(request("renew"), "BUSY for now")
    batch = client.pipeline(transaction=False).echo("a").evalsha(bump.sha, 1, "n").get("n")
    before, error, after = batch.execute(raise_on_error=False)
    assert (before, str(error), after) == (b"a", "BUSY for now", b"1")
    assert bump(["n"]) == 2


def test_a_held_request_arrives_after_its_sender_hung_up(server, proxy):
    fault = proxy.hold(request("SET"))
    with pytest.raises(redis.TimeoutError):
        connect(proxy, timeout=1).set("late", 1)
    fault.wait()
    assert not server.admin.exists("late")
    fault.lift()
    eventually(lambda: server.admin.exists("late"))


@pytest.mark.parametrize(
    ("fault", "error"), [("drop", redis.TimeoutError), ("cut", redis.ConnectionError)]
)
def test_a_lost_reply_belongs_to_a_command_that_ran(server, proxy, fault, error):
    getattr(proxy, fault)(reply("SET"))
    with pytest.raises(error):
        connect(proxy, timeout=1).set("ran", 1)
    assert server.admin.exists("ran")


def test_a_delayed_reply_comes_late(proxy):
    proxy.delay(reply("ECHO"), 0.3)
    started = time.monotonic()
    assert connect(proxy).echo("x") == b"x"
    assert time.monotonic() - started >= 0.29


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_dropped_message_leaves_its_connection_working(server, proxy, protocol):
    with connect(proxy, protocol=protocol).pubsub() as subscriber:
        subscriber.subscribe("a", "b")
        assert [subscriber.get_message(timeout=10)["type"] for _ in "ab"] == ["subscribe"] * 2
        proxy.drop(message())
        server.admin.publish("a", "first")
        server.admin.publish("a", "second")
        assert subscriber.get_message(timeout=10)["data"] == b"second"


def test_a_refusing_proxy_comes_back_on_the_same_port(proxy):
    client = connect(proxy)
    client.ping()
    proxy.refuse()
    with pytest.raises(redis.ConnectionError):
        client.ping()
    proxy.accept()
    assert client.ping()
