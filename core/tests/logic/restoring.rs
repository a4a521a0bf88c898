use std::sync::Arc;

use watchlock_core::Kind::{self, Lock, Read, Semaphore, Write};
use watchlock_core::{
    Command, Context, Ending, ForceOptions, LockOptions, LockSpec, LossReason, OnceOptions, Outcome,
    SettleOptions,
};
use watchlock_model::{Server, Value};

use crate::rig::{A, B, C, Call, Link, Rig, ms};

const PERMIT: Kind = Semaphore { permits: 2, count: 1 };
const ALL_PERMITS: Kind = Semaphore { permits: 2, count: 2 };

fn once_spec(rig: &mut Rig, key: &str) -> Arc<LockSpec> {
    let options = OnceOptions { fingerprint: Some(key.into()), ..OnceOptions::default() };
    LockSpec::once(rig.engine(A).config(), key, &options).unwrap()
}

fn once(rig: &mut Rig, client: usize, key: &str) -> Call {
    let spec = once_spec(rig, key);
    rig.call(client, Command::Acquire(spec, Context { is_scope: true, ..Context::new(()) }))
}

fn store(rig: &mut Rig, client: usize, key: &str, result: &str) {
    let run = once(rig, client, key);
    rig.end(run, Ending::Returned(result.into()));
}

#[test]
fn holders_keep_their_tokens_and_waiters_stay_out() {
    for (held, wanted) in
        [(&[Lock][..], Lock), (&[Write], Read), (&[Read, Read], Write), (&[PERMIT, PERMIT], PERMIT)]
    {
        for options in [LockOptions::default(), LockOptions { lease: ms(90_000), ..LockOptions::default() }] {
            let mut rig = Rig::new();
            // The later token comes back first.
            let holds: Vec<_> = held
                .iter()
                .zip([B, A])
                .map(|(kind, client)| rig.take(client, *kind, options.clone()))
                .collect();
            let waiter = rig.take(C, wanted, LockOptions::default());
            rig.sleep(5_000);
            rig.replace_server(Server::default());
            rig.sleep(60_000);
            assert_eq!((rig.code(waiter), rig.restored(B)), ("pending", [1, 0, 0]));
            let mut tokens: Vec<_> =
                rig.status().holders.iter().map(|holder| holder.token.unwrap()).collect();
            tokens.sort_unstable();
            assert_eq!(tokens, holds.iter().map(|hold| rig.token(*hold)).collect::<Vec<_>>());
            holds.iter().for_each(|hold| assert_eq!((rig.loss(*hold), rig.release(*hold)), (None, "ok")));
            assert!(rig.is_held(waiter));
        }
    }
}

#[test]
fn a_writer_that_also_reads_gets_both_back() {
    let mut rig = Rig::new();
    let write = rig.scope(A, Write, 1, &[]);
    let read = rig.scope(A, Read, 1, &[write]);
    rig.replace_server(Server::default());
    rig.sleep(40_000);
    assert!(rig.is_held(write) && rig.is_held(read));
}

#[test]
fn a_server_that_is_behind_gives_way_to_the_later_holder() {
    for (earlier, later) in [(Lock, Lock), (Read, Write), (Write, Read), (ALL_PERMITS, ALL_PERMITS)] {
        for is_earlier_alive in [false, true] {
            let mut rig = Rig::new();
            let (first, second) =
                (rig.take(A, earlier, LockOptions::default()), rig.take(B, later, LockOptions::default()));
            let snapshot = rig.server.clone();
            rig.release(first);
            rig.sleep(100);
            rig.links[A] = if is_earlier_alive { Link::Up } else { Link::Refused };
            rig.replace_server(snapshot);
            rig.sleep(40_000);
            assert_eq!(
                rig.status().holders.iter().map(|it| it.token).collect::<Vec<_>>(),
                [Some(rig.token(second))]
            );
            assert!(rig.is_held(second));
        }
    }
}

#[test]
fn a_released_name_does_not_come_back() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    let snapshot = rig.server.clone();
    rig.release(hold);
    rig.replace_server(snapshot);
    rig.sleep(500);
    assert_eq!((rig.has_key("a"), rig.restored(A)), (false, [0, 0, 1]));
}

#[test]
fn a_holder_that_comes_too_late_is_told() {
    for is_still_taken in [true, false] {
        let mut rig = Rig::new();
        let late = rig.lock(A);
        rig.links[A] = Link::Refused;
        rig.replace_server(Server::default());
        let other = rig.lock(B);
        rig.sleep(3_000);
        if !is_still_taken {
            rig.release(other);
        }
        rig.links[A] = Link::Up;
        rig.sleep(1_000);
        assert_eq!((rig.loss(late), rig.is_held(other)), (Some(LossReason::Removed), is_still_taken));
    }
}

