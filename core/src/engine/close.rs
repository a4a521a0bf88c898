//! Shutting a client down without freeing a lock under running work, or breaking that work.

use std::time::Duration;

use super::state::Engine;
use super::state::hold::{Hold, HoldState, Loss, Step};
use super::state::ids::known;
use super::state::lifecycle::Phase;
use super::state::timers::Timer;
use crate::inspection::sorting::sorted;
use crate::options::Family;
use crate::{Ending, Error, Id, Instant, LossReason, Notice, Outcome, Transport};

/// How long the last releases have to reach Redis. What they miss expires by itself.
const FLUSH: Duration = Duration::from_secs(2);
/// How long `close` waits for holders that it has told of their loss to let go; or its grace, if that is less.
const LET_GO: Duration = Duration::from_secs(1);
const CLOSED: Loss = Loss { index: 0, reason: LossReason::Closed };

impl<T: Transport> Engine<T> {
    /// Whether closing has finished. The engine sends nothing more, so the transport can be shut down.
    ///
    /// This comes later than the end of the `Close` call while a holder may still release its key.
    pub fn is_closed(&self) -> bool {
        self.lifecycle.phase == Phase::Closed
    }

    pub(super) fn close(&mut self, grace: Duration, call: Id, mailbox: T::Mailbox) {
        self.lifecycle.callers.push((call, mailbox));
        if !self.lifecycle.begin_grace(self.now, grace) {
            return;
        }
        self.end_elections();
        for (id, hold) in self.holds.iter().filter(|(_, hold)| hold.is_held()) {
            if hold.task != 0 || !hold.is_scope {
                self.lifecycle.add_hold(hold.task, *id);
            }
        }
        for id in self.hold_ids() {
            if self.step_of(id).is_some() && !self.is_admitted(id) {
                self.dismiss(id);
            }
        }
    }

    /// The process is ending, and with it the work under a bare hold. A scope may be on a thread that still runs.
    pub(super) fn free_bare_holds(&mut self) {
        for id in self.hold_ids() {
            if self.holds.get(&id).is_some_and(|hold| self.is_freed_by_exit(hold) && hold.is_held()) {
                self.end_quietly(id);
            }
        }
        self.end_grace();
        for id in self.hold_ids() {
            if self.holds.get(&id).is_some_and(|hold| self.is_freed_by_exit(hold)) {
                for owner in std::mem::take(&mut known!(self.holds.get_mut(&id)).grants) {
                    self.leave_grant(id, owner, Some(Ending::Interrupted), None);
                }
            }
        }
    }

    fn is_freed_by_exit(&self, hold: &Hold<T::Mailbox>) -> bool {
        !hold.is_scope && !hold.is_left_to_expire(&self.config)
    }

    /// Tells a holder that its hold is over, but reports a normal end and not a loss.
    pub(super) fn end_quietly(&mut self, id: Id) {
        let hold = known!(self.holds.get_mut(&id));
        hold.state = HoldState::Lost(CLOSED);
        if let Some(watcher) = &hold.watcher {
            self.transport.deliver(watcher, Notice::Lost(id, hold.error_of(CLOSED)));
        }
        self.count_release(id);
    }

    /// Whether any hold is still to be released.
    fn awaits_release(&self) -> bool {
        self.stats.held > 0
            && self.holds.values().any(|it| it.is_held() && !it.is_left_to_expire(&self.config))
    }

    /// Whether an acquire may go on. During the grace, it has to be part of the work under a hold.
    pub(super) fn is_admitted(&self, id: Id) -> bool {
        let Phase::Grace { .. } = self.lifecycle.phase else { return self.lifecycle.is_open() };
        let caller = known!(self.holds.get(&id));
        if caller.spec.is_election() && !caller.is_alias {
            return false;
        }
        let held = |id: &Id| self.holds.get(id).filter(|hold| hold.is_held());
        let mut scopes = known!(caller.acquisition()).scopes.iter();
        let mut own = self.lifecycle.holds_of(caller.task).filter_map(held);
        // Where tasks cannot be told apart, any caller may be a bare hold's work, unless it wants that very hold.
        let is_rival = |hold: &Hold<_>| caller.task == 0 && hold.spec.key() == caller.spec.key();
        scopes.any(|scope| held(scope).is_some()) || own.any(|hold| !is_rival(hold))
    }

