"""What version 0.1.0 stored still opens, once its clients have gone."""

import pytest

from harness import eventually, raises
from production.support import PRIMITIVES, TIMEOUT, queue_up, rival_of

from .test_once import VALUE


def test_results_replay_and_never_run_again(connect, name):
    old = connect("first")
    old.once(name, VALUE, fingerprint="amount=10")
    with raises("INVALID_ARGUMENT"):
        old.start_once(f"{name}-unstorable").entered().leave(not_json=True)
    old.worker.kill()

    new = connect("current")
    assert new.once(name, "again", fingerprint="amount=10", recover=["found"]) == VALUE
    assert (new.once_status(name)["state"], new.forget(name)) == ("done", False)
    with raises("MISMATCH"):
        new.once(name, "again")
    with raises("INVALID_ARGUMENT"):
        new.once(f"{name}-unstorable", "again", on_crash="retry")


def test_crashes_are_listed_and_can_be_settled(connect, name):
    old, new = connect("first", watchdog_timeout=TIMEOUT), connect("current")
    keys = [f"{name}-{n}" for n in range(3)]
    tokens = [old.start_once(key).entered().hold.token for key in keys]
    old.worker.kill()
    eventually(lambda: [it["state"] for it in new.list(f"{name}-*")["once"]] == ["crashed"] * 3)
    with raises("OUTCOME_UNKNOWN"):
        new.once(keys[0], "again", recover=[None])
    assert new.resolve(keys[0], "resolved", token=tokens[0])
    assert new.forget(keys[1], token=tokens[1])
    results = [new.once(key, "ran", recover=["found"]) for key in keys]
    assert results == ["resolved", "ran", "found"]


@pytest.mark.parametrize("kind", PRIMITIVES)
def test_a_hold_and_its_queue_are_respected_until_they_end(connect, name, kind):
    old, new = connect("first"), connect("current")
    token, pid = PRIMITIVES[kind](old, name).acquire().token, old.worker.pid
    queue_up(rival_of(kind, old, name))
    old.worker.kill()

    rival = rival_of(kind, new, name)
    status = rival.status()
    assert (status["token"], status["holder"]["pid"]) == (token, pid)
    assert [(it["pid"], it["waited"]) for it in status["waiting"]] == [(pid, None)]
    assert rival.try_acquire() is None
    assert rival.force_release()
    assert rival.acquire().token > token
