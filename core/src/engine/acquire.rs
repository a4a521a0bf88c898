//! An acquire call: it gathers a grant for each name, in order, and offers the hold to its caller.

use std::sync::Arc;

use smallvec::SmallVec;

use super::reentry::Reentry;
use super::state::broken::{Checked, Known};
use super::state::hold::{Acquisition, Hold, Origin, Step};
use super::state::timers::Timer;
use super::state::{Engine, Work};
use crate::primitives::Nesting;
use crate::{CallerId, Cause, Context, Error, Event, Held, Id, LockSpec, Notice, Outcome, Transport};

impl<T: Transport> Engine<T> {
    pub(super) fn acquire(
        &mut self,
        id: Id,
        spec: Arc<LockSpec>,
        origin: Origin,
        context: Context<T::Mailbox>,
    ) -> Checked {
        let mailbox = self.calls.remove(id).known()?;
        self.holds.insert(id, Box::new(Hold::new(spec, origin, context, mailbox, self.now)));
        self.stats.waiting += 1;
        self.proceed(id)
    }

    pub(super) fn reenter(&mut self, id: Id, outer: Id, context: Context<T::Mailbox>) -> Checked {
        let error = match self.verify(outer)? {
            Ok(()) => {
                let spec = self.hold(outer)?.spec().clone();
                if spec.primitive.reentry.nesting != Nesting::Never {
                    return self.acquire(
                        id,
                        spec,
                        Origin::Reenter,
                        Context { within: Some(outer), ..context },
                    );
                }
                Error::InvalidArgument(format!("the hold of a {} cannot be re-entered", spec.primitive.name))
            }
            Err(error) => error,
        };
        self.calls.set_result(id, Err(error));
        Ok(())
    }

    /// Has a hold go on to its next name, once the current transition is over.
    pub(super) fn go_on(&mut self, id: Id) -> Checked {
        self.work.push_back(Work::Proceed(id));
        self.set_step(id, Step::Starting)
    }

    /// Goes on to the next name that the hold lacks.
    pub(super) fn proceed(&mut self, id: Id) -> Checked {
        let hold = self.hold(id)?;
        let Some(name) = hold.next_name() else { return self.offer(id) };
        let acquisition = hold.acquisition().known()?;
        let (wait, reentry) = (acquisition.wait(), self.reentry(hold, name.target())?);
        // A scope around it may have got this name since it was asked for early. That attempt must not pass for the next.
        if acquisition.early().is_some_and(|early| !early.is_empty())
            && !matches!(reentry, Reentry::No { .. })
        {
            self.undo_early(id)?;
        }
        match reentry {
            Reentry::Refused(error) => self.fail(id, error),
            _ if !self.is_admitted(id)? => self.fail(id, Error::closed()),
            Reentry::Now(owner) => self.enter_grant(id, owner),
            Reentry::InTurn(owner) if wait.allows_waiting(self.now) => self.await_turn(id, owner),
            Reentry::InTurn(owner) => {
                self.set_step(id, Step::Turn(owner)).and_then(|()| self.fail_as_busy(id))
            }
            Reentry::No { under } => match self.next_early(id)? {
                Some(owner) => self.resume_early(id, owner),
                None => self.begin_attempt(id, name, wait, under),
            },
        }
    }

    /// `None` unless there is such a hold, and it is acquiring.
    pub(super) fn step_of(&self, id: Id) -> Option<Step> {
        self.holds.get(&id)?.step()
    }

    pub(super) fn set_step(&mut self, id: Id, step: Step) -> Checked {
        self.acquisition_mut(id).known()?.move_to(step);
        Ok(())
    }

    pub(super) fn acquisition_mut(&mut self, id: Id) -> Option<&mut Acquisition<T::Mailbox>> {
        self.holds.get_mut(&id)?.acquisition_mut()
    }

    /// Who waits for the end of a call, be that an acquire or any other.
    pub(super) fn caller_of(&self, call: Id) -> Option<CallerId> {
        let acquisition = self.holds.get(&call).and_then(|hold| hold.acquisition());
        T::caller_of(acquisition.map(Acquisition::mailbox).or_else(|| self.calls.mailbox(call))?)
    }

