use std::time::Duration;

use watchlock_core::Kind::Lock;
use watchlock_core::{Command, DEFAULT_GRACE, LockOptions, LossReason};

use crate::rig::{A, B, Link, Rig, ms};

#[test]
fn close_fails_waiters_and_waits_for_a_bare_hold() {
    let mut rig = Rig::new();
    let (hold, waiter, other) = (rig.lock(A), rig.lock(A), rig.lock(B));
    let close = rig.call(A, Command::Close(DEFAULT_GRACE));
    let late = rig.lock(A);
    rig.sleep(9_000);
    assert_eq!([close, waiter, late].map(|call| rig.code(call)), ["pending", "CLOSED", "CLOSED"]);
    assert_eq!((rig.loss(hold), rig.release(hold), rig.code(close)), (None, "ok", "ok"));
    assert!(rig.is_held(other));
}

#[test]
fn only_work_under_a_hold_takes_further_locks_during_the_grace() {
    let mut rig = Rig::new();
    let scope = rig.scope(A, Lock, 1, &[]);
    rig.call(A, Command::Close(DEFAULT_GRACE));
    let [b, c, d] = ["b", "c", "d"].map(|name| rig.spec(Lock, &[name], Default::default()));
    let calls = [rig.enter(A, b, 1, &[]), rig.enter(A, c, 2, &[scope]), rig.enter(A, d, 3, &[])];
    assert_eq!(calls.map(|call| rig.code(call)), ["ok", "ok", "CLOSED"]);
}

#[test]
fn an_exit_frees_bare_holds_but_no_scope() {
    let mut rig = Rig::new();
    let (bare, spec) = (rig.lock(A), rig.spec(Lock, &["b"], Default::default()));
    let scope = rig.enter(A, spec, 1, &[]);
    let exit = rig.call(A, Command::Exit);
    assert_eq!((rig.code(exit), rig.has_key("a"), rig.has_key("b")), ("ok", false, true));
    assert_eq!([bare, scope].map(|hold| rig.release(hold)), ["LOCK_LOST"; 2]);
}

#[test]
fn a_scope_is_renewed_and_may_re_enter_during_the_grace() {
    let mut rig = Rig::new();
    let scope = rig.scope(A, Lock, 1, &[]);
    let close = rig.call(A, Command::Close(Duration::from_secs(100)));
    rig.sleep(90_000);
    let inner = rig.scope(A, Lock, 1, &[scope]);
    assert_eq!((rig.release(inner), rig.code(inner), rig.code(close)), ("ok", "ok", "pending"));
    assert_eq!((rig.release(scope), rig.code(close), rig.has_key("a")), ("ok", "ok", false));
}

#[test]
fn after_the_grace_a_holder_is_told_and_its_key_freed_when_it_lets_go() {
    for lets_go_after in [0, 20_000] {
        let mut rig = Rig::new();
        let (hold, successor) = (rig.lock(A), rig.lock(B));
        let close = rig.call(A, Command::Close(Duration::from_secs(5)));
        rig.sleep(5_000 + lets_go_after);
        assert_eq!((rig.loss(hold), rig.code(successor)), (Some(LossReason::Closed), "pending"));
        assert_eq!((rig.release(hold), rig.code(close)), ("LOCK_LOST", "ok"));
        assert!(rig.is_held(successor) && rig.engine(A).is_closed());
    }
}

#[test]
fn the_key_of_a_holder_that_never_lets_go_expires() {
    let mut rig = Rig::new();
    rig.scope(A, Lock, 1, &[]);
    let close = rig.call(A, Command::Close(Duration::from_secs(5)));
    rig.sleep(6_000);
    assert_eq!((rig.code(close), rig.has_key("a")), ("ok", true));
    rig.sleep(24_051);
    assert!(!rig.has_key("a") && rig.engine(A).is_closed());
}

#[test]
fn close_does_not_wait_long_for_a_silent_server() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.links[A] = Link::Stalled;
    rig.release(hold);
    let close = rig.call(A, Command::Close(DEFAULT_GRACE));
    assert_eq!(rig.code(close), "pending");
    rig.sleep(2_000);
    assert_eq!(rig.code(close), "ok");
}

#[test]
fn a_bare_lease_outlives_a_close_an_exit_and_its_collection() {
    for end in [Some(Command::Close(DEFAULT_GRACE)), Some(Command::Exit), None] {
        let mut rig = Rig::new();
        let (_, hold) = rig.take(A, Lock, LockOptions { lease: ms(3_600_000), ..LockOptions::default() });
        if end.is_none() {
            rig.engine(A).mark_leaked(hold);
        }
        let close = rig.call(A, end.unwrap_or(Command::Close(DEFAULT_GRACE)));
        assert_eq!((rig.code(close), rig.warnings(A, ""), rig.engine(A).stats().lost), ("ok", 0, 0));
        rig.sleep(30_000);
        assert!(rig.engine(A).is_closed());
        rig.sleep(3_569_000);
        assert!(rig.has_key("a"));
    }
}
