//! What Redis has granted, and the watchdog that keeps it.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::Engine;
use super::exchange::{Exchange, require_replicas};
use super::link::{Sent, Subject};
use super::requests::Name;
use crate::reply::unreadable;
use crate::time::validity;
use crate::{Acknowledged, Event, Failure, Id, Instant, LossReason, Reply, Transport};

pub(super) struct Grant {
    pub name: Name,
    pub token: u64,
    /// Which run of a `once` key this is.
    pub attempt: u32,
    /// The holds that rest on it, outermost first.
    pub holds: SmallVec<[Id; 2]>,
    pub since: Instant,
    /// Attempts of the same owner that may still reach Redis.
    pub late_attempts: u32,
    pub has_warned: bool,
    /// The hold that won it has been offered, which starts the lease. Nested holds never start it again.
    has_begun: bool,
    /// It has only what was left of its place in the queue, until its first renewal.
    is_handed: bool,
    /// A hold on it has been released, so `min_hold` applies even if the last one is cancelled unused.
    pub was_used: bool,
    /// Loss is final: nothing clears this, and no reply moves `valid_until` once it has passed.
    pub lost: Option<LossReason>,
    pub acknowledged: Option<Acknowledged>,
    valid_until: Instant,
    /// Until when the TTL in Redis lasts at least, with no margin taken off.
    covered_until: Instant,
    /// The end of the lease or of `max_hold`, past which it is not extended.
    ends_at: Instant,
    exchange: Exchange,
}

impl Grant {
    /// A grant that a request won.
    pub fn claimed(name: Name, hold: Id, token: u64, attempt: u32, sent: &Sent, reply: &Reply) -> Self {
        let mut grant = Self { attempt, ..Self::new(name, hold, token, sent.at) };
        grant.confirm(sent, reply);
        grant
    }

    /// A grant that lasts for a place in the queue from `start`. Its renewal is due at once.
    pub fn handed(name: Name, hold: Id, token: u64, start: Instant) -> Self {
        let valid_until = start + validity(name.spec.place());
        Self { is_handed: true, valid_until, ..Self::new(name, hold, token, start) }
    }

    fn new(name: Name, hold: Id, token: u64, start: Instant) -> Self {
        Self {
            name,
            token,
            attempt: 1,
            holds: smallvec![hold],
            since: start,
            late_attempts: 0,
            has_warned: false,
            has_begun: false,
            is_handed: false,
            was_used: false,
            lost: None,
            acknowledged: None,
            valid_until: start,
            covered_until: start,
            ends_at: Instant::NEVER,
            exchange: Exchange::default(),
        }
    }

    /// Starts the lease. Until the hold has all its names, each is renewed like any other.
    pub fn begin(&mut self, last_sent: Instant, now: Instant) {
        if std::mem::replace(&mut self.has_begun, true) {
            return;
        }
        self.since = now;
        self.ends_at = self.name.spec.limit.map_or(Instant::NEVER, |limit| last_sent + limit);
    }

    /// Why it is not held at `now`, going by the clock alone.
    pub fn loss(&self, now: Instant) -> Option<LossReason> {
        self.lost.or_else(|| {
            (self.valid_until <= now).then_some(match (self.is_covered(), self.name.spec.is_leased) {
                (false, _) => LossReason::Expired,
                (true, true) => LossReason::Lease,
                (true, false) => LossReason::MaxHold,
            })
        })
    }

    fn is_covered(&self) -> bool {
        self.covered_until >= self.ends_at
    }

    /// Validity counts from when the request was sent, since Redis cannot have run it earlier.
    fn confirm(&mut self, sent: &Sent, reply: &Reply) {
        if !sent.ttl.is_zero() {
            self.valid_until = self.valid_until.max(sent.at + validity(sent.ttl));
            self.covered_until = self.covered_until.max(sent.at + sent.ttl);
            self.acknowledged = reply.acknowledged;
            self.is_handed = false;
        }
        let period = self.period();
        self.exchange.succeed((sent.at + period).floor(period / 10));
    }

