//! Redis never rolls a script back. Each story here is told again for every command of every script in it, with the
//! script ending at that command; then with the slot migrating from each script on; and with Dragonfly's rules.

use std::cell::RefCell;
use std::rc::Rc;

use watchlock_core::{
    Command, Context, Ending, ForceOptions, Kind, LockOptions, LockSpec, OnceOptions, Outcome, SettleOptions,
    slot_of,
};
use watchlock_model::SlotState;

use crate::rig::{A, B, C, Call, Link, Rig, ms};

const STEP_MS: u64 = 250;
const WATCHDOG_MS: u64 = 1200;
/// A plain lock that was left without a TTL is given this one. Nothing else may hold anybody up for long.
const FALLBACK_MS: u64 = 30_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Script number `script` fails after `commands`. Its client tries again, or else is never heard from again.
    Cut {
        script: usize,
        commands: usize,
        is_fatal: bool,
    },
    /// The slot is migrating for a few scripts, from this one on.
    Migration {
        script: usize,
    },
    Dragonfly,
    None,
}

struct Story {
    rig: Rig,
    fault: Fault,
}

impl Story {
    fn new(fault: Fault) -> Self {
        let mut rig = Rig::new();
        rig.before_script = Some(Box::new(move |number, server| match fault {
            Fault::Cut { script, commands, .. } if number == script => server.cut_next_script(commands),
            Fault::Migration { script } => {
                let is_moving = (script..script + 4).contains(&number);
                let state =
                    if is_moving { SlotState::Migrating("other:1".into()) } else { SlotState::Served };
                server.set_slot(slot_of("a"), state);
            }
            Fault::Dragonfly => server.imitate_dragonfly(),
            _ => {}
        }));
        Self { rig, fault }
    }

    fn is_dead(&self, client: usize) -> bool {
        matches!(self.fault, Fault::Cut { is_fatal: true, .. }) && self.rig.failed.first() == Some(&client)
    }

    /// Time passes in small steps at first, so that a client that is to die does so before it tries again.
    fn step(&mut self) {
        let may_die = matches!(self.fault, Fault::Cut { is_fatal: true, .. });
        if !may_die || self.rig.links.contains(&Link::Refused) {
            return self.rig.sleep(STEP_MS);
        }
        for _ in 0..STEP_MS / 5 {
            if let Some(client) = (A..=C).find(|client| self.is_dead(*client)) {
                self.rig.links[client] = Link::Refused;
            }
            self.rig.sleep(5);
        }
    }

    fn take(&mut self, client: usize, kind: Kind, min_hold: u64) -> Call {
        let options =
            LockOptions { watchdog_timeout: ms(WATCHDOG_MS), min_hold: ms(min_hold), ..Default::default() };
        self.rig.take(client, kind, options)
    }

    /// Waits for a call to end, unless its client dies.
    fn finish(&mut self, call: Call) -> Option<Outcome> {
        for _ in 0..FALLBACK_MS / STEP_MS {
            if self.is_dead(call.0) {
                return None;
            }
            if self.rig.code(call) != "pending" {
                return Some(
                    self.rig.result(call).unwrap_or_else(|error| panic!("{:?}: {error}", self.fault)),
                );
            }
            self.step();
        }
        panic!("{:?}: a call never ended", self.fault)
    }
}

/// Tells a story under every fault.
fn under_every_fault(tell: impl Fn(&mut Story)) {
    let lengths = Rc::new(RefCell::new(Vec::new()));
    let (mut story, record) = (Story::new(Fault::None), lengths.clone());
    story.rig.before_script =
        Some(Box::new(move |_, server| record.borrow_mut().push(server.last_script_length())));
    tell(&mut story);
    let mut lengths = lengths.take().split_off(1);
    lengths.push(story.rig.server.last_script_length());

    tell(&mut Story::new(Fault::Dragonfly));
    for (script, length) in lengths.into_iter().enumerate() {
        tell(&mut Story::new(Fault::Migration { script }));
        for commands in 0..length {
            for is_fatal in [false, true] {
                let mut story = Story::new(Fault::Cut { script, commands, is_fatal });
                tell(&mut story);
                assert!(!story.rig.failed.is_empty(), "{:?} cut nothing", story.fault);
            }
        }
    }
}

