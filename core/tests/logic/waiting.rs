use watchlock_core::{Command, Context, Kind, LockOptions};

use crate::rig::{A, B, C, Link, Rig, ms};

#[test]
fn waiters_are_served_in_arrival_order_for_two_scripts_each() {
    let mut rig = Rig::new();
    let calls = [A, C, B, A, B, C].map(|client| rig.lock(client));
    rig.sleep(100_000);
    for (turn, hold) in calls.iter().enumerate().take(5) {
        let before = rig.scripts_run;
        assert_eq!(rig.release(*hold), "ok");
        assert_eq!(rig.scripts_run - before, 2);
        assert_eq!(calls.map(|call| rig.is_held(call)), std::array::from_fn(|index| index == turn + 1));
    }
}

#[test]
fn busy_and_unavailable_are_told_apart() {
    let mut rig = Rig::new();
    let options = LockOptions { wait: ms(500), ..Default::default() };
    rig.lock(A);
    rig.links[C] = Link::Refused;
    let calls = [rig.take(B, Kind::Lock, options.clone()), rig.take(C, Kind::Lock, options), rig.lock(C)];
    rig.sleep(499);
    assert_eq!(calls.map(|call| rig.code(call)), ["pending"; 3]);
    rig.sleep(1);
    assert_eq!(calls.map(|call| rig.code(call)), ["BUSY", "UNAVAILABLE", "pending"]);
    rig.sleep(9_500);
    assert!(rig.result(calls[2]).unwrap_err().message().contains("connection refused"));
}

#[test]
fn a_cancelled_waiter_passes_on_a_lock_that_it_was_offered() {
    let mut rig = Rig::new();
    let (hold, cancelled, next) = (rig.lock(A), rig.lock(B), rig.lock(C));
    rig.links[B] = Link::Inattentive;
    rig.release(hold);
    rig.cancel(cancelled);
    assert!(rig.is_held(next));
}

#[test]
fn dead_waiters_cost_one_place_lease_in_all() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    (0..20).for_each(|_| _ = rig.lock(B));
    let alive = rig.lock(C);
    rig.links[B] = Link::Stalled;
    rig.release(hold);
    rig.sleep(4_000);
    assert!(rig.is_held(alive));
}

#[test]
fn a_chain_of_hand_offs_pauses_for_other_libraries() {
    let mut rig = Rig::new();
    let calls = [A, B, C].map(|client| rig.lock(client));
    rig.release(calls[0]);
    rig.sleep(250);
    rig.published.clear();
    rig.release(calls[1]);
    assert!(!rig.has_key("a") && rig.published.contains(&"redisson_lock__channel:{a}".into()));
    let intruder = rig.try_lock(A);
    rig.sleep(6);
    assert_eq!((rig.code(intruder), rig.is_held(calls[2])), ("BUSY", true));
}

#[test]
fn the_pause_is_longer_while_redisson_is_waiting() {
    let mut rig = Rig::new();
    rig.server.set_listeners("redisson_lock__channel:{a}", 1);
    let calls = [A, B, C].map(|client| rig.lock(client));
    rig.release(calls[0]);
    rig.sleep(250);
    rig.release(calls[1]);
    rig.sleep(99);
    assert!(!rig.has_key("a"));
    rig.sleep(2);
    assert!(rig.is_held(calls[2]));
}

#[test]
fn a_string_is_waited_for_and_other_data_is_refused_untouched() {
    let mut rig = Rig::new();
    rig.redis(&["SET", "a", "theirs", "PX", "2500"]);
    let hold = rig.lock(A);
    rig.sleep(2_500);
    assert_eq!(rig.code(hold), "pending");
    rig.sleep(2);
    assert_eq!(rig.release(hold), "ok");

    rig.redis(&["HSET", "a", "name", "Ada"]);
    let before = rig.redis(&["HGETALL", "a"]);
    let call = rig.lock(A);
    assert_eq!((rig.code(call), rig.redis(&["HGETALL", "a"])), ("INVALID_ARGUMENT", before));
}

#[test]
fn a_long_wait_on_the_tasks_own_bare_hold_warns_once() {
    for (waiting_task, warnings) in [(1, 1), (2, 0)] {
        let mut rig = Rig::new();
        let spec = rig.spec(Kind::Lock, &["a"], LockOptions::default());
        for task in [1, waiting_task, waiting_task] {
            rig.call(A, Command::Acquire(spec.clone(), Context { task, ..Context::new(()) }));
        }
        rig.sleep(9_000);
        assert_eq!(rig.warnings(A, "deadlock"), 0);
        rig.sleep(60_000);
        assert_eq!(rig.warnings(A, "deadlock"), warnings);
    }
}

#[test]
fn a_first_request_that_lies_unsent_past_the_wait_gets_a_second_copy() {
    let mut rig = Rig::new();
    rig.links[A] = Link::Stalled;
    let call = rig.take(A, Kind::Lock, LockOptions { wait: ms(100), ..Default::default() });
    rig.sleep(300);
    rig.links[A] = Link::Up;
    rig.sleep(0);
    assert!(rig.is_held(call));
}

fn labelled(label: &str) -> LockOptions {
    LockOptions { label: Some(label.into()), ..Default::default() }
}

#[test]
fn a_wait_of_over_30_s_warns_once_and_names_the_present_holder() {
    let mut rig = Rig::new();
    let first = rig.take(A, Kind::Lock, labelled("first"));
    rig.take(C, Kind::Lock, labelled("second\n"));
    rig.take(B, Kind::Lock, labelled("third"));
    let campaign = watchlock_core::LockSpec::election(rig.engine(A).config(), "a", "", None, None).unwrap();
    rig.enter(A, campaign, 0, &[]);
    rig.sleep(20_000);
    rig.release(first);
    rig.sleep(9_900);
    assert_eq!(rig.warnings(B, "has waited"), 0);
    rig.sleep(90_000);
    assert_eq!(rig.warnings(B, "has waited"), 1);
    assert_eq!(
        rig.warnings(B, r#""third" has waited 31s for "a", which is held by "second\n" (host pid 2)"#),
        1
    );
    assert_eq!(rig.warnings(A, "has waited"), 0);
}
