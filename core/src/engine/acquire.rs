//! An acquire call: it gathers a grant for each name, in order, and offers the hold to its caller.

use smallvec::SmallVec;

use super::reentry::Reentry;
use super::state::Engine;
use super::state::hold::{Acquisition, Hold, HoldState, Step};
use super::state::ids::{OwnerId, known};
use super::state::timers::Timer;
use crate::options::Family;
use crate::{CallerId, Cause, Context, Error, Event, Held, Id, Instant, Notice, Outcome, Transport};

/// How often a call starts over because what it had gathered ran out. A campaign has no limit.
const MAX_RESTARTS: u8 = 5;

impl<T: Transport> Engine<T> {
    pub(super) fn acquire(&mut self, id: Id, hold: Hold<T::Mailbox>) {
        self.holds.insert(id, Box::new(hold));
        self.stats.waiting += 1;
        self.proceed(id);
    }

    pub(super) fn reenter(&mut self, id: Id, outer: Id, context: Context<T::Mailbox>, mailbox: T::Mailbox) {
        if let Err(error) = self.verify(outer) {
            return self.finish(&mailbox, id, Err(error));
        }
        let spec = known!(self.holds.get(&outer)).spec.clone();
        if spec.family() == Family::Once {
            let error = Error::InvalidArgument("the hold of a once cannot be re-entered".into());
            return self.finish(&mailbox, id, Err(error));
        }
        let hold = Hold::new(spec, Context { within: Some(outer), ..context }, mailbox, self.now);
        self.acquire(id, Hold { is_alias: true, ..hold });
    }

    /// Goes on to the next name that the hold lacks.
    pub(super) fn proceed(&mut self, id: Id) {
        let hold = known!(self.holds.get(&id));
        let Some(name) = hold.next_name() else { return self.offer(id) };
        let acquisition = known!(hold.acquisition());
        let wait = acquisition.wait;
        let reentry = self.reentry(hold, acquisition, name.target());
        // A scope around it may have got this name since it was asked for early. That attempt must not pass for the next.
        if !acquisition.early.is_empty() && !matches!(reentry, Reentry::No { .. }) {
            self.undo_early(id);
        }
        match reentry {
            Reentry::Refused(error) => self.fail(id, error),
            _ if !self.is_admitted(id) => self.fail(id, Error::closed()),
            Reentry::Now(owner) => self.enter_grant(id, owner),
            Reentry::InTurn(owner) if wait.allows_waiting(self.now) => self.await_turn(id, owner),
            Reentry::InTurn(owner) => {
                self.set_step(id, Step::Turn(owner));
                self.fail_as_busy(id);
            }
            Reentry::No { writer } => {
                if !self.resume_early(id) {
                    self.begin_attempt(id, name, wait, writer);
                }
            }
        }
    }

    /// `None` unless there is such a hold, and it is acquiring.
    pub(super) fn step_of(&self, id: Id) -> Option<Step> {
        self.holds.get(&id)?.step()
    }

    pub(super) fn set_step(&mut self, id: Id, step: Step) {
        known!(self.acquisition_mut(id)).step = step;
    }

    pub(super) fn acquisition_mut(&mut self, id: Id) -> Option<&mut Acquisition<T::Mailbox>> {
        self.holds.get_mut(&id)?.acquisition_mut()
    }

    /// Who waits for the end of a call, be that an acquire or any other.
    pub(super) fn caller_of(&self, call: Id) -> Option<CallerId> {
        let acquisition = self.holds.get(&call).and_then(|hold| hold.acquisition());
        T::caller_of(acquisition.map(|it| &it.mailbox).or_else(|| self.calls.mailbox(call))?)
    }

    /// Adds a grant that the request sent at `sent` won.
    pub(super) fn add_grant(&mut self, id: Id, owner: OwnerId, sent: Instant) {
        let hold = known!(self.holds.get_mut(&id));
        hold.grants.push(owner);
        let acquisition = known!(hold.acquisition_mut());
        (acquisition.last_sent, acquisition.step) = (sent, Step::Starting);
        self.proceed(id);
    }