    fn offer(&mut self, id: Id) -> Checked {
        let hold = self.holds.get(&id).known()?;
        let acquisition = hold.acquisition().known()?;
        let mut held = Held { tokens: SmallVec::with_capacity(hold.grants().len()), attempt: 1 };
        for owner in hold.grants() {
            let grant = self.grants.get_mut(owner).known()?;
            grant.begin(acquisition.last_sent(), self.now);
            held.tokens.push(grant.won().token);
            held.attempt = grant.won().attempt;
        }
        self.transport.deliver(acquisition.mailbox(), Notice::Finished(id, Ok(Outcome::Held(held))));
        self.set_step(id, Step::Offered(None))
    }

    /// The caller takes an offered hold. Gives false if that ran out meanwhile, and the call goes on.
    pub(super) fn begin_hold(&mut self, id: Id) -> Checked<Result<bool, Error>> {
        // Closing removes a hold whose notice is on its way.
        let Some(Step::Offered(_)) = self.step_of(id) else { return Ok(Err(Error::closed())) };
        if self.verify(id)?.is_err() {
            return self.restart(id).map(|()| Ok(false));
        }
        if !self.is_admitted(id)? {
            self.report_giving_up(id, Some(&Error::closed()));
            return self.discard(id).map(|_| Err(Error::closed()));
        }
        self.mark_held(id).map(|()| Ok(true))
    }

    fn mark_held(&mut self, id: Id) -> Checked {
        let hold = self.holds.get_mut(&id).known()?;
        if hold.task() != 0 && !self.lifecycle.is_open() {
            self.lifecycle.add_hold(hold.task(), id);
        }
        let waited = hold.begin(self.now);
        self.stats.waiting -= 1;
        self.stats.held += 1;
        self.stats.acquired += 1;
        if self.reports_holds {
            let hold = self.hold(id)?;
            let (name, details) = (hold.spec().name().into(), self.details_of(hold, 0));
            self.transport.report(Event::Acquired { name, waited, details });
        }
        Ok(())
    }

    /// Gives up what was gathered, since part of it ran out, and begins again.
    pub(super) fn restart(&mut self, id: Id) -> Checked {
        self.unwind(id)?;
        let hold = self.hold_mut(id)?;
        if hold.count_restart() {
            return self.go_on(id);
        }
        let message = format!("lock {:?} kept running out before it could be used", hold.spec().name());
        self.fail(id, Error::unavailable(Cause::Other, message))
    }

    pub(super) fn fail(&mut self, id: Id, error: Error) -> Checked {
        self.report_giving_up(id, Some(&error));
        self.stats.busy += u64::from(matches!(error, Error::Busy(_)));
        self.end_without_hold(id, Err(error))
    }

    pub(super) fn end_without_hold(&mut self, id: Id, result: Result<Outcome, Error>) -> Checked {
        let mailbox = self.discard(id)?.known()?;
        self.finish(&mailbox, id, result);
        Ok(())
    }

    /// Removes a hold that its caller never used, and all that it has in Redis. If it was acquiring, gives the
    /// mailbox of its call.
    pub(super) fn discard(&mut self, id: Id) -> Checked<Option<T::Mailbox>> {
        self.unwind(id)?;
        let hold = self.holds.remove(&id).known()?;
        self.stats.held -= u64::from(hold.is_held());
        self.stats.waiting -= u64::from(hold.step().is_some());
        Ok(hold.into_mailbox())
    }

    /// Ends a hold's current step, and takes it off its grants.
    fn unwind(&mut self, id: Id) -> Checked {
        self.undo_early(id)?;
        let hold = self.hold_mut(id)?;
        let grants = hold.take_grants();
        match hold.acquisition_mut().map(|acquisition| acquisition.move_to(Step::Starting)) {
            Some(Step::Attempting(owner)) => self.undo_attempt(owner)?,
            Some(Step::Turn(_)) => self.timers.clear(Timer::Turn(id)),
            _ => {}
        }
        grants.into_iter().try_for_each(|owner| self.leave_grant(id, owner, None, None))
    }
}
