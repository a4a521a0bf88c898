use watchlock_core::{Kind, LockOptions, LossReason};

use crate::rig::{A, B, C, Link, Rig, ms};

/// Whether a waiter that can send nothing more gets the lock that is handed to it.
fn is_trusted(rig: &mut Rig, options: LockOptions, prepare: impl FnOnce(&mut Rig)) -> bool {
    let (hold, waiter) = (rig.lock(A), rig.take(B, Kind::Lock, options));
    prepare(rig);
    rig.links[B] = Link::Stalled;
    rig.release(hold);
    let is_trusted = rig.is_held(waiter);
    rig.links[B] = Link::Up;
    rig.sleep(0);
    assert!(rig.is_held(waiter) && rig.status().time_left >= ms(20_000));
    assert_eq!(rig.status().token, Some(rig.token(waiter)));
    is_trusted
}

#[test]
fn a_hand_off_needs_no_request_and_then_gets_its_full_lease() {
    assert!(is_trusted(&mut Rig::new(), LockOptions::default(), |rig| rig.sleep(100_500)));
}

#[test]
fn a_hand_off_is_claimed_if_it_has_a_time_limit() {
    for options in [
        LockOptions { lease: ms(20_000), ..Default::default() },
        LockOptions { max_hold: ms(20_000), ..Default::default() },
        LockOptions { min_hold: ms(20_000), ..Default::default() },
    ] {
        assert!(!is_trusted(&mut Rig::new(), options, |_| ()));
    }
}

#[test]
fn a_hand_off_is_claimed_if_a_replica_came_during_the_wait() {
    assert!(!is_trusted(&mut Rig::new(), LockOptions::default(), |rig| {
        rig.replicas = (1, 1);
        rig.sleep(1_000);
    }));
}

#[test]
fn a_hand_off_is_claimed_if_little_is_left_of_it() {
    assert!(!is_trusted(&mut Rig::new(), LockOptions::default(), |rig| {
        rig.links[B] = Link::Refused;
        rig.sleep(1_500);
    }));
}

#[test]
fn a_hand_off_is_claimed_if_it_crosses_a_heartbeat() {
    assert!(!is_trusted(&mut Rig::new(), LockOptions::default(), |rig| {
        rig.links[B] = Link::Stalled;
        rig.sleep(1_000);
    }));
}

#[test]
fn a_hand_off_that_cannot_be_renewed_is_lost_before_its_place_ends() {
    let mut rig = Rig::new();
    let [hold, cut_off, next] = [A, B, C].map(|client| rig.lock(client));
    rig.sleep(900);
    rig.links[B] = Link::Stalled;
    rig.release(hold);
    rig.sleep(2_000);
    assert!(rig.is_held(cut_off));
    rig.sleep(50);
    assert_eq!((rig.loss(cut_off), rig.code(next)), (Some(LossReason::Expired), "pending"));
    rig.sleep(52);
    assert!(rig.is_held(next));
}

#[test]
fn a_message_from_an_earlier_place_in_the_queue_grants_nothing() {
    let mut rig = Rig::new();
    let (hold, waiter) = (rig.lock(A), rig.lock(B));
    let first_deadline = 1_800_000_003_000_u64;
    // The number of B's owner follows that of its call.
    let message = |deadline| format!("{} 42 {deadline}", waiter.1.0 + 1);
    rig.sleep(1_000);
    rig.engine(B).on_message("watchlock:wake:c1-0-0-0-0", &message(first_deadline));
    rig.sleep(0);
    assert!(rig.is_held(hold) && rig.code(waiter) == "pending");

    rig.links[B] = Link::Stalled;
    rig.engine(B).on_message("watchlock:wake:c1-0-0-0-0", &message(first_deadline + 1_000));
    rig.sleep(0);
    assert_eq!(rig.token(waiter), 42);
}

#[test]
fn a_claim_travels_behind_the_release_of_the_same_client() {
    let mut rig = Rig::new();
    rig.replicas = (1, 1);
    let (first, second, third, other) = (rig.lock(A), rig.lock(B), rig.lock(B), rig.lock(C));
    rig.release(first);
    assert!(rig.is_held(second));
    rig.links[B] = Link::Stalled;
    rig.release(second);
    let scripts: Vec<_> = rig.requests(B).iter().map(|each| each.script.name()).collect();
    assert_eq!(scripts, ["lock release", "lock acquire"]);
    rig.links[B] = Link::LosesMessages;
    rig.sleep(0);
    assert_eq!((rig.is_held(third), rig.code(other)), (true, "pending"));
}
