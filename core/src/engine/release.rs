//! Releasing a hold, and seeing that through in Redis.

use super::state::broken::{Checked, Known};
use super::state::grant::Grant;
use super::state::ids::OwnerId;
use super::state::operation::OperationKind;
use super::state::release::Release;
use super::state::timers::Timer;
use super::state::{Engine, Work};
use crate::{Cause, Details, Ending, Error, Event, Id, LossReason, Outcome, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn release(&mut self, call: Id, id: Id, ending: Ending) -> Checked {
        let loss = self.verify(id)?.err();
        if self.holds.get(&id).is_none_or(|hold| hold.step().is_some()) {
            // It has been released before, or has not begun.
            return Ok(());
        }
        if loss.is_none() {
            self.count_release(id)?;
        }
        let hold = self.holds.remove(&id).known()?;
        let spec = hold.spec();

        let ending =
            spec.record.as_ref().map_or(Ending::Interrupted, |record| record.ending(ending, loss.is_some()));
        // A run that was lost only by being slow may still store its result, so for a result Redis has the last word.
        let may_store = ending.has_result() && !self.is_closed();
        if ending.has_result() && !may_store {
            self.report_unstored(spec.name(), "the client is closed", self.details_of(&hold, 0));
        }
        let result = match (loss.filter(|_| !may_store), &ending) {
            (Some(error), _) => Err(error),
            (None, Ending::Unstorable(why)) => Err(Error::InvalidArgument(format!(
                "the result of key {:?} cannot be stored, and the key will not run again: {why}",
                spec.name()
            ))),
            _ => Ok(Outcome::Done),
        };
        // The holder of a lost hold does not wait for Redis, which may be why it was lost. After a close it does,
        // since the process may end as soon as this returns.
        let waits = !matches!(result, Err(Error::LockLost(reason, _)) if reason != LossReason::Closed);
        self.calls.set_result(call, result);
        let (mut ending, call) = (Some(ending), waits.then_some(call));
        hold.grants()
            .iter()
            .try_for_each(|it| self.leave_grant(id, *it, Some(ending.take().unwrap_or_default()), call))
    }

    pub(super) fn count_release(&mut self, id: Id) -> Checked {
        self.stats.held -= 1;
        self.stats.released += 1;
        if self.reports_holds {
            let hold = self.hold(id)?;
            let (name, details) = (hold.spec().name().into(), self.details_of(hold, 0));
            self.transport.report(Event::Released { name, held: self.now - hold.since(), details });
        }
        Ok(())
    }

    /// Takes a hold off a grant, and releases that in Redis if it was the last. No `ending` means it was never used.
    pub(super) fn leave_grant(
        &mut self,
        id: Id,
        owner: OwnerId,
        ending: Option<Ending>,
        call: Option<Id>,
    ) -> Checked {
        let grant = self.grants.get_mut(&owner).known()?;
        grant.leave(id, ending.is_some());
        if grant.holds().is_empty() {
            let grant = self.remove_grant(owner)?;
            self.begin_operation(OperationKind::Release(Release::of(&grant, owner, ending)), call);
            if let Some(next) = grant.won().successor {
                self.work.push_back(Work::Claim(next));
            }
        } else {
            self.stop_if_unused(owner, LossReason::Released)?;
            self.recount(owner, None, call);
        }
        self.pass_turn_soon(owner);
        Ok(())
    }

    pub(super) fn remove_grant(&mut self, owner: OwnerId) -> Checked<Box<Grant>> {
        self.timers.clear(Timer::Grant(owner));
        self.grants.remove(&owner).known()
    }

    /// The error for a release whose hold Redis turns out not to have.
    pub(super) fn on_release_gone(&mut self, release: &Release) -> Error {
        if release.owes_result() {
            let details = self.details(Some(&release.name.spec), release.token());
            self.report_unstored(release.name.text(), "its record was removed, or taken over", details);
        }
        // The release may have been so slow that the grant ran out first. A record outlives its run.
        let lapse =
            release.granted.map(|it| it.lapse).filter(|(at, _)| *at <= self.now && !release.stores_result());
        Error::lost(release.name.text(), lapse.map_or(LossReason::Removed, |(_, reason)| reason))
    }

    /// A key that is not released expires, but a result that is not stored is lost.
    pub(super) fn give_up_release(&mut self, release: &Release, cause: &str) -> Result<Outcome, Error> {
        if !release.owes_result() {
            return Ok(Outcome::Done);
        }
        let key = release.name.text();
        self.report_unstored(key, cause, self.details(Some(&release.name.spec), release.token()));
        let message = format!("key {key:?} has run, but its result may not be stored: {cause}");
        Err(Error::unavailable(Cause::Other, message))
    }

    /// Whether a result or a ticket is still on its way to Redis.
    pub(super) fn is_storing(&self) -> bool {
        self.operations.values().any(|operation| match &operation.kind {
            OperationKind::Release(release) => release.owes_result(),
            other => matches!(other, OperationKind::Detach(_)),
        })
    }

    fn report_unstored(&mut self, key: &str, cause: &str, details: Details) {
        self.transport.report(Event::Unstored { name: key.into(), cause: cause.into(), details });
    }
}
