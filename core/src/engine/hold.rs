//! Checking a hold, extending it, losing it and releasing it.

use std::time::Duration;

use super::state::Engine;
use super::state::hold::{HoldState, Loss, Step};
use super::state::ids::{OwnerId, known};
use super::state::operation::{OperationKind, Release};
use super::state::timers::Timer;
use crate::options::{Family, check_extension};
use crate::protocol::once;
use crate::{Ending, Error, Event, Id, LossReason, Notice, Outcome, Transport};

impl<T: Transport> Engine<T> {
    /// Says that the host's object for a hold was collected unreleased. The lock stays held, since the work that it
    /// guards may still be running, and a warning is reported unless its lease was meant to end it.
    pub fn mark_leaked(&mut self, id: Id) {
        let Some(hold) = self.holds.get_mut(&id) else { return };
        hold.watcher = None;
        if hold.loss().is_some() {
            return self.forget_lost(id);
        }
        if hold.is_left_to_expire(&self.config) {
            return self.leave_to_expire(id);
        }
        self.transport.report(Event::Warning(format!(
            "a hold on {:?} was garbage-collected without being released; it stays held until the process exits, \
             the client closes, or its lease or max_hold ends",
            hold.spec.name()
        )));
    }

    /// Stops looking after a hold, whose keys stay until its lease ends. That is a normal end, and not a loss.
    pub(super) fn leave_to_expire(&mut self, id: Id) {
        self.end_quietly(id);
        let hold = known!(self.holds.get(&id));
        let is_leaked = hold.watcher.is_none();
        for owner in hold.grants.clone() {
            self.stop_if_unused(owner, LossReason::Closed);
        }
        if is_leaked {
            self.forget_lost(id);
        }
    }

    /// Fails if the hold has ended or is lost. A grant whose time has run out is lost here, ahead of its timer.
    pub(super) fn verify(&mut self, id: Id) -> Result<(), Error> {
        let hold = self.holds.get(&id).ok_or_else(Error::released)?;
        if let Some(loss) = hold.loss() {
            return Err(hold.error_of(loss));
        }
        let lost = hold.grants.iter().find_map(|owner| {
            let grant = known!(self.grants.get(owner));
            let reason = grant.loss(self.now)?;
            Some((*owner, reason, Error::lost(grant.name.text(), reason)))
        });
        let Some((owner, reason, error)) = lost else { return Ok(()) };
        self.lose_grant(owner, reason);
        Err(error)
    }

    pub(super) fn extend(&mut self, call: Id, id: Id, duration: Duration, mailbox: T::Mailbox) {
        if let Err(error) = check_extension(duration).and_then(|()| self.verify(id)) {
            return self.finish(&mailbox, call, Err(error));
        }
        let until = self.now + duration;
        self.calls.open(call, mailbox, Ok(Outcome::Done));
        for owner in known!(self.holds.get(&id)).grants.clone() {
            if known!(self.grants.get(&owner)).end() < until {
                self.begin_operation(OperationKind::Extend { owner, until }, Some(call));
            }
        }
        self.finish_call_if_done(call);
    }

    /// Like `verify`, for one grant.
    pub(super) fn verify_grant(&mut self, owner: OwnerId) -> Result<(), Error> {
        let is_live = self.grants.get(&owner).is_some_and(|grant| grant.loss(self.now).is_none());
        if is_live { Ok(()) } else { Err(self.lose_removed(owner).unwrap_or_else(Error::released)) }
    }

    pub(super) fn lose_grant(&mut self, owner: OwnerId, reason: LossReason) {
        let grant = known!(self.grants.get_mut(&owner));
        grant.lose(reason);
        self.timers.clear(Timer::Grant(owner));
        for id in grant.holds.clone() {
            // The loss of one hold may make another, which was still acquiring, fail or start over.
            let grants = self.holds.get(&id).map(|hold| &hold.grants);
            if let Some(index) = grants.and_then(|grants| grants.iter().position(|other| *other == owner)) {
                self.lose_hold(id, Loss { index, reason });
            }
        }
        self.pass_turn(owner);
    }

    pub(super) fn lose_grants_on(&mut self, key: &str) {
        let on_key = self.grants.iter().filter(|(_, grant)| *grant.name.target().key == *key);
        for owner in on_key.map(|(owner, _)| *owner).collect::<Vec<_>>() {
            self.lose_removed(owner);
        }
    }

    /// Loses a grant that Redis no longer has, and gives the error; unless it has been released meanwhile.
    pub(super) fn lose_removed(&mut self, owner: OwnerId) -> Option<Error> {
        let grant = self.grants.get(&owner)?;
        // If its time had run out, that is why it is gone.
        let reason = grant.loss(self.now).unwrap_or(LossReason::Removed);
        let error = Error::lost(grant.name.text(), reason);
        self.lose_grant(owner, reason);
        Some(error)
    }

