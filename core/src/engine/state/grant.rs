//! What Redis has granted, and until when.
//!
//! ```text
//! Handed --first renewal--> Valid --its time runs out, or Redis says that it is gone--> Lost
//!                 a claim ---^
//! ```
//! It is removed when its last hold is released, lost or not.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::ids::OwnerId;
use super::in_flight::Sent;
use super::name::Name;
use super::retry::{Retry, require_replicas};
use crate::host::time::validity;
use crate::primitives::Renew;
use crate::protocol::reply::{time_held, unreadable};
use crate::{Ack, ClientConfig, Era, Failure, Id, Instant, LossReason, Reply, RequestId, Script};

/// From this age on, a grant is to hear of a forced release within as long again.
const LISTEN_AFTER: Duration = Duration::from_millis(50);
/// With less than this left, a named owner's grant is not looked at again for an extension by another process.
const LAST_LOOK: Duration = Duration::from_millis(100);

pub(crate) struct Grant {
    won: Won,
    holds: SmallVec<[Id; 2]>,
    since: Instant,
    state: State,
    monitoring: Monitoring,
    renewing: Renewing,
    /// The last in which Redis is known to have had it.
    era: Era,
    /// A new server has been reached since its TTL was last written, which may lack it or have an earlier TTL.
    is_in_doubt: bool,
    /// A message has said that it may have been forced open, and no renewal sent since has found it.
    may_be_forced: bool,
    /// The request that last put it back.
    restored_by: RequestId,
    valid_until: Instant,
    /// Until when the TTL in Redis lasts at least, with no margin taken off.
    covered_until: Instant,
    /// The end of the lease or of `max_hold`, past which it is not renewed. `None` until its hold has every name.
    ends_at: Option<Instant>,
    /// The TTL that a renewal sets. An extension may raise it.
    ttl: Duration,
    /// A hold on it has been released, so it counts as used even if the last one is cancelled unused.
    was_used: bool,
    /// A likely deadlock on it has been reported.
    was_reported: bool,
    retry: Retry,
}

/// What an attempt has won.
pub(crate) struct Won {
    pub name: Name,
    pub token: u64,
    /// Which run of its record this is, or 1.
    pub attempt: u32,
    /// Attempts of the same owner that may still reach Redis.
    pub late_attempts: u32,
    /// The grant on whose strength it entered.
    pub under: Option<OwnerId>,
    /// The waiter of this client's that was first in line behind it.
    pub successor: Option<OwnerId>,
    pub era: Era,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It has only what was left of its place in the queue, until its first renewal.
    Handed,
    Valid,
    /// Loss is final, and no reply moves `valid_until` once it has passed.
    Lost(LossReason),
}

/// How a grant would hear of its removal before its next renewal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Monitoring {
    /// It would not, as it is too young.
    None,
    /// On the client's own channel if it is forced open, and otherwise by a check.
    Listening,
    /// The same, and a check is on its way.
    Checking,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Renewing {
    /// With others, if its primitive can.
    AsUsual,
    /// Alone, since a renewal that it shared was refused, perhaps on its account.
    Alone,
    /// It is missing on a server that may have forgotten it, and is put back by the request with this id or a later one.
    Restoring(Option<RequestId>),
}

/// What the reply to a renewal has done to a grant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Renewed {
    Confirmed,
    Restored,
    /// Nothing yet, as it has to be put back.
    Missing,
    Failed,
    Gone,
}

/// What is true of a grant.
impl Grant {
    pub fn won(&self) -> &Won {
        &self.won
    }

    pub fn name(&self) -> &Name {
        &self.won.name
    }

    /// The holds that rest on it, outermost first.
    pub fn holds(&self) -> &SmallVec<[Id; 2]> {
        &self.holds
    }

    pub fn since(&self) -> Instant {
        self.since
    }

    pub fn retry(&self) -> &Retry {
        &self.retry
    }

