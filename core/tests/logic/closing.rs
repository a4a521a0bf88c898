use std::time::Duration;

use watchlock_core::Kind::Lock;
use watchlock_core::{Command, DEFAULT_GRACE, LossReason};

use crate::rig::{A, B, Link, Rig};

#[test]
fn close_fails_waiters_and_releases_bare_holds() {
    let mut rig = Rig::new();
    let (hold, waiter, other) = (rig.lock(A), rig.lock(A), rig.lock(B));
    let close = rig.call(A, Command::Close(DEFAULT_GRACE));
    let late = rig.lock(A);
    assert_eq!([close, waiter, late].map(|call| rig.code(call)), ["ok", "CLOSED", "CLOSED"]);
    assert_eq!((rig.loss(hold), rig.release(hold)), (Some(LossReason::Closed), "ok"));
    assert!(rig.is_held(other));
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
fn close_fails_calls_that_wait_to_re_enter_a_bare_hold() {
    let mut rig = Rig::new();
    let bare = rig.lock(A);
    rig.links[A] = Link::Stalled;
    let [entering, behind] = [1, 2].map(|task| rig.scope(A, Lock, task, &[bare]));
    let close = rig.call(A, Command::Close(DEFAULT_GRACE));
    rig.links[A] = Link::Up;
    rig.sleep(0);
    assert_eq!([entering, behind, close].map(|call| rig.code(call)), ["CLOSED", "CLOSED", "ok"]);
    assert!(!rig.has_key("a"));
}

#[test]
fn after_the_grace_a_scope_is_told_and_its_key_left_to_expire() {
    let mut rig = Rig::new();
    let scope = rig.scope(A, Lock, 1, &[]);
    let close = rig.call(A, Command::Close(Duration::from_secs(5)));
    rig.sleep(5_000);
    assert_eq!((rig.loss(scope), rig.code(close), rig.has_key("a")), (Some(LossReason::Closed), "ok", true));
    rig.sleep(25_001);
    assert!(!rig.has_key("a"));
}

#[test]
fn close_does_not_wait_long_for_a_silent_server() {
    let mut rig = Rig::new();
    rig.lock(A);
    rig.links[A] = Link::Stalled;
    let close = rig.call(A, Command::Close(DEFAULT_GRACE));
    assert_eq!(rig.code(close), "pending");
    rig.sleep(2_000);
    assert_eq!(rig.code(close), "ok");
}