    /// Its keys stay until the hold is released or they expire: the work may not have stopped yet.
    pub(super) fn lose_hold(&mut self, id: Id, loss: Loss) {
        let hold = known!(self.holds.get_mut(&id));
        match &mut hold.state {
            HoldState::Lost(_) => return,
            HoldState::Acquiring(acquisition) => match &mut acquisition.step {
                // Starting over waits until the caller is there to take the result.
                Step::Offered(first) => _ = first.get_or_insert(loss),
                _ => return self.restart(id),
            },
            HoldState::Held | HoldState::Resigning => {
                let has_been_told = hold.is_resigning();
                hold.state = HoldState::Lost(loss);
                self.stats.held -= 1;
                self.stats.lost += 1;
                let hold = known!(self.holds.get(&id));
                let (name, details) =
                    (hold.spec.targets[loss.index].name().into(), self.details_of(hold, loss.index));
                self.transport.report(Event::Lost { name, reason: loss.reason, details });
                if let Some(watcher) = hold.watcher.as_ref().filter(|_| !has_been_told) {
                    self.transport.deliver(watcher, Notice::Lost(id, hold.error_of(loss)));
                }
            }
        }
        let hold = known!(self.holds.get(&id));
        let is_leaked = hold.watcher.is_none();
        for owner in hold.grants.clone() {
            self.stop_if_unused(owner, loss.reason);
        }
        if is_leaked {
            self.forget_lost(id);
        }
    }

    /// A grant is renewed only for as long as a live hold rests on it.
    fn stop_if_unused(&mut self, owner: OwnerId, reason: LossReason) {
        let grant = known!(self.grants.get_mut(&owner));
        if grant.holds.iter().all(|id| self.holds.get(id).is_none_or(|hold| hold.loss().is_some())) {
            grant.lose(reason);
            self.timers.clear(Timer::Grant(owner));
        }
    }

    /// Frees the memory of a lost hold that nobody will release. One that closing ended is kept for an exit to free.
    fn forget_lost(&mut self, id: Id) {
        if self.lifecycle.is_past_grace() {
            return;
        }
        if self.step_of(id).is_some() {
            return drop(self.discard(id));
        }
        for owner in known!(self.holds.remove(&id)).grants {
            let grant = known!(self.grants.get_mut(&owner));
            grant.holds.retain(|other| *other != id);
            if grant.holds.is_empty() {
                self.remove_grant(owner);
            }
            self.pass_turn(owner);
        }
    }

    pub(super) fn release(&mut self, call: Id, id: Id, ending: Ending, mailbox: T::Mailbox) {
        let loss = self.verify(id).err();
        if self.holds.get(&id).is_none_or(|hold| hold.step().is_some()) {
            // It has been released before, or has not begun.
            return self.finish(&mailbox, call, Ok(Outcome::Done));
        }
        if loss.is_none() {
            self.count_release(id);
        }
        let hold = known!(self.holds.remove(&id));

        let ending = match hold.spec.family() {
            Family::Once => once::recorded_ending(ending, loss.is_some()),
            _ => Ending::Interrupted,
        };
        // A run that was lost only by being slow may still store its result, so for a result Redis has the last word.
        let may_store = ending.has_result() && !self.is_closed();
        if ending.has_result() && !may_store {
            self.report_unstored(hold.spec.name(), "the client is closed", self.details_of(&hold, 0));
        }
        let result = match (loss.filter(|_| !may_store), &ending) {
            (Some(error), _) => Err(error),
            (None, Ending::Unstorable(why)) => Err(Error::InvalidArgument(format!(
                "the result of key {:?} cannot be stored, and the key will not run again: {why}",
                hold.spec.name()
            ))),
            _ => Ok(Outcome::Done),
        };
        // The holder of a lost hold does not wait for Redis, which may be why it was lost. After a close it does,
        // since the process may end as soon as this returns.
        let call = if matches!(result, Err(Error::LockLost(reason, _)) if reason != LossReason::Closed) {
            self.finish(&mailbox, call, result);
            None
        } else {
            self.calls.open(call, mailbox, result);
            Some(call)
        };
        let mut ending = Some(ending);
        for owner in hold.grants {
            self.leave_grant(id, owner, Some(ending.take().unwrap_or_default()), call);
        }
        call.inspect(|call| self.finish_call_if_done(*call));
    }

    pub(super) fn count_release(&mut self, id: Id) {
        self.stats.held -= 1;
        self.stats.released += 1;
        if self.reports_holds {
            let hold = known!(self.holds.get(&id));
            let (name, details) = (hold.spec.name().into(), self.details_of(hold, 0));
            self.transport.report(Event::Released { name, held: self.now - hold.since, details });
        }
    }

    /// Takes a hold off a grant, and releases that in Redis if it was the last. No `ending` means it was never used.
    pub(super) fn leave_grant(&mut self, id: Id, owner: OwnerId, ending: Option<Ending>, call: Option<Id>) {
        let grant = known!(self.grants.get_mut(&owner));
        grant.holds.retain(|other| *other != id);
        grant.was_used |= ending.is_some();
        if grant.holds.is_empty() {
            let grant = *known!(self.remove_grant(owner));
            let successor = grant.successor;
            self.begin_operation(OperationKind::Release(Release::of(grant, owner, ending)), call);
            successor.inspect(|next| self.claim_behind_release(*next));
        } else {
            self.stop_if_unused(owner, LossReason::Released);
            self.recount(owner, None, call);
        }
        self.pass_turn(owner);
    }
}