fn fit_together(kinds: &[Kind]) -> bool {
    let share = |kind: &Kind| match *kind {
        Kind::Read => 0.25,
        Kind::Lock | Kind::Write => 1.0,
        Kind::Semaphore { permits, count } => f64::from(count) / f64::from(permits),
    };
    kinds.iter().map(share).sum::<f64>() <= 1.0
}

/// Three clients ask at once, and each releases after a renewal. All that live get their turn, and keep it.
fn take_turns(story: &mut Story, kinds: [Kind; 3], min_hold: u64) {
    let mut turns: Vec<_> = (A..=C).map(|client| (story.take(client, kinds[client], min_hold), 0)).collect();
    let is_fallback_due = matches!((kinds[A], story.fault), (Kind::Lock, Fault::Cut { is_fatal: true, .. }));
    let patience = 8000 + if is_fallback_due { FALLBACK_MS } else { 0 };
    for _ in 0..patience / STEP_MS {
        let held = turns.iter().filter(|(call, _)| story.rig.is_held(*call));
        let held: Vec<_> = held.map(|(call, _)| kinds[call.0]).collect();
        assert!(fit_together(&held), "{:?}: {held:?} hold together", story.fault);
        turns.retain_mut(|(call, steps)| {
            if story.is_dead(call.0) || story.rig.code(*call) == "pending" {
                return true;
            }
            assert!(story.rig.is_held(*call), "{:?}: {:?}", story.fault, story.rig.result(*call));
            *steps += 1;
            if *steps == 3 {
                story.rig.end(*call, Ending::Interrupted);
            }
            *steps < 3
        });
        if turns.iter().all(|(call, _)| story.is_dead(call.0)) {
            return;
        }
        story.step();
    }
    panic!("{:?}: {turns:?} were never served", story.fault);
}

fn permits(count: u32) -> Kind {
    Kind::Semaphore { permits: 3, count }
}

#[test]
fn a_plain_lock_serves_everybody() {
    for min_hold in [0, 1000] {
        under_every_fault(|story| take_turns(story, [Kind::Lock; 3], min_hold));
    }
}

#[test]
fn readers_and_then_a_writer_are_served() {
    under_every_fault(|story| take_turns(story, [Kind::Read, Kind::Read, Kind::Write], 0));
}

#[test]
fn a_writer_and_then_readers_are_served() {
    under_every_fault(|story| take_turns(story, [Kind::Write, Kind::Read, Kind::Read], 1000));
}

#[test]
fn a_semaphore_counts_every_permit_once() {
    under_every_fault(|story| take_turns(story, [permits(1), permits(2), permits(3)], 0));
}

#[test]
fn a_forced_release_frees_the_holder_and_never_its_successor() {
    for kind in [Kind::Lock, Kind::Write, permits(3)] {
        under_every_fault(|story| {
            let holder = story.take(A, kind, 0);
            if story.finish(holder).is_none() {
                return;
            }
            let (waiter, spec) = (story.take(B, kind, 0), story.rig.spec(kind, &["a"], Default::default()));
            let status = story.rig.call(C, Command::Status(spec.clone()));
            if story.finish(status).is_none() {
                return;
            }
            let force = story.rig.call(C, Command::ForceRelease(spec, ForceOptions::default()));
            let Some(outcome) = story.finish(force) else { return };
            assert_eq!(outcome, Outcome::Freed(true), "{:?}", story.fault);
            if story.finish(waiter).is_some() {
                story.step();
                story.step();
                assert!(story.is_dead(B) || story.rig.is_held(waiter), "{:?}", story.fault);
            }
        });
    }
}

