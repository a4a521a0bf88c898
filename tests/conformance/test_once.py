"""An operation runs a single time per key."""

import time

import pytest

from harness import RedisServer, Scope, eventually, raises, reply, request, throughout

from .support import LONGER, MOMENT, RESULTS, TIMEOUT, cancel, single_process

RECEIPT = {"id": "ch_1", "amount": 10.5, "items": [1, None, True], "note": 'é 🔒 "quoted"\n'}


def assert_replayed(caller, value):
    assert caller.call.result() == value
    assert not caller.has_entered


@single_process
def test_later_callers_get_the_first_result(connect, name):
    for n, value in enumerate([RECEIPT, None, 0, "", False, [], 2**53 - 1]):
        assert connect().once(f"{name}-{n}", value) == value
        assert_replayed(connect().start_once(f"{name}-{n}"), value)


def test_a_later_caller_needs_one_round_trip(connect, proxy, name):
    client = connect(proxy, command_timeout=10)
    client.once(name, RECEIPT)
    attempts = proxy.count("acquire", "release", "SUBSCRIBE")
    assert_replayed(client.start_once(name), RECEIPT)
    assert proxy.count("acquire", "release", "SUBSCRIBE") == attempts + 1


def test_the_record_has_a_format_and_is_kept_for_24_hours(connect, redis, name):
    connect().once(name, [1], fingerprint="card 4242")
    record = redis.hgetall(f"watchlock:once:{name}")
    assert (record["format"], record["state"], record["result"]) == ("1", "done", "[1]")
    assert "card 4242" not in str(record)
    assert 24 * 3600 - 60 < redis.ttl(f"watchlock:once:{name}") <= 24 * 3600


@single_process
def test_a_slow_operation_is_never_taken_over(connect, name):
    runner = connect(watchdog_timeout=TIMEOUT).start_once(name).entered()
    assert runner.hold.attempt == 1
    early = connect().start_once(name, on_crash="retry")
    throughout(LONGER, lambda: not early.has_entered and not early.call.done)
    late = connect().start_once(name, on_crash="retry")
    assert runner.leave(RECEIPT) == RECEIPT
    assert_replayed(early, RECEIPT)
    assert_replayed(late, RECEIPT)


@single_process
def test_a_retry_waits_for_the_first_run_or_is_told_that_it_is_in_progress(connect, name):
    client = connect()
    runner = client.start_once(name).entered()
    for wait in (0, 0.5):
        with raises("BUSY", name):
            client.once(name, "second", wait=wait)
    retry = client.start_once(name, wait=30)
    runner.leave("first")
    assert_replayed(retry, "first")


def test_a_thousand_waiters_are_served_together(connect, name):
    runner, client = connect().start_once(name).entered(), connect()
    waiters = []
    for total in range(50, 1001, 50):
        waiters += [client.start_once(name) for _ in range(50)]
        eventually(lambda total=total: client.stats()["waiting"] == total)
    runner.leave("shared")
    for waiter in waiters:
        assert_replayed(waiter, "shared")


@single_process
def test_another_fingerprint_is_a_mismatch_that_reveals_nothing(connect, name):
    client = connect()
    runner = client.start_once(name, fingerprint="amount 10").entered()
    with raises("MISMATCH"):
        client.once(name, "second", fingerprint="amount 20")
    runner.leave("secret")
    for options in ({"fingerprint": "amount 20"}, {}):
        caller = client.start_once(name, **options)
        with raises("MISMATCH") as mismatch:
            caller.call.result()
        assert not caller.has_entered
        assert "secret" not in mismatch.message and "amount 10" not in mismatch.message
    assert_replayed(client.start_once(name, fingerprint="amount 10"), "secret")


@single_process
@pytest.mark.parametrize("options", [{}, {"retry_on": False}], ids=["default", "another-error"])
def test_after_an_operation_raises_the_outcome_is_unknown(connect, binding, name, options):
    client = connect()
    runner = client.start_once(name, **options).entered()
    waiter = client.start_once(name)
    with raises("BODY"):
        runner.leave(fail=True)
    for caller in (waiter, client.start_once(name, retry_on=True)):
        with raises("OUTCOME_UNKNOWN", name, "Failure" if binding == "rust" else "BodyError"):
            caller.call.result()
        assert not caller.has_entered
    assert client.start_once(name, on_crash="retry").entered().hold.attempt == 2


@single_process
def test_after_an_error_that_retry_on_names_the_next_caller_runs_it(connect, name):
    runner = connect().start_once(name, retry_on=True).entered()
    waiter = connect().start_once(name)
    with raises("BODY"):
        runner.leave(fail=True)
    assert waiter.entered().hold.token > runner.hold.token
    assert waiter.leave("second") == "second"


def test_after_a_crash_nothing_runs_unless_asked_to(connect, spawn, binding, name):
    runner = spawn(binding, watchdog_timeout=TIMEOUT).start_once(name, keep=3600).entered()
    client = connect()
    waiter = client.start_once(name)
    runner.call.worker.kill()
    for caller in (waiter, client.start_once(name)):
        with raises("OUTCOME_UNKNOWN", name):
            caller.call.result()
        assert not caller.has_entered

    retries = [connect().start_once(name, on_crash="retry") for _ in range(3)]
    (second,) = eventually(lambda: [each for each in retries if each.has_entered])
    assert (second.hold.attempt, second.hold.token > runner.hold.token) == (2, True)
    second.leave("second")
    assert [each.call.result() for each in retries] == ["second"] * 3
    assert_replayed(client.start_once(name), "second")


