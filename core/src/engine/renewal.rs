//! The watchdog, which keeps each grant.
//!
//! Where every key leads to one server, renewals that are due together share a script, if their primitive can. Only its success says
//! anything of each of them, so after a refusal each asks alone.
//!
//! Only so many renewals stand before a server at once, and the rest wait here, oldest first. In the server's queue
//! they would use up their lease, time out and be sent again. So overload makes renewals later, and never more.

use std::time::Duration;

use smallvec::SmallVec;

use super::state::Engine;
use super::state::broken::{Checked, Known};
use super::state::grant::{Grant, Renewed};
use super::state::ids::OwnerId;
use super::state::in_flight::{Sender, Sent};
use super::state::renewals::Members;
use super::state::requests::Renewal;
use super::state::timers::Timer;
use crate::host::transport::Fate;
use crate::{Ack, Event, Failure, Instant, LossReason, Reply, RequestId, Script, Transport};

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
    /// `None` for a renewal that goes alone.
    script: Option<&'static Script>,
    ack: Option<Ack>,
    /// When the latest of their copies that got no reply was sent.
    unanswered_since: Option<Instant>,
    members: Members,
    /// When the first of them next has to be looked at.
    alarm: Instant,
}

impl<T: Transport> Engine<T> {
    /// Loses a grant whose time is up, renews one that is due, and otherwise sets its timer.
    pub(super) fn drive_grant(&mut self, owner: OwnerId) -> Checked {
        if let Some(reason) = self.grant(owner)?.loss(self.now) {
            return self.lose_grant(owner, reason);
        }
        self.monitor(owner)?;
        let grant = self.grants.get_mut(&owner).known()?;
        let has_timed_out = grant.time_out(self.now);
        if grant.retry().is_due(self.now) {
            self.renewals.due.push(owner);
        } else {
            self.timers.set(Timer::Grant(owner), grant.alarm());
        }
        if has_timed_out { self.note_failed_renewal(owner) } else { Ok(()) }
    }

    /// Sends the renewals that there is room for, and puts off the rest.
    pub(super) fn send_renewals(&mut self) -> Checked {
        let count = self.renewals.due.len() + self.renewals.backlog.len();
        if count == 0 {
            return Ok(());
        }
        let may_share = count > 1 && self.transport.is_one_server();
        let (window, unanswered) =
            (WINDOW.max(self.grants.len() / MAX_ROUND_TRIPS), self.renewals.in_flight.len());
        let limit = unanswered + window.saturating_sub(self.transport.backlog(unanswered));
        let mut open = Vec::new();
        while self.renewals.in_flight.len() < limit
            && let Some(owner) = self.renewals.backlog.pop_front()
        {
            self.add_renewal(owner, may_share, &mut open)?;
        }
        for owner in std::mem::take(&mut self.renewals.due) {
            let Some(grant) = self.grants.get(&owner).filter(|grant| !grant.is_lost()) else { continue };
            if self.renewals.in_flight.len() < limit || grant.is_handed() {
                self.add_renewal(owner, may_share, &mut open)?;
            } else {
                // The holder is still told on time if the grant runs out.
                self.timers.set(Timer::Grant(owner), grant.valid_until());
                self.renewals.backlog.push_back(owner);
            }
        }
        open.into_iter().try_for_each(|batch| self.send_batch(batch))?;
        if !self.renewals.backlog.is_empty() {
            self.timers.set_no_later(Timer::Backlog, self.now + BACKLOG_INTERVAL);
        }
        Ok(())
    }

    /// Adds a renewal to one of the `open` batches or to a new one, and sends that if it is complete.
    fn add_renewal(&mut self, owner: OwnerId, may_share: bool, open: &mut Vec<Batch>) -> Checked {
        let now = self.now;
        let is_due = |grant: &&mut Box<Grant>| grant.loss(now).is_none() && grant.retry().is_due(now);
        let Some(grant) = self.grants.get_mut(&owner).filter(is_due) else { return Ok(()) };
        let ttl = grant.ttl_at(now);
        // The reply for a named owner may tell of an extension by another process, which has to count too.
        let ack =
            self.requests.ack(grant.period() * 3).filter(|_| !ttl.is_zero() || grant.name().spec.has_owner());
        let script = grant.shared_renewal().filter(|_| may_share);
        let fits = |batch: &Batch| {
            script.zip(batch.script).is_some_and(|(a, b)| std::ptr::eq(a, b)) && batch.ack == ack
        };
        let index = open.iter().position(fits).unwrap_or_else(|| {
            let sent = Sent { id: self.ids.request(), at: now, ttl: Duration::ZERO };
            open.push(Batch {
                sent,
                script,
                ack,
                unanswered_since: None,
                members: Members::new(),
                alarm: Instant::NEVER,
            });
            open.len() - 1
        });
        let batch = &mut open[index];
        batch.members.push((owner, ttl));
        let unanswered_since = grant.await_renewal(&batch.sent, &self.config, ack);
        batch.unanswered_since = batch.unanswered_since.max(unanswered_since);
        batch.alarm = batch.alarm.min(grant.alarm());
        if script.is_none() || batch.members.len() == MAX_BATCH {
            self.send_batch(open.remove(index))?;
        }
        Ok(())
    }