#[test]
fn a_ticket_has_one_taker() {
    for kind in [Kind::Lock, Kind::Write, permits(3)] {
        under_every_fault(|story| {
            let holder = story.take(A, kind, 0);
            if story.finish(holder).is_none() {
                return;
            }
            let detach = story.rig.call(A, Command::Detach(holder.1, ms(5000)));
            let Some(Outcome::Ticket(ticket)) = story.finish(detach) else { return };
            let spec =
                LockSpec::adopting(story.rig.engine(A).config(), &ticket, &Default::default()).unwrap();
            let takers =
                [B, C].map(|taker| story.rig.call(taker, Command::Acquire(spec.clone(), Context::new(()))));
            story.step();
            let winners = takers.iter().filter(|taker| story.rig.is_held(**taker)).count();
            let has_death = story.is_dead(B) || story.is_dead(C);
            assert!(winners == 1 || (winners == 0 && has_death), "{:?}: {winners} won", story.fault);
        });
    }
}

#[test]
fn a_named_owner_has_one_hold_until_it_is_released() {
    for kind in [Kind::Lock, permits(3)] {
        under_every_fault(|story| {
            let options = LockOptions { owner: Some("order".into()), lease: ms(3000), ..Default::default() };
            let first = story.rig.take(A, kind, options.clone());
            let Some(made) = story.finish(first) else { return };
            let (second, waiter) = (story.rig.take(B, kind, options), story.take(C, kind, 0));
            let Some(joined) = story.finish(second) else { return };
            assert_eq!((made, story.rig.is_held(waiter)), (joined, false), "{:?}", story.fault);
            story.rig.end(second, Ending::Interrupted);
            story.finish(waiter);
        });
    }
}

#[test]
fn a_named_owner_that_is_alone_leaves_its_name_free() {
    under_every_fault(|story| {
        let options = LockOptions { owner: Some("order".into()), lease: ms(3000), ..Default::default() };
        let alone = story.rig.take(A, Kind::Lock, options);
        if story.finish(alone).is_some() {
            story.step();
            let released = story.rig.end(alone, Ending::Interrupted);
            story.finish(released);
        }
        let next = story.take(B, Kind::Lock, 0);
        story.step();
        story.step();
        story.finish(next);
    });
}

#[test]
fn once_runs_once_and_can_be_forgotten() {
    under_every_fault(|story| {
        let options = OnceOptions { watchdog_timeout: ms(WATCHDOG_MS), ..Default::default() };
        let spec = LockSpec::once(story.rig.engine(A).config(), "{a}", &options).unwrap();
        let once = || Command::Acquire(spec.clone(), Context { is_scope: true, ..Context::new(()) });
        let runner = story.rig.call(A, once());
        if story.finish(runner).is_some() {
            let follower = story.rig.call(B, once());
            story.step();
            story.step();
            let stored = story.rig.end(runner, Ending::Returned("42".into()));
            if story.finish(stored).is_some()
                && let Some(outcome) = story.finish(follower)
            {
                assert_eq!(outcome, Outcome::Replayed("42".into()), "{:?}", story.fault);
            }
            story.rig.cancel(follower);
        }
        let forced = SettleOptions { token: None, force: true };
        let forget = story.rig.call(C, Command::Settle(spec.clone(), None, forced));
        if story.finish(forget).is_some() {
            assert!(!story.rig.has_key("watchlock:once:{a}"), "{:?}", story.fault);
        }
    });
}

