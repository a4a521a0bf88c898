//! Connects an attempt to Redis, to its channels and to the hold that it is for.

use super::state::Engine;
use super::state::attempt::{Ask, Attempt, Overdue, Progress};
use super::state::broken::{Checked, Known};
use super::state::channels::Listener;
use super::state::grant::Grant;
use super::state::hand_off::WakeUp;
use super::state::hold::{Step, Wait};
use super::state::ids::OwnerId;
use super::state::in_flight::{Sender, Sent};
use super::state::name::Name;
use super::state::operation::OperationKind;
use super::state::release::Release;
use super::state::timers::Timer;
use crate::host::transport::Fate;
use crate::protocol::reply::may_be_data;
use crate::{Event, Failure, Id, Instant, Reply, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn begin_attempt(
        &mut self,
        hold: Id,
        name: Name,
        wait: Wait,
        under: Option<OwnerId>,
    ) -> Checked {
        let (index, is_last) = (name.index, name.index + 1 == name.spec.targets.len());
        let owner = self.add_attempt(hold, name, wait, under);
        self.set_step(hold, Step::Attempting(owner))?;
        self.drive_attempt(owner, false)?;
        if !is_last && self.attempts.contains_key(&owner) {
            self.ask_early(hold, index)?;
        }
        Ok(())
    }

    pub(super) fn add_attempt(
        &mut self,
        hold: Id,
        name: Name,
        wait: Wait,
        under: Option<OwnerId>,
    ) -> OwnerId {
        let owner = self.ids.owner();
        self.attempts.insert(owner, Attempt::new(hold, name, under, wait, T::HAS_OWN_THREAD, self.now));
        owner
    }

    pub(super) fn send_attempt(&mut self, owner: OwnerId) -> Checked {
        let attempt = self.attempts.get_mut(&owner).known()?;
        let sent = Sent { id: self.ids.request(), at: self.now, ttl: attempt.name().spec.ttl };
        let (hold, mut request) =
            (attempt.hold(), attempt.request(owner, &sent, &self.requests, &self.config));
        request.caller = self.caller_of(hold);
        self.in_flight.send(&mut self.transport, Sender::Attempt(owner), sent, request);
        Ok(())
    }

    /// Drives an attempt that has met with a refusal, a failure or silence.
    pub(super) fn go_on_asking(&mut self, owner: OwnerId, was_paused: bool) -> Checked {
        self.undo_early(self.attempt(owner)?.hold())?;
        self.drive_attempt(owner, was_paused)
    }

    /// Sends a request if one is due, and sets the timer; or fails the call, if its time is up.
    fn drive_attempt(&mut self, owner: OwnerId, was_paused: bool) -> Checked {
        let attempt = self.attempts.get_mut(&owner).known()?;
        let hold = attempt.hold();
        if attempt.take_deadlock_check(self.now) && self.advice_on_waiting_for_itself(hold)?.is_some() {
            return self.fail_as_busy(hold);
        }
        match self.attempts.get_mut(&owner).known()?.poll(self.now, was_paused, &self.config) {
            Err(Overdue::Busy) => return self.fail_as_busy(hold),
            Err(Overdue::Unavailable(error)) => return self.fail(hold, error),
            Ok(true) => self.send_attempt(owner)?,
            Ok(false) => {}
        }
        self.set_attempt_timer(owner)
    }

    pub(super) fn set_attempt_timer(&mut self, owner: OwnerId) -> Checked {
        self.timers.set(Timer::Attempt(owner), self.attempt(owner)?.alarm(&self.config));
        Ok(())
    }

    pub(super) fn wake_listeners(&mut self, channel: &str, ask: Ask) -> Checked {
        self.channels.hear(channel, self.now).into_iter().try_for_each(|listener| match listener {
            Listener::Attempt(owner) => self.wake_attempt(owner, ask),
            Listener::Watch(id) => self.wake_watch(id),
        })
    }

    /// Takes a hand-off that needs no claim, and otherwise asks.
    pub(super) fn on_wake_up(&mut self, &WakeUp { owner, hand_off }: &WakeUp) -> Checked {
        let attempt = self.attempts.get(&owner);
        match attempt.zip(hand_off).and_then(|(attempt, hand_off)| attempt.take_hand_off(hand_off, self.now))
        {
            Some((grant, start)) => self.end_with_grant(owner, grant, start),
            None if attempt.is_none() && hand_off.is_none() => {
                self.grants.entry(owner).and_modify(|grant| grant.hear_of_force());
                self.suspect_grant(owner)
            }
            None => self.wake_attempt(owner, Ask::Claim),
        }
    }

    /// Follows a release that will hand the lock to this attempt. Its claim travels right behind that, and saves
    /// waiting for the message. If the guess is wrong, the claim only keeps its place.
    pub(super) fn claim_behind_release(&mut self, owner: OwnerId) -> Checked {
        match self.attempts.get(&owner).is_some_and(Attempt::must_claim) {
            true => self.wake_attempt(owner, Ask::Claim),
            false => Ok(()),
        }
    }

    /// The attempt may have ended since the message was sent.
    fn wake_attempt(&mut self, owner: OwnerId, ask: Ask) -> Checked {
        match self.attempts.get_mut(&owner).is_some_and(|it| it.wake(ask, self.now)) {
            true => self.drive_attempt(owner, false),
            false => Ok(()),
        }
    }

    pub(super) fn on_attempt_reply(
        &mut self,
        owner: OwnerId,
        sent: &Sent,
        result: &Result<Reply, Failure>,
    ) -> Checked {
        let Some(attempt) = self.attempts.get_mut(&owner) else {
            // The attempt has ended. If it won, its release needs a tombstone only while some copy may still run.
            let is_over = result.as_ref().err().is_none_or(|failure| failure.fate != Fate::Unknown);
            if let Some(grant) = self.grants.get_mut(&owner).filter(|_| is_over) {
                grant.end_late_attempt();
            }
            return Ok(());
        };
        let (hold, was_queued) = (attempt.hold(), attempt.is_queued());
        let progress = attempt.on_reply(sent, result, &self.requests, self.now);
        // A caller that polls is warned once, and not for each attempt.
        let may_wait_for_data = attempt.sighting().is_some_and(|sighting| sighting.may_be_data());
        if may_wait_for_data && !was_queued && self.warned_of_data != attempt.name().text() {
            self.warned_of_data = attempt.name().text().into();
            self.transport.report(Event::Warning(may_be_data(&self.warned_of_data)));
        }
        match progress {
            Progress::Kept => Ok(()),
            // Its hold's early attempts are about to hear the same, and then need no undoing.
            Progress::Paused => self.drive_attempt(owner, false),
            Progress::Granted(grant) => self.end_with_grant(owner, grant, sent.at),
            Progress::Ended(Ok(outcome)) => self.end_without_hold(hold, Ok(outcome)),
            Progress::Ended(Err(error)) => self.fail(hold, error),
            Progress::Busy => self.fail_as_busy(hold),
            Progress::Retrying => self.go_on_asking(owner, false),
            Progress::Waiting { blocker } => {
                // It begins to listen only now, so it has missed whatever was announced since its request left.
                if !was_queued
                    && self.channels.listen(&mut self.transport, Listener::Attempt(owner), attempt.name())
                        >= Some(sent.at)
                {
                    attempt.wake(Ask::Heartbeat, self.now);
                }
                self.warn_of_deadlock(owner, blocker)?;
                self.review_waits_soon();
                self.go_on_asking(owner, false)
            }
        }
    }

    fn end_with_grant(&mut self, owner: OwnerId, grant: Box<Grant>, sent_at: Instant) -> Checked {
        let hold = self.remove_attempt(owner)?.hold();
        self.grants.insert(owner, grant);
        self.hold_mut(hold)?.add_grant(owner, Some(sent_at));
        self.go_on(hold)?;
        self.drive_grant(owner)
    }

    /// Ends an attempt, and has the watchdog release whatever it may have got.
    pub(super) fn undo_attempt(&mut self, owner: OwnerId) -> Checked {
        let mut attempt = self.remove_attempt(owner)?;
        attempt.abandon_early();
        if attempt.needs_undoing() {
            let release = Release::undoing(attempt.name().clone(), owner, attempt.unanswered() > 0);
            self.begin_operation(OperationKind::Release(release), None);
        }
        Ok(())
    }

    pub(super) fn remove_attempt(&mut self, owner: OwnerId) -> Checked<Attempt> {
        let mut attempt = self.attempts.remove(&owner).known()?;
        if let Some(old) = attempt.replace_note(None) {
            self.begin_operation(
                OperationKind::Note { name: attempt.name().clone(), old, new: String::new() },
                None,
            );
        }
        self.timers.clear(Timer::Attempt(owner));
        if attempt.is_queued() {
            self.stop_listening(Listener::Attempt(owner), attempt.name());
        }
        Ok(attempt)
    }

    pub(super) fn stop_listening(&mut self, listener: Listener, name: &Name) {
        let sweep_at = self.channels.leave(listener, name, self.now);
        self.timers.set_no_later(Timer::Channels, sweep_at);
    }

    pub(super) fn sweep_channels(&mut self) {
        let has_holders = self.grants.values().any(|grant| !grant.is_lost());
        if let Some(next) = self.channels.sweep(&mut self.transport, has_holders, self.now) {
            self.timers.set(Timer::Channels, next);
        }
    }
}
