//! Sends operations until they are answered, and ends the calls that wait for them.

use std::sync::Arc;
use std::time::Duration;

use super::state::Engine;
use super::state::channels::Listener;
use super::state::hold::Step;
use super::state::ids::{OperationId, OwnerId, known};
use super::state::in_flight::{Sender, Sent};
use super::state::name::Name;
use super::state::operation::{Answer, Operation, OperationKind, Release};
use super::state::requests::Renewal;
use super::state::retry::Retry;
use super::state::timers::Timer;
use crate::host::transport::Fate;
use crate::inspection::Inspection;
use crate::options::Family;
use crate::protocol::{once, scripts};
use crate::{
    Cause, Details, Error, Event, Failure, ForceOptions, Id, Instant, Lane, LockSpec, LossReason, Outcome,
    Reply, Request, Transport,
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
    pub(super) fn force_release(
        &mut self,
        call: Id,
        spec: Arc<LockSpec>,
        options: &ForceOptions,
        result: Option<String>,
        mailbox: T::Mailbox,
    ) {
        if let Some(Err(error)) = result.as_ref().map(|json| once::check_resolution(spec.name(), json)) {
            return self.finish(&mailbox, call, Err(error));
        }
        self.calls.open(call, mailbox, Ok(Outcome::Freed(false)));
        for index in 0..spec.targets.len() {
            let (name, family, owner) = (Name { spec: spec.clone(), index }, spec.family(), self.ids.owner());
            self.begin_operation(
                OperationKind::Force {
                    name,
                    family,
                    owner,
                    options: options.clone(),
                    result: result.clone(),
                },
                Some(call),
            );
        }
    }

    pub(super) fn ping(&mut self, call: Id, mailbox: T::Mailbox) {
        self.calls.open(call, mailbox, Ok(Outcome::Done));
        self.begin_operation(OperationKind::Ping, Some(call));
    }

    /// Sends the first copy, if there is anything to send. The operation never ends before this returns.
    pub(super) fn begin_operation(&mut self, kind: OperationKind, call: Option<Id>) -> OperationId {
        let id = self.ids.operation();
        let mut operation = Operation { kind, call, retry: Retry::default() };
        if !self.is_closed() && self.send_operation(id, &mut operation) {
            call.inspect(|call| self.calls.add_operation(*call));
            self.operations.insert(id, operation);
        }
        id
    }

    pub(super) fn drive_operation(&mut self, id: OperationId, was_paused: bool) {
        let mut operation = known!(self.operations.remove(&id));
        if was_paused {
            operation.retry.forgive_pause(self.now);
        }
        let setback = if operation.retry.time_out(self.now) { Setback::Silence } else { Setback::Passing };
        self.retry_operation(id, operation, setback);
    }

    pub(super) fn on_operation_reply(
        &mut self,
        id: OperationId,
        sent: &Sent,
        result: Result<Reply, Failure>,
    ) {
        // The reply to another copy may have ended it.
        let Some(mut operation) = self.operations.remove(&id) else { return };
        operation.retry.receive(sent, &result);
        match result.and_then(|reply| operation.read(&reply, self.now)) {
            Ok(Answer::Ended(result)) => self.end_operation(id, operation, result),
            Ok(Answer::Gone) => {
                let error = self.on_gone(&operation.kind);
                self.end_operation(id, operation, error.map_or(Ok(Outcome::Done), Err));
            }
            Ok(Answer::Extended(owner, until)) => {
                let result = self.verify_grant(owner).map(|()| self.extend_grant(owner, until, sent));
                self.end_operation(id, operation, result.map(|()| Outcome::Done));
            }
            Ok(Answer::Unchanged(next)) => {
                operation.retry.succeed(next);
                self.retry_operation(id, operation, Setback::Passing);
            }
            Ok(Answer::Next) => {
                // A new id, so that late replies to the last request are not taken for the next one's.
                self.timers.clear(Timer::Operation(id));
                self.begin_operation(operation.kind, operation.call);
                self.tell_call(operation.call, Ok(Outcome::Done));
            }
            Err(failure) => {
                // A listing begins with a ping too, but only the call of that name is a question about this moment.
                let is_ping = matches!(operation.kind, OperationKind::Ping)
                    && operation.call.is_none_or(|call| !self.inspections.contains_key(&call));
                let cannot_connect = is_ping && failure.fate == Fate::NeverRan;
                let setback =
                    if failure.is_final || cannot_connect { Setback::Final } else { Setback::Passing };
                operation.retry.fail(self.now, failure, Duration::MAX);
                self.retry_operation(id, operation, setback);
            }
        }
    }

    fn extend_grant(&mut self, owner: OwnerId, until: Instant, sent: &Sent) {
        known!(self.grants.get_mut(&owner)).extend(until, sent);
        self.drive_grant(owner);
    }

    /// Deals with a hold that Redis turns out not to have, and gives the error for the call.
    fn on_gone(&mut self, kind: &OperationKind) -> Option<Error> {
        match kind {
            OperationKind::Release(release) => {
                if release.stores_result() {
                    let details = self.details(Some(&release.name.spec), release.token);
                    self.report_unstored(
                        release.name.text(),
                        "its record was removed, or taken over",
                        details,
                    );
                }
                // The release may have been so slow that the grant ran out first. A record outlives its run.
                let (at, reason) = release.lapse;
                let has_lapsed = at <= self.now && !release.stores_result();
                Some(Error::lost(release.name.text(), if has_lapsed { reason } else { LossReason::Removed }))
            }
            OperationKind::Recount { owner, .. } => self.lose_removed(*owner),
            OperationKind::Extend { owner, .. } => self.lose_removed(*owner).or(Some(Error::released())),
            OperationKind::Detach(detach) => {
                Some(Error::lost(detach.current().name.text(), LossReason::Removed))
            }
            _ => None,
        }
    }

    /// Ends an operation that is not worth another copy, and otherwise sends one when it is due.
    fn retry_operation(&mut self, id: OperationId, mut operation: Operation, setback: Setback) {
        if let OperationKind::Extend { owner, .. } = operation.kind
            && let Err(error) = self.verify_grant(owner)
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
    }

    /// Sends a copy if one is due, and sets the timer. Gives false if there is nothing to send.
    fn send_operation(&mut self, id: OperationId, operation: &mut Operation) -> bool {
        if operation.retry.is_due(self.now) {
            let ttl = match operation.kind {
                OperationKind::Extend { owner, until } => {
                    known!(self.grants.get(&owner)).ttl_until(until, self.now)
                }
                _ => Duration::ZERO,
            };
            let Some(mut request) = self.request_of(operation, ttl) else { return false };
            let sent = Sent { id: self.ids.request(), at: self.now, ttl };
            if let Some(watch) = operation.watch_mut() {
                watch.is_woken = false;
            }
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
            OperationKind::Release(release) => {
                let mut request = release.request(requests, lane, self.now);
                // A shared script would leave a name with waiters to a second request, and an error may be its doing.
                request.sharing.take_if(|_| release.was_contended || operation.retry.failures() > 0);
                request
            }
            OperationKind::Detach(detach) => {
                let Release { name, owner, needs_tombstone, .. } = detach.current();
                requests.detach(name, *owner, detach.ticket, detach.keep, *needs_tombstone)?
            }
            OperationKind::Leader { name, .. } => requests.leader(name, lane),
            &(OperationKind::Recount { owner, .. } | OperationKind::Extend { owner, .. }) => {
                let grant = self.grants.get(&owner).filter(|grant| !grant.is_lost())?;
                let mut request = requests.renew(&[Renewal { grant, owner, ttl }])?;
                (request.lane, request.ack) = (Lane::Caller, requests.ack(ttl).filter(|_| !ttl.is_zero()));
                request
            }
            OperationKind::Status { name, family, .. } => {
                let inspection = operation.call.and_then(|call| self.inspections.get(&call));
                let may_share = *family == Family::Once && inspection.is_some_and(Inspection::is_listing);
                let mut request = requests.status(name, *family);
                request.sharing =
                    (may_share && operation.retry.failures() == 0).then_some(&scripts::FINISHED_ONCE_MANY);
                request
            }
            OperationKind::Scan { scan, .. } => scan.request(),
            OperationKind::Note { name, old, new } => requests.note(name, old, new),
            OperationKind::Force { name, family, owner, options, result } => {
                requests.force(name, *family, *owner, options, result.as_deref())
            }
            OperationKind::Ping => requests.ping(),
        })
    }

    pub(super) fn end_operation(
        &mut self,
        id: OperationId,
        operation: Operation,
        result: Result<Outcome, Error>,
    ) {
        self.timers.clear(Timer::Operation(id));
        if let Some(call) = operation.call.filter(|call| self.inspections.contains_key(call)) {
            let result = self.go_on_inspecting(call, operation.kind, result);
            return self.tell_call(Some(call), result);
        }
        let delivered_to = operation.call.filter(|call| result.is_ok() && self.calls.is_open(*call));
        self.tell_call(operation.call, result);
        match operation.kind {
            OperationKind::Recount { entering: Some(hold), .. }
                if self.step_of(hold) == Some(Step::Recording(id)) =>
            {
                self.proceed(hold);
            }
            OperationKind::Detach(detach) => match delivered_to {
                Some(call) => _ = self.tickets.insert(call, detach),
                None => self.undo_detach(detach),
            },
            OperationKind::Leader { name, watch: Some(_) } => self.stop_listening(Listener::Watch(id), &name),
            _ => {}
        }
    }

    fn tell_call(&mut self, call: Option<Id>, result: Result<Outcome, Error>) {
        if let Some(call) = call {
            self.calls.end_operation(call, result);
            self.finish_call_if_done(call);
        }
    }

    pub(super) fn finish_call_if_done(&mut self, call: Id) {
        if let Some((mailbox, notice)) = self.calls.take_if_done(call) {
            self.transport.deliver(&mailbox, notice);
        }
    }

    /// Gives up on every operation, as the client shuts down.
    pub(super) fn drop_operations(&mut self) {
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
            self.end_operation(id, operation, result);
        }
        // Ending one may have begun others.
        if !self.operations.is_empty() {
            self.drop_operations();
        }
    }

    /// Whether a `once` result or a ticket is still on its way to Redis.
    pub(super) fn is_storing(&self) -> bool {
        self.operations.values().any(|operation| match &operation.kind {
            OperationKind::Release(release) => release.stores_result(),
            other => matches!(other, OperationKind::Detach(_)),
        })
    }

    /// A key that is not released expires, but a result that is not stored is lost.
    fn give_up_release(&mut self, release: &Release, cause: &str) -> Result<Outcome, Error> {
        if !release.stores_result() {
            return Ok(Outcome::Done);
        }
        let key = release.name.text();
        self.report_unstored(key, cause, self.details(Some(&release.name.spec), release.token));
        let message = format!("key {key:?} has run, but its result may not be stored: {cause}");
        Err(Error::unavailable(Cause::Other, message))
    }

    pub(super) fn report_unstored(&mut self, key: &str, cause: &str, details: Details) {
        self.transport.report(Event::Unstored { name: key.into(), cause: cause.into(), details });
    }
}