#[test]
fn a_provisional_result_is_only_ever_replaced_by_a_real_one() {
    under_every_fault(|story| {
        let spec_of = |story: &mut Story, recovers| {
            let options = OnceOptions { watchdog_timeout: ms(WATCHDOG_MS), recovers, ..Default::default() };
            LockSpec::once(story.rig.engine(A).config(), "{a}", &options).unwrap()
        };
        let provisional = Ending::Provisional { result: "504".into(), error: "status 504".into() };
        for (client, ending) in [(A, provisional), (B, Ending::Unused)] {
            let spec = spec_of(story, Some(true));
            let runner = story.rig.call(client, Command::Acquire(spec, Context::new(())));
            if story.finish(runner).is_none() {
                return;
            }
            let ended = story.rig.end(runner, ending);
            if story.finish(ended).is_none() {
                return;
            }
        }
        let spec = spec_of(story, None);
        let resolve = Command::Settle(spec.clone(), Some("201".into()), SettleOptions::default());
        let once = Command::Acquire(spec, Context::new(()));
        for (command, expected) in [
            (once.clone(), Outcome::Replayed("504".into())),
            (resolve, Outcome::Freed(true)),
            (once, Outcome::Replayed("201".into())),
        ] {
            let call = story.rig.call(C, command);
            let Some(outcome) = story.finish(call) else { return };
            assert_eq!(outcome, expected, "{:?}", story.fault);
        }
    });
}

/// Has the server restart empty, and gives the clients a moment to put things back.
fn restart(story: &mut Story) {
    story.rig.server.set_slot(slot_of("a"), SlotState::Served);
    for key in story.rig.server.keys(0) {
        story.rig.redis(&["DEL", &key]);
    }
    story.rig.replace_server(story.rig.server.clone());
    story.step();
}

#[test]
fn holds_are_put_back_once_each() {
    for kinds in [&[Kind::Lock][..], &[Kind::Read; 2], &[permits(1), permits(2)]] {
        under_every_fault(|story| {
            let holds: Vec<_> = (A..)
                .zip(kinds)
                .map(|(client, kind)| story.rig.take(client, *kind, Default::default()))
                .collect();
            if holds.iter().any(|hold| story.finish(*hold).is_none()) {
                return;
            }
            restart(story);
            if (A..=C).any(|client| story.is_dead(client)) {
                let is_kept = |hold: &Call| story.is_dead(hold.0) || story.rig.is_held(*hold);
                return assert!(holds.iter().all(is_kept), "{:?}", story.fault);
            }
            // A release finds only a hold that is there, and the last one frees the key only if the count is right.
            for hold in holds {
                assert!(story.rig.has_key("a") && story.rig.is_held(hold), "{:?}", story.fault);
                let release = story.rig.end(hold, Ending::Interrupted);
                if story.finish(release).is_none() {
                    return;
                }
            }
            story.step();
            assert!(!story.rig.has_key("a"), "{:?}", story.fault);
        });
    }
}

#[test]
fn a_run_and_then_its_result_are_put_back() {
    under_every_fault(|story| {
        let spec = LockSpec::once(story.rig.engine(A).config(), "{a}", &OnceOptions::default()).unwrap();
        let runner = story.rig.call(A, Command::Acquire(spec.clone(), Context::new(())));
        if story.finish(runner).is_none() {
            return;
        }
        restart(story);
        let stored = story.rig.end(runner, Ending::Returned("42".into()));
        if story.finish(stored).is_none() {
            return;
        }
        restart(story);
        let retry = story.rig.call(B, Command::Acquire(spec, Context::new(())));
        if let Some(outcome) = (!story.is_dead(A)).then(|| story.finish(retry)).flatten() {
            assert_eq!(outcome, Outcome::Replayed("42".into()), "{:?}", story.fault);
        }
    });
}

#[test]
fn what_the_first_version_left_of_a_read_write_lock_is_cleared() {
    let mut rig = Rig::new();
    let hold = rig.take(A, Kind::Read, LockOptions::default());
    rig.links[A] = Link::Refused;
    let owner = rig.status().holders.remove(0).id;
    rig.redis(&["HDEL", "a", &owner]);
    let next = rig.take(B, Kind::Write, LockOptions::default());
    assert!(rig.token(next) > rig.token(hold));
}
