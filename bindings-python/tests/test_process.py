"""Fork, exit, signals and gevent, each in a process of its own. `programs/` has the steps."""

import signal
import subprocess

import pytest

from harness import eventually


@pytest.mark.parametrize(
    "scenario",
    [
        "children_renew",
        "inherited_holds_are_not_held",
        "forks_while_threads_are_busy",
        "forks_during_the_first_calls",
        "a_closed_client_stays_closed",
        "asyncio_client",
    ],
)
def test_fork(run, scenario):
    run("forking", scenario)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_multiprocessing_child_releases_once_its_threads_have_ended(run, method):
    run("forking", "multiprocessing_child_releases", method)


@pytest.mark.parametrize(
    "scenario",
    [
        "waiters_take_turns",
        "interrupted_waiters_leave_nothing",
        "a_blocked_hub_keeps_its_lock",
        "loss_reaches_greenlets",
        "an_idle_client_lets_the_hub_end",
    ],
)
def test_gevent(run, scenario):
    run("greenlets", scenario)


def test_a_gevent_child_leaves_the_parents_calls_and_messages_alone(run):
    _, errors = run("greenlets", "a_child_leaves_the_parents_calls_alone")
    assert errors.count("garbage-collected") == 1


def test_exit_releases_bare_holds_and_tells_the_hook(run, redis, name):
    output, errors = run("exiting", "with_bare_holds")
    assert redis.exists(name, f"{name}-aio") == 0
    assert (output.split(), errors) == (["acquired", "released"], "")


def test_exit_leaves_a_bare_lease_to_expire_in_silence(run, redis, name):
    assert run("exiting", "with_bare_leases") == ("", "")
    assert min(redis.ttl(name), redis.ttl(f"{name}-collected")) > 3000


def test_exit_releases_a_hold_that_was_collected_with_its_client(run, redis, name):
    _, errors = run("exiting", "with_a_collected_client")
    assert "garbage-collected" in errors
    assert not redis.exists(name)


def test_exit_tells_a_running_scope_and_leaves_its_key_to_expire(run, redis, name):
    output, _ = run("exiting", "with_a_running_scope")
    assert output == "closed\n"
    assert redis.pttl(name) > 0


def test_daemon_threads_in_the_middle_of_calls_do_not_crash_the_exit(run):
    run("exiting", "with_busy_daemon_threads")


def test_an_exit_handler_can_take_a_lock(run):
    assert run("exiting", "locking_in_an_exit_handler") == ("True\n", "")


def test_ctrl_c_ends_a_wait_and_gives_up_its_place(python, client, name):
    lock = client.lock(name)
    with lock:
        process = python(
            *("-m", "exiting", "waiting", name),
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        eventually(lambda: lock.status().waiters == 1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=10)[0] == "interrupted\n"
        assert lock.status().waiters == 0


def test_a_signal_handler_that_raises_anywhere_in_an_acquire_leaves_no_hold(run):
    assert run("exiting", "interrupted_anywhere") == ("", "")


def test_no_lock_is_stranded_by_20000_signals_in_a_tight_loop(run):
    assert run("exiting", "interrupted_in_a_tight_loop", 20_000) == ("", "")


@pytest.mark.parametrize("where", ["a_clients_first_call", "a_task"])
def test_no_lock_is_stranded_by_a_signal_in(run, where):
    run("exiting", f"interrupted_in_{where}")
