//! Shutting a client down without freeing a lock under running work, or breaking that work.

use std::time::Duration;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::hold::{Hold, Loss, Origin, Step};
use super::state::lifecycle::Phase;
use super::state::timers::Timer;
use crate::inspection::sorting::sorted;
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

    pub(super) fn close(&mut self, grace: Duration, call: Id) -> Checked {
        self.lifecycle.callers.push((call, self.calls.remove(call).known()?));
        if !self.lifecycle.begin_grace(self.now, grace) {
            return Ok(());
        }
        self.end_watches()?;
        for (id, hold) in self.holds.iter_mut().filter(|(_, hold)| hold.is_held()) {
            if hold.is_for_a_role() {
                hold.resign();
                hold.watcher()
                    .inspect(|it| self.transport.deliver(it, Notice::Lost(*id, hold.error_of(CLOSED))));
            }
            if hold.task() != 0 || !hold.is_scope() {
                self.lifecycle.add_hold(hold.task(), *id);
            }
        }
        for id in self.hold_ids() {
            if self.step_of(id).is_some() && !self.is_admitted(id)? {
                self.dismiss(id)?;
            }
        }
        Ok(())
    }

    /// The process is ending, and with it the work under a bare hold. A scope may be on a thread that still runs.
    pub(super) fn free_bare_holds(&mut self) -> Checked {
        let is_freed = |hold: &Hold<_>| !hold.is_scope() && !hold.is_left_to_expire(&self.config);
        let mut ids = self.hold_ids();
        ids.retain(|id| self.holds.get(id).is_some_and(|hold| is_freed(hold)));
        for id in &ids {
            if self.hold(*id)?.is_held() {
                self.end_quietly(*id)?;
            }
        }
        self.end_grace()?;
        for id in ids {
            let grants = self.holds.get_mut(&id).map(|hold| hold.take_grants()).unwrap_or_default();
            grants
                .into_iter()
                .try_for_each(|owner| self.leave_grant(id, owner, Some(Ending::Interrupted), None))?;
        }
        Ok(())
    }

    /// Tells a holder that its hold is over, but reports a normal end and not a loss.
    pub(super) fn end_quietly(&mut self, id: Id) -> Checked {
        let hold = self.holds.get_mut(&id).known()?;
        hold.lose(CLOSED);
        hold.watcher().inspect(|it| self.transport.deliver(it, Notice::Lost(id, hold.error_of(CLOSED))));
        self.count_release(id)
    }

    /// Whether any hold is still to be released.
    fn awaits_release(&self) -> bool {
        self.stats.held > 0
            && self.holds.values().any(|it| it.is_held() && !it.is_left_to_expire(&self.config))
    }

    /// Whether an acquire may go on. During the grace, it has to be part of the work under a hold.
    pub(super) fn is_admitted(&self, id: Id) -> Checked<bool> {
        let Phase::Grace { .. } = self.lifecycle.phase else { return Ok(self.lifecycle.is_open()) };
        let caller = self.hold(id)?;
        if caller.is_for_a_role() && caller.origin() == Origin::Acquire {
            return Ok(false);
        }
        let held = |id: &Id| self.holds.get(id).filter(|hold| hold.is_held());
        let mut scopes = caller.acquisition().known()?.scopes().iter();
        let mut own = self.lifecycle.holds_of(caller.task()).filter_map(held);
        // Where tasks cannot be told apart, any caller may be a bare hold's work, unless it wants that very hold.
        let is_rival = |hold: &Hold<_>| caller.task() == 0 && hold.spec().key() == caller.spec().key();
        Ok(scopes.any(|scope| held(scope).is_some()) || own.any(|hold| !is_rival(hold)))
    }

    /// Moves on to whichever phase is due, and ends the `Close` calls once there is nothing left to wait for.
    pub(super) fn advance_close(&mut self) -> Checked {
        if self.lifecycle.is_open() { Ok(()) } else { self.advance_phase() }
    }

    #[cold]
    fn advance_phase(&mut self) -> Checked {
        if let Phase::Grace { ends_at, .. } = self.lifecycle.phase {
            let awaits_release = self.awaits_release();
            if !awaits_release && self.stats.waiting > 0 {
                self.end_holds()?;
            }
            if self.now < ends_at && (awaits_release || self.is_storing()) {
                self.timers.set(Timer::Close, ends_at);
                return Ok(());
            }
            self.end_grace()?;
        }
        if self.finish_releasing()? {
            for (call, mailbox) in std::mem::take(&mut self.lifecycle.callers) {
                self.finish(&mailbox, call, Ok(Outcome::Done));
            }
        }
        Ok(())
    }

    /// Says whether `close` has nothing left to wait for.
    fn finish_releasing(&mut self) -> Checked<bool> {
        let (Phase::Releasing { let_go_by, mut flush_by, ends_at }, now) = (self.lifecycle.phase, self.now)
        else {
            return Ok(true);
        };
        if flush_by <= now {
            self.drop_operations()?;
        }
        let is_flushed = flush_by <= now || (self.operations.is_empty() && self.transport.flush());
        flush_by = if is_flushed { Instant::NEVER } else { flush_by.min(now + FLUSH) };
        self.lifecycle.phase = Phase::Releasing { let_go_by, flush_by, ends_at };
        let has_keys = !self.grants.is_empty() && now < ends_at;
        let is_letting_go = has_keys && now < let_go_by;
        if !is_flushed {
            self.timers.set(Timer::Close, flush_by);
        } else if has_keys {
            self.timers.set(Timer::Close, if is_letting_go { let_go_by.min(ends_at) } else { ends_at });
        } else {
            self.timers.clear(Timer::Close);
            self.lifecycle.phase = Phase::Closed;
        }
        Ok(is_flushed && !is_letting_go)
    }

    fn end_grace(&mut self) -> Checked {
        let Phase::Grace { length, .. } = self.lifecycle.phase else { return Ok(()) };
        let let_go = if self.awaits_release() { length.min(LET_GO) } else { Duration::ZERO };
        // A lock that is known to have been removed leaves nothing to release. A record may still get its result.
        let grants = self.grants.values().filter(|grant| {
            grant.loss(self.now) != Some(LossReason::Removed) || grant.name().spec.record.is_some()
        });
        // A lease that is left to expire may last for days, and must not keep a closed client's connections open.
        let is_left = |id| self.holds.get(id).is_some_and(|hold| hold.is_left_to_expire(&self.config));
        let ends = grants.map(|grant| match grant.holds().iter().all(is_left) {
            true => grant.valid_until().min(self.now + self.config.watchdog_timeout),
            false => grant.valid_until(),
        });
        let ends_at = ends.max().unwrap_or_default();
        self.lifecycle.phase =
            Phase::Releasing { let_go_by: self.now + let_go, flush_by: Instant::NEVER, ends_at };
        self.end_holds()
    }

    /// Fails every call that is acquiring, and tells every holder of its loss.
    fn end_holds(&mut self) -> Checked {
        self.hold_ids().into_iter().try_for_each(|id| match self.holds.get(&id) {
            Some(hold) if hold.step().is_some() => self.dismiss(id),
            Some(hold) if hold.is_held() && hold.is_left_to_expire(&self.config) => self.leave_to_expire(id),
            Some(_) => self.lose_hold(id, CLOSED),
            None => Ok(()),
        })
    }

    /// Fails a call. One that was already offered its hold learns of this when it comes to take it.
    fn dismiss(&mut self, id: Id) -> Checked {
        if !matches!(self.step_of(id), Some(Step::Offered(_))) {
            return self.fail(id, Error::closed());
        }
        self.report_giving_up(id, Some(&Error::closed()));
        self.discard(id).map(drop)
    }

    /// Newest first, so that no waiter is handed a lock on its way out. Ending one hold may end later ones in the list.
    fn hold_ids(&self) -> Vec<Id> {
        let mut ids = sorted(self.holds.keys().copied().collect());
        ids.reverse();
        ids
    }
}
