"""An unknown outcome is settled by the next caller's `recover`, or by `resolve` or `forget`."""

import pytest

from harness import eventually, raises, reply, request

from .support import TIMEOUT, single_process

DAY = 24 * 3600


def fail(client, key, **options):
    """Leaves an unknown outcome, and gives its token."""
    runner = client.start_once(key, **options).entered()
    with raises("BODY"):
        runner.leave(fail=True)
    return runner.hold.token


def start_recovering(client, key, **options):
    """A scope whose body is `recover`. The operation itself returns "ran"."""
    return client.start_once(key, recover=True, returns=["ran"], **options)


def run_of(client, key):
    status = client.once_status(key)
    return {field: status[field] for field in ("state", "token", "attempt", "holder", "error")}


@single_process
def test_recover_is_not_called_for_a_new_key_or_a_finished_one(connect, name):
    assert connect().once(name, "ran", recover=["found"]) == "ran"
    assert connect().once(name, "again", recover=["found"]) == "ran"


def test_one_caller_recovers_a_crash_while_the_others_wait(connect, spawn, binding, name):
    victim = spawn(binding, watchdog_timeout=TIMEOUT).start_once(name).entered()
    client = connect()
    callers = [start_recovering(client, name) for _ in range(3)]
    victim.call.worker.kill()
    (healer,) = eventually(lambda: [each for each in callers if each.has_entered])
    assert (healer.hold.attempt, healer.hold.token > victim.hold.token) == (2, True)
    with raises("BUSY"):
        client.once(name, "again", wait=0, on_crash="retry")
    healer.leave("found")
    assert [each.call.result() for each in callers] == ["found"] * 3
    assert sum(len(each.call.noted("entered")) for each in callers) == 1
    assert client.once(name, "again") == "found"


@single_process
@pytest.mark.parametrize(("found", "result"), [("NOT_DONE", "ran"), (False, False), (0, 0)])
def test_the_operation_runs_only_after_not_done(connect, name, found, result):
    client = connect()
    fail(client, name)
    assert client.once(name, "ran", recover=[found]) == client.once(name, "again") == result


@single_process
@pytest.mark.parametrize("how", [{}, {"fail": True}, {"not_json": True}], ids=str)
def test_a_recover_that_finds_nothing_out_changes_nothing(connect, binding, name, how):
    client = connect()
    token = fail(client, name, label="request 1")
    before = run_of(client, name)
    healer = start_recovering(client, name, on_crash="retry", retry_on=True).entered()
    with raises("BODY" if binding == "rust" and "fail" in how else "OUTCOME_UNKNOWN"):
        healer.leave(**how)
    assert run_of(client, name) == before
    assert client.resolve(name, "found", token=token)


@single_process
def test_after_not_done_an_error_that_retry_on_names_frees_the_key(connect, name):
    client = connect()
    fail(client, name)
    runner = client.start_once(name, recover=["NOT_DONE"], retry_on=True)
    eventually(lambda: len(runner.call.noted("entered")) == 2)
    with raises("BODY"):
        runner.leave(fail=True)
    assert client.once_status(name) is None


@single_process
def test_not_done_runs_nothing_once_the_hold_is_lost(connect, name):
    client = connect()
    fail(client, name)
    healer = start_recovering(client, name).entered()
    assert client.resolve(name, "found", force=True)
    eventually(lambda: not healer.hold.held)
    with raises("LOCK_LOST"):
        healer.leave("NOT_DONE")
    assert len(healer.call.noted("entered")) == 1


@single_process
def test_resolve_stores_a_result_and_keeps_the_fingerprint(connect, name):
    client = connect()
    token = fail(client, name, fingerprint="amount 10")
    assert client.resolve(name, {"charge": 0}, token=token + 1) is False
    assert client.resolve(name, {"charge": 1}, token=token) is True
    assert client.once(name, "again", fingerprint="amount 10") == {"charge": 1}
    with raises("MISMATCH"):
        client.once(name, "again", fingerprint="amount 20")


def test_a_bare_result_is_refused_for_the_key_of_an_http_request(connect, name):
    client, key = connect(), f"http:{'ab' * 32}:{name}"
    token = fail(client, key)
    with raises("INVALID_ARGUMENT", "HTTP request"):
        client.resolve(key, "paid", token=token)
    assert client.forget(key, token=token) is True


@single_process
def test_resolve_refuses_a_result_that_is_too_large_and_makes_no_record(connect, name):
    client = connect()
    assert client.resolve(name, "found", force=True) is False
    fail(client, name)
    with raises("INVALID_ARGUMENT", name, "1 MiB"):
        client.resolve(name, "x" * 2**20)
    assert client.once_status(name)["state"] == "failed"


@single_process
def test_a_second_reconciler_changes_nothing(connect, name):
    client = connect()
    token = fail(client, name)
    assert client.forget(name, token=token) is True
    retry = client.start_once(name).entered()

    def is_left_alone(*tokens):
        options = [{}, *({"token": each} for each in tokens)]
        return not any(client.forget(name, **it) or client.resolve(name, 0, **it) for it in options)

    assert is_left_alone(token, retry.hold.token)
    retry.leave("paid")
    assert is_left_alone(token, retry.hold.token)
    assert client.forget(name, token=token, force=True) is False
    assert client.once(name, "again") == "paid"
    assert client.forget(name, force=True) is True
    assert client.forget(name, force=True) is False
    assert client.once(name, "again") == "again"


def test_a_result_that_a_slow_runner_has_stored_since_is_not_forgotten(connect, proxy, name):
    runner = connect(proxy, watchdog_timeout=TIMEOUT).start_once(name).entered()
    outage, client = proxy.black_hole(), connect()
    eventually(lambda: client.once_status(name)["state"] == "crashed")
    outage.lift()
    assert runner.leave("paid") == "paid"
    assert client.forget(name, token=runner.hold.token) is False


@pytest.mark.parametrize("stage", [request, reply])
def test_resolve_gives_the_same_answer_when_it_is_sent_again(connect, proxy, name, stage):
    fail(connect(), name)
    client, fault = connect(proxy, command_timeout=0.2), proxy.drop(stage("force"))
    assert (client.resolve(name, "found"), fault.hits) == (True, 1)
    assert client.once(name, "again") == "found"


@pytest.mark.parametrize(
    ("options", "unknown", "done"), [({}, 7 * DAY, DAY), ({"keep": 3600}, 3600, 3600)]
)
def test_by_default_an_unknown_outcome_stays_a_week(connect, redis, name, options, unknown, done):
    client = connect()

    def lasts(seconds):
        return abs(redis.ttl(f"watchlock:once:{name}") - seconds) < 100

    runner = client.start_once(name, **options).entered()
    assert lasts(unknown)
    with raises("BODY"):
        runner.leave(fail=True)
    assert lasts(unknown)
    client.resolve(name, "found")
    assert lasts(done)


@single_process
def test_an_operation_cannot_release_its_own_hold(connect, name):
    client = connect()
    runner = client.start_once(name).entered()
    with raises("INVALID_ARGUMENT", name, "returning"):
        client.start("release", hold=runner.call.id, stays=True).result()
    assert runner.hold.held
    assert runner.leave("first") == client.once(name, "again") == "first"
