//! Checking a hold, extending it and losing it.

use std::time::Duration;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::hold::{Loss, Step};
use super::state::ids::OwnerId;
use super::state::operation::OperationKind;
use super::state::timers::Timer;
use crate::options::check_extension;
use crate::{Error, Event, Id, LossReason, Notice, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn leak(&mut self, id: Id) -> Checked {
        let Some(hold) = self.holds.get_mut(&id) else { return Ok(()) };
        hold.leak();
        if hold.loss().is_some() {
            return self.forget_lost(id);
        }
        if hold.is_held() && (hold.is_left_to_expire(&self.config) || hold.spec().has_owner()) {
            return self.leave_to_expire(id);
        }
        self.transport.report(Event::Warning(format!(
            "a hold on {:?} was garbage-collected without being released; it stays held until the process exits, \
             the client closes, or its lease or max_hold ends",
            hold.spec().name()
        )));
        Ok(())
    }

    /// Stops looking after a hold, whose keys stay until its lease ends. That is a normal end, and not a loss.
    pub(super) fn leave_to_expire(&mut self, id: Id) -> Checked {
        self.end_quietly(id)?;
        self.stop_renewing(id, LossReason::Closed)
    }

    /// An error if the hold has ended or is lost. A grant whose time has run out is lost here, ahead of its timer.
    pub(super) fn verify(&mut self, id: Id) -> Checked<Result<(), Error>> {
        let Some(hold) = self.holds.get(&id) else { return Ok(Err(Error::released())) };
        if let Some(loss) = hold.loss() {
            return Ok(Err(hold.error_of(loss)));
        }
        for &owner in hold.grants() {
            let grant = self.grant(owner)?;
            if let Some(reason) = grant.loss(self.now) {
                let error = Error::lost(grant.name().text(), reason);
                return self.lose_grant(owner, reason).map(|()| Err(error));
            }
        }
        Ok(Ok(()))
    }

    pub(super) fn extend(&mut self, call: Id, id: Id, duration: Duration) -> Checked {
        if let Err(error) = check_extension(duration).and(self.verify(id)?) {
            self.calls.set_result(call, Err(error));
            return Ok(());
        }
        let (hold, until) = (self.hold(id)?, self.now + duration);
        // Another process may have released a named owner's hold, so only Redis can say that it lasts.
        let has_owner = hold.spec().has_owner();
        for owner in hold.grants().clone() {
            if has_owner || self.grant(owner)?.end() < until {
                self.begin_operation(OperationKind::Extend { owner, until }, Some(call));
            }
        }
        Ok(())
    }

    /// Like `verify`, for one grant.
    pub(super) fn verify_grant(&mut self, owner: OwnerId) -> Checked<Result<(), Error>> {
        if self.grants.get(&owner).is_some_and(|grant| grant.loss(self.now).is_none()) {
            return Ok(Ok(()));
        }
        Ok(Err(self.lose_removed(owner)?.unwrap_or_else(Error::released)))
    }

    pub(super) fn lose_grant(&mut self, owner: OwnerId, reason: LossReason) -> Checked {
        let grant = self.grants.get_mut(&owner).known()?;
        let (was_lost, holds) = (grant.is_lost(), grant.holds().clone());
        grant.lose(reason);
        self.timers.clear(Timer::Grant(owner));
        if !was_lost {
            self.restore_if_lapsed(owner);
        }
        for id in holds {
            let index = self.hold(id)?.grants().iter().position(|other| *other == owner).known()?;
            self.lose_hold(id, Loss { index, reason })?;
        }
        self.pass_turn_soon(owner);
        Ok(())
    }

    pub(super) fn lose_grants_on(&mut self, key: &str) -> Checked {
        let on_key = self.grants.iter().filter(|(_, grant)| *grant.name().target().key == *key);
        let owners: Vec<_> = on_key.map(|(owner, _)| *owner).collect();
        owners.into_iter().try_for_each(|owner| self.lose_removed(owner).map(drop))
    }

    /// Loses a grant that Redis no longer has, and gives the error; unless it has been released meanwhile.
    pub(super) fn lose_removed(&mut self, owner: OwnerId) -> Checked<Option<Error>> {
        let Some(grant) = self.grants.get(&owner) else { return Ok(None) };
        // If its time had run out, that is why it is gone.
        let reason = grant.loss(self.now).unwrap_or(LossReason::Removed);
        let error = Error::lost(grant.name().text(), reason);
        self.lose_grant(owner, reason).map(|()| Some(error))
    }

    /// Its keys stay until the hold is released or they expire: the work may not have stopped yet.
    pub(super) fn lose_hold(&mut self, id: Id, loss: Loss) -> Checked {
        let hold = self.holds.get_mut(&id).known()?;
        let (was_held, has_been_told) = (hold.is_held(), hold.is_resigning());
        match hold.step() {
            None if !was_held => return Ok(()),
            None | Some(Step::Offered(_)) => hold.lose(loss),
            Some(_) => return self.restart(id),
        }
        if was_held {
            self.stats.held -= 1;
            self.stats.lost += 1;
            let hold = self.holds.get(&id).known()?;
            let (name, details) =
                (hold.spec().targets[loss.index].name().into(), self.details_of(hold, loss.index));
            self.transport.report(Event::Lost { name, reason: loss.reason, details });
            if let Some(watcher) = hold.watcher().filter(|_| !has_been_told) {
                self.transport.deliver(watcher, Notice::Lost(id, hold.error_of(loss)));
            }
        }
        self.stop_renewing(id, loss.reason)
    }

    /// For a hold that is over, though its caller has not released it.
    fn stop_renewing(&mut self, id: Id, reason: LossReason) -> Checked {
        let hold = self.hold(id)?;
        let is_leaked = hold.watcher().is_none();
        hold.grants().clone().into_iter().try_for_each(|owner| self.stop_if_unused(owner, reason))?;
        if is_leaked { self.forget_lost(id) } else { Ok(()) }
    }

    /// A grant is renewed only for as long as a live hold rests on it.
    pub(super) fn stop_if_unused(&mut self, owner: OwnerId, reason: LossReason) -> Checked {
        let grant = self.grants.get_mut(&owner).known()?;
        if grant.holds().iter().all(|id| self.holds.get(id).is_none_or(|hold| hold.loss().is_some())) {
            grant.lose(reason);
            self.timers.clear(Timer::Grant(owner));
        }
        Ok(())
    }

    /// Frees the memory of a lost hold that nobody will release. One that closing ended is kept for an exit to free.
    fn forget_lost(&mut self, id: Id) -> Checked {
        if self.lifecycle.is_past_grace() {
            return Ok(());
        }
        if self.step_of(id).is_some() {
            return self.discard(id).map(drop);
        }
        for owner in self.holds.remove(&id).known()?.take_grants() {
            let grant = self.grants.get_mut(&owner).known()?;
            grant.leave(id, false);
            if grant.holds().is_empty() {
                self.remove_grant(owner)?;
            }
            self.pass_turn_soon(owner);
        }
        Ok(())
    }
}
