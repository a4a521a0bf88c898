//! Re-entry: what a caller's scopes entitle it to.

use std::time::Duration;

use super::state::Engine;
use super::state::hold::{Acquisition, Hold, Step};
use super::state::ids::{OperationId, OwnerId, known};
use super::state::operation::OperationKind;
use super::state::timers::Timer;
use crate::options::{Access, Entry, Family};
use crate::protocol::keys::Target;
use crate::{Error, Event, Id, Instant, Kind, Transport};

/// Whether a caller re-enters one name.
pub(super) enum Reentry {
    /// It has to ask Redis; for a reader, perhaps on the strength of its own write grant.
    No {
        writer: Option<OwnerId>,
    },
    /// It re-enters this grant.
    Now(OwnerId),
    /// It does once another task of its scope has left.
    InTurn(OwnerId),
    Refused(Error),
}

/// A scope around the caller that has the name it wants.
struct Scope<'a, M> {
    id: Id,
    hold: &'a Hold<M>,
    /// Its grant of that name.
    owner: OwnerId,
}

/// Whether a caller that is inside a holder's scope re-enters without having asked to.
///
/// Tasks, timers and queued callbacks inherit a scope and then run beside its holder, so being inside is not enough.
fn reenters_unasked<M>(caller: &Hold<M>, holder: &Hold<M>) -> bool {
    match (caller.spec.reentrant, holder.spec.reentrant) {
        (Some(false), _) | (_, Some(false)) => false,
        (Some(true), _) | (_, Some(true)) => true,
        (None, None) => caller.is_same_task(holder),
    }
}

