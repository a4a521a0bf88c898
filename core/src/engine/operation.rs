//! Sends an operation until it is answered, and tells its call.

use std::sync::Arc;
use std::time::Duration;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::channels::Listener;
use super::state::grant::Grant;
use super::state::hold::Step;
use super::state::ids::OperationId;
use super::state::in_flight::{Sender, Sent};
use super::state::journal::Journal;
use super::state::name::Name;
use super::state::operation::{Answer, Force, Operation, OperationKind};
use super::state::requests::Renewal;
use super::state::retry::Retry;
use super::state::timers::Timer;
use crate::host::transport::Fate;
use crate::inspection::Inspection;
use crate::{
    Error, Failure, ForceOptions, Id, Instant, Lane, LockSpec, LossReason, Outcome, Reply, Request, Transport,
};

/// A release that has failed this often stops holding up its caller.
const RELEASE_TRIES: u32 = 3;

/// Why an operation that has no answer is being looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Setback {
    /// A copy has failed, or the pause after that is over.
    Passing,
    /// A copy has had no reply in time.
    Silence,
    /// Trying again will not help.
    Final,
}

impl<T: Transport> Engine<T> {
    /// `result` is what to store in the name's record.
    pub(super) fn force_release(
        &mut self,
        call: Id,
        spec: &Arc<LockSpec>,
        options: &ForceOptions,
        result: Option<String>,
    ) {
        if let Some((record, json)) = spec.record.as_ref().zip(result.as_ref())
            && let Err(error) = record.check_result(spec.name(), json)
        {
            return self.calls.set_result(call, Err(error));
        }
        #[cfg(feature = "idempotency")]
        if let Some(Err(error)) =
            result.as_ref().map(|json| crate::idempotency::check_result(spec.name(), json))
        {
            return self.calls.set_result(call, Err(error));
        }
        self.calls.set_result(call, Ok(Outcome::Freed(false)));
        for index in 0..spec.targets.len() {
            let (name, primitive, owner) =
                (Name { spec: spec.clone(), index }, spec.primitive, self.ids.owner());
            let force = Force {
                name,
                primitive,
                owner,
                options: options.clone(),
                result: result.clone(),
                receipt: None,
            };
            self.begin_operation(OperationKind::Force(force), Some(call));
        }
    }

    pub(super) fn ping(&mut self, call: Id) {
        self.begin_operation(OperationKind::Ping, Some(call));
    }

    /// Sends the first copy, if there is anything to send. The operation never ends before this returns.
    pub(super) fn begin_operation(&mut self, kind: OperationKind, call: Option<Id>) -> OperationId {
        let id = self.ids.operation();
        let mut operation = Operation { kind, call, retry: Retry::default(), counted_in: None };
        if !self.is_closed() && self.send_operation(id, &mut operation) {
            call.inspect(|call| self.calls.add_operation(*call));
            self.operations.insert(id, operation);
        }
        id
    }

    pub(super) fn drive_operation(&mut self, id: OperationId, was_paused: bool) -> Checked {
        let mut operation = self.operations.remove(&id).known()?;
        if was_paused {
            operation.retry.forgive_pause(self.now);
        }
        let setback = if operation.retry.time_out(self.now) { Setback::Silence } else { Setback::Passing };
        self.retry_operation(id, operation, setback)
    }

    pub(super) fn on_operation_reply(
        &mut self,
        id: OperationId,
        sent: &Sent,
        result: Result<Reply, Failure>,
    ) -> Checked {
        // The reply to another copy may have ended it.
        let Some(mut operation) = self.operations.remove(&id) else { return Ok(()) };
        operation.retry.receive(sent, &result);
        let answer = match &result {
            Ok(reply) => operation.read(reply, self.now),
            Err(Failure { paused_until: Some(until), .. }) => Ok(operation.pause(*until, self.now)),
            Err(failure) => Err(failure.clone()),
        };
        let reply = result.ok();
        match answer {
            Ok(Answer::Ended(result)) => {
                if reply.as_ref().is_some_and(|reply| reply.text == "released restored") {
                    self.count_restored_ending(&operation);
                }
                operation.counted_in = reply.map(|reply| reply.era);
                self.end_operation(id, operation, result)
            }
            Ok(Answer::Gone)
                if reply.is_some_and(|reply| self.restores_grant_of(&operation.kind, sent, &reply)) =>
            {
                operation.retry.fail(self.now, Failure::unsent("its hold is being restored"), Duration::MAX);
                self.retry_operation(id, operation, Setback::Passing)
            }
            Ok(Answer::Gone) => {
                let error = self.on_gone(&operation.kind)?;
                self.end_operation(id, operation, error.map_or(Ok(Outcome::Done), Err))
            }
            Ok(Answer::Extended(owner, until)) => {
                let result = self.verify_grant(owner)?;
                if result.is_ok() {
                    self.grants.get_mut(&owner).known()?.extend(until, sent);
                    self.drive_grant(owner)?;
                }
                self.end_operation(id, operation, result.map(|()| Outcome::Done))
            }
            Ok(Answer::Later(next)) => {
                operation.retry.succeed(next);
                self.retry_operation(id, operation, Setback::Passing)
            }
            Ok(Answer::Next) => {
                // A new id, so that late replies to the last request are not taken for the next one's.
                self.timers.clear(Timer::Operation(id));
                self.begin_operation(operation.kind, operation.call);
                self.tell_call(operation.call, Ok(Outcome::Done));
                Ok(())
            }
            Err(failure) => {
                // A listing begins with a ping too, but only the call of that name is a question about this moment.
                let is_ping = matches!(operation.kind, OperationKind::Ping)
                    && operation.call.is_none_or(|call| !self.inspections.contains_key(&call));
                let is_final = failure.is_final || (is_ping && failure.fate == Fate::NeverRan);
                operation.retry.fail(self.now, failure, Duration::MAX);
                self.retry_operation(id, operation, if is_final { Setback::Final } else { Setback::Passing })
            }
        }
    }