    /// Moves on to whichever phase is due, and ends the `Close` calls once there is nothing left to wait for.
    pub(super) fn advance_close(&mut self) {
        if !self.lifecycle.is_open() {
            self.advance_phase();
        }
    }

    #[cold]
    fn advance_phase(&mut self) {
        let now = self.now;
        if let Phase::Grace { ends_at, .. } = self.lifecycle.phase {
            let awaits_release = self.awaits_release();
            if !awaits_release && self.stats.waiting > 0 {
                self.end_holds();
            }
            if now < ends_at && (awaits_release || self.is_storing()) {
                return self.timers.set(Timer::Close, ends_at);
            }
            self.end_grace();
        }
        if let Phase::Releasing { let_go_by, mut flush_by, ends_at } = self.lifecycle.phase {
            if flush_by <= now {
                self.drop_operations();
            }
            let is_flushed = flush_by <= now || (self.operations.is_empty() && self.transport.flush());
            flush_by = if is_flushed { Instant::NEVER } else { flush_by.min(now + FLUSH) };
            self.lifecycle.phase = Phase::Releasing { let_go_by, flush_by, ends_at };
            let has_keys = !self.grants.is_empty() && now < ends_at;
            if !is_flushed {
                return self.timers.set(Timer::Close, flush_by);
            } else if has_keys && now < let_go_by {
                return self.timers.set(Timer::Close, let_go_by.min(ends_at));
            } else if has_keys {
                self.timers.set(Timer::Close, ends_at);
            } else {
                self.timers.clear(Timer::Close);
                self.lifecycle.phase = Phase::Closed;
            }
        }
        for (call, mailbox) in std::mem::take(&mut self.lifecycle.callers) {
            self.finish(&mailbox, call, Ok(Outcome::Done));
        }
    }

    fn end_grace(&mut self) {
        let Phase::Grace { length, .. } = self.lifecycle.phase else { return };
        let let_go = if self.awaits_release() { length.min(LET_GO) } else { Duration::ZERO };
        // A lock that is known to have been removed leaves nothing to release. A `once` may still have a result to store.
        let grants = self.grants.values().filter(|grant| {
            grant.loss(self.now) != Some(LossReason::Removed) || grant.name.spec.family() == Family::Once
        });
        // A lease that is left to expire may last for days, and must not keep a closed client's connections open.
        let is_left = |id| self.holds.get(id).is_some_and(|hold| hold.is_left_to_expire(&self.config));
        let ends = grants.map(|grant| match grant.holds.iter().all(is_left) {
            true => grant.valid_until().min(self.now + self.config.watchdog_timeout),
            false => grant.valid_until(),
        });
        let ends_at = ends.max().unwrap_or_default();
        self.lifecycle.phase =
            Phase::Releasing { let_go_by: self.now + let_go, flush_by: Instant::NEVER, ends_at };
        self.end_holds();
    }

    /// Fails every call that is acquiring, and tells every holder of its loss.
    fn end_holds(&mut self) {
        for id in self.hold_ids() {
            if self.step_of(id).is_some() {
                self.dismiss(id);
            } else if let Some(hold) = self.holds.get(&id).filter(|hold| hold.is_held()) {
                match hold.is_left_to_expire(&self.config) {
                    true => self.leave_to_expire(id),
                    false => self.lose_hold(id, CLOSED),
                }
            }
        }
    }

    /// Fails a call. One that was already offered its hold learns of this when it comes to take it.
    fn dismiss(&mut self, id: Id) {
        if matches!(self.step_of(id), Some(Step::Offered(_))) {
            self.report_giving_up(id, Some(&Error::closed()));
            self.discard(id);
        } else {
            self.fail(id, Error::closed());
        }
    }

    /// Newest first, so that no waiter is handed a lock on its way out. Ending one hold may end later ones in the list.
    fn hold_ids(&self) -> Vec<Id> {
        let mut ids = sorted(self.holds.keys().copied().collect());
        ids.reverse();
        ids
    }
}