    pub fn era(&self) -> Era {
        self.era
    }

    pub fn is_restoring(&self) -> bool {
        matches!(self.renewing, Renewing::Restoring(_))
    }

    /// The reply to an earlier request may come after that to the one which put it back.
    pub fn was_restored_after(&self, sent: &Sent) -> bool {
        sent.id < self.restored_by
    }

    /// Whether it is a run that has been lost, though its work may go on, and that a new server may know nothing of.
    pub fn is_lapsed_run(&self) -> bool {
        let has_lapsed = matches!(self.state, State::Lost(reason) if reason != LossReason::Removed);
        has_lapsed && self.name().spec.record.is_some() && (self.is_in_doubt || self.is_restoring())
    }

    pub fn was_used(&self) -> bool {
        self.was_used
    }

    pub fn is_handed(&self) -> bool {
        self.state == State::Handed
    }

    pub fn valid_until(&self) -> Instant {
        self.valid_until
    }

    /// Whether it is known to be lost, and so is no longer renewed. [`loss`](Self::loss) also reads the clock.
    pub fn is_lost(&self) -> bool {
        matches!(self.state, State::Lost(_))
    }

    /// Why it is not held at `now`, going by the clock alone.
    pub fn loss(&self, now: Instant) -> Option<LossReason> {
        if let State::Lost(reason) = self.state {
            return Some(reason);
        }
        (self.valid_until <= now).then(|| match (self.is_covered(), self.name().spec.is_leased) {
            (false, _) => LossReason::Expired,
            (true, true) => LossReason::Lease,
            (true, false) => LossReason::MaxHold,
        })
    }

    /// When the watchdog next has to look at it.
    pub fn alarm(&self) -> Instant {
        let listens_at =
            if self.monitoring == Monitoring::None { self.since + LISTEN_AFTER } else { Instant::NEVER };
        self.retry.due().min(self.valid_until).min(listens_at)
    }

    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// The TTL that extends it to `until`: all of that time for a lease, which is never renewed.
    pub fn ttl_until(&self, until: Instant, now: Instant) -> Duration {
        let spec = &self.name().spec;
        (until - now).min(if spec.is_leased { Duration::MAX } else { spec.watchdog_timeout })
    }

    /// The TTL that a renewal sets now. Zero only verifies.
    pub fn ttl_at(&self, now: Instant) -> Duration {
        match (self.is_covered(), self.is_in_doubt || self.is_restoring()) {
            (false, _) => self.ttl.min(self.end() - now),
            (true, false) => Duration::ZERO,
            (true, true) => self.covered_until - now,
        }
    }

    pub fn end(&self) -> Instant {
        self.ends_at.unwrap_or(Instant::NEVER)
    }

    /// Whether the TTL in Redis already reaches the end of the lease or of `max_hold`.
    fn is_covered(&self) -> bool {
        self.covered_until >= self.end()
    }

    /// The time between two renewals.
    pub fn period(&self) -> Duration {
        let spec = &self.name().spec;
        // A lease on one name is never renewed, only verified. On several, each is renewed while the rest are gathered.
        let is_only_verified = spec.targets.len() == 1 && spec.is_leased;
        match self.state {
            State::Handed => spec.place() / 3,
            _ if is_only_verified => spec.watchdog_timeout / 3,
            _ => self.ttl.min(spec.watchdog_timeout) / 3,
        }
    }

    /// The script in which its next renewal may go with others.
    pub fn shared_renewal(&self) -> Option<&'static Script> {
        match (self.name().spec.renew_script(), self.renewing) {
            (Renew::Together { any, .. }, Renewing::AsUsual) => Some(any),
            _ => None,
        }
    }
}

/// How a grant changes.
impl Grant {
    /// A grant that a request won.
    pub fn claimed(won: Won, hold: Id, sent: &Sent, now: Instant) -> Self {
        let mut grant = Self::new(won, hold, sent.at, now);
        grant.confirm(sent);
        grant
    }