#[test]
fn a_deliberate_removal_stays() {
    for is_forced in [false, true] {
        let mut rig = Rig::new();
        let hold = rig.lock(A);
        rig.replace_server(Server::default());
        rig.sleep(3_000);
        rig.is_evicting = is_forced;
        match is_forced {
            true => {
                _ = rig.call(
                    B,
                    Command::ForceRelease(
                        rig.spec(Lock, &["a"], Default::default()),
                        ForceOptions::default(),
                    ),
                )
            }
            false => _ = rig.redis(&["DEL", "a"]),
        }
        rig.sleep(1_100);
        assert_eq!((rig.loss(hold), rig.has_key("a")), (Some(LossReason::Removed), false));
    }
}

#[test]
fn an_evicted_hold_is_put_back() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.is_evicting = true;
    rig.redis(&["DEL", "a"]);
    rig.sleep(1_100);
    assert!(rig.has_key("a") && rig.is_held(hold));
    rig.redis(&["DEL", "a"]);
    assert_eq!(rig.release(hold), "ok");
}

#[test]
fn the_pause_fails_no_call_and_holds_up_no_release() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.links[A] = Link::Stalled;
    rig.replace_server(Server::default());
    let release = rig.end(hold, Ending::Interrupted);
    rig.links[A] = Link::Up;
    let brief = rig.spec(Lock, &["b"], LockOptions { wait: ms(100), ..LockOptions::default() });
    let calls = [rig.try_lock(B), rig.call(C, Command::Acquire(brief, Context::new(())))];
    rig.sleep(1_999);
    assert_eq!((rig.code(release), calls.map(|call| rig.code(call))), ("ok", ["pending"; 2]));
    rig.sleep(1);
    assert!(calls.iter().all(|call| rig.is_held(*call)));
}

#[test]
fn a_run_stays_running_and_results_come_back_through_two_restarts() {
    let mut rig = Rig::new();
    store(&mut rig, A, "done", "1");
    let (failed, unused, running) =
        (once(&mut rig, A, "failed"), once(&mut rig, A, "unused"), once(&mut rig, A, "running"));
    rig.end(failed, Ending::Failed("Timeout".into()));
    rig.end(unused, Ending::Retryable);
    for _ in 0..2 {
        rig.replace_server(Server::default());
        rig.sleep(3_000);
    }
    let calls = ["done", "failed", "unused", "running"].map(|key| once(&mut rig, B, key));
    assert_eq!(calls.map(|call| rig.code(call)), ["ok", "OUTCOME_UNKNOWN", "ok", "pending"]);
    rig.end(running, Ending::Returned("2".into()));
    assert_eq!(
        [calls[0], calls[3]].map(|call| rig.result(call)),
        ["1", "2"].map(|json| Ok(Outcome::Replayed(json.into())))
    );
    assert!(rig.is_held(calls[2]));
}

#[test]
fn past_its_size_the_journal_keeps_only_keys_and_past_its_time_nothing() {
    let mut rig = Rig::new();
    store(&mut rig, A, "old", "0");
    rig.sleep(600_000);
    let large = format!("\"{}\"", "x".repeat(1_000_000));
    (0..10).for_each(|index| store(&mut rig, A, &index.to_string(), &large));
    rig.replace_server(Server::default());
    rig.sleep(2_000);
    let [old, first, last] = ["old", "0", "9"].map(|key| once(&mut rig, B, key));
    assert_eq!((rig.is_held(old), rig.code(first)), (true, "OUTCOME_UNKNOWN"));
    assert_eq!(rig.result(last), Ok(Outcome::Replayed(large)));
}

#[test]
fn what_an_operator_has_resolved_comes_back_and_wins_over_the_failed_run() {
    for (runner, operator) in [(A, C), (C, A), (A, A)] {
        let mut rig = Rig::new();
        let run = once(&mut rig, runner, "k");
        rig.end(run, Ending::Provisional { result: "504".into(), error: "status 504".into() });
        let spec = LockSpec::once(rig.engine(operator).config(), "k", &OnceOptions::default()).unwrap();
        rig.call(operator, Command::Settle(spec, Some("201".into()), SettleOptions::default()));
        for keeps_data in [true, false, false] {
            rig.replace_server(if keeps_data { rig.server.clone() } else { Server::default() });
            rig.sleep(3_000);
            let retry = once(&mut rig, B, "k");
            assert_eq!(rig.result(retry), Ok(Outcome::Replayed("201".into())));
        }
    }
}

