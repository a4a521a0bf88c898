use std::time::Duration;

use watchlock_core::{ClientOptions, Command, Context, ForceOptions, Kind, LockOptions, LossReason};

use crate::rig::{A, B, Call, Link, Rig};

fn force(rig: &mut Rig) {
    let spec = rig.spec(Kind::Lock, &["a"], LockOptions::default());
    rig.call(B, Command::ForceRelease(spec, ForceOptions::default()));
}

#[test]
fn a_forced_release_is_heard_within_50_ms_at_any_age() {
    for age in [0, 49, 50, 5_000, 25_000] {
        let mut rig = Rig::new();
        let hold = rig.lock(A);
        rig.sleep(age);
        force(&mut rig);
        rig.sleep(if age < 50 { 50 } else { 0 });
        assert_eq!(rig.loss(hold), Some(LossReason::Removed), "at {age} ms");
    }
}

#[test]
fn short_holds_pay_nothing() {
    let mut rig = Rig::new();
    for _ in 0..100 {
        let hold = rig.lock(A);
        rig.sleep(49);
        assert_eq!((rig.channels(A), rig.checks_run), (0, 0));
        rig.release(hold);
    }
    assert_eq!(rig.scripts_run, 200);
}

#[test]
fn holds_of_under_a_second_share_one_subscription_and_one_renewal() {
    let mut rig = Rig::new();
    for _ in 0..100 {
        let hold = rig.lock(A);
        rig.sleep(700);
        assert_eq!((rig.channels(A), rig.checks_run), (1, 0));
        rig.release(hold);
    }
    assert_eq!(rig.scripts_run, 201);
    rig.sleep(10_000);
    assert_eq!(rig.channels(A), 0);
}

#[test]
fn a_deleted_key_is_noticed_within_a_second_once_its_hold_is_a_second_old() {
    for kind in [Kind::Lock, Kind::Read, Kind::Write, Kind::Semaphore { permits: 2, count: 1 }] {
        for age in [1_000, 1_001, 4_500] {
            let mut rig = Rig::new();
            let hold = rig.take(A, kind, LockOptions::default());
            rig.sleep(age);
            // The only renewal so far followed the subscription.
            assert_eq!((rig.scripts_run, rig.checks_run as u64), (2, age / 1000));
            rig.redis(&["DEL", "a"]);
            rig.sleep(1_000);
            assert_eq!(rig.loss(hold), Some(LossReason::Removed), "{kind:?} at {age} ms");
        }
    }
}

fn hold_many(rig: &mut Rig, count: usize) -> Vec<Call> {
    let hold = |number| {
        let spec = rig.spec(Kind::Lock, &[&format!("n{number}")], LockOptions::default());
        (A, rig.engine(A).start(Command::Acquire(spec, Context::new(())), ()))
    };
    (0..count).map(hold).collect()
}

#[test]
fn past_a_thousand_holds_the_checks_take_turns() {
    let mut rig = Rig::new();
    rig.engine(A).transport().is_one_server = true;
    let holds = hold_many(&mut rig, 2_500);
    rig.sleep(2_000);
    assert_eq!(rig.checks_run, 2_000);
    for key in rig.keys() {
        rig.redis(&["DEL", &key]);
    }
    rig.sleep(3_000);
    assert!(holds.iter().all(|hold| rig.loss(*hold) == Some(LossReason::Removed)));
}

#[test]
fn the_option_slows_the_checks_or_ends_them() {
    for (interval, checks) in [(Duration::from_secs(5), 4), (Duration::MAX, 0)] {
        let mut rig =
            Rig::with(&ClientOptions { check_interval: Some(interval), ..ClientOptions::default() });
        let hold = rig.lock(A);
        rig.sleep(21_000);
        assert_eq!(rig.checks_run, checks);
        force(&mut rig);
        assert_eq!(rig.loss(hold), Some(LossReason::Removed));
    }
}

#[test]
fn checks_do_not_pile_up_before_a_silent_server() {
    let mut rig = Rig::new();
    let _hold = rig.lock(A);
    rig.sleep(100);
    rig.links[A] = Link::Stalled;
    rig.sleep(9_000);
    assert_eq!(rig.requests(A).iter().filter(|each| each.script.name() == "client check").count(), 1);
}

#[test]
fn a_false_notice_costs_a_renewal_and_one_that_crosses_it_another() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.sleep(1_000);
    let (owner, before) = ((hold.1.0 + 1).to_string(), rig.scripts_run);
    rig.links[A] = Link::Stalled;
    for _ in 0..3 {
        rig.engine(A).on_message("watchlock:wake:c0-0-0-0-0", &owner);
    }
    rig.links[A] = Link::Up;
    rig.sleep(0);
    assert_eq!((rig.scripts_run, rig.is_held(hold)), (before + 2, true));
}
