//! The watchdog, which keeps each grant.
//!
//! Where every key leads to one server, plain locks that are due together share a script. Only its success says
//! anything of each of them, so after a refusal each asks alone.
//!
//! Only so many renewals stand before a server at once, and the rest wait here, oldest first. In the server's queue
//! they would use up their lease, time out and be sent again. So overload makes renewals later, and never more.

use std::time::Duration;

use smallvec::SmallVec;

use super::state::Engine;
use super::state::grant::Grant;
use super::state::ids::{OwnerId, known};
use super::state::in_flight::{Sender, Sent};
use super::state::renewals::Members;
use super::state::requests::Renewal;
use super::state::retry::require_replicas;
use super::state::timers::Timer;
use crate::host::transport::Fate;
use crate::options::Family;
use crate::protocol::reply::unreadable;
use crate::{Ack, Event, Failure, Instant, LossReason, Reply, RequestId, Transport};

/// Redis runs this many in well under a millisecond.
const MAX_BATCH: usize = 128;
/// How many requests for renewals may stand before a server: some milliseconds of its work.
const WINDOW: usize = 256;
/// With a great many grants the window grows, so that renewing them all takes no more than this many round trips.
const MAX_ROUND_TRIPS: usize = 16;
const BACKLOG_INTERVAL: Duration = Duration::from_millis(1);

/// The renewals that will share a request.
struct Batch {
    sent: Sent,
    ack: Option<Ack>,
    /// When the latest of their copies that got no reply was sent.
    unanswered_since: Option<Instant>,
    members: Members,
    /// When the first of them next has to be looked at.
    alarm: Instant,
}

impl<T: Transport> Engine<T> {
    /// Loses a grant whose time is up, renews one that is due, and otherwise sets its timer.
    pub(super) fn drive_grant(&mut self, owner: OwnerId) {
        let now = self.now;
        let grant = known!(self.grants.get_mut(&owner));
        if let Some(reason) = grant.loss(now) {
            return self.lose_grant(owner, reason);
        }
        self.monitor(owner);
        let grant = known!(self.grants.get_mut(&owner));
        let has_timed_out = grant.retry.time_out(now);
        if grant.retry.is_due(now) {
            self.renewals.due.push(owner);
        } else {
            self.timers.set(Timer::Grant(owner), grant.alarm());
        }
        if has_timed_out {
            self.note_failed_renewal(owner);
        }
    }

    /// Sends the renewals that there is room for, and puts off the rest.
    pub(super) fn send_renewals(&mut self) {
        let count = self.renewals.due.len() + self.renewals.backlog.len();
        if count == 0 {
            return;
        }
        let may_share = count > 1 && self.transport.is_one_server();
        let (window, unanswered) =
            (WINDOW.max(self.grants.len() / MAX_ROUND_TRIPS), self.renewals.in_flight.len());
        let limit = unanswered + window.saturating_sub(self.transport.backlog(unanswered));
        let mut open = Vec::new();
        while self.renewals.in_flight.len() < limit
            && let Some(owner) = self.renewals.backlog.pop_front()
        {
            self.add_renewal(owner, may_share, &mut open);
        }
        for owner in std::mem::take(&mut self.renewals.due) {
            let Some(grant) = self.grants.get(&owner).filter(|grant| !grant.is_lost()) else { continue };
            if self.renewals.in_flight.len() < limit || grant.is_handed() {
                self.add_renewal(owner, may_share, &mut open);
            } else {
                // The holder is still told on time if the grant runs out.
                self.timers.set(Timer::Grant(owner), grant.valid_until());
                self.renewals.backlog.push_back(owner);
            }
        }
        open.into_iter().for_each(|batch| self.send_batch(batch));
        if !self.renewals.backlog.is_empty() {
            self.timers.set_no_later(Timer::Backlog, self.now + BACKLOG_INTERVAL);
        }
    }

    /// Adds a renewal to one of the `open` batches or to a new one, and sends that if it is complete.
    fn add_renewal(&mut self, owner: OwnerId, may_share: bool, open: &mut Vec<Batch>) {
        let now = self.now;
        let is_due = |grant: &&mut Box<Grant>| grant.loss(now).is_none() && grant.retry.is_due(now);
        let Some(grant) = self.grants.get_mut(&owner).filter(is_due) else { return };
        let ttl = grant.ttl_at(now);
        let ack = self.requests.ack(grant.period() * 3).filter(|_| !ttl.is_zero());
        let shares =
            may_share && (grant.is_plain || grant.name.spec.family() == Family::Lock) && !grant.is_in_doubt;
        let index = open.iter().position(|batch| shares && batch.ack == ack).unwrap_or_else(|| {
            let sent = Sent { id: self.ids.request(), at: now, ttl: Duration::ZERO };
            open.push(Batch {
                sent,
                ack,
                unanswered_since: None,
                members: Members::new(),
                alarm: Instant::NEVER,
            });
            open.len() - 1
        });
        let batch = &mut open[index];
        batch.members.push((owner, ttl));
        // Short enough for two more tries before the deadline.
        let (longest, deadline) = (grant.period() * 3 / 4, grant.valid_until());
        let unanswered_since = grant.retry.await_reply(&batch.sent, &self.config, ack, longest, deadline);
        batch.unanswered_since = batch.unanswered_since.max(unanswered_since);
        batch.alarm = batch.alarm.min(grant.alarm());
        if !shares || batch.members.len() == MAX_BATCH {
            self.send_batch(open.remove(index));
        }
    }