#[test]
fn a_key_that_was_forgotten_does_not_come_back() {
    for (client, keeps_data) in [(A, false), (B, true)] {
        let mut rig = Rig::new();
        store(&mut rig, A, "k", "1");
        let spec = once_spec(&mut rig, "k");
        rig.call(client, Command::Settle(spec, None, SettleOptions { token: None, force: true }));
        rig.sleep(300_000);
        rig.replace_server(if keeps_data { rig.server.clone() } else { Server::default() });
        assert!(!rig.has_key("watchlock:once:k"));
    }
}

#[test]
fn a_leader_and_a_named_owner_are_put_back() {
    let mut rig = Rig::new();
    let election = LockSpec::election(rig.engine(A).config(), "e", "me", None, None).unwrap();
    rig.call(A, Command::Acquire(election.clone(), Context::new(())));
    let options = LockOptions { owner: Some("order".into()), lease: ms(60_000), ..LockOptions::default() };
    let owned = rig.take(A, Lock, options.clone());
    rig.replace_server(Server::default());
    let (leader, joined) = (rig.call(B, Command::Leader(election, None)), rig.take(B, Lock, options));
    rig.sleep(2_000);
    assert!(matches!(rig.result(leader), Ok(Outcome::Leader(Some(leader))) if leader.value == "me"));
    assert_eq!(rig.token(joined), rig.token(owned));
}

#[test]
fn a_run_that_outlasts_its_lease_in_the_outage_is_not_run_again() {
    let mut rig = Rig::new();
    let run = once(&mut rig, A, "k");
    rig.links[A] = Link::Refused;
    rig.sleep(40_000);
    rig.links[A] = Link::Up;
    rig.replace_server(Server::default());
    let retry = once(&mut rig, B, "k");
    rig.sleep(2_000);
    assert_eq!((rig.loss(run), rig.code(retry)), (Some(LossReason::Expired), "OUTCOME_UNKNOWN"));
    rig.end(run, Ending::Returned("1".into()));
    let retry = once(&mut rig, B, "k");
    assert_eq!(rig.result(retry), Ok(Outcome::Replayed("1".into())));
}

#[test]
fn an_extension_that_the_new_server_lacks_is_written_again() {
    let mut rig = Rig::new();
    let hold = rig.take(A, Lock, LockOptions { lease: ms(5_000), ..LockOptions::default() });
    let snapshot = rig.server.clone();
    rig.call(A, Command::Extend(hold.1, ms(60_000).unwrap()));
    rig.replace_server(snapshot);
    let waiter = rig.lock(B);
    rig.sleep(30_000);
    assert_eq!((rig.is_held(hold), rig.code(waiter)), (true, "pending"));
}

#[test]
fn a_forced_release_stays_though_the_token_record_is_evicted() {
    let mut rig = Rig::new();
    let hold = rig.lock(A);
    rig.sleep(100);
    (rig.is_evicting, rig.links[A]) = (true, Link::Stalled);
    rig.call(B, Command::ForceRelease(rig.spec(Lock, &["a"], Default::default()), ForceOptions::default()));
    assert_eq!(rig.redis(&["DEL", "watchlock:{a}:token:a"]), Value::Integer(1));
    rig.links[A] = Link::Up;
    rig.sleep(1_100);
    assert_eq!((rig.loss(hold), rig.has_key("a")), (Some(LossReason::Removed), false));
}

#[test]
fn a_named_owners_release_is_not_taken_for_an_eviction() {
    let mut rig = Rig::new();
    rig.is_evicting = true;
    let options = LockOptions { owner: Some("order".into()), lease: ms(60_000), ..LockOptions::default() };
    let [first, second] = [A, B].map(|client| rig.take(client, Lock, options.clone()));
    rig.release(first);
    rig.sleep(1_100);
    assert_eq!((rig.loss(second), rig.has_key("a")), (Some(LossReason::Removed), false));
}

#[test]
fn a_recovery_that_did_nothing_leaves_the_provisional_result_when_it_is_repeated() {
    let mut rig = Rig::new();
    let options =
        OnceOptions { fingerprint: Some("k".into()), recovers: Some(true), ..OnceOptions::default() };
    let spec = LockSpec::once(rig.engine(A).config(), "k", &options).unwrap();
    for ending in [Ending::Provisional { result: "504".into(), error: "status 504".into() }, Ending::Unused] {
        let run = rig.call(A, Command::Acquire(spec.clone(), Context::new(())));
        rig.end(run, ending);
    }
    rig.replace_server(rig.server.clone());
    let retry = once(&mut rig, B, "k");
    rig.sleep(2_000);
    assert_eq!(rig.result(retry), Ok(Outcome::Replayed("504".into())));
}