    /// A grant that lasts for a place in the queue from `start`. Its renewal is due at once.
    pub fn handed(won: Won, hold: Id, start: Instant, now: Instant) -> Self {
        let valid_until = start + validity(won.name.spec.place());
        Self { state: State::Handed, valid_until, ..Self::new(won, hold, start, now) }
    }

    fn new(won: Won, hold: Id, start: Instant, now: Instant) -> Self {
        Self {
            ttl: won.name.spec.ttl,
            era: won.era,
            won,
            holds: smallvec![hold],
            since: now,
            state: State::Valid,
            monitoring: Monitoring::None,
            renewing: Renewing::AsUsual,
            is_in_doubt: false,
            may_be_forced: false,
            restored_by: RequestId::default(),
            valid_until: start,
            covered_until: start,
            ends_at: None,
            was_used: false,
            was_reported: false,
            retry: Retry::default(),
        }
    }

    /// Starts the lease, once the hold has all its names. A nested hold does not start it again.
    pub fn begin(&mut self, last_sent: Instant, now: Instant) {
        if self.ends_at.is_none() {
            self.since = now;
            self.ends_at = Some(self.name().spec.limit.map_or(Instant::NEVER, |limit| last_sent + limit));
        }
    }

    pub fn enter(&mut self, hold: Id) {
        self.holds.push(hold);
    }

    pub fn leave(&mut self, hold: Id, was_used: bool) {
        self.holds.retain(|other| *other != hold);
        self.was_used |= was_used;
    }

    /// The first reason stands.
    pub fn lose(&mut self, reason: LossReason) {
        if !self.is_lost() {
            self.state = State::Lost(reason);
        }
    }

    /// One of the attempts that were still on their way is over.
    pub fn end_late_attempt(&mut self) {
        self.won.late_attempts -= 1;
    }

    /// True once, for a likely deadlock that is to be reported.
    pub fn mark_reported(&mut self) -> bool {
        !std::mem::replace(&mut self.was_reported, true)
    }

    /// True once, when it is to listen for a forced release: as soon as it is old enough, or that costs nothing.
    pub fn begin_listening(&mut self, is_free: bool, now: Instant) -> bool {
        let is_time = self.monitoring == Monitoring::None && (is_free || self.since + LISTEN_AFTER <= now);
        if is_time {
            self.monitoring = Monitoring::Listening;
        }
        is_time
    }

    /// Says whether it is old enough to be checked at this interval, and is not renewed as often anyway.
    pub fn begin_check(&mut self, interval: Duration, now: Instant) -> bool {
        let is_due = self.monitoring == Monitoring::Listening
            && !self.is_lost()
            && self.since + interval <= now
            && interval < self.period();
        if is_due {
            self.monitoring = Monitoring::Checking;
        }
        is_due
    }

    pub fn end_check(&mut self) {
        self.monitoring = Monitoring::Listening;
    }

    pub fn hear_of_force(&mut self) {
        self.may_be_forced = true;
    }

    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// Has it verified: now, or when the renewal that is out has been answered. Says whether that is now.
    pub fn suspect(&mut self, now: Instant) -> bool {
        !self.is_lost() && self.retry.wake(now)
    }

    /// Says whether a renewal has just gone unanswered for too long.
    pub fn time_out(&mut self, now: Instant) -> bool {
        self.retry.time_out(now)
    }

    /// Waits for a renewal that is being sent. Gives the time of an earlier one that got no reply.
    pub fn await_renewal(&mut self, sent: &Sent, config: &ClientConfig, ack: Option<Ack>) -> Option<Instant> {
        if self.renewing == Renewing::Restoring(None) {
            self.renewing = Renewing::Restoring(Some(sent.id));
            // Like a late attempt, a late copy of this could take the name after its release.
            self.won.late_attempts += 1;
        }
        // Short enough for two more tries before the deadline.
        self.retry.await_reply(sent, config, ack, self.period() * 3 / 4, self.valid_until)
    }