impl<T: Transport> Engine<T> {
    /// Innermost first.
    fn scopes_on<'a>(
        &'a self,
        scopes: &'a [Id],
        target: &'a Target,
    ) -> impl Iterator<Item = Scope<'a, T::Mailbox>> {
        scopes.iter().rev().filter_map(|&id| {
            let hold = self.holds.get(&id)?;
            let index = hold.spec.targets.binary_search_by(|other| other.key.cmp(&target.key)).ok()?;
            Some(Scope { id, hold, owner: *hold.grants.get(index)? })
        })
    }

    pub(super) fn reentry(
        &self,
        hold: &Hold<T::Mailbox>,
        Acquisition { scopes, within, .. }: &Acquisition<T::Mailbox>,
        target: &Target,
    ) -> Reentry {
        let Access::Hold(kind) = hold.spec.access else {
            return Reentry::No { writer: None };
        };
        let never_reenters = matches!(kind, Kind::Semaphore { .. }) || hold.spec.entry != Entry::Queue;
        if never_reenters && !hold.is_alias {
            return Reentry::No { writer: None };
        }
        let innermost =
            |kind| self.scopes_on(scopes, target).find(|scope| scope.hold.spec.access == Access::Hold(kind));
        let may_enter =
            |scope: &Scope<'_, _>| *within == Some(scope.id) || reenters_unasked(hold, scope.hold);

        if let Some(Scope { hold: outer, owner, .. }) = innermost(kind).filter(may_enter) {
            let Some(grant) = self.grants.get(&owner) else {
                debug_assert!(false, "a scope's grant is missing");
                return Reentry::Refused(Error::released());
            };
            if let Some(reason) = outer.loss().map(|loss| loss.reason).or(grant.loss(self.now)) {
                return Reentry::Refused(Error::lost(target.name(), reason));
            }
            // Holds nested deeper than the caller's scope belong to its siblings.
            let mut deeper = grant.holds.iter().rev().take_while(|id| !scopes.contains(id));
            let is_sibling = |other: &Hold<_>| !other.is_alias && !hold.is_same_task(other);
            let takes_turns = !hold.is_alias && kind != Kind::Read;
            if takes_turns && deeper.any(|id| self.holds.get(id).is_some_and(|other| is_sibling(other))) {
                return Reentry::InTurn(owner);
            }
            return Reentry::Now(owner);
        }
        let is_own = |scope: Scope<'_, _>| may_enter(&scope) || hold.is_same_task(scope.hold);
        match kind {
            Kind::Write if innermost(Kind::Read).is_some_and(is_own) => {
                Reentry::Refused(Error::InvalidArgument(format!(
                    "cannot upgrade {:?} from read to write, which would deadlock: release the read side first",
                    target.name()
                )))
            }
            Kind::Read => {
                Reentry::No { writer: innermost(Kind::Write).filter(may_enter).map(|scope| scope.owner) }
            }
            _ => Reentry::No { writer: None },
        }
    }

    /// Whether a call that Redis has refused may not be granted until one of the scopes around it ends.
    fn waits_for_own_scope(&self, hold: &Hold<T::Mailbox>) -> bool {
        let acquisition = known!(hold.acquisition());
        let Step::Attempting(_) = acquisition.step else { return false };
        let mut scopes = self.scopes_on(&acquisition.scopes, &hold.spec.targets[hold.grants.len()]);
        // Even with permits left, a semaphore's queue may be stuck behind a caller that needs the scope's.
        scopes.any(|scope| scope.hold.loss().is_none())
    }

    /// The hold that has the turn for which a call waits, if the caller itself may have taken it. A scope that the
    /// caller is not inside is another task's.
    fn own_hold_in_the_way(&self, caller: &Hold<T::Mailbox>) -> Option<&Hold<T::Mailbox>> {
        let Some(Step::Turn(owner)) = caller.step() else { return None };
        let sibling = self.holds.get(self.grants.get(&owner)?.holds.last()?)?;
        (caller.task == 0 && !sibling.is_scope).then_some(&**sibling)
    }

    /// For a call that may be waiting for itself, what to do about it.
    pub(super) fn advice_on_waiting_for_itself(&self, id: Id) -> Option<String> {
        let hold = known!(self.holds.get(&id));
        if self.own_hold_in_the_way(hold).is_some() {
            return Some(
                "Another hold within the same one has not been released, which may be a deadlock: release that first, \
                 or pass it as `within`. If it does not depend on this call, give the call a `wait` of its own"
                    .into(),
            );
        }
        let hold = Some(hold).filter(|hold| self.waits_for_own_scope(hold))?;
        let remedy = match hold.spec.family() {
            Family::Lock | Family::ReadWrite => {
                "to re-enter, pass the hold as `within` or call its `reenter()`, or else set `reentrant` to true on \
                 the lock or the client"
            }
            Family::Semaphore => {
                "take all the permits in one call, or share them with the hold's `reenter()`"
            }
            Family::Once => "an operation cannot wait for its own result",
        };
        Some(format!(
            "It is held by a scope that this call runs inside or has inherited, which may be a deadlock: {remedy}. \
             If the holder does not depend on this call, give the call a `wait` of its own"
        ))
    }

    /// Records how many holds rest on a grant. A renewal that is out has the old count and may run later, so another
    /// follows it.
    pub(super) fn recount(&mut self, owner: OwnerId, entering: Option<Id>, call: Option<Id>) -> OperationId {
        if let Some(grant) = self.grants.get_mut(&owner).filter(|grant| grant.retry.is_waiting()) {
            grant.suspect(self.now);
        }
        self.begin_operation(OperationKind::Recount { owner, entering }, call)
    }

    pub(super) fn enter_grant(&mut self, id: Id, owner: OwnerId) {
        known!(self.holds.get_mut(&id)).grants.push(owner);
        known!(self.grants.get_mut(&owner)).holds.push(id);
        let operation = self.recount(owner, Some(id), None);
        self.set_step(id, Step::Recording(operation));
    }

    pub(super) fn await_turn(&mut self, id: Id, owner: OwnerId) {
        self.turns.entry(owner).or_default().push_back(id);
        self.set_step(id, Step::Turn(owner));
        self.review_waits_soon();
        self.drive_turn(id);
    }

    pub(super) fn drive_turn(&mut self, id: Id) {
        let hold = known!(self.holds.get(&id));
        let (deadline, long_wait) = (known!(hold.acquisition()).wait.deadline(), hold.spec.long_wait());
        let is_unbounded = hold.spec.wait.is_none() && hold.task == 0;
        let stuck_at = self.own_hold_in_the_way(hold).map(|other| other.since.max(hold.since) + long_wait);
        let fails_at = stuck_at.filter(|_| is_unbounded).unwrap_or(deadline);
        if fails_at <= self.now {
            return self.fail_as_busy(id);
        }
        // The turn may pass to another hold meanwhile.
        let look_at = if is_unbounded { self.now + long_wait } else { Instant::NEVER };
        self.timers.set(Timer::Turn(id), fails_at.min(look_at));
    }

    /// Lets in the first waiting task that may enter. Those whose scope has ended go on to wait like anyone else.
    pub(super) fn pass_turn(&mut self, owner: OwnerId) {
        let Some(mut waiting) = self.turns.remove(&owner) else { return };
        while let Some(id) = waiting.pop_front() {
            if self.step_of(id) != Some(Step::Turn(owner)) {
                continue;
            }
            self.timers.clear(Timer::Turn(id));
            self.proceed(id);
            if self.grants.get(&owner).is_some_and(|grant| grant.holds.last() == Some(&id)) {
                break;
            }
        }
        // Those that have just had to wait again keep their places at the front.
        for id in self.turns.remove(&owner).into_iter().flatten().rev() {
            waiting.push_front(id);
        }
        if !waiting.is_empty() {
            self.turns.insert(owner, waiting);
        }
    }

    /// Warns, once for each grant, if the task that makes the call `id` has itself had `owner` all through its wait.
    /// The call is not failed, since a bare hold may have been passed to another task to release.
    pub(super) fn warn_of_deadlock(&mut self, id: Id, owner: OwnerId, waiting_since: Instant) {
        let caller = known!(self.holds.get(&id));
        // Redis named the owner, which may have been released since.
        let Some(grant) = self.grants.get_mut(&owner) else { return };
        let mut holders = grant.holds.iter().filter_map(|id| self.holds.get(id));
        let is_own = holders.any(|holder| !holder.is_scope && caller.is_same_task(holder));
        if is_own && grant.since <= waiting_since && !std::mem::replace(&mut grant.has_warned, true) {
            self.transport.report(Event::Warning(format!(
                "likely deadlock: a call has waited {:?} for {:?}, which its own thread or task took; \
                 to re-enter, pass the hold as `within` or call its `reenter()`",
                Duration::from_millis(crate::host::time::millis(self.now - waiting_since)),
                grant.name.text()
            )));
        }
    }
}
