//! What follows a transition that found the engine's tables wrong, which only a bug can cause.
//!
//! Whatever it has left stuck is ended, and nothing is sent for that: a key that nobody renews expires by itself.

use super::state::Engine;
use super::state::broken::Broken;
use super::state::hold::Loss;
use super::state::timers::Timer;
use crate::{Cause, Error, Event, LossReason, Notice, Transport};

impl<T: Transport> Engine<T> {
    #[cold]
    pub(super) fn repair(&mut self, Broken(place): Broken) {
        let message = format!("watchlock has a bug, at {}:{}; please report it", place.file(), place.line());
        self.transport.report(Event::Warning(message.clone()));
        self.was_broken = true;
        let error = Error::unavailable(Cause::Other, message);
        self.end_stuck_holds(&error);
        self.drop_orphans();
        let stale: Vec<_> = self.timers.all().filter(|timer| !self.is_needed(*timer)).collect();
        stale.into_iter().for_each(|timer| self.timers.clear(timer));
        let stuck = self.calls.all().filter(|&(call, count)| self.check_call(call, count).is_err());
        for call in stuck.map(|(call, _)| call).collect::<Vec<_>>() {
            self.inspections.remove(&call);
            if let Some(mailbox) = self.calls.remove(call) {
                self.finish(&mailbox, call, Err(error.clone()));
            }
        }
    }

    fn end_stuck_holds(&mut self, error: &Error) {
        let stuck = self.holds.iter().filter(|(id, hold)| self.check_hold(**id, hold).is_err());
        for id in stuck.map(|(id, _)| *id).collect::<Vec<_>>() {
            let Some(mut hold) = self.holds.remove(&id) else { continue };
            hold.take_grants();
            if let Some(acquisition) = hold.acquisition() {
                self.finish(acquisition.mailbox(), id, Err(error.clone()));
                continue;
            }
            let loss = Loss { index: 0, reason: LossReason::Expired };
            if let Some(watcher) = hold.watcher().filter(|_| hold.is_held()) {
                self.transport.deliver(watcher, Notice::Lost(id, hold.error_of(loss)));
            }
            hold.lose(loss);
            self.holds.insert(id, hold);
        }
        self.stats.held = self.holds.values().filter(|hold| hold.is_held()).count() as u64;
        self.stats.waiting = self.holds.values().filter(|hold| hold.step().is_some()).count() as u64;
    }

    /// Removes the attempts and grants that no hold refers to, and gives the others their timers.
    fn drop_orphans(&mut self) {
        let orphans =
            self.attempts.iter().filter(|(owner, attempt)| self.check_attempt(**owner, attempt).is_err());
        for owner in orphans.map(|(owner, _)| *owner).collect::<Vec<_>>() {
            _ = self.remove_attempt(owner);
        }
        self.grants.retain(|owner, grant| {
            for id in grant.holds().clone() {
                if self.holds.get(&id).is_none_or(|hold| !hold.grants().contains(owner)) {
                    grant.leave(id, false);
                }
            }
            self.timers.set_no_later(Timer::Grant(*owner), grant.alarm());
            !grant.holds().is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        ClientOptions, Command, Context, Engine, Event, Id, Identity, Instant, Kind, LockOptions, LockSpec,
        Notice, Request, Transport,
    };

    #[derive(Default)]
    struct Log {
        requests: Vec<Request>,
        told: Vec<(Id, &'static str)>,
        warnings: usize,
    }

    impl Transport for Log {
        type Mailbox = ();
        const HAS_OWN_THREAD: bool = true;

        fn now(&self) -> Instant {
            Instant(0)
        }
        fn send(&mut self, request: Request) {
            self.requests.push(request);
        }
        fn subscribe(&mut self, _: &str, _: bool) {}
        fn unsubscribe(&mut self, _: &str) {}
        fn wake_at(&mut self, _: Instant) {}
        fn deliver(&mut self, (): &(), notice: Notice) {
            self.told.push(match notice {
                Notice::Finished(id, Ok(_)) => (id, "ok"),
                Notice::Finished(id, Err(error)) | Notice::Lost(id, error) => (id, error.code()),
            });
        }
        fn report(&mut self, event: Event) {
            self.warnings += usize::from(matches!(event, Event::Warning(_)));
        }
    }

    fn acquire(engine: &mut Engine<Log>, names: &[&str]) -> Id {
        let spec = LockSpec::new(engine.config(), Kind::Lock, names, &LockOptions::default()).unwrap();
        engine.start(Command::Acquire(spec, Context::new(())), ())
    }

    fn grant_next(engine: &mut Engine<Log>) {
        let request = engine.transport().requests.remove(0);
        engine.on_reply(request.id, Ok(String::from("granted 1").into()));
    }

    #[test]
    fn a_broken_invariant_is_reported_and_fails_only_its_own_call() {
        let identity = Identity { uuid: "c".into(), host: "host".into(), pid: 1 };
        let mut engine = Engine::new(Log::default(), ClientOptions::default().check().unwrap(), identity);
        let (sound, broken) = (acquire(&mut engine, &["a"]), acquire(&mut engine, &["b", "c"]));
        grant_next(&mut engine);
        grant_next(&mut engine);
        engine.grants.retain(|_, grant| grant.name().text() != "b");
        grant_next(&mut engine);
        assert_eq!(engine.transport().told, [(sound, "ok"), (broken, "UNAVAILABLE")]);
        assert_eq!((engine.transport().warnings, engine.grants.len()), (1, 1));
        assert!(engine.check_invariants().is_err());
        engine.was_broken = false;
        assert_eq!(engine.check_invariants(), Ok(()));
    }
}