    fn send_batch(&mut self, Batch { sent, ack, unanswered_since, members, alarm, .. }: Batch) -> Checked {
        let renewal = |&(owner, ttl): &_| Ok(Renewal { grant: self.grant(owner)?, owner, ttl });
        let renewals = members.iter().map(renewal).collect::<Checked<SmallVec<[_; 1]>>>()?;
        let mut request = match &renewals[..] {
            [renewal] if renewal.grant.is_restoring() => {
                let is_live = |under: &_| self.grants.get(under).is_some_and(|grant| !grant.is_lost());
                self.requests.restore(renewal, renewal.grant.won().under.filter(is_live), self.now)
            }
            renewals => self.requests.renew(renewals).known()?,
        };
        drop(renewals);
        (request.ack, request.unanswered_since) = (ack, unanswered_since);
        self.in_flight.send(&mut self.transport, Sender::Renewals, sent, request);
        self.renewals.in_flight.insert(sent.id, members);
        self.timers.set(Timer::Renewals(sent.id), alarm);
        Ok(())
    }

    /// Gives the grants of a request that is still unanswered their own timers back.
    pub(super) fn on_renewals_late(&mut self, request: RequestId) -> Checked {
        for (owner, _) in self.renewals.in_flight.get(&request).known()? {
            if let Some(grant) = self.grants.get(owner).filter(|grant| !grant.is_lost()) {
                self.timers.set_no_later(Timer::Grant(*owner), grant.alarm());
            }
        }
        Ok(())
    }

    pub(super) fn on_renewals_reply(&mut self, sent: &Sent, result: &Result<Reply, Failure>) -> Checked {
        let members = self.renewals.in_flight.remove(&sent.id).known()?;
        self.timers.clear(Timer::Renewals(sent.id));
        let is_refused = match result {
            Ok(reply) => reply.text != "held",
            Err(failure) => failure.fate == Fate::Ended,
        };
        let is_shared_refusal = members.len() > 1 && is_refused;
        for (owner, ttl) in members {
            // Releasing removes the grant first, so replies that come after that are ignored.
            let Some(grant) = self.grants.get_mut(&owner) else { continue };
            if is_shared_refusal {
                grant.on_shared_refusal(sent, result, self.now);
            } else if grant.loss(self.now).is_none() {
                match grant.on_renewal(&Sent { ttl, ..*sent }, result, self.now) {
                    Renewed::Confirmed => self.stats.renewals += u64::from(!ttl.is_zero()),
                    Renewed::Restored => self.count_restored().holds += 1,
                    Renewed::Missing => {}
                    Renewed::Failed => self.note_failed_renewal(owner)?,
                    Renewed::Gone => grant.lose(LossReason::Removed),
                }
            }
            self.drive_grant(owner)?;
        }
        Ok(())
    }

    /// Brings every renewal forward to now.
    pub(super) fn verify_grants(&mut self) {
        for (owner, grant) in &mut self.grants {
            if grant.suspect(self.now) {
                self.timers.set(Timer::Grant(*owner), self.now);
            }
        }
    }

    fn note_failed_renewal(&mut self, owner: OwnerId) -> Checked {
        self.stats.renewal_failures += 1;
        let grant = self.grant(owner)?;
        if grant.retry().failures() == 1 {
            let (name, cause) = (grant.name().text().into(), grant.retry().cause().into());
            let details = self.details(Some(&grant.name().spec), Some(grant.won().token));
            self.transport.report(Event::RenewalFailed { name, cause, details });
        }
        Ok(())
    }
}
