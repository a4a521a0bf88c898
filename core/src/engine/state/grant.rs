//! What Redis has granted, and until when.
//!
//! ```text
//! handed over --first renewal--> renewed --its time runs out, or Redis says that it is gone--> lost
//!                 claimed -------^
//! ```
//! It is removed when its last hold is released, lost or not.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::ids::OwnerId;
use super::in_flight::Sent;
use super::name::Name;
use super::retry::Retry;
use crate::host::time::validity;
use crate::options::Family;
use crate::{Id, Instant, LockSpec, LossReason};

/// From this age on, a grant is to hear of a forced release within as long again.
pub(crate) const LISTEN_AFTER: Duration = Duration::from_millis(50);

/// How a grant would hear of its removal before its next renewal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Monitoring {
    /// It would not, as it is too young.
    None,
    /// On the client's own channel if it is forced open, and otherwise by a check.
    Listening,
    /// The same, and a check is on its way.
    Checking,
}

pub(crate) struct Grant {
    pub name: Name,
    pub token: u64,
    /// Which run of a `once` key this is.
    pub attempt: u32,
    /// The holds that rest on it, outermost first.
    pub holds: SmallVec<[Id; 2]>,
    pub since: Instant,
    /// Attempts of the same owner that may still reach Redis.
    pub late_attempts: u32,
    /// A likely deadlock on it has been reported.
    pub has_warned: bool,
    /// It has only what was left of its place in the queue, until its first renewal.
    is_handed: bool,
    /// A hold on it has been released, so `min_hold` applies even if the last one is cancelled unused.
    pub was_used: bool,
    /// For a reader, the write grant on whose strength it entered.
    pub writer: Option<OwnerId>,
    /// Its owner had to wait, so others are likely to be waiting too.
    pub was_contended: bool,
    /// This client's waiter that was first in line behind it.
    pub successor: Option<OwnerId>,
    /// A renewal that it shared with others was refused, perhaps on its account.
    pub is_in_doubt: bool,
    /// Loss is final: nothing clears this, and no reply moves `valid_until` once it has passed.
    lost: Option<LossReason>,
    valid_until: Instant,
    /// Until when the TTL in Redis lasts at least, with no margin taken off.
    covered_until: Instant,
    /// The end of the lease or of `max_hold`, past which it is not renewed. `None` until its hold has every name.
    ends_at: Option<Instant>,
    /// The TTL that a renewal sets. An extension may raise it.
    ttl: Duration,
    /// The time between two renewals.
    period: Duration,
    /// It is a plain lock, and every request for it sets the same lease.
    pub is_plain: bool,
    pub monitoring: Monitoring,
    /// A notice of its removal came while a renewal was out, whose reply may therefore be stale.
    is_suspect: bool,
    pub retry: Retry,
}

impl Grant {
    /// A grant that a request won.
    pub fn claimed(name: Name, hold: Id, token: u64, attempt: u32, sent: &Sent) -> Self {
        let mut grant = Self { attempt, ..Self::new(name, hold, token, sent.at) };
        grant.confirm(sent);
        grant
    }

    /// A grant that lasts for a place in the queue from `start`. Its renewal is due at once.
    pub fn handed(name: Name, hold: Id, token: u64, start: Instant) -> Self {
        let valid_until = start + validity(name.spec.place());
        let period = name.spec.place() / 3;
        Self { is_handed: true, valid_until, period, ..Self::new(name, hold, token, start) }
    }

    fn new(name: Name, hold: Id, token: u64, start: Instant) -> Self {
        let spec = &name.spec;
        Self {
            ttl: spec.ttl,
            period: period_of(spec, spec.ttl),
            is_plain: spec.family() == Family::Lock && spec.limit.is_none() && spec.min_hold.is_zero(),
            monitoring: Monitoring::None,
            is_suspect: false,
            name,
            token,
            attempt: 1,
            holds: smallvec![hold],
            since: start,
            late_attempts: 0,
            has_warned: false,
            is_handed: false,
            was_used: false,
            writer: None,
            was_contended: false,
            successor: None,
            is_in_doubt: false,
            lost: None,
            valid_until: start,
            covered_until: start,
            ends_at: None,
            retry: Retry::default(),
        }
    }

