//! Unknown outcomes: provisional results, taking one over, and settling one.

use watchlock_core::{
    Command, Ending, LockSpec, OnCrash, OnceOptions, OnceState, OnceStatus, Outcome, SettleOptions,
};

use crate::once::once_with;
use crate::rig::{A, B, C, Call, Rig};

const KEY: &str = "watchlock:once:k";
const DAY_MS: u64 = 24 * 3600 * 1000;

fn request(rig: &mut Rig, client: usize, recovers: bool) -> Call {
    let options = OnceOptions {
        fingerprint: Some(b"body".into()),
        request: Some("POST /pay\n".into()),
        label: Some(format!("client {client}")),
        recovers: Some(recovers),
        on_crash: OnCrash::Retry,
        ..Default::default()
    };
    once_with(rig, client, options)
}

fn timed_out() -> Rig {
    let mut rig = Rig::new();
    let runner = request(&mut rig, A, false);
    rig.end(runner, Ending::Provisional { result: "504".into(), error: "status 504".into() });
    rig
}

fn ask(rig: &mut Rig, command: impl FnOnce(std::sync::Arc<LockSpec>) -> Command<()>) -> Outcome {
    let spec = LockSpec::once(rig.engine(C).config(), "k", &OnceOptions::default()).unwrap();
    let call = rig.call(C, command(spec));
    rig.result(call).unwrap()
}

fn status(rig: &mut Rig) -> OnceStatus {
    let Outcome::OnceStatus(Some(status)) = ask(rig, Command::Status) else { panic!("no record") };
    *status
}

fn replays(rig: &mut Rig, json: &str) -> bool {
    let call = request(rig, C, false);
    rig.result(call) == Ok(Outcome::Replayed(json.into()))
}

#[test]
fn a_provisional_result_is_replayed_and_stays_unknown_for_a_week() {
    let mut rig = timed_out();
    assert!(replays(&mut rig, "504"));
    let OnceStatus { state, error, method, path, .. } = status(&mut rig);
    let shown = [error, method, path].map(Option::unwrap);
    assert_eq!((state, shown), (OnceState::Failed, ["status 504", "POST", "/pay?"].map(String::from)));
    rig.sleep(7 * DAY_MS - 1);
    assert!(replays(&mut rig, "504"));
    rig.sleep(2);
    assert!(!rig.has_key(KEY));
}

#[test]
fn others_wait_for_a_recovery_and_get_its_result_for_a_day() {
    let mut rig = timed_out();
    let recovery = request(&mut rig, B, true);
    let waiters = [true, false].map(|recovers| request(&mut rig, C, recovers));
    rig.sleep(100_000);
    assert!(rig.is_held(recovery));
    assert_eq!((status(&mut rig).state, status(&mut rig).attempt), (OnceState::Running, 2));
    rig.end(recovery, Ending::Returned("201".into()));
    assert!(waiters.iter().all(|waiter| rig.result(*waiter) == Ok(Outcome::Replayed("201".into()))));
    assert_eq!(status(&mut rig).state, OnceState::Done);
    rig.sleep(DAY_MS + 1);
    assert!(!rig.has_key(KEY));
}

#[test]
fn a_recovery_that_finds_nothing_out_leaves_the_record_as_it_was() {
    let mut rig = timed_out();
    let before = status(&mut rig);
    let recovery = request(&mut rig, B, true);
    assert!(rig.token(recovery) > before.token);
    rig.end(recovery, Ending::Unused);
    assert_eq!(status(&mut rig), before);
    assert!(replays(&mut rig, "504"));
}

#[test]
fn a_provisional_result_outlives_a_recovery_that_is_cut_short() {
    let mut rig = timed_out();
    let recovery = request(&mut rig, B, true);
    rig.end(recovery, Ending::Interrupted);
    assert_eq!(status(&mut rig).state, OnceState::Crashed);
    assert!(replays(&mut rig, "504"));
}

#[test]
fn a_provisional_result_can_be_resolved_or_forgotten_but_only_once() {
    for result in [Some("201".to_owned()), None] {
        let mut rig = timed_out();
        let options = SettleOptions { token: Some(status(&mut rig).token), force: false };
        assert_eq!(
            ask(&mut rig, |spec| Command::Settle(spec, result.clone(), options)),
            Outcome::Freed(true)
        );
        assert_eq!(ask(&mut rig, |spec| Command::Settle(spec, None, options)), Outcome::Freed(false));
        assert_eq!(replays(&mut rig, "201"), result.is_some());
    }
}
