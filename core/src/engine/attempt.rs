//! Connects an attempt to Redis, to its channels and to the hold that it is for.

use super::state::Engine;
use super::state::attempt::{Ask, Attempt, Overdue, Progress};
use super::state::channels::Listener;
use super::state::grant::Grant;
use super::state::hand_off::{HandOffState, WakeUp};
use super::state::hold::{Step, Wait};
use super::state::ids::{OwnerId, known};
use super::state::in_flight::{Sender, Sent};
use super::state::name::Name;
use super::state::operation::{OperationKind, Release};
use super::state::timers::Timer;
use crate::host::transport::Fate;
use crate::options::Family;
use crate::protocol::reply::may_be_data;
use crate::{Event, Failure, Id, Instant, Reply, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn begin_attempt(&mut self, hold: Id, name: Name, wait: Wait, writer: Option<OwnerId>) {
        let (index, is_last) = (name.index, name.index + 1 == name.spec.targets.len());
        let owner = self.add_attempt(hold, name, wait, writer);
        self.set_step(hold, Step::Attempting(owner));
        self.drive_attempt(owner, false);
        if !is_last && self.attempts.contains_key(&owner) {
            self.ask_early(hold, index);
        }
    }

    pub(super) fn add_attempt(
        &mut self,
        hold: Id,
        name: Name,
        wait: Wait,
        writer: Option<OwnerId>,
    ) -> OwnerId {
        let (owner, hand_off) = (self.ids.owner(), HandOffState::new(&name.spec, T::HAS_OWN_THREAD));
        self.attempts.insert(owner, Attempt::new(hold, name, writer, wait, hand_off, self.now));
        owner
    }

    pub(super) fn send_attempt(&mut self, owner: OwnerId) {
        let attempt = known!(self.attempts.get_mut(&owner));
        let sent = Sent { id: self.ids.request(), at: self.now, ttl: attempt.name.spec.ttl };
        let (hold, mut request) = (attempt.hold, attempt.request(owner, &sent, &self.requests, &self.config));
        request.caller = self.caller_of(hold);
        self.in_flight.send(&mut self.transport, Sender::Attempt(owner), sent, request);
    }

    /// Drives an attempt that has met with a refusal, a failure or silence.
    pub(super) fn go_on_asking(&mut self, owner: OwnerId, was_paused: bool) {
        self.undo_early(known!(self.attempts.get(&owner)).hold);
        self.drive_attempt(owner, was_paused);
    }

    /// Sends a request if one is due, and sets the timer; or fails the call, if its time is up.
    pub(super) fn drive_attempt(&mut self, owner: OwnerId, was_paused: bool) {
        let attempt = known!(self.attempts.get_mut(&owner));
        let hold = attempt.hold;
        if attempt.take_deadlock_check(self.now) {
            return match self.advice_on_waiting_for_itself(hold) {
                Some(_) => self.fail_as_busy(hold),
                None => self.drive_attempt(owner, was_paused),
            };
        }
        match attempt.poll(self.now, was_paused, &self.config) {
            Err(Overdue::Busy) => return self.fail_as_busy(hold),
            Err(Overdue::Unavailable(error)) => return self.fail(hold, error),
            Ok(true) => self.send_attempt(owner),
            Ok(false) => {}
        }
        self.timers.set(Timer::Attempt(owner), known!(self.attempts.get(&owner)).alarm(&self.config));
    }

    pub(super) fn wake_listeners(&mut self, channel: &str, ask: Ask) {
        for listener in self.channels.hear(channel, self.now) {
            match listener {
                Listener::Attempt(owner) => self.wake_attempt(owner, ask),
                Listener::Watch(id) => self.wake_watch(id),
            }
        }
    }

    /// Takes a hand-off that needs no claim, and otherwise asks.
    pub(super) fn on_wake_up(&mut self, &WakeUp { owner, hand_off }: &WakeUp) {
        let attempt = self.attempts.get(&owner);
        match attempt.zip(hand_off).and_then(|(attempt, hand_off)| attempt.take_hand_off(hand_off, self.now))
        {
            Some((grant, start)) => self.end_with_grant(owner, grant, start),
            None if attempt.is_none() && hand_off.is_none() => self.suspect_grant(owner),
            None => self.wake_attempt(owner, Ask::Claim),
        }
    }

    /// Follows a release that will hand the lock to this attempt. Its claim travels right behind that, and saves
    /// waiting for the message. If the guess is wrong, the claim only keeps its place.
    pub(super) fn claim_behind_release(&mut self, owner: OwnerId) {
        if self.attempts.get(&owner).is_some_and(Attempt::must_claim) {
            self.wake_attempt(owner, Ask::Claim);
        }
    }

    /// The attempt may have ended since the message was sent.
    fn wake_attempt(&mut self, owner: OwnerId, ask: Ask) {
        if self.attempts.get_mut(&owner).is_some_and(|attempt| attempt.wake(ask, self.now)) {
            self.drive_attempt(owner, false);
        }
    }

    pub(super) fn on_attempt_reply(&mut self, owner: OwnerId, sent: &Sent, result: &Result<Reply, Failure>) {
        let Some(attempt) = self.attempts.get_mut(&owner) else {
            // The attempt has ended. If it won, its release needs a tombstone only while some copy may still run.
            let is_over = result.as_ref().err().is_none_or(|failure| failure.fate != Fate::Unknown);
            if let Some(grant) = self.grants.get_mut(&owner).filter(|_| is_over) {
                grant.late_attempts -= 1;
            }
            return;
        };
        if attempt.is_early {
            attempt.early_reply = Some(Box::new((*sent, result.clone())));
            return;
        }
        let (hold, was_queued) = (attempt.hold, attempt.is_queued());
        let progress = attempt.on_reply(sent, result, &self.requests, self.now);
        // A caller that polls is warned once, and not for each attempt.
        if attempt.may_wait_for_data() && !was_queued && self.warned_of_data != attempt.name.text() {
            self.warned_of_data = attempt.name.text().into();
            self.transport.report(Event::Warning(may_be_data(&self.warned_of_data)));
        }
        match progress {
            Progress::Granted(mut grant, next) => {
                grant.successor = self.requests.own_id(next);
                // The message that crossed this reply may have been of a forced release.
                if attempt.is_woken() {
                    grant.suspect(self.now);
                }
                self.end_with_grant(owner, grant, sent.at);
            }
            Progress::Ended(Ok(outcome)) => self.end_without_hold(hold, Ok(outcome)),
            Progress::Ended(Err(error)) => self.fail(hold, error),
            Progress::Busy => self.fail_as_busy(hold),
            Progress::Retrying => self.go_on_asking(owner, false),
            Progress::Waiting { blocker } => {
                // It begins to listen only now, so it has missed whatever was announced since its request left.
                if !was_queued
                    && self.channels.listen(&mut self.transport, Listener::Attempt(owner), &attempt.name)
                        >= Some(sent.at)
                {
                    attempt.wake(Ask::Heartbeat, self.now);
                }
                let (spec, started) = (&attempt.name.spec, attempt.started);
                if matches!(spec.family(), Family::Lock | Family::ReadWrite)
                    && self.now - started >= spec.long_wait()
                    && let Some(own) = self.requests.own_id(blocker)
                {
                    self.warn_of_deadlock(hold, own, started);
                }
                self.review_waits_soon();
                self.go_on_asking(owner, false);
            }
        }
    }

    fn end_with_grant(&mut self, owner: OwnerId, mut grant: Box<Grant>, sent_at: Instant) {
        let attempt = known!(self.remove_attempt(owner));
        grant.late_attempts = attempt.unanswered();
        grant.writer = attempt.writer;
        grant.was_contended = attempt.is_queued();
        grant.since = self.now;
        self.grants.insert(owner, grant);
        self.add_grant(attempt.hold, owner, sent_at);
        // The call may have failed on its next name, and released this one.
        if self.grants.contains_key(&owner) {
            self.drive_grant(owner);
        }
    }

    /// Ends an attempt, and has the watchdog release whatever it may have got.
    pub(super) fn undo_attempt(&mut self, owner: OwnerId) {
        let attempt = known!(self.remove_attempt(owner));
        if attempt.needs_undoing() {
            let needs_tombstone = attempt.unanswered() > 0;
            let release = Release::undoing(attempt.name, owner, needs_tombstone);
            self.begin_operation(OperationKind::Release(release), None);
        }
    }

    fn remove_attempt(&mut self, owner: OwnerId) -> Option<Attempt> {
        let mut attempt = self.attempts.remove(&owner)?;
        if let Some(note) = attempt.note.take() {
            let removal =
                OperationKind::Note { name: attempt.name.clone(), old: note.text, new: String::new() };
            self.begin_operation(removal, None);
        }
        self.timers.clear(Timer::Attempt(owner));
        if attempt.is_queued() {
            self.stop_listening(Listener::Attempt(owner), &attempt.name);
        }
        Some(attempt)
    }

    pub(super) fn stop_listening(&mut self, listener: Listener, name: &Name) {
        let sweep_at = self.channels.leave(listener, name, self.now);
        self.timers.set_no_later(Timer::Channels, sweep_at);
    }

    pub(super) fn sweep_channels(&mut self) {
        if let Some(next) = self.channels.sweep(
            &mut self.transport,
            self.grants.values().any(|grant| !grant.is_lost()),
            self.now,
        ) {
            self.timers.set(Timer::Channels, next);
        }
    }
}
