use watchlock_core::{Command, ForceOptions, Kind, LockOptions, LossReason, Outcome};

use crate::rig::{A, B, C, Link, Rig, ms};

#[test]
fn a_hold_is_renewed_every_third_and_leaves_no_key() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.sleep(3_600_000);
    assert!(rig.is_held(hold));
    // One more follows its subscribing.
    assert_eq!(rig.engine(A).stats().renewals, 360 + 1);
    assert_eq!(rig.release(hold), "ok");
    assert_eq!(rig.release(hold), "ok");
    rig.sleep(60_001);
    assert_eq!(rig.keys(), [""; 0]);
}

#[test]
fn a_holder_that_is_cut_off_is_told_before_its_key_expires() {
    let mut rig = Rig::new();
    let (hold, waiter) = (rig.lock(A), rig.lock(B));
    rig.links[A] = Link::Stalled;
    rig.sleep(29_000);
    assert_eq!(rig.loss(hold), None);
    rig.sleep(500);
    assert_eq!((rig.loss(hold), rig.code(waiter)), (Some(LossReason::Expired), "pending"));
    rig.sleep(502);
    assert!(rig.token(waiter) > rig.token(hold));

    rig.links[A] = Link::Up;
    assert_eq!(rig.release(hold), "LOCK_LOST");
    assert!(rig.is_held(waiter) && rig.status().token == Some(rig.token(waiter)));
}

#[test]
fn an_outage_shorter_than_the_lease_costs_nothing() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.links[A] = Link::Refused;
    rig.sleep(28_000);
    rig.links[A] = Link::Up;
    rig.sleep(60_000);
    assert!(rig.is_held(hold));
}

#[test]
fn a_removed_key_is_noticed_within_a_period_or_at_a_reconnect() {
    let mut rig = Rig::new();
    let hold = rig.take(A, Kind::Lock, LockOptions { lease: ms(3_600_000), ..Default::default() });
    rig.redis(&["DEL", "a"]);
    rig.sleep(10_000);
    assert_eq!(rig.loss(hold), Some(LossReason::Removed));

    let hold = rig.lock(A);
    rig.redis(&["DEL", "a"]);
    rig.engine(A).on_reconnect();
    rig.sleep(0);
    assert_eq!(rig.loss(hold), Some(LossReason::Removed));
}

#[test]
fn a_lease_and_max_hold_end_the_hold_on_time() {
    for (options, reason) in [
        (LockOptions { lease: ms(100_000), ..Default::default() }, LossReason::Lease),
        (LockOptions { max_hold: ms(100_000), ..Default::default() }, LossReason::MaxHold),
    ] {
        let mut rig = Rig::new();
        let hold = rig.take(A, Kind::Lock, options);
        rig.sleep(97_000);
        assert!(rig.is_held(hold));
        rig.sleep(3_001);
        assert_eq!(rig.loss(hold), Some(reason));
        assert!(!rig.has_key("a"));
    }
}

#[test]
fn min_hold_keeps_the_lock_taken_after_its_release() {
    let mut rig = Rig::new();
    let hold = rig.take(A, Kind::Lock, LockOptions { min_hold: ms(45_000), ..Default::default() });
    assert_eq!(rig.release(hold), "ok");
    let waiter = rig.lock(B);
    rig.sleep(44_999);
    assert_eq!(rig.code(waiter), "pending");
    rig.sleep(3);
    assert!(rig.is_held(waiter));
}

#[test]
fn a_resent_acquire_and_a_resent_release_each_count_once() {
    let mut rig = Rig::new();
    rig.links[A] = Link::LosesReplies;
    let hold = rig.lock(A);
    let first_token = rig.status().token;
    rig.links[A] = Link::Up;
    rig.sleep(5);
    assert_eq!((Some(rig.token(hold)), rig.status().hold_count), (first_token, 1));

    rig.links[A] = Link::LosesReplies;
    let release = rig.end(hold, Default::default());
    let next = rig.lock(B);
    rig.links[A] = Link::Up;
    rig.sleep(5);
    assert_eq!((rig.code(release), rig.status().token), ("ok", Some(rig.token(next))));
}

#[test]
fn a_release_that_cannot_get_through_succeeds_and_goes_on() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.links[A] = Link::Refused;
    let release = rig.end(hold, Default::default());
    rig.sleep(1_000);
    assert_eq!((rig.code(release), rig.has_key("a")), ("ok", true));
    rig.links[A] = Link::Up;
    rig.sleep(250);
    assert!(!rig.has_key("a"));
}

#[test]
fn a_hold_that_ran_out_in_the_mailbox_is_taken_afresh() {
    let mut rig = Rig::new();
    rig.links[A] = Link::Inattentive;
    let hold = rig.take(A, Kind::Lock, LockOptions { lease: ms(100), ..Default::default() });
    let stale = rig.status().token;
    rig.sleep(200);
    rig.links[A] = Link::Up;
    rig.sleep(0);
    assert!(rig.is_held(hold) && Some(rig.token(hold)) > stale);
}

#[test]
fn a_forced_release_by_token_frees_only_that_hold() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    let (spec, token) = (rig.spec(Kind::Lock, &["a"], Default::default()), rig.token(hold));
    for (token, is_freed) in [(token + 1, false), (token, true)] {
        let force = rig.call(
            C,
            Command::ForceRelease(
                spec.clone(),
                ForceOptions { token: Some(token), ..ForceOptions::default() },
            ),
        );
        assert_eq!((rig.result(force), rig.has_key("a")), (Ok(Outcome::Freed(is_freed)), !is_freed));
    }
}

#[test]
fn a_collected_hold_stays_held_and_warns() {
    let mut rig = Rig::new();
    let (_, id) = rig.lock(A);
    rig.engine(A).mark_leaked(id);
    rig.sleep(100_000);
    assert_eq!((rig.has_key("a"), rig.warnings(A, "garbage-collected")), (true, 1));
}

#[test]
fn a_lease_that_ends_while_its_release_is_on_the_way_is_not_called_removed() {
    let mut rig = Rig::new();
    let hold = rig.take(A, Kind::Lock, LockOptions { lease: ms(100), ..Default::default() });
    rig.links[A] = Link::Stalled;
    let release = rig.end(hold, watchlock_core::Ending::default());
    rig.sleep(200);
    rig.links[A] = Link::Up;
    rig.sleep(0);
    assert_eq!(rig.result(release).unwrap_err().loss_reason(), Some(LossReason::Lease));
}