    fn period(&self) -> Duration {
        let spec = &self.name.spec;
        // A lease is verified on the watchdog's schedule, but renewed on its own until it has begun.
        let ttl = if self.is_handed {
            spec.place()
        } else if spec.targets.len() == 1 && spec.is_leased {
            spec.watchdog_timeout
        } else {
            spec.ttl
        };
        ttl.min(spec.watchdog_timeout) / 3
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn drive_grant(&mut self, owner: Id) {
        let now = self.now();
        let Some(grant) = self.grants.get_mut(&owner) else { return };
        if let Some(reason) = grant.loss(now) {
            return self.lose_grant(owner, reason);
        }
        let has_timed_out = grant.exchange.time_out(&self.link);
        if grant.exchange.is_due(now) {
            let ttl = if grant.is_covered() {
                Duration::ZERO
            } else {
                grant.name.spec.ttl.min(grant.ends_at - now)
            };
            let mut request =
                self.link.renew_request(&grant.name, owner, grant.token, ttl, grant.holds.len());
            request.ack = self.link.ack(grant.acknowledged).filter(|_| !ttl.is_zero());
            // Short enough for two more tries before the deadline.
            let longest = grant.period() * 3 / 4;
            grant.exchange.send(&mut self.link, Subject::Grant(owner), ttl, longest, request);
        }
        self.link.set_timer(Subject::Grant(owner), grant.exchange.due.min(grant.valid_until));
        if has_timed_out {
            self.note_failed_renewal(owner);
        }
    }

    /// Releasing removes the grant first, so replies that come after that are ignored.
    pub(super) fn on_renewal_reply(&mut self, owner: Id, sent: &Sent, result: Result<Reply, Failure>) {
        let now = self.now();
        let Some(grant) = self.grants.get_mut(&owner) else { return };
        if let Some(reason) = grant.loss(now) {
            return self.lose_grant(owner, reason);
        }
        grant.exchange.receive(sent, &result);
        if result.as_ref().is_ok_and(|reply| reply.text == "gone") {
            return self.lose_grant(owner, LossReason::Removed);
        }
        let confirmed = result.and_then(|reply| match reply.text.as_str() {
            "held" => require_replicas(&reply).map(|()| reply),
            other => Err(unreadable(other)),
        });
        match confirmed {
            Ok(reply) => {
                grant.confirm(sent, &reply);
                self.stats.renewals += u64::from(!sent.ttl.is_zero());
            }
            Err(failure) => {
                let longest = grant.period() / 4;
                grant.exchange.fail(now, failure, longest);
                self.note_failed_renewal(owner);
            }
        }
        self.drive_grant(owner);
    }

    /// Says that a key is known to have been taken from its holders, so that they need not wait for a renewal.
    pub fn on_removed(&mut self, key: &str) {
        self.link.read_clock();
        let on_key = self.grants.iter().filter(|(_, grant)| *grant.name.target().key == *key);
        let losses: Vec<_> = on_key.map(|(owner, grant)| (*owner, grant.loss(self.now()))).collect();
        for (owner, reason) in losses {
            self.lose_grant(owner, reason.unwrap_or(LossReason::Removed));
        }
        self.settle();
    }

    /// Brings every renewal forward to now.
    pub(super) fn verify_grants(&mut self) {
        for (owner, grant) in &mut self.grants {
            if grant.lost.is_none() && !grant.exchange.is_waiting() {
                grant.exchange.due = self.link.now;
                self.link.set_timer(Subject::Grant(*owner), self.link.now);
            }
        }
    }

    fn note_failed_renewal(&mut self, owner: Id) {
        self.stats.renewal_failures += 1;
        if let Some(grant) = self.grants.get(&owner).filter(|grant| grant.exchange.failures() == 1) {
            let (name, cause) = (grant.name.text().into(), grant.exchange.cause().into());
            self.link.transport.report(Event::RenewalFailed { name, cause });
        }
    }
}
