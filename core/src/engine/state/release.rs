//! What is left to do in Redis once a grant or an attempt has ended.

use std::time::Duration;

use super::grant::Grant;
use super::ids::OwnerId;
use super::journal::EntryId;
use super::name::Name;
use crate::{Ending, Era, Instant, LossReason, Reply};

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
    pub way: Way,
}

/// Which script tells Redis of a release.
#[derive(Clone, Copy)]
pub(crate) enum Way {
    Usual,
    /// The one that restores, since the usual one found the hold missing on a server that may have forgotten it.
    Missing,
    /// The same, since the usual one may hand the name on and so is held back while grants are paused.
    Paused,
    /// The same, to put back a run whose lease is over. It has not ended, and may yet store its result.
    Lapsed,
    /// The same, for an entry of the journal that counted in this era.
    Repeat {
        entry: EntryId,
        era: Era,
        ended_at: Instant,
    },
}

/// What a release remembers of its grant.
#[derive(Clone, Copy)]
pub(crate) struct Granted {
    pub since: Instant,
    pub token: u64,
    pub attempt: u32,
    pub era: Era,
    /// When it would have run out, and why.
    pub lapse: (Instant, LossReason),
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
            way: Way::Usual,
            ending: None,
        }
    }

    /// Ends a grant. No `ending` means that its last hold was never used.
    pub fn of(grant: &Grant, owner: OwnerId, ending: Option<Ending>) -> Self {
        let won = grant.won();
        let lapse = (grant.valid_until(), grant.loss(Instant::NEVER).unwrap_or(LossReason::Removed));
        Self {
            ttl: grant.ttl(),
            granted: Some(Granted {
                since: grant.since(),
                token: won.token,
                attempt: won.attempt,
                era: grant.era(),
                lapse,
            }),
            ending: ending.or_else(|| grant.was_used().then(Ending::default)),
            ..Self::undoing(won.name.clone(), owner, won.late_attempts > 0)
        }
    }

    pub fn repeated(self, entry: EntryId, era: Era, ended_at: Instant) -> Self {
        Self { way: Way::Repeat { entry, era, ended_at }, needs_tombstone: false, ..self }
    }

    /// Changes to the script that restores, if the usual one has found the hold missing and that may be why.
    pub fn restore_if_forgotten(&mut self, reply: &Reply) -> bool {
        self.restore_if(Way::Missing, |granted| {
            granted.lapse.1 != LossReason::Removed && reply.may_have_forgotten(granted.era)
        })
    }

    pub fn restore_in_pause(&mut self) -> bool {
        self.restore_if(Way::Paused, |_| true)
    }

    fn restore_if(&mut self, way: Way, is_called_for: impl FnOnce(Granted) -> bool) -> bool {
        // What an unused grant of a named owner's may free, only the usual script knows.
        let granted = if self.name.spec.has_owner() { self.used() } else { self.granted };
        let changes = matches!(self.way, Way::Usual) && !self.is_ticket && granted.is_some_and(is_called_for);
        if changes {
            self.way = way;
        }
        changes
    }

    pub fn ends_grant(&self) -> bool {
        self.granted.is_some() && !self.is_ticket && !matches!(self.way, Way::Lapsed)
    }

    /// Whether somebody waits to hear that its result is stored.
    pub fn owes_result(&self) -> bool {
        self.stores_result() && !matches!(self.way, Way::Repeat { .. })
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
