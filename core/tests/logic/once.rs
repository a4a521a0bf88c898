use std::time::Duration;

use watchlock_core::{Command, Context, Ending, LockSpec, MAX_RESULT_BYTES, OnCrash, OnceOptions, Outcome};

use crate::rig::{A, B, C, Call, Link, Rig, ms};

pub fn once_with(rig: &mut Rig, client: usize, options: OnceOptions) -> Call {
    let spec = LockSpec::once(rig.engine(client).config(), "k", &options).unwrap();
    rig.call(client, Command::Acquire(spec, Context { is_scope: true, ..Context::new(()) }))
}

fn once(rig: &mut Rig, client: usize) -> Call {
    once_with(rig, client, OnceOptions::default())
}

fn retry(rig: &mut Rig, client: usize) -> Call {
    once_with(rig, client, OnceOptions { on_crash: OnCrash::Retry, ..Default::default() })
}

/// A runner on client A whose lease has run out.
fn slow_runner(rig: &mut Rig) -> Call {
    let runner = once(rig, A);
    rig.links[A] = Link::Refused;
    rig.sleep(31_000);
    rig.links[A] = Link::Up;
    runner
}

fn returned() -> Ending {
    Ending::Returned("42".into())
}

fn has_result(rig: &Rig, call: Call) -> bool {
    rig.result(call) == Ok(Outcome::Replayed("42".into()))
}

#[test]
fn waiters_get_the_result_together_and_later_callers_in_one_script() {
    let mut rig = Rig::new();
    let runner = once(&mut rig, A);
    rig.sleep(100_000);
    let waiters: Vec<_> = (0..100).map(|_| retry(&mut rig, B)).collect();
    rig.end(runner, returned());
    assert!(waiters.iter().all(|waiter| has_result(&rig, *waiter)));

    let before = rig.scripts_run;
    let later = once(&mut rig, C);
    assert_eq!((has_result(&rig, later), rig.scripts_run - before), (true, 1));
}

#[test]
fn a_result_is_kept_for_keep() {
    let mut rig = Rig::new();
    let runner = once_with(&mut rig, A, OnceOptions { keep: ms(5_000), ..Default::default() });
    rig.end(runner, returned());
    rig.sleep(5_000);
    let replay = once(&mut rig, B);
    rig.sleep(1);
    let rerun = once(&mut rig, B);
    assert!(has_result(&rig, replay) && rig.is_held(rerun));
}

#[test]
fn another_fingerprint_gets_neither_a_run_nor_the_result() {
    let mut rig = Rig::new();
    let other = OnceOptions { fingerprint: Some(b"other".into()), ..Default::default() };
    let runner = once(&mut rig, A);
    let during = once_with(&mut rig, B, other.clone());
    rig.end(runner, returned());
    let after = once_with(&mut rig, B, other);
    assert_eq!([during, after].map(|call| rig.code(call)), ["MISMATCH"; 2]);
}

#[test]
fn after_a_retryable_error_exactly_one_waiter_runs() {
    let mut rig = Rig::new();
    let [runner, first, second] = [A, B, C].map(|client| once(&mut rig, client));
    rig.end(runner, Ending::Retryable);
    assert_eq!((rig.facts(first).attempt, rig.code(second)), (1, "pending"));
}

#[test]
fn a_crash_stays_unknown_even_after_a_retry_has_raised() {
    let mut rig = Rig::new();
    slow_runner(&mut rig);
    let (before, second) = (once(&mut rig, B), retry(&mut rig, B));
    assert_eq!(rig.facts(second).attempt, 2);
    rig.end(second, Ending::Retryable);
    let after = once(&mut rig, B);
    assert_eq!([before, after].map(|call| rig.code(call)), ["OUTCOME_UNKNOWN"; 2]);
}

#[test]
fn a_slow_runner_stores_its_result_unless_it_was_taken_over() {
    for is_taken_over in [false, true] {
        let mut rig = Rig::new();
        let runner = slow_runner(&mut rig);
        is_taken_over.then(|| retry(&mut rig, B));
        let (stored, later) = (rig.end(runner, returned()), once(&mut rig, C));
        let expected = if is_taken_over { ["LOCK_LOST", "pending"] } else { ["ok", "ok"] };
        assert_eq!([stored, later].map(|call| rig.code(call)), expected);
    }
}

#[test]
fn an_oversized_result_is_an_error_and_never_a_second_run() {
    let mut rig = Rig::new();
    let runner = once(&mut rig, A);
    let stored = rig.end(runner, Ending::Returned("1".repeat(MAX_RESULT_BYTES + 1)));
    let later = retry(&mut rig, B);
    assert_eq!([stored, later].map(|call| rig.code(call)), ["INVALID_ARGUMENT"; 2]);
}

#[test]
fn after_any_other_error_the_outcome_is_unknown() {
    let mut rig = Rig::new();
    let [runner, waiter] = [A, B].map(|client| once(&mut rig, client));
    rig.end(runner, Ending::Failed("TimeoutError".into()));
    let later = once(&mut rig, C);
    for call in [waiter, later] {
        assert_eq!(rig.code(call), "OUTCOME_UNKNOWN");
        assert!(rig.result(call).unwrap_err().message().contains("raised TimeoutError"));
    }
    let second = retry(&mut rig, C);
    assert_eq!(rig.facts(second).attempt, 2);
}

#[test]
fn a_result_is_stored_through_refused_logins() {
    let mut rig = Rig::new();
    let runner = once(&mut rig, A);
    rig.links[A] = Link::Denied;
    let storing = rig.end(runner, returned());
    rig.sleep(3_600_000);
    rig.links[A] = Link::Up;
    rig.sleep(1_000);
    let later = once(&mut rig, B);
    assert_eq!((rig.code(storing), has_result(&rig, later), rig.unstored(A)), ("ok", true, 0));
}

#[test]
fn a_result_that_outlasts_its_record_or_its_client_is_reported() {
    for closes in [false, true] {
        let mut rig = Rig::new();
        let runner = once_with(&mut rig, A, OnceOptions { keep: ms(60_000), ..Default::default() });
        rig.links[A] = Link::Refused;
        rig.end(runner, returned());
        closes.then(|| rig.call(A, Command::Close(Duration::from_secs(5))));
        rig.sleep(6_000);
        assert_eq!(rig.unstored(A), 0);
        rig.sleep(if closes { 2_000 } else { 90_000 });
        assert_eq!(rig.unstored(A), 1);
    }
}
