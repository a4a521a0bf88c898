use watchlock_core::Kind::{Lock, Semaphore};
use watchlock_core::{Command, Context, Error, LockOptions, LossReason};

use crate::rig::{A, B, Link, Rig, ms};

#[test]
fn redis_is_released_when_the_last_nested_hold_ends() {
    let mut rig = Rig::new();
    let outer = rig.scope(A, Lock, 1, &[]);
    let inner = rig.scope(A, Lock, 1, &[outer]);
    assert_eq!((rig.token(inner), rig.status().hold_count), (rig.token(outer), 2));
    rig.release(outer);
    rig.sleep(100_000);
    assert_eq!((rig.is_held(inner), rig.status().hold_count), (true, 1));
    rig.release(inner);
    assert!(!rig.has_key("a"));
}

#[test]
fn tasks_of_a_scope_re_enter_one_at_a_time() {
    let mut rig = Rig::new();
    let outer = rig.scope(A, Lock, 1, &[]);
    let tasks = [2, 3, 4].map(|task| rig.scope(A, Lock, task, &[outer]));
    let deeper = rig.scope(A, Lock, 2, &[outer, tasks[0]]);
    assert_eq!(tasks.map(|task| rig.is_held(task)), [true, false, false]);
    rig.release(tasks[0]);
    assert_eq!(rig.code(tasks[1]), "pending");
    rig.release(deeper);
    assert_eq!(tasks.map(|task| rig.is_held(task)), [false, true, false]);
}

#[test]
fn a_task_that_outlives_its_scope_waits_like_anyone_else() {
    let mut rig = Rig::new();
    let outer = rig.scope(A, Lock, 1, &[]);
    let [inside, behind] = [2, 3].map(|task| rig.scope(A, Lock, task, &[outer]));
    rig.release(outer);
    assert_eq!((rig.code(behind), rig.status().waiters), ("pending", 1));
    rig.release(inside);
    assert!(rig.token(behind) > rig.token(outer));
}

#[test]
fn a_lock_that_is_not_reentrant_waits_for_its_own_scope() {
    let mut rig = Rig::new();
    let outer = rig.scope(A, Lock, 1, &[]);
    let spec =
        rig.spec(Lock, &["a"], LockOptions { reentrant: Some(false), wait: ms(0), ..Default::default() });
    let inner = rig.call(A, Command::Acquire(spec, Context { scopes: vec![outer.1], ..Context::new(()) }));
    assert_eq!(rig.code(inner), "BUSY");
}

#[test]
fn loss_reaches_every_nested_hold_and_bars_re_entry() {
    let mut rig = Rig::new();
    let outer = rig.scope(A, Lock, 1, &[]);
    let [inside, behind] = [2, 3].map(|task| rig.scope(A, Lock, task, &[outer]));
    rig.redis(&["DEL", "a"]);
    rig.sleep(10_000);
    assert_eq!([outer, inside].map(|hold| rig.loss(hold)), [Some(LossReason::Removed); 2]);
    assert_eq!(rig.code(behind), "LOCK_LOST");
}

#[test]
fn entering_as_the_outer_hold_ends_does_not_start_the_lease_again() {
    let mut rig = Rig::new();
    let outer = rig.take(A, Lock, LockOptions { lease: ms(60_000), ..Default::default() });
    rig.sleep(40_000);
    rig.links[A] = Link::Stalled;
    let inner = rig.call(A, Command::Reenter(outer.1, Context::new(())));
    rig.release(outer);
    rig.links[A] = Link::Up;
    rig.sleep(20_000);
    assert_eq!(rig.loss(inner), Some(LossReason::Lease));
}

#[test]
fn cancelling_the_last_nested_call_keeps_min_hold() {
    let mut rig = Rig::new();
    let outer = rig.take(A, Lock, LockOptions { min_hold: ms(5_000), ..Default::default() });
    rig.links[A] = Link::Stalled;
    let inner = rig.call(A, Command::Reenter(outer.1, Context::new(())));
    rig.release(outer);
    rig.cancel(inner);
    rig.links[A] = Link::Up;
    rig.sleep(4_999);
    assert!(rig.has_key("a"));
    rig.sleep(2);
    assert!(!rig.has_key("a"));
}

