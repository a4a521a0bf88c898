use std::time::Duration;

use watchlock_core::{ClientOptions, Command, Context, Kind, LockOptions, LossReason};

use crate::rig::{A, B, Call, Link, Rig, ms};

fn hold_many(rig: &mut Rig, count: usize, is_cluster: bool) -> Vec<Call> {
    rig.engine(A).transport().is_one_server = !is_cluster;
    let hold = |number| {
        let spec = rig.spec(Kind::Lock, &[&format!("n{number}")], LockOptions::default());
        rig.call(A, Command::Acquire(spec, Context::new(())))
    };
    let holds = (0..count).map(hold).collect();
    // Each is renewed once when the client subscribes.
    rig.sleep(50);
    holds
}

fn scripts_in(rig: &mut Rig, millis: u64) -> usize {
    let before = rig.scripts_run;
    rig.sleep(millis);
    rig.scripts_run - before
}

#[test]
fn locks_that_are_due_together_share_scripts_except_on_a_cluster() {
    for (is_cluster, scripts) in [(false, 3), (true, 300)] {
        let mut rig = Rig::new();
        let holds = hold_many(&mut rig, 300, is_cluster);
        assert_eq!(scripts_in(&mut rig, 100_000), 10 * scripts);
        assert!(holds.iter().all(|hold| rig.is_held(*hold)) && rig.has_key("n299"));
    }
}

#[test]
fn a_removed_key_costs_no_other_hold_in_its_script() {
    let mut rig = Rig::new();
    let holds = hold_many(&mut rig, 3, false);
    rig.redis(&["DEL", "n1"]);
    rig.sleep(10_000);
    assert_eq!(rig.loss(holds[1]), Some(LossReason::Removed));
    rig.sleep(100_000);
    assert!(rig.is_held(holds[0]) && rig.is_held(holds[2]) && rig.has_key("n2"));
    assert_eq!(scripts_in(&mut rig, 10_000), 1);
}

#[test]
fn a_release_that_overtakes_a_shared_script_does_not_end_the_sharing() {
    let mut rig = Rig::new();
    let holds = hold_many(&mut rig, 10, false);
    rig.links[A] = Link::Stalled;
    rig.sleep(10_000);
    rig.end(holds[0], Default::default());
    rig.redis(&["DEL", "n0"]);
    rig.links[A] = Link::Up;
    rig.sleep(0);
    assert_eq!(rig.engine(A).stats().renewals, 10 + 9);
    assert_eq!(scripts_in(&mut rig, 10_000), 1);
}

#[test]
fn renewals_wait_for_a_server_that_is_backed_up() {
    let mut rig = Rig::new();
    let holds = hold_many(&mut rig, 1500, false);
    rig.engine(A).transport().is_backed_up = true;
    assert_eq!(scripts_in(&mut rig, 25_000), 0);
    rig.engine(A).transport().is_backed_up = false;
    rig.sleep(2);
    assert_eq!(rig.engine(A).stats().renewals, 1500 + 1500);
    rig.sleep(60_000);
    assert!(holds.iter().all(|hold| rig.is_held(*hold)));
}

#[test]
fn a_backlog_delays_neither_a_loss_signal_nor_a_waiter() {
    let mut rig = Rig::new();
    let starved = hold_many(&mut rig, 1, false)[0];
    let (theirs, waiter) = (rig.lock(B), rig.lock(A));
    rig.engine(A).transport().is_backed_up = true;
    rig.sleep(20_500);
    rig.release(theirs);
    rig.sleep(8_950);
    assert_eq!(rig.loss(starved), Some(LossReason::Expired));
    assert!(rig.has_key("n0") && rig.is_held(waiter));
}

#[test]
fn overload_makes_renewals_later_and_never_more() {
    let mut rig = Rig::with(&ClientOptions { watchdog_timeout: ms(1_000), ..ClientOptions::default() });
    let spec = rig.spec(Kind::Semaphore { permits: 2_000, count: 1 }, &["a"], LockOptions::default());
    let acquire = |_| (A, rig.engine(A).start(Command::Acquire(spec.clone(), Context::new(())), ()));
    let holds: Vec<_> = (0..2_000).map(acquire).collect();
    rig.sleep(0);
    // Half of the 6,000 a second that are due.
    rig.service_time = Duration::from_micros(333);
    rig.sleep(3_000);
    assert!(holds.iter().all(|hold| rig.is_held(*hold)));
    assert_eq!(rig.engine(A).stats().renewal_failures, 0);
}

#[test]
fn renewals_that_are_sent_again_still_share_their_scripts() {
    for link in [Link::Stalled, Link::Refused] {
        let mut rig = Rig::new();
        let holds = hold_many(&mut rig, 100, false);
        rig.links[A] = link;
        rig.sleep(13_000);
        rig.links[A] = Link::Up;
        assert!(scripts_in(&mut rig, 1_000) <= 2);
        rig.sleep(30_000);
        assert!(holds.iter().all(|hold| rig.is_held(*hold)));
    }
}

#[test]
fn a_renewal_is_tried_until_the_last_moment() {
    // The lease was last set at 50 ms, and is relied on for 29.4 s.
    for back_at in (20_000..29_200).step_by(300) {
        let mut rig = Rig::new();
        let hold = hold_many(&mut rig, 1, false)[0];
        rig.links[A] = Link::Stalled;
        rig.sleep(back_at - 50);
        rig.lose_requests(A);
        rig.links[A] = Link::Up;
        rig.sleep(20_000);
        assert!(rig.is_held(hold), "back at {back_at} ms");
    }
}

#[test]
fn a_call_is_tried_until_it_is_unavailable() {
    let mut rig = Rig::new();
    rig.links[A] = Link::Stalled;
    let hold = rig.lock(A);
    rig.sleep(9_500);
    rig.lose_requests(A);
    rig.links[A] = Link::Up;
    rig.sleep(500);
    assert!(rig.is_held(hold));
}

#[test]
fn a_listing_waits_through_a_restart_and_a_ping_does_not() {
    let mut rig = Rig::new();
    rig.links[A] = Link::Refused;
    let (listing, ping) = (rig.call(A, Command::List("*".into())), rig.call(A, Command::Ping));
    rig.sleep(3_000);
    assert_eq!((rig.code(listing), rig.code(ping)), ("pending", "UNAVAILABLE"));
    rig.sleep(7_000);
    assert_eq!(rig.code(listing), "UNAVAILABLE");
}