@single_process
def test_a_cancelled_operation_counts_as_a_crash(connect, name):
    client = connect()
    runner = Scope(client.start("once", key=name, options={}, cancellable=True)).entered()
    assert cancel(runner.call)
    with raises("OUTCOME_UNKNOWN"):
        client.once(name, "second")


@pytest.mark.parametrize("taken_over", [False, True], ids=["alone", "taken-over"])
def test_a_slow_runner_stores_its_result_unless_taken_over(connect, proxy, name, taken_over):
    runner = connect(proxy, watchdog_timeout=TIMEOUT).start_once(name).entered()
    outage, client = proxy.black_hole(), connect()
    with raises("OUTCOME_UNKNOWN"):
        client.once(name, "second")
    assert not runner.hold.held
    if taken_over:
        client.once(name, "second", on_crash="retry")
    outage.lift()

    if taken_over:
        with raises("LOCK_LOST"):
            runner.leave("first")
    else:
        assert runner.leave("first") == "first"
    assert_replayed(client.start_once(name), "second" if taken_over else "first")


def test_a_delayed_caller_cannot_take_over_a_finished_run(connect, proxy, name):
    runner = connect(watchdog_timeout=TIMEOUT).start_once(name).entered()
    seen = proxy.delay(reply("acquire"), 0)
    late = connect(proxy).start_once(name, on_crash="retry")
    seen.wait()
    delay = proxy.black_hole()
    runner.leave("first")
    time.sleep(LONGER)
    delay.lift()
    assert_replayed(late, "first")


@pytest.mark.parametrize(
    ("stage", "verb"), [(request, "release"), (reply, "release"), (reply, "acquire")]
)
def test_a_lost_request_or_reply_changes_nothing(connect, proxy, name, stage, verb):
    client = connect(proxy, command_timeout=0.5)
    fault = proxy.drop(stage(verb))
    runner = client.start_once(name).entered()
    assert (runner.hold.attempt, runner.leave("first"), fault.hits) == (1, "first", 1)
    assert_replayed(connect().start_once(name), "first")


@single_process
@pytest.mark.parametrize(
    "result", [{"not_json": True}, {"value": "x" * 2**20}], ids=["not-json", "too-large"]
)
def test_a_result_that_cannot_be_stored_never_leads_to_a_second_run(connect, name, result):
    client = connect()
    with raises("INVALID_ARGUMENT", name):
        client.start_once(name).entered().leave(**result)
    with raises("INVALID_ARGUMENT", name):
        client.once(name, "second", on_crash="retry")


@single_process
def test_a_result_comes_back_unchanged_or_is_refused(connect, name):
    client = connect()
    for n, value in enumerate(RESULTS["kept"]):
        assert client.once(f"{name}-{n}", value) == client.once(f"{name}-{n}", "again") == value
    for number in RESULTS["refused_numbers"]:
        with raises("INVALID_ARGUMENT", "not JSON"):
            client.start_once(f"{name}-{number}").entered().leave(number=number)


@pytest.mark.parametrize(
    ("setting", "wrong", "right"), [("maxclients", 1, 100), ("requirepass", "other", "secret")]
)
def test_a_result_is_stored_through_refused_logins(connect, name, setting, wrong, right):
    with RedisServer(password="secret") as server:
        url, admin = server.url.replace("//", "//:secret@"), server.admin
        runner = connect(url).start_once(name).entered()
        admin.config_set(setting, wrong)
        admin.client_kill_filter(_type="normal")
        storing = runner.start_leave("first")
        time.sleep(2 * MOMENT)
        admin.config_set(setting, right)
        assert storing.result() == "first"
        assert connect(url).once(name, "second", wait=5) == "first"


def test_a_result_that_ends_unstored_is_reported(connect, proxy, worker, name):
    client = connect(proxy, unavailable_after=MOMENT, command_timeout=0.2)
    runner = client.start_once(name).entered()
    proxy.black_hole()
    assert runner.leave("first") == "first"
    client.close(grace=0)
    (event,) = eventually(lambda: client.events("unstored"))
    assert (event["name"], event["token"]) == (name, client.events("acquired")[0]["token"])
    eventually(lambda: "not stored" in worker.stderr)


@single_process
def test_a_result_of_1_mib_is_stored(connect, name):
    largest = "x" * (2**20 - len('""'))
    connect().once(name, largest)
    assert connect().once(name, "second") == largest


@single_process
def test_a_result_is_kept_only_for_keep(connect, name):
    client = connect()
    client.once(name, "first", keep=MOMENT)
    time.sleep(MOMENT)
    eventually(lambda: client.once(name, "second") == "second")


@single_process
def test_a_key_and_a_lock_of_the_same_name_are_unrelated(connect, name):
    client = connect()
    hold = client.lock(name).acquire()
    assert client.once(name, "ran", wait=0) == "ran"
    hold.release()