    /// Leaves it to a renewal to find out about a grant that is missing on a server that may have forgotten it.
    fn restores_grant_of(&mut self, kind: &OperationKind, sent: &Sent, reply: &Reply) -> bool {
        let (OperationKind::Recount { owner, .. } | OperationKind::Extend { owner, .. }) = *kind else {
            return false;
        };
        let is_in_doubt =
            |grant: &Grant| reply.may_have_forgotten(grant.era()) || grant.was_restored_after(sent);
        let Some(grant) = self.grants.get_mut(&owner).filter(|grant| is_in_doubt(grant)) else {
            return false;
        };
        if grant.suspect(self.now) {
            self.timers.set(Timer::Grant(owner), self.now);
        }
        true
    }

    /// Deals with a hold that Redis turns out not to have, and gives the error for the call.
    fn on_gone(&mut self, kind: &OperationKind) -> Checked<Option<Error>> {
        Ok(match kind {
            OperationKind::Release(release) => Some(self.on_release_gone(release)),
            OperationKind::Recount { owner, .. } => self.lose_removed(*owner)?,
            OperationKind::Extend { owner, .. } => self.lose_removed(*owner)?.or(Some(Error::released())),
            OperationKind::Detach(detach) => {
                Some(Error::lost(detach.current().name.text(), LossReason::Removed))
            }
            _ => None,
        })
    }

    /// Ends an operation that is not worth another copy, and otherwise sends one when it is due.
    fn retry_operation(&mut self, id: OperationId, mut operation: Operation, setback: Setback) -> Checked {
        if let OperationKind::Extend { owner, .. } = operation.kind
            && let Err(error) = self.verify_grant(owner)?
        {
            return self.end_operation(id, operation, Err(error));
        }
        let retry = &operation.retry;
        let is_overdue = |limit| retry.overdue_at(limit) <= self.now;
        match &operation.kind {
            OperationKind::Release(release) => {
                // No failure is final for a result: a password or an ACL can be put right while the record lives.
                let is_final = setback == Setback::Final && !release.stores_result();
                // Finished work does not fail for want of a release, but a result is worth waiting for.
                let frees_caller = if release.stores_result() {
                    is_overdue(self.config.unavailable_after)
                } else {
                    setback == Setback::Silence || retry.failures() >= RELEASE_TRIES
                };
                if is_final || is_overdue(Some(release.lifetime())) {
                    let result = self.give_up_release(release, retry.cause());
                    return self.end_operation(id, operation, result);
                }
                if frees_caller {
                    self.tell_call(operation.call.take(), Ok(Outcome::Done));
                }
            }
            OperationKind::Recount { .. } | OperationKind::Note { .. } => {
                return self.end_operation(id, operation, Ok(Outcome::Done));
            }
            _ => {
                let is_wanted = operation.call.is_some_and(|call| self.calls.is_open(call));
                if !is_wanted || setback == Setback::Final || is_overdue(operation.time_limit(&self.config)) {
                    let error = retry.unavailable();
                    return self.end_operation(id, operation, Err(error));
                }
            }
        }
        self.send_operation(id, &mut operation);
        self.operations.insert(id, operation);
        Ok(())
    }

    /// Sends a copy if one is due, and sets the timer. Gives false if there is nothing to send.
    fn send_operation(&mut self, id: OperationId, operation: &mut Operation) -> bool {
        if operation.retry.is_due(self.now) {
            let ttl = match operation.kind {
                OperationKind::Extend { owner, until } => {
                    self.grants.get(&owner).map(|it| it.ttl_until(until, self.now))
                }
                _ => None,
            };
            let sent = Sent { id: self.ids.request(), at: self.now, ttl: ttl.unwrap_or_default() };
            let Some(mut request) = self.request_of(operation, sent.ttl) else { return false };
            // An error may have been a shared script's doing.
            request.sharing.take_if(|_| operation.retry.failures() > 0);
            request.caller = operation.awaited_by().and_then(|call| self.caller_of(call));
            let deadline = self.deadline_of(operation);
            request.unanswered_since =
                operation.retry.await_reply(&sent, &self.config, request.ack, Duration::MAX, deadline);
            self.in_flight.send(&mut self.transport, Sender::Operation(id), sent, request);
        }
        let overdue_at = operation.retry.overdue_at(operation.time_limit(&self.config));
        self.timers.set(Timer::Operation(id), operation.retry.due().min(overdue_at));
        true
    }