    fn offer(&mut self, id: Id) {
        self.set_step(id, Step::Offered(None));
        let hold = known!(self.holds.get(&id));
        let acquisition = known!(hold.acquisition());
        let mut held = Held { tokens: SmallVec::with_capacity(hold.grants.len()), attempt: 1 };
        for owner in &hold.grants {
            let grant = known!(self.grants.get_mut(owner));
            grant.begin(acquisition.last_sent, self.now);
            held.tokens.push(grant.token);
            held.attempt = grant.attempt;
        }
        self.transport.deliver(&acquisition.mailbox, Notice::Finished(id, Ok(Outcome::Held(held))));
    }

    /// The caller takes an offered hold. Gives false if that ran out meanwhile, and the call goes on.
    pub(super) fn begin_hold(&mut self, id: Id) -> Result<bool, Error> {
        // Closing removes a hold whose notice is on its way.
        let Some(Step::Offered(_)) = self.step_of(id) else { return Err(Error::closed()) };
        if self.verify(id).is_err() {
            self.restart(id);
            return Ok(false);
        }
        if !self.is_admitted(id) {
            self.report_giving_up(id, Some(&Error::closed()));
            self.discard(id);
            return Err(Error::closed());
        }
        self.mark_held(id);
        Ok(true)
    }

    fn mark_held(&mut self, id: Id) {
        let hold = known!(self.holds.get_mut(&id));
        if hold.task != 0 && !self.lifecycle.is_open() {
            self.lifecycle.add_hold(hold.task, id);
        }
        let waited = self.now - hold.since;
        (hold.state, hold.since) = (HoldState::Held, self.now);
        self.stats.waiting -= 1;
        self.stats.held += 1;
        self.stats.acquired += 1;
        if self.reports_holds {
            let hold = known!(self.holds.get(&id));
            let (name, details) = (hold.spec.name().into(), self.details_of(hold, 0));
            self.transport.report(Event::Acquired { name, waited, details });
        }
    }

    /// Gives up what was gathered, since part of it ran out, and begins again.
    pub(super) fn restart(&mut self, id: Id) {
        self.unwind(id);
        let hold = known!(self.holds.get_mut(&id));
        let is_counted = !hold.spec.is_election();
        let acquisition = known!(hold.acquisition_mut());
        acquisition.restarts += u8::from(is_counted);
        if acquisition.restarts <= MAX_RESTARTS {
            return self.proceed(id);
        }
        let message = format!("lock {:?} kept running out before it could be used", hold.spec.name());
        self.fail(id, Error::unavailable(Cause::Other, message));
    }

    pub(super) fn fail(&mut self, id: Id, error: Error) {
        self.report_giving_up(id, Some(&error));
        self.stats.busy += u64::from(matches!(error, Error::Busy(_)));
        self.end_without_hold(id, Err(error));
    }

    pub(super) fn end_without_hold(&mut self, id: Id, result: Result<Outcome, Error>) {
        let mailbox = known!(self.discard(id));
        self.finish(&mailbox, id, result);
    }

    /// Removes a hold that its caller never used, and all that it has in Redis. If it was acquiring, gives the
    /// mailbox of its call.
    pub(super) fn discard(&mut self, id: Id) -> Option<T::Mailbox> {
        self.unwind(id);
        match known!(self.holds.remove(&id)).state {
            HoldState::Acquiring(acquisition) => {
                self.stats.waiting -= 1;
                return Some(acquisition.mailbox);
            }
            HoldState::Held | HoldState::Resigning => self.stats.held -= 1,
            HoldState::Lost(_) => {}
        }
        None
    }

    /// Ends a hold's current step, and takes it off its grants.
    fn unwind(&mut self, id: Id) {
        self.undo_early(id);
        let hold = known!(self.holds.get_mut(&id));
        let grants = std::mem::take(&mut hold.grants);
        match hold
            .acquisition_mut()
            .map(|acquisition| std::mem::replace(&mut acquisition.step, Step::Starting))
        {
            Some(Step::Attempting(owner)) => self.undo_attempt(owner),
            Some(Step::Turn(_)) => self.timers.clear(Timer::Turn(id)),
            _ => {}
        }
        for owner in grants {
            self.leave_grant(id, owner, None, None);
        }
    }
}