#[test]
fn who_re_enters_depends_on_the_task_and_on_both_settings() {
    let (yes, no) = (Some(true), Some(false));
    for (holder, caller, task, expected) in [
        (None, None, 1, "ok"),
        (None, None, 2, "BUSY"),
        (None, None, 0, "BUSY"),
        (yes, None, 2, "ok"),
        (None, yes, 2, "ok"),
        (no, yes, 1, "BUSY"),
        (yes, no, 1, "BUSY"),
    ] {
        let mut rig = Rig::new();
        let [outer, inner] = [holder, caller].map(|reentrant| {
            rig.spec(Lock, &["a"], LockOptions { reentrant, wait: ms(0), ..Default::default() })
        });
        let outer = rig.enter(A, outer, task.min(1), &[]);
        let unasked = rig.enter(A, inner.clone(), task, &[outer]);
        assert_eq!(rig.code(unasked), expected, "{holder:?} {caller:?} {task}");
        rig.release(unasked);
        let asked =
            rig.call(A, Command::Acquire(inner, Context { within: Some(outer.1), ..Context::new(()) }));
        assert_eq!(rig.token(asked), rig.token(outer));
    }
}

#[test]
fn a_wait_for_an_inherited_scope_ends_after_10_s_unless_it_has_a_limit_of_its_own() {
    let mut rig = Rig::new();
    let [plain, patient] =
        [None, ms(60_000)].map(|wait| rig.spec(Lock, &["a"], LockOptions { wait, ..Default::default() }));
    let outer = rig.enter(A, plain.clone(), 1, &[]);
    let heir = rig.enter(A, plain.clone(), 2, &[outer]);
    let (patient, stranger) = (rig.enter(A, patient, 3, &[outer]), rig.enter(A, plain, 4, &[]));
    rig.sleep(9_999);
    assert_eq!(rig.code(heir), "pending");
    rig.sleep(1);
    assert_eq!(rig.code(heir), "BUSY");
    rig.sleep(40_000);
    assert_eq!((rig.code(stranger), rig.warnings(A, "deadlock")), ("pending", 0));
    rig.release(outer);
    assert!(rig.is_held(patient));
}

#[test]
fn a_wait_for_more_permits_inside_a_scope_is_cut_short() {
    // With a count of 2, the other client waits for the scope's permit, and the scope waits behind it.
    for (permits, count) in [(1, 1), (2, 1), (2, 2)] {
        let mut rig = Rig::new();
        let kind = Semaphore { permits, count: 1 };
        let outer = rig.scope(A, kind, 1, &[]);
        rig.scope(B, Semaphore { permits, count }, 1, &[]);
        let inner = rig.scope(A, kind, 1, &[outer]);
        rig.sleep(10_000);
        assert_eq!(rig.code(inner), "BUSY");
    }
}

#[test]
fn a_renewal_that_a_nested_release_overtakes_does_not_leave_its_count() {
    let mut rig = Rig::new();
    let outer = rig.scope(A, Lock, 1, &[]);
    let inner = rig.scope(A, Lock, 1, &[outer]);
    rig.sleep(9_500);
    rig.links[A] = Link::Stalled;
    rig.sleep(900);
    rig.end(inner, watchlock_core::Ending::default());
    rig.reverse_requests(A);
    rig.links[A] = Link::Up;
    rig.sleep(0);
    assert_eq!(rig.status().hold_count, 1);
}

#[test]
fn a_second_bare_hold_within_one_hold_is_busy_unless_the_turn_passes() {
    let mut rig = Rig::new();
    let (outer, spec) = (rig.lock(A), rig.spec(Lock, &["a"], Default::default()));
    let within = Context { within: Some(outer.1), ..Context::new(()) };
    let [first, second, third] =
        [(); 3].map(|()| rig.call(A, Command::Acquire(spec.clone(), within.clone())));
    rig.sleep(9_000);
    rig.release(first);
    rig.sleep(9_999);
    assert_eq!((rig.is_held(second), rig.code(third)), (true, "pending"));
    rig.sleep(1);
    assert!(matches!(rig.result(third), Err(Error::Busy(busy)) if busy.waited_for_itself));
}