    fn send_batch(&mut self, Batch { sent, ack, unanswered_since, members, alarm }: Batch) {
        let renewal =
            |&(owner, ttl): &_| Some(Renewal { grant: known!(self.grants.get(&owner)), owner, ttl });
        let renewals: SmallVec<[_; 1]> = members.iter().filter_map(renewal).collect();
        let mut request = known!(self.requests.renew(&renewals));
        (request.ack, request.unanswered_since) = (ack, unanswered_since);
        self.in_flight.send(&mut self.transport, Sender::Renewals, sent, request);
        self.renewals.in_flight.insert(sent.id, members);
        self.timers.set(Timer::Renewals(sent.id), alarm);
    }

    /// Gives the grants of a request that is still unanswered their own timers back.
    pub(super) fn on_renewals_late(&mut self, request: RequestId) {
        for (owner, _) in known!(self.renewals.in_flight.get(&request)) {
            if let Some(grant) = self.grants.get(owner).filter(|grant| !grant.is_lost()) {
                self.timers.set_no_later(Timer::Grant(*owner), grant.alarm());
            }
        }
    }

    pub(super) fn on_renewals_reply(&mut self, sent: &Sent, result: &Result<Reply, Failure>) {
        let members = known!(self.renewals.in_flight.remove(&sent.id));
        self.timers.clear(Timer::Renewals(sent.id));
        let is_refused = match result {
            Ok(reply) => reply.text != "held",
            Err(failure) => failure.fate == Fate::Ended,
        };
        if members.len() > 1 && is_refused {
            return self.ask_again(members, sent, result);
        }
        for (owner, ttl) in members {
            self.on_renewal_reply(owner, &Sent { ttl, ..*sent }, result);
        }
    }

    /// Follows a shared script that was refused, which says nothing of any one grant.
    fn ask_again(&mut self, members: Members, sent: &Sent, result: &Result<Reply, Failure>) {
        let now = self.now;
        for (owner, _) in members {
            let Some(grant) = self.grants.get_mut(&owner) else { continue };
            let was_awaited = grant.retry.receive(sent, result);
            if was_awaited {
                grant.is_in_doubt = true;
                grant.retry.bring_forward(now);
            }
            self.drive_grant(owner);
        }
    }

    /// Releasing removes the grant first, so replies that come after that are ignored.
    fn on_renewal_reply(&mut self, owner: OwnerId, sent: &Sent, result: &Result<Reply, Failure>) {
        let now = self.now;
        let Some(grant) = self.grants.get_mut(&owner) else { return };
        if let Some(reason) = grant.loss(now) {
            return self.lose_grant(owner, reason);
        }
        grant.retry.receive(sent, result);
        let confirmed = match result {
            Ok(reply) if reply.text == "gone" => return self.lose_grant(owner, LossReason::Removed),
            Ok(reply) if reply.text == "held" => require_replicas(reply),
            Ok(reply) => Err(unreadable(&reply.text)),
            Err(failure) => Err(failure.clone()),
        };
        match confirmed {
            Ok(()) => {
                grant.confirm(sent);
                self.stats.renewals += u64::from(!sent.ttl.is_zero());
            }
            Err(failure) => {
                let longest = grant.period() / 4;
                grant.retry.fail(now, failure, longest);
                self.note_failed_renewal(owner);
            }
        }
        self.drive_grant(owner);
    }

    /// Brings every renewal forward to now.
    pub(super) fn verify_grants(&mut self) {
        for (owner, grant) in &mut self.grants {
            if grant.suspect(self.now) {
                self.timers.set(Timer::Grant(*owner), self.now);
            }
        }
    }

    fn note_failed_renewal(&mut self, owner: OwnerId) {
        self.stats.renewal_failures += 1;
        let grant = known!(self.grants.get(&owner));
        if grant.retry.failures() == 1 {
            let (name, cause) = (grant.name.text().into(), grant.retry.cause().into());
            let details = self.details(Some(&grant.name.spec), Some(grant.token));
            self.transport.report(Event::RenewalFailed { name, cause, details });
        }
    }
}
