"""Each version reads the `once` records of the other, in every state."""

import pytest

from harness import eventually, raises, throughout
from production.support import TIMEOUT

VALUE = {"text": "naïve ☃", "list": [1, 2.5, None, True], "nested": {"": []}}


def test_a_result_is_replayed_to_the_same_fingerprint_only(first, second, name):
    assert first.once(name, VALUE, fingerprint="amount=10") == VALUE
    assert second.once(name, "again", fingerprint="amount=10") == VALUE
    for options in ({}, {"fingerprint": "amount=11"}):
        with raises("MISMATCH"):
            second.once(name, "again", **options)
    assert second.forget(name, force=True)
    assert first.once(name, "afresh") == "afresh"


def test_a_run_in_progress_is_waited_for(first, second, name):
    runner = first.start_once(name).entered()
    with raises("BUSY"):
        second.once(name, "again", wait=0)
    follower = second.start("once", key=name, options={}, returns=["again"])
    throughout(0.3, lambda: not follower.done)
    assert runner.leave(VALUE) == follower.result() == VALUE


def test_a_crash_is_unknown_unless_a_retry_is_asked_for(connect, versions, second, name):
    victim = connect(versions[0], watchdog_timeout=TIMEOUT)
    token = victim.start_once(name).entered().hold.token
    victim.worker.kill()
    with raises("OUTCOME_UNKNOWN"):
        second.once(name, "again")
    retry = second.start_once(name, on_crash="retry").entered()
    assert retry.hold.attempt == 2
    assert retry.hold.token > token
    assert retry.leave("retried") == connect(versions[0]).once(name, "again") == "retried"


def test_a_result_that_could_not_be_stored_never_runs_again(first, second, name):
    with raises("INVALID_ARGUMENT"):
        first.start_once(name).entered().leave(not_json=True)
    with raises("INVALID_ARGUMENT"):
        second.once(name, "again", on_crash="retry")


def test_an_error_that_is_safe_to_repeat_frees_the_key(first, second, name):
    with raises("BODY"):
        first.start_once(name, retry_on=True).entered().leave(fail=True)
    assert second.once(name, "again") == "again"


def fail(client, key):
    """Leaves an unknown outcome, and gives its token."""
    run = client.start_once(key).entered()
    with raises("BODY"):
        run.leave(fail=True)
    return run.hold.token


def test_any_other_error_is_an_unknown_outcome(first, second, name):
    token = fail(first, name)
    with raises("OUTCOME_UNKNOWN", "Failure"):
        second.once(name, "again")
    assert [(it["state"], it["token"]) for it in second.list(name)["once"]] == [("failed", token)]


@pytest.mark.parametrize("found", ["found", "NOT_DONE"])
def test_the_release_waits_for_a_recovery_and_gets_its_result(first, connect, name, found):
    fail(first, name)
    healer = connect("current").start_once(name, recover=True, returns=["ran"]).entered()
    old = connect("released")
    with raises("BUSY"):
        old.once(name, "again", wait=0, on_crash="retry")
    waiter = old.start_once(name, on_crash="retry")
    assert healer.leave(found) == waiter.call.result() == {"NOT_DONE": "ran"}.get(found, found)
    assert not waiter.has_entered


@pytest.mark.parametrize("ending", ["nothing", "error", "death"])
def test_the_release_runs_nothing_after_a_recovery_has_failed(first, connect, name, ending):
    fail(first, name)
    healer = connect("current", watchdog_timeout=TIMEOUT).start_once(name, recover=True).entered()
    waiter = connect("released").start_once(name)
    if ending == "death":
        healer.call.worker.kill()
    else:
        healer.start_leave(fail=ending == "error")
    with raises("OUTCOME_UNKNOWN"):
        waiter.call.result()
    assert not waiter.has_entered


def test_the_release_replays_what_was_resolved(first, connect, name):
    assert connect("current").resolve(name, VALUE, token=fail(first, name))
    assert connect("released").once(name, "again", on_crash="retry") == VALUE


def test_a_key_that_is_forgotten_twice_runs_only_once_more(first, connect, name):
    token, new, old = fail(first, name), connect("current"), connect("released")
    assert new.forget(name, token=token)
    retry = old.start_once(name).entered()
    assert not new.forget(name, token=token) and not new.forget(name)
    retry.leave("paid")
    assert not new.forget(name, token=token) and not new.forget(name)
    assert old.once(name, "again") == new.once(name, "again") == "paid"


@pytest.mark.parametrize("is_first", [True, False], ids=["runner-first", "reconciler-first"])
def test_a_frozen_runner_of_the_release_and_a_reconciler_agree(connect, name, is_first):
    runner = connect("released", watchdog_timeout=TIMEOUT).start_once(name).entered()
    new, token = connect("current"), runner.hold.token
    runner.call.worker.freeze()
    eventually(lambda: new.once_status(name)["state"] == "crashed")
    if not is_first:
        assert new.resolve(name, "found", token=token)
    runner.call.worker.thaw()
    if is_first:
        assert runner.leave("paid") == "paid"
    else:
        with raises("LOCK_LOST"):
            runner.leave("paid")
    assert not new.forget(name, token=token)
    assert new.once(name, "again") == ("paid" if is_first else "found")