    /// Starts the lease, once the hold has all its names. A nested hold does not start it again.
    pub fn begin(&mut self, last_sent: Instant, now: Instant) {
        if self.ends_at.is_none() {
            self.since = now;
            self.ends_at = Some(self.name.spec.limit.map_or(Instant::NEVER, |limit| last_sent + limit));
        }
    }

    pub fn is_handed(&self) -> bool {
        self.is_handed
    }

    pub fn valid_until(&self) -> Instant {
        self.valid_until
    }

    /// Whether it is known to be lost, and so is no longer renewed. [`loss`](Self::loss) also reads the clock.
    pub fn is_lost(&self) -> bool {
        self.lost.is_some()
    }

    /// The first reason stands.
    pub fn lose(&mut self, reason: LossReason) {
        self.lost.get_or_insert(reason);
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

    /// When the watchdog next has to look at it.
    pub fn alarm(&self) -> Instant {
        self.retry.due().min(self.valid_until).min(self.listens_at())
    }

    /// When it is old enough to listen for a forced release, unless it does already.
    pub fn listens_at(&self) -> Instant {
        if self.monitoring == Monitoring::None { self.since + LISTEN_AFTER } else { Instant::NEVER }
    }

    /// Whether it is old enough to be checked at this interval, and is not renewed as often anyway.
    pub fn needs_check(&self, interval: Duration, now: Instant) -> bool {
        self.monitoring == Monitoring::Listening
            && !self.is_lost()
            && self.since + interval <= now
            && interval < self.period
    }

    /// Has it verified: now, or when the renewal that is out has been answered. Says whether that is now.
    pub fn suspect(&mut self, now: Instant) -> bool {
        let is_now = !self.is_lost() && self.retry.bring_forward(now);
        self.is_suspect = !is_now;
        is_now
    }

    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// The TTL that extends it to `until`: all of that time for a lease, which is never renewed.
    pub fn ttl_until(&self, until: Instant, now: Instant) -> Duration {
        let spec = &self.name.spec;
        (until - now).min(if spec.is_leased { Duration::MAX } else { spec.watchdog_timeout })
    }

    /// Takes an extension that Redis has confirmed.
    pub fn extend(&mut self, until: Instant, sent: &Sent) {
        self.ends_at = Some(self.end().max(until));
        self.ttl = self.ttl.max(sent.ttl);
        self.note_ttl(sent);
        if !self.is_handed {
            self.period = period_of(&self.name.spec, self.ttl);
        }
    }

    /// The TTL that a renewal sets now. Zero only verifies.
    pub fn ttl_at(&self, now: Instant) -> Duration {
        if self.is_covered() { Duration::ZERO } else { self.ttl.min(self.end() - now) }
    }

    pub fn end(&self) -> Instant {
        self.ends_at.unwrap_or(Instant::NEVER)
    }

    /// Whether the TTL in Redis already reaches the end of the lease or of `max_hold`.
    fn is_covered(&self) -> bool {
        self.covered_until >= self.end()
    }

    /// Takes a claim or a renewal that has succeeded, and sets the time of the next.
    pub fn confirm(&mut self, sent: &Sent) {
        self.note_ttl(sent);
        self.is_in_doubt = false;
        let next = if std::mem::take(&mut self.is_suspect) {
            sent.at
        } else {
            (sent.at + self.period).floor(self.period / 10)
        };
        self.retry.succeed(next);
    }

    /// Validity counts from when the request was sent, since Redis cannot have run it earlier.
    fn note_ttl(&mut self, sent: &Sent) {
        if !sent.ttl.is_zero() {
            self.valid_until = self.valid_until.max(sent.at + validity(sent.ttl));
            self.covered_until = self.covered_until.max(sent.at + sent.ttl);
            if std::mem::take(&mut self.is_handed) {
                self.period = period_of(&self.name.spec, self.ttl);
            }
        }
    }

    pub fn period(&self) -> Duration {
        self.period
    }
}

fn period_of(spec: &LockSpec, ttl: Duration) -> Duration {
    // A lease on one name is never renewed, only verified. On several, each is renewed while the rest are gathered.
    let is_only_verified = spec.targets.len() == 1 && spec.is_leased;
    if is_only_verified { spec.watchdog_timeout / 3 } else { ttl.min(spec.watchdog_timeout) / 3 }
}
