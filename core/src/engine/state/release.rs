//! What is left to do in Redis once a grant or an attempt has ended.

use std::time::Duration;

use super::grant::{Grant, Queue};
use super::ids::OwnerId;
use super::name::Name;
use crate::{Ending, Instant, LossReason};

/// Half the time for which Redis remembers a token unasked.
const OLD_HOLD: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Release {
    pub name: Name,
    pub owner: OwnerId,
    /// Whether `owner` is the number of a ticket.
    pub is_ticket: bool,
    /// The longest TTL that the owner has set.
    pub ttl: Duration,
    /// An attempt of this owner may still reach Redis.
    pub needs_tombstone: bool,
    pub granted: Option<Granted>,
    /// `None` leaves things as if the owner had never asked.
    pub ending: Option<Ending>,
}

/// What a release remembers of its grant.
#[derive(Clone, Copy)]
pub(crate) struct Granted {
    pub since: Instant,
    pub token: u64,
    /// When it would have run out, and why.
    pub lapse: (Instant, LossReason),
    pub queue: Queue,
}

impl Release {
    pub fn undoing(name: Name, owner: OwnerId, needs_tombstone: bool) -> Self {
        Self {
            is_ticket: false,
            ttl: name.spec.ttl,
            name,
            owner,
            needs_tombstone,
            granted: None,
            ending: None,
        }
    }

    /// Ends a grant. No `ending` means that its last hold was never used.
    pub fn of(grant: &Grant, owner: OwnerId, ending: Option<Ending>) -> Self {
        let won = grant.won();
        let lapse = (grant.valid_until(), grant.loss(Instant::NEVER).unwrap_or(LossReason::Removed));
        Self {
            ttl: grant.ttl(),
            granted: Some(Granted { since: grant.since(), token: won.token, lapse, queue: won.queue }),
            ending: ending.or_else(|| grant.was_used().then(Ending::default)),
            ..Self::undoing(won.name.clone(), owner, won.late_attempts > 0)
        }
    }

    pub fn token(&self) -> Option<u64> {
        self.granted.map(|granted| granted.token)
    }

    /// Its grant, if a caller has had the use of that.
    pub fn used(&self) -> Option<Granted> {
        self.granted.filter(|_| self.ending.is_some())
    }

    pub fn stores_result(&self) -> bool {
        self.ending.as_ref().is_some_and(Ending::has_result)
    }

    pub fn min_hold_left(&self, now: Instant) -> Duration {
        self.used().map_or(Duration::ZERO, |granted| granted.since + self.name.spec.min_hold - now)
    }

    /// Whether the record of the token may have expired during the hold.
    pub fn is_old(&self, now: Instant) -> bool {
        self.granted.is_none_or(|granted| now - granted.since > OLD_HOLD)
    }

    /// After this long there is nothing left to do: what it would remove has expired.
    pub fn lifetime(&self) -> Duration {
        let spec = &self.name.spec;
        match &spec.record {
            Some(record) => self.ttl + record.lifetime(),
            None => self.ttl.max(spec.place()).max(spec.min_hold),
        }
    }
}

/// Passes a hold's names to a ticket, one after another.
pub(crate) struct Detach {
    pub ticket: OwnerId,
    pub keep: Duration,
    /// For each name, the release that would free it instead.
    pub parts: Vec<Release>,
    /// How many of them are known to be the ticket's, until the last is.
    pub done: usize,
}

impl Detach {
    pub fn current(&self) -> &Release {
        &self.parts[self.done]
    }
}