    pub fn on_renewal(&mut self, sent: &Sent, result: &Result<Reply, Failure>, now: Instant) -> Renewed {
        self.retry.receive(sent, result);
        let confirmed = match result {
            Ok(reply) if reply.text == "gone" => return self.on_gone(sent, reply, now),
            Ok(reply) if reply.text == "later" => {
                Err(Failure::answered("the hold that it is under is missing".into()))
            }
            Ok(reply) => match time_held(&reply.text, sent.ttl) {
                Some(ttl) => require_replicas(reply).map(|()| (ttl, reply.era)),
                None => Err(unreadable(&reply.text)),
            },
            Err(failure) => Err(failure.clone()),
        };
        match confirmed {
            Ok((ttl, era)) => {
                self.era = self.era.max(era);
                self.confirm(&Sent { ttl, ..*sent });
            }
            Err(failure) => {
                self.retry.fail(now, failure, self.period() / 4);
                return Renewed::Failed;
            }
        }
        if !result.as_ref().is_ok_and(|reply| reply.text == "held restored") {
            return Renewed::Confirmed;
        }
        // Only a renewal writes the count.
        if self.holds.len() > 1 {
            self.retry.wake(now);
        }
        Renewed::Restored
    }

    fn on_gone(&mut self, sent: &Sent, reply: &Reply, now: Instant) -> Renewed {
        match self.renewing {
            Renewing::Restoring(Some(first)) if first <= sent.id => return Renewed::Gone,
            Renewing::Restoring(_) => {}
            _ if self.was_restored_after(sent) => {}
            // The token record, which refuses to put back what was forced open, may have been evicted too.
            _ if self.may_be_forced && reply.era <= self.era => return Renewed::Gone,
            _ if reply.may_have_forgotten(self.era) => self.renewing = Renewing::Restoring(None),
            _ => return Renewed::Gone,
        }
        self.retry.wake(now);
        Renewed::Missing
    }

    /// Takes the refusal of a renewal that it shared, which says nothing of any one grant.
    pub fn on_shared_refusal(&mut self, sent: &Sent, result: &Result<Reply, Failure>, now: Instant) {
        if self.retry.receive(sent, result) {
            if !self.is_restoring() {
                self.renewing = Renewing::Alone;
            }
            self.retry.wake(now);
        }
    }

    /// Takes an extension that Redis has confirmed.
    pub fn extend(&mut self, until: Instant, sent: &Sent) {
        self.ends_at = Some(self.end().max(until));
        self.ttl = self.ttl.max(sent.ttl);
        self.note_ttl(sent);
    }

    /// Takes a claim or a renewal that has succeeded, and sets the time of the next.
    fn confirm(&mut self, sent: &Sent) {
        self.note_ttl(sent);
        self.is_in_doubt &= sent.ttl.is_zero();
        self.may_be_forced &= self.retry.is_woken();
        if self.is_restoring() {
            self.restored_by = sent.id;
        }
        self.renewing = Renewing::AsUsual;
        let (period, left) = (self.period(), self.valid_until - sent.at);
        let mut next = (sent.at + period).floor(period / 10);
        // Another process may extend a named owner's hold, which it has to learn of before its own time is up.
        if self.name().spec.has_owner() && left > LAST_LOOK {
            next = next.min(sent.at + left * 2 / 3);
        }
        self.retry.succeed(next);
    }

    /// Validity counts from when the request was sent, since Redis cannot have run it earlier.
    fn note_ttl(&mut self, sent: &Sent) {
        if !sent.ttl.is_zero() {
            self.valid_until = self.valid_until.max(sent.at + validity(sent.ttl));
            self.covered_until = self.covered_until.max(sent.at + sent.ttl);
            if self.is_handed() {
                self.state = State::Valid;
            }
        }
    }
}
