//! Re-entry: what a caller's scopes entitle it to.

use super::busy::rounded;
use super::state::broken::{Checked, Known};
use super::state::hold::{Hold, Origin, Step};
use super::state::ids::{OperationId, OwnerId};
use super::state::operation::OperationKind;
use super::state::timers::Timer;
use super::state::{Engine, Work};
use crate::options::Entry;
use crate::primitives::Nesting;
use crate::protocol::keys::Target;
use crate::{Error, Event, Id, Instant, Transport};

/// Whether a caller re-enters one name.
pub(super) enum Reentry {
    /// It has to ask Redis, perhaps on the strength of another grant of its own.
    No {
        under: Option<OwnerId>,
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
    match (caller.spec().reentrant, holder.spec().reentrant) {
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
            let index = hold.spec().targets.binary_search_by(|other| other.key.cmp(&target.key)).ok()?;
            Some(Scope { id, hold, owner: *hold.grants().get(index)? })
        })
    }

    pub(super) fn reentry(&self, hold: &Hold<T::Mailbox>, target: &Target) -> Checked<Reentry> {
        let (spec, acquisition) = (hold.spec(), hold.acquisition().known()?);
        let (rules, scopes, is_alias) =
            (&spec.primitive.reentry, acquisition.scopes(), hold.origin() == Origin::Reenter);
        if !is_alias && (!rules.nesting.is_by_acquiring() || matches!(spec.entry, Entry::Ticket(_))) {
            return Ok(Reentry::No { under: None });
        }
        let innermost =
            |want: &str| self.scopes_on(scopes, target).find(|scope| scope.hold.spec().want == want);
        let may_enter =
            |scope: &Scope<'_, _>| acquisition.is_within(scope.id) || reenters_unasked(hold, scope.hold);

        if let Some(Scope { hold: outer, owner, .. }) = innermost(&spec.want).filter(may_enter) {
            let grant = self.grant(owner)?;
            // A named owner's hold has to be where other processes will look for it.
            if spec
                .owner()
                .is_some_and(|own| grant.name().spec.owner().is_none_or(|other| other.id != own.id))
            {
                return Ok(Reentry::No { under: None });
            }
            if let Some(reason) = outer.loss().map(|loss| loss.reason).or(grant.loss(self.now)) {
                return Ok(Reentry::Refused(Error::lost(target.name(), reason)));
            }
            // Holds nested deeper than the caller's scope belong to its siblings.
            let deeper = grant.holds().iter().rev().take_while(|id| !scopes.contains(id));
            let is_sibling = |other: &Hold<_>| other.origin() == Origin::Acquire && !hold.is_same_task(other);
            let takes_turns = !is_alias && rules.nesting == Nesting::InTurn;
            let must_wait =
                takes_turns && deeper.filter_map(|id| self.holds.get(id)).any(|other| is_sibling(other));
            return Ok(if must_wait { Reentry::InTurn(owner) } else { Reentry::Now(owner) });
        }
        if let Some((want, problem)) = rules.refused_under
            && innermost(want).is_some_and(|scope| may_enter(&scope) || hold.is_same_task(scope.hold))
        {
            let problem = format!("cannot upgrade {:?} {problem}", target.name());
            return Ok(Reentry::Refused(Error::InvalidArgument(problem)));
        }
        Ok(Reentry::No {
            under: rules.enters_under.and_then(innermost).filter(may_enter).map(|scope| scope.owner),
        })
    }

    /// Whether a call that Redis has refused may not be granted until one of the scopes around it ends.
    fn waits_for_own_scope(&self, hold: &Hold<T::Mailbox>) -> Checked<bool> {
        let (acquisition, name) = (hold.acquisition().known()?, hold.next_name().known()?);
        let mut scopes = self.scopes_on(acquisition.scopes(), name.target());
        // Even where there is room, the queue may be stuck behind a caller that needs what the scope has.
        Ok(matches!(hold.step(), Some(Step::Attempting(_)))
            && scopes.any(|scope| scope.hold.loss().is_none()))
    }

    /// For a call that waits for its turn.
    pub(super) fn hold_with_the_turn(&self, caller: &Hold<T::Mailbox>) -> Option<&Hold<T::Mailbox>> {
        let Step::Turn(owner) = caller.step()? else { return None };
        self.holds.get(self.grants.get(&owner)?.holds().last()?).map(Box::as_ref)
    }

    /// That hold, if the caller itself may have taken it. A scope that the caller is not inside is another task's.
    fn own_hold_in_the_way(&self, caller: &Hold<T::Mailbox>) -> Option<&Hold<T::Mailbox>> {
        self.hold_with_the_turn(caller).filter(|other| caller.task() == 0 && !other.is_scope())
    }

    /// For a call that may be waiting for itself, what to do about it.
    pub(super) fn advice_on_waiting_for_itself(&self, id: Id) -> Checked<Option<String>> {
        let hold = self.hold(id)?;
        let (holder, remedy) = if self.own_hold_in_the_way(hold).is_some() {
            ("another hold within the same one", "release that first, or pass it as `within`")
        } else if self.waits_for_own_scope(hold)? {
            ("a scope that this call runs inside or has inherited", hold.spec().primitive.reentry.advice)
        } else {
            return Ok(None);
        };
        Ok(Some(format!(
            "It is held by {holder}, which may be a deadlock: {remedy}. If the holder does not depend on this call, \
             give the call a `wait` of its own"
        )))
    }

    /// Records how many holds rest on a grant. A renewal that is out has the old count and may run later, so another
    /// follows it.
    pub(super) fn recount(&mut self, owner: OwnerId, entering: Option<Id>, call: Option<Id>) -> OperationId {
        if let Some(grant) = self.grants.get_mut(&owner).filter(|grant| grant.retry().is_waiting()) {
            grant.suspect(self.now);
        }
        self.begin_operation(OperationKind::Recount { owner, entering }, call)
    }

    pub(super) fn enter_grant(&mut self, id: Id, owner: OwnerId) -> Checked {
        self.hold_mut(id)?.add_grant(owner, None);
        self.grants.get_mut(&owner).known()?.enter(id);
        let operation = self.recount(owner, Some(id), None);
        self.set_step(id, Step::Recording(operation))
    }

    pub(super) fn await_turn(&mut self, id: Id, owner: OwnerId) -> Checked {
        self.turns.entry(owner).or_default().push_back(id);
        self.set_step(id, Step::Turn(owner))?;
        self.review_waits_soon();
        self.drive_turn(id)
    }

    pub(super) fn drive_turn(&mut self, id: Id) -> Checked {
        let hold = self.hold(id)?;
        let (deadline, long_wait) = (hold.acquisition().known()?.wait().deadline(), hold.spec().long_wait());
        let is_unbounded = hold.spec().wait.is_none() && hold.task() == 0;
        let stuck_at =
            self.own_hold_in_the_way(hold).map(|other| other.since().max(hold.since()) + long_wait);
        let fails_at = stuck_at.filter(|_| is_unbounded).unwrap_or(deadline);
        if fails_at <= self.now {
            return self.fail_as_busy(id);
        }
        // The turn may pass to another hold meanwhile.
        let look_at = if is_unbounded { self.now + long_wait } else { Instant::NEVER };
        self.timers.set(Timer::Turn(id), fails_at.min(look_at));
        Ok(())
    }

    pub(super) fn pass_turn_soon(&mut self, owner: OwnerId) {
        if self.turns.contains_key(&owner) {
            self.work.push_back(Work::PassTurn(owner));
        }
    }

    /// Lets in the first waiting task that may enter. Those whose scope has ended go on to wait like anyone else.
    pub(super) fn pass_turn(&mut self, owner: OwnerId) -> Checked {
        let Some(mut waiting) = self.turns.remove(&owner) else { return Ok(()) };
        while let Some(id) = waiting.pop_front() {
            if self.step_of(id) != Some(Step::Turn(owner)) {
                continue;
            }
            self.timers.clear(Timer::Turn(id));
            self.proceed(id)?;
            if self.grants.get(&owner).is_some_and(|grant| grant.holds().last() == Some(&id)) {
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
        Ok(())
    }

    /// Warns, once for each grant, if the task behind an attempt has itself had what is in its way all through a long
    /// wait. The call is not failed, since a bare hold may have been passed to another task to release.
    pub(super) fn warn_of_deadlock(&mut self, waiter: OwnerId, blocker: &str) -> Checked {
        let attempt = self.attempts.get(&waiter).known()?;
        let (spec, waited) = (&attempt.name().spec, self.now - attempt.started());
        if waited < spec.long_wait() || !spec.primitive.reentry.nesting.is_by_acquiring() {
            return Ok(());
        }
        // Redis named the owner, which may have been released since.
        let Some(grant) = self.requests.own_id(blocker).and_then(|it| self.grants.get_mut(&it)) else {
            return Ok(());
        };
        let caller = self.holds.get(&attempt.hold()).known()?;
        let mut holders = grant.holds().iter().filter_map(|id| self.holds.get(id));
        let is_own = holders.any(|holder| !holder.is_scope() && caller.is_same_task(holder));
        if is_own && grant.since() <= attempt.started() && grant.mark_reported() {
            self.transport.report(Event::Warning(format!(
                "likely deadlock: a call has waited {:?} for {:?}, which its own thread or task took; \
                 to re-enter, pass the hold as `within` or call its `reenter()`",
                rounded(waited),
                grant.name().text()
            )));
        }
        Ok(())
    }
}