    /// When an answer will come too late.
    fn deadline_of(&self, operation: &Operation) -> Instant {
        let overdue_at = operation.retry.overdue_at(operation.time_limit(&self.config));
        match &operation.kind {
            OperationKind::Release(release) => operation.retry.overdue_at(Some(release.lifetime())),
            OperationKind::Extend { owner, .. } => {
                self.grants.get(owner).map_or(overdue_at, |grant| grant.valid_until().min(overdue_at))
            }
            _ => overdue_at,
        }
    }

    /// `None` for the count of a grant that is lost.
    fn request_of(&self, operation: &Operation, ttl: Duration) -> Option<Request> {
        let requests = &self.requests;
        let lane =
            if operation.call.is_some() && !operation.is_watch() { Lane::Caller } else { Lane::Watchdog };
        Some(match &operation.kind {
            OperationKind::Release(release) => requests.release(release, lane, self.now),
            OperationKind::Detach(detach) => requests.detach(detach)?,
            OperationKind::Question { name, question } => requests.question(name, question.script(), lane),
            &(OperationKind::Recount { owner, .. } | OperationKind::Extend { owner, .. }) => {
                let grant = self.grants.get(&owner).filter(|grant| !grant.is_lost())?;
                let mut request = requests.renew(&[Renewal { grant, owner, ttl }])?;
                (request.lane, request.ack) = (Lane::Caller, requests.ack(ttl).filter(|_| !ttl.is_zero()));
                request
            }
            OperationKind::Status { name, primitive, .. } => {
                let inspection = operation.call.and_then(|call| self.inspections.get(&call));
                let mut request = requests.status(name, primitive);
                request.sharing = primitive
                    .shared_scripts
                    .listings
                    .filter(|_| inspection.is_some_and(Inspection::is_listing));
                request
            }
            OperationKind::Scan { scan, .. } => scan.request(),
            OperationKind::Note { name, old, new } => requests.note(name, old, new),
            OperationKind::Force(force) => requests.force(force),
            OperationKind::Ping => requests.ping(),
        })
    }

    pub(super) fn end_operation(
        &mut self,
        id: OperationId,
        operation: Operation,
        result: Result<Outcome, Error>,
    ) -> Checked {
        self.timers.clear(Timer::Operation(id));
        if let Some(call) = operation.call.filter(|call| self.inspections.contains_key(call)) {
            let result = self.go_on_inspecting(call, operation.kind, result);
            self.tell_call(Some(call), result);
            return Ok(());
        }
        let has_freed = matches!(result, Ok(Outcome::Freed(true)));
        let delivered_to = operation.call.filter(|call| result.is_ok() && self.calls.is_open(*call));
        self.tell_call(operation.call, result);
        match operation.kind {
            OperationKind::Recount { entering: Some(hold), .. }
                if self.step_of(hold) == Some(Step::Recording(id)) =>
            {
                self.go_on(hold)?;
            }
            OperationKind::Release(release) => self.remember(release, operation.counted_in),
            OperationKind::Force(force) if has_freed => {
                _ = self.remember_settled(force, operation.counted_in)
            }
            OperationKind::Detach(detach) => match delivered_to {
                Some(call) => _ = self.tickets.insert(call, detach),
                None => self.undo_detach(detach),
            },
            OperationKind::Question { name, question } if question.is_watch() => {
                self.stop_listening(Listener::Watch(id), &name);
            }
            _ => {}
        }
        Ok(())
    }

    fn tell_call(&mut self, call: Option<Id>, result: Result<Outcome, Error>) {
        if let Some(call) = call {
            self.calls.end_operation(call);
            self.calls.set_result(call, result);
            self.finish_call_if_done(call);
        }
    }

    pub(super) fn finish_call_if_done(&mut self, call: Id) {
        if let Some((mailbox, notice)) = self.calls.take_if_done(call) {
            self.transport.deliver(&mailbox, notice);
        }
    }

    /// Gives up on every operation, as the client shuts down. Ending one may begin others.
    pub(super) fn drop_operations(&mut self) -> Checked {
        self.journal = Journal::default();
        while !self.operations.is_empty() {
            for (id, operation) in std::mem::take(&mut self.operations) {
                let result = match &operation.kind {
                    OperationKind::Release(release) => {
                        let cause = operation.retry.cause();
                        self.give_up_release(
                            release,
                            &format!("the client closed while Redis was unavailable: {cause}"),
                        )
                    }
                    OperationKind::Recount { .. } => Ok(Outcome::Done),
                    _ => Err(Error::closed()),
                };
                self.end_operation(id, operation, result)?;
            }
        }
        Ok(())
    }
}
