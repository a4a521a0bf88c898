use std::sync::Arc;
use std::time::Duration;

use watchlock_core::Kind::{self, Lock, Semaphore, Write};
use watchlock_core::{Command, Context, DEFAULT_GRACE, LockOptions, LockSpec, LossReason};

use crate::rig::{A, B, C, Call, Link, Rig, ms};

const KINDS: [Kind; 3] = [Lock, Write, Semaphore { permits: 1, count: 1 }];

fn options(owner: &str) -> LockOptions {
    LockOptions { owner: Some(owner.into()), lease: ms(60_000), ..LockOptions::default() }
}

fn resume(rig: &mut Rig, client: usize, spec: &Arc<LockSpec>) -> Call {
    rig.call(client, Command::Acquire(spec.resuming().unwrap(), Context::new(())))
}

#[test]
fn the_same_owner_gets_the_same_hold_and_either_process_releases_it() {
    for kind in KINDS {
        let mut rig = Rig::new();
        let first = rig.take(A, kind, options("order"));
        let (other, second) = (rig.take(C, kind, options("other")), rig.take(B, kind, options("order")));
        assert_eq!((rig.token(first), rig.code(other)), (rig.token(second), "pending"));
        assert_eq!(rig.release(second), "ok");
        assert!(rig.token(other) > rig.token(first));
        rig.sleep(1_100);
        assert_eq!((rig.loss(first), rig.release(first)), (Some(LossReason::Removed), "LOCK_LOST"));
        assert_eq!((rig.release(other), rig.has_key("a")), ("ok", false));
    }
}

#[test]
fn resuming_takes_no_free_lock_and_leaves_the_lease_as_it_is() {
    for kind in KINDS {
        let mut rig = Rig::new();
        let spec = rig.spec(kind, &["a"], options("order"));
        let early = resume(&mut rig, B, &spec);
        assert_eq!((rig.code(early), rig.keys()), ("BUSY", vec![]));
        let hold = rig.take(A, kind, options("order"));
        rig.sleep(50_000);
        let resumed = resume(&mut rig, B, &spec);
        assert_eq!(rig.token(resumed), rig.token(hold));
        rig.sleep(9_000);
        assert!(rig.is_held(resumed));
        rig.sleep(1_001);
        assert_eq!((rig.loss(resumed), rig.has_key("a")), (Some(LossReason::Lease), false));
    }
}

#[test]
fn an_extension_by_one_process_reaches_the_other() {
    let mut rig = Rig::new();
    let brief = LockOptions { lease: ms(1_000), ..options("order") };
    let [first, second] = [A, B].map(|client| rig.take(client, Lock, brief.clone()));
    rig.sleep(700);
    rig.call(B, Command::Extend(second.1, Duration::from_secs(60)));
    rig.sleep(55_000);
    assert_eq!((rig.release(first), rig.has_key("a")), ("ok", false));
    let late = rig.call(B, Command::Extend(second.1, Duration::from_secs(1)));
    assert_eq!(rig.code(late), "LOCK_LOST");
}

#[test]
fn a_late_release_leaves_the_owners_next_hold_alone() {
    let mut rig = Rig::new();
    let [first, second] = [A, B].map(|client| rig.take(client, Lock, options("order")));
    rig.release(second);
    let next = rig.take(B, Lock, options("order"));
    assert_eq!(rig.release(first), "LOCK_LOST");
    rig.sleep(20_000);
    assert!(rig.is_held(next));
}

#[test]
fn a_release_records_a_token_that_is_ahead_of_the_clock() {
    let (mut rig, record) = (Rig::new(), "watchlock:{a}:token:a");
    rig.redis(&["SET", record, "8000000000000000"]);
    let first = rig.take(A, Lock, options("order"));
    rig.redis(&["DEL", record]);
    rig.sleep(1);
    assert_eq!(rig.release(first), "ok");
    let next = rig.take(B, Lock, options("order"));
    assert!(rig.token(next) > rig.token(first) && rig.token(first) > 8_000_000_000_000_000);
}

#[test]
fn a_cancelled_call_frees_only_a_hold_that_it_made_and_nobody_joined() {
    for (cancelled_is_first, has_company) in [(true, false), (true, true), (false, true)] {
        let mut rig = Rig::new();
        rig.links[A] = Link::Inattentive;
        let company = |rig: &mut Rig, now: bool| now.then(|| rig.take(B, Lock, options("order")));
        company(&mut rig, has_company && !cancelled_is_first);
        let cancelled = rig.take(A, Lock, options("order"));
        company(&mut rig, has_company && cancelled_is_first);
        rig.cancel(cancelled);
        assert_eq!(rig.has_key("a"), has_company);
    }
}

#[test]
fn waiters_of_one_owner_share_what_the_first_is_handed() {
    for kind in [Lock, Semaphore { permits: 2, count: 1 }] {
        let mut rig = Rig::new();
        let all = if kind == Lock { Lock } else { Semaphore { permits: 2, count: 2 } };
        let holder = rig.take(C, all, LockOptions::default());
        let [first, second] = [A, B].map(|client| rig.take(client, kind, options("order")));
        rig.release(holder);
        rig.sleep(1_000);
        assert_eq!((rig.token(first), rig.status().holders.len()), (rig.token(second), 1));
        rig.release(first);
        assert!(!rig.has_key("a"));
    }
}

#[test]
fn without_re_entry_an_owner_waits_for_its_own_hold() {
    for kind in [Lock, Semaphore { permits: 5, count: 1 }] {
        let mut rig = Rig::new();
        let alone = LockOptions { reentrant: Some(false), ..options("order") };
        let [first, second] = [A, B].map(|client| rig.take(client, kind, alone.clone()));
        rig.sleep(5_000);
        assert_eq!(rig.code(second), "pending");
        rig.release(first);
        assert!(rig.token(second) > rig.token(first));
    }
}

#[test]
fn no_exit_close_or_drop_releases_an_owners_hold() {
    for end in [Some(Command::Exit), Some(Command::Close(DEFAULT_GRACE)), None] {
        let mut rig = Rig::new();
        let spec = rig.spec(Lock, &["a", "b"], options("order"));
        let hold = rig.call(A, Command::Acquire(spec.clone(), Context::new(())));
        match end {
            Some(command) => _ = rig.call(A, command),
            None => rig.engine(A).mark_leaked(hold.1),
        }
        assert!(rig.engine(A).is_unused() && rig.warnings(A, "") == 0);
        let resumed = resume(&mut rig, B, &spec);
        assert_eq!(rig.facts(resumed), rig.facts(hold));
    }
}

#[test]
fn a_scope_within_the_owners_own_scope_does_not_release_it() {
    let mut rig = Rig::new();
    let [own, other] = ["order", "other"].map(|owner| rig.spec(Lock, &["a"], options(owner)));
    let outer = rig.enter(A, own.clone(), 1, &[]);
    let (inner, stranger) = (rig.enter(A, own, 1, &[outer]), rig.enter(A, other, 1, &[outer]));
    assert_eq!((rig.release(inner), rig.code(stranger)), ("ok", "pending"));
    assert!(rig.is_held(outer) && rig.has_key("a"));
}

#[test]
fn an_owner_needs_a_lease_and_a_name() {
    let mut rig = Rig::new();
    for options in [LockOptions { lease: None, ..options("order") }, options("")] {
        let error = LockSpec::new(rig.engine(A).config(), Lock, &["a"], &options).unwrap_err();
        assert!(error.message().starts_with("owner"), "{error}");
    }
    assert!(rig.spec(Lock, &["a"], LockOptions::default()).resuming().is_err());
}
