"""Steps that the tests share."""

from harness import eventually, throughout


def _is_listened_to(servers, name):
    def channels(node):
        is_sharded = node.info("server")["redis_version"] >= "7"
        sharded = node.pubsub_shardchannels(f"*{name}*") if is_sharded else []
        return sharded + node.pubsub_channels(f"*{name}*")

    return any(map(channels, servers.nodes))


def put_to_sleep(lock, servers, name):
    """Starts a Java acquire. Unless a message wakes it, it then sleeps until the lease ends."""
    call = lock.start_acquire()
    eventually(lambda: _is_listened_to(servers, name), what="Redisson's subscription")
    # It tries once more after subscribing.
    throughout(0.3, lambda: not call.done)
    return call


def is_woken_by_message(holder, lock, times=5):
    """Whether a watchlock waiter is served long before its heartbeat, which is a second away.

    On a busy machine a message can be slow, so the best of several counts. No heartbeat is early.
    """
    for _ in range(times):
        hold = holder.acquire()
        waiter = lock.start_acquire()
        eventually(lambda: lock.status()["waiters"] == 1, what="a waiter")
        throughout(0.2, lambda waiter=waiter: not waiter.done)
        hold.release()
        waiter.result().release()
        if waiter.took < 0.85:
            return True
    return False
