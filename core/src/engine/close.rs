//! Shutting a client down without freeing a lock under running work.

use std::time::Duration;

use super::Engine;
use super::acquire::Step;
use super::link::Subject;
use crate::{Ending, Error, Id, Instant, LossReason, Notice, Outcome, Transport};

/// How long the last releases have to reach Redis. What they miss expires by itself.
const FLUSH: Duration = Duration::from_secs(2);

pub(super) struct Lifecycle<M> {
    phase: Phase,
    callers: Vec<(Id, M)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// Scopes may finish until then.
    Grace(Instant),
    Flushing,
    Closed,
}

impl<M> Default for Lifecycle<M> {
    fn default() -> Self {
        Self { phase: Phase::Open, callers: Vec::new() }
    }
}

impl<M> Lifecycle<M> {
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }
}

impl<T: Transport> Engine<T> {
    /// Whether closing has finished. The engine sends nothing more, so the transport can be shut down.
    pub fn is_closed(&self) -> bool {
        self.lifecycle.phase == Phase::Closed
    }

    pub(super) fn close(&mut self, grace: Duration, call: Id, mailbox: T::Mailbox) {
        self.lifecycle.callers.push((call, mailbox));
        let grace_end = match self.lifecycle.phase {
            Phase::Open => self.now() + grace,
            Phase::Grace(earlier) => earlier.min(self.now() + grace),
            Phase::Flushing | Phase::Closed => return,
        };
        let was_open = self.lifecycle.is_open();
        self.lifecycle.phase = Phase::Grace(grace_end);
        self.link.set_timer(Subject::Close, grace_end);
        if !was_open {
            return;
        }
        // Newest first, so that no waiter is handed a lock on its way out.
        for id in self.hold_ids() {
            let Some(hold) = self.holds.get(&id) else { continue };
            if hold.acquisition.is_some() && !self.is_within_scope(id) {
                self.dismiss(id);
            }
        }
        for id in self.hold_ids() {
            let Some(hold) = self.holds.get(&id) else { continue };
            if hold.is_scope || hold.acquisition.is_some() || hold.lost.is_some() || self.is_within_scope(id)
            {
                continue;
            }
            if let Some(watcher) = &hold.watcher {
                let error = Error::lost(hold.spec.name(), LossReason::Closed);
                self.link.transport.deliver(watcher, Notice::Lost(id, error));
            }
            self.release(id, Ending::Interrupted, None);
        }
    }

    pub(super) fn on_close_timer(&mut self) {
        match self.lifecycle.phase {
            Phase::Grace(_) => {
                for id in self.hold_ids() {
                    if self.step_of(id).is_some() {
                        self.dismiss(id);
                    } else {
                        self.lose_hold(id, 0, LossReason::Closed);
                    }
                }
            }
            Phase::Flushing => self.drop_errands(),
            Phase::Open | Phase::Closed => {}
        }
    }

    pub(super) fn advance_close(&mut self) {
        if matches!(self.lifecycle.phase, Phase::Grace(_)) && self.stats.held + self.stats.waiting == 0 {
            self.lifecycle.phase = Phase::Flushing;
            self.link.set_timer(Subject::Close, self.now() + FLUSH);
        }
        if self.lifecycle.phase == Phase::Flushing && self.errands.is_empty() {
            self.lifecycle.phase = Phase::Closed;
            self.link.clear_timer(Subject::Close);
        }
        if self.is_closed() {
            for (call, mailbox) in std::mem::take(&mut self.lifecycle.callers) {
                self.link.finish(&mailbox, call, Ok(Outcome::Done));
            }
        }
    }

    /// Fails a call. One that was already offered its hold learns of this when it comes to take it.
    fn dismiss(&mut self, id: Id) {
        if self.step_of(id) == Some(Step::Offered) {
            self.discard(id);
        } else {
            self.fail(id, Error::closed());
        }
    }

    /// Whether a hold is, or is about to be, nested in a running scope, whose work it is part of.
    fn is_within_scope(&self, id: Id) -> bool {
        let Some(hold) = self.holds.get(&id) else { return false };
        let is_running_scope = |other: &Id| {
            let other = self.holds.get(other);
            other.is_some_and(|other| other.is_scope && other.acquisition.is_none())
        };
        match self.step_of(id) {
            Some(Step::Attempting(_)) => false,
            Some(Step::Turn(owner)) => {
                self.grants.get(&owner).is_some_and(|grant| grant.holds.iter().any(is_running_scope))
            }
            _ => (hold.grants.iter().filter_map(|owner| self.grants.get(owner)))
                .any(|grant| grant.holds.iter().take_while(|other| **other != id).any(is_running_scope)),
        }
    }

    fn hold_ids(&self) -> Vec<Id> {
        let mut ids: Vec<_> = self.holds.keys().copied().collect();
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids
    }
}
