"""Many readers or one writer."""

from harness import eventually, raises, throughout

from .support import LONGER, MOMENT, TIMEOUT, queue_up, single_process, wait_for_waiters


@single_process
def test_readers_share_and_a_writer_is_alone(connect, name):
    readers = [connect().read(name).try_acquire() for _ in range(3)]
    writing = connect().write(name)
    status = writing.status()
    assert (status["kind"], status["hold_count"]) == ("read", 3)
    assert {each["token"] for each in status["holders"]} == {hold.token for hold in readers}
    for reader in readers:
        assert writing.try_acquire() is None
        reader.release()

    assert writing.try_acquire().token > max(hold.token for hold in readers)
    assert writing.status()["kind"] == "write"
    assert connect().read(name).try_acquire() is None
    assert connect().write(name).try_acquire() is None


def test_it_has_redissons_layout(connect, redis, name):
    client = connect()
    for side, suffix in (("read", ""), ("write", ":write")):
        hold = getattr(client, side)(name).acquire()
        fields = redis.hgetall(name)
        assert fields.pop("mode") == side
        ((owner, count),) = fields.items()
        assert (owner.removesuffix(suffix).count(":"), count) == (1, "1")
        assert owner.endswith(suffix)
        assert redis.exists(f"{{{name}}}:{owner}:rwlock_timeout:1") == (side == "read")
        hold.release()


@single_process
def test_both_sides_reenter_even_past_a_waiting_writer(connect, connect_nesting, name):
    client = connect_nesting()
    for side in (client.read(name), client.write(name)):
        outer = side.enter()
        writer = queue_up(connect().write(name))
        inner = side.enter(inside=outer)
        assert inner.hold.token == outer.hold.token
        inner.leave()
        assert not writer.done
        outer.leave()
        writer.result().release()


@single_process
def test_an_upgrade_is_refused_at_once(connect_nesting, name):
    client = connect_nesting()
    reading = client.read(name).enter()
    with raises("INVALID_ARGUMENT", name, "read"):
        client.write(name).acquire(inside=reading)
    assert client.read(name).status()["waiters"] == 0
    reading.leave()


@single_process
def test_a_writer_may_take_the_read_side_and_drop_the_write_side(connect, name):
    client, other = connect(watchdog_timeout=TIMEOUT), connect()
    writing = client.write(name).acquire()
    reading = client.read(name).acquire(within=writing)
    assert other.read(name).try_acquire() is None
    writing.release()
    other.read(name).try_acquire().release()
    throughout(LONGER, lambda: other.write(name).try_acquire() is None)
    reading.release()
    assert other.write(name).try_acquire()


@single_process
def test_a_waiting_writer_holds_back_later_readers_who_then_enter_together(connect, name):
    client = connect()
    early = client.read(name).acquire()
    writer = queue_up(client.write(name), 1)
    readers = [queue_up(client.read(name), position) for position in (2, 3, 4)]
    last_writer = queue_up(client.write(name), 5)
    last_reader = queue_up(client.read(name), 6)

    early.release()
    writing = writer.result()
    throughout(MOMENT, lambda: not any(reader.done for reader in readers))
    writing.release()
    holds = [reader.result() for reader in readers]
    throughout(MOMENT, lambda: not last_writer.done and not last_reader.done)
    for hold in holds:
        hold.release()
    last_writer.result().release()
    assert last_reader.result().held


@single_process
def test_a_writer_facing_a_stream_of_readers_waits_only_for_earlier_ones(connect, journal, name):
    early = connect().read(name).acquire()
    connect().read(name).start_churn(journal, tasks=4, hold=0.02)
    eventually(lambda: len(journal.tokens()) > 12)
    writing = connect().write(name)
    writer = writing.start_acquire()
    wait_for_waiters(writing, 5)
    admitted = journal.tokens()
    early.release()
    assert writer.result().token > max(admitted)
    assert journal.tokens() == admitted


@single_process
def test_readers_behind_a_writer_that_gives_up_enter(connect, name):
    client = connect()
    client.read(name).acquire()
    writer = queue_up(client.write(name, wait=TIMEOUT))
    assert client.read(name).acquire().held
    with raises("BUSY"):
        writer.result()


def test_a_dead_reader_with_a_short_lease_does_not_shorten_another(connect, spawn, binding, name):
    doomed = spawn(binding).read(name, lease=0.5)
    reader = connect(watchdog_timeout=TIMEOUT).read(name).acquire()
    doomed.acquire()
    doomed.worker.kill()
    writer = queue_up(connect().write(name))
    throughout(LONGER, lambda: not writer.done)
    reader.release()
    assert writer.result().held


def test_a_dead_reader_frees_its_share_though_another_is_renewed(connect, spawn, binding, name):
    lock = connect().read(name)
    reader = lock.acquire()
    doomed = spawn(binding, watchdog_timeout=TIMEOUT).read(name).acquire()
    doomed.worker.kill()
    eventually(lambda: [each["token"] for each in lock.status()["holders"]] == [reader.token])
    reader.release()
    assert connect().write(name).try_acquire()


@single_process
def test_a_reader_that_left_does_not_prolong_another(connect, name):
    client = connect()
    long = client.read(name, lease=60).acquire()
    client.read(name, lease=1).acquire()
    long.release()
    assert client.write(name).acquire().held


@single_process
def test_options_go_for_both_sides_unless_a_side_has_its_own(connect, name):
    client, both = connect(), {"label": "both", "wait": 0}
    reading = client.side("read", name, both).acquire()
    assert client.read(name).status()["holder"]["label"] == "both"
    with raises("BUSY"):
        client.side("write", name, both).acquire()
    reading.release()
    client.side("write", name, both, label="own").acquire()
    assert client.read(name).status()["holder"]["label"] == "own"
