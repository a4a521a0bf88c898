"""What the guide says of the payment examples, one fault at a time."""

import contextlib
import threading

import pytest

from harness import eventually, web

from .support import LANGUAGES, Shop, programs

pytestmark = pytest.mark.parametrize("language", LANGUAGES)


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path) as shop:
        yield shop


@pytest.fixture
def worker(shop, language):
    worker = shop.start(language, programs()[language])
    worker.wait_until_listening()
    return worker


@contextlib.contextmanager
def stalled(shop, moment):
    """Keeps the provider from going on, and gives an event for when a call has got that far."""
    reached, ended = threading.Event(), threading.Event()
    shop.delay = lambda _, when: when == moment and (reached.set(), ended.wait(60))
    try:
        yield reached
    finally:
        ended.set()


def assert_paid_once(shop, reply):
    (charge,) = shop.charges.values()
    assert (reply.status, reply.json) == (201, {"charge": charge["id"], "balance": 30})
    assert (shop.table("booking"), shop.table("account")) == ({charge["id"]: 30}, {"ada": 30})


def calls(shop):
    return [call for _, call in shop.calls]


def test_retries_and_refusals(shop, worker):
    assert worker.pay("a", -1).status == 422
    assert_paid_once(shop, worker.pay("a", 30))
    assert_paid_once(shop, retry := worker.pay("a", 30))
    assert retry.is_replay and worker.pay("a", 31).is_problem(422)
    assert [worker.pay("b", 10_001).status for _ in range(2)] == [402, 402]
    assert calls(shop) == ["charge", "charge"]


def test_a_timeout_after_the_charge_is_mended_by_the_retry(shop, worker):
    with stalled(shop, "after"):
        assert worker.pay("a", 30).status == 500
    assert_paid_once(shop, worker.pay("a", 30))
    assert calls(shop) == ["charge", "found"]


def test_a_charge_that_is_still_on_its_way_is_not_made_twice(shop, worker):
    with stalled(shop, "before"):
        assert worker.pay("a", 30).status == 500
        shop.delay = lambda *_: None
        reply = worker.pay("a", 30)
    assert_paid_once(shop, reply)
    assert calls(shop) == ["charge", "not found", "charge"]


def test_a_lock_that_is_forced_open_after_the_charge_does_not_charge_again(shop, worker):
    account = shop.client.lock("account:ada")
    with shop.database.transaction():
        shop.database.execute("LOCK TABLE watchlock_fence")
        first = worker.begin("a", 30)
        eventually(account.force_release)
        with account:
            pass
    assert web.finish(first).status in (201, 500)
    assert_paid_once(shop, worker.pay("a", 30))
    assert calls(shop).count("charge") == 1


def test_a_killed_worker_is_settled_by_the_reconciler(shop, worker):
    with stalled(shop, "after") as reached, contextlib.closing(worker.begin("a", 30)):
        assert reached.wait(30)
        worker.kill()
    worker.start()
    reconciler = shop.start_reconciler("reconciler")
    eventually(lambda: "settled" in reconciler.log.read_text(), timeout=60)
    worker.wait_until_listening()
    assert_paid_once(shop, reply := worker.pay("a", 30))
    assert reply.is_replay and calls(shop) == ["charge", "found"]


def test_a_worker_that_is_told_to_stop_finishes_a_payment_whose_client_has_left(shop, worker):
    account = shop.client.lock("account:ada")
    with account:
        with contextlib.closing(worker.begin("a", 30)):
            eventually(lambda: account.status().waiters)
        worker.process.terminate()
        eventually(lambda: not web.is_listening(worker.port))
    worker.process.wait(30)
    worker.start()
    worker.wait_until_listening()
    assert_paid_once(shop, reply := worker.pay("a", 30))
    assert reply.is_replay and calls(shop) == ["charge"]
