import time

import pytest

from .run import Run
from .support import LANGUAGES, Shop

pytestmark = pytest.mark.timeout(900)


def perform(logs, without=None):
    with Shop(logs) as shop:
        run, started = Run(shop, without), time.monotonic()
        run.perform()
        faults = run.faults()
        print(f"\n{len(run.answers)} answers in {time.monotonic() - started:.0f} s; logs in {logs}")
        print(*(f"{count:6} {what}" for what, count in sorted(run.counts.items())), sep="\n")
        print(f"{len(faults):6} faults", *faults[:3], sep="\n       ")
        return run, faults


def test_each_payment_is_charged_once_booked_once_and_answered_rightly(tmp_path):
    run, faults = perform(tmp_path)
    assert faults == []
    happened = ["kills", "freezes", "provider timeouts after the charge", "settled by a reconciler"]
    happened += [f"answers from {language}" for language in LANGUAGES]
    assert [what for what in happened if not run.counts[what]] == []


def test_without_the_fence_an_update_is_lost(tmp_path):
    _, faults = perform(tmp_path, without="fence")
    assert any("does not follow" in fault for fault in faults), faults


def test_without_recover_a_customer_is_charged_and_never_told(tmp_path):
    run, _ = perform(tmp_path, without="recover")
    assert {charge["amount"] for charge in run.shop.charges.values()} & set(run.unanswered)
