//! Hearing promptly that a hold has been removed, without waiting for its next renewal.
//!
//! A forced release publishes on the holder's own channel, and a periodic check finds any other removal. Either only
//! brings the next renewal forward, which finds out the truth. So a false notice costs one script, and a lost one
//! costs time. A grant takes up each as it gets older, so a short hold pays for neither.

use std::time::Duration;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::ids::OwnerId;
use super::state::in_flight::{Sender, Sent};
use super::state::timers::Timer;
use crate::{Failure, Reply, Transport};

/// How many grants are checked in one interval, which bounds what a client costs Redis. More of them take turns.
const MAX_CHECKS: usize = 1000;

impl<T: Transport> Engine<T> {
    /// The grant may have ended since the notice was sent.
    pub(super) fn suspect_grant(&mut self, owner: OwnerId) -> Checked {
        match self.grants.get_mut(&owner).is_some_and(|grant| grant.suspect(self.now)) {
            true => self.drive_grant(owner),
            false => Ok(()),
        }
    }

    /// Begins to look out for the removal of a grant, if that is old enough or the client is listening anyway.
    pub(super) fn monitor(&mut self, owner: OwnerId) -> Checked {
        let grant = self.grants.get_mut(&owner).known()?;
        if !grant.begin_listening(self.channels.serves_holders(), self.now) {
            return Ok(());
        }
        if let Some(sweep_at) = self.channels.listen_for_holders(&mut self.transport, self.now) {
            self.timers.set_no_later(Timer::Channels, sweep_at);
        }
        if let Some(interval) = self.config.check_interval.filter(|_| !self.timers.is_set(Timer::Checks)) {
            self.timers.set(Timer::Checks, grant.since() + interval);
        }
        Ok(())
    }

    /// Checks the grants whose turn it is, unless Redis is behind with their renewals.
    pub(super) fn send_checks(&mut self) {
        let Some(interval) = self.config.check_interval else { return };
        if self.grants.values().all(|grant| grant.is_lost()) {
            return self.unchecked.clear();
        }
        self.timers.set(Timer::Checks, self.now + interval);
        if !self.renewals.backlog.is_empty() {
            return;
        }
        let count = self.check_unchecked(MAX_CHECKS, interval);
        if count < MAX_CHECKS {
            self.unchecked.extend(self.grants.keys());
            self.check_unchecked(MAX_CHECKS - count, interval);
        }
    }

    /// Goes on with the current pass over the grants, and gives the number of checks that it has sent.
    fn check_unchecked(&mut self, limit: usize, interval: Duration) -> usize {
        let mut count = 0;
        while count < limit
            && let Some(owner) = self.unchecked.pop()
        {
            if let Some(grant) = self.grants.get_mut(&owner)
                && grant.begin_check(interval, self.now)
            {
                let sent = Sent { id: self.ids.request(), at: self.now, ttl: Duration::ZERO };
                let request = self.requests.check(grant.name(), owner);
                self.in_flight.send(&mut self.transport, Sender::Check(owner), sent, request);
                count += 1;
            }
        }
        count
    }

    /// A check that has failed says nothing, and is not sent again before its next turn.
    pub(super) fn on_check_reply(&mut self, owner: OwnerId, result: &Result<Reply, Failure>) -> Checked {
        self.grants.entry(owner).and_modify(|grant| grant.end_check());
        if result.as_ref().is_ok_and(|reply| reply.text == "gone") {
            self.suspect_grant(owner)
        } else {
            Ok(())
        }
    }
}
