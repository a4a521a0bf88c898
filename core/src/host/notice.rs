//! What the engine tells its host.

use smallvec::SmallVec;

use crate::{Error, Id, Leader, Listing, OnceStatus, Status};

/// A message for one mailbox.
#[derive(Debug)]
pub enum Notice {
    /// A call has ended.
    Finished(Id, Result<Outcome, Error>),
    /// A hold has been lost. Sent once; the hold should still be released.
    Lost(Id, Error),
}

/// What a call yields.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The call holds the lock, and its id names the hold.
    Held(Held),
    /// The JSON result of a `once` that has already run.
    Replayed(String),
    /// The ticket of a hold that has been detached.
    Ticket(String),
    /// Who leads an election, if anybody.
    Leader(Option<Box<Leader>>),
    /// The state of a name.
    Status(Box<Status>),
    /// The record of a `once` key, if it has one.
    OnceStatus(Option<Box<OnceStatus>>),
    /// What matches a pattern.
    Listing(Box<Listing>),
    /// Whether a forced release found anything to free, or a record was settled.
    Freed(bool),
    /// The call has nothing to tell.
    Done,
}

/// The facts of a new hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    /// A fencing token for each of [`LockSpec::names`](crate::LockSpec::names). Never empty.
    pub tokens: SmallVec<[u64; 2]>,
    /// Which run of a `once` key this is, from 1. Always 1 for a lock.
    pub attempt: u32,
}

/// A client's counters. `held` and `waiting` are current; the rest are totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Stats {
    /// Holds that are held now, nested ones included.
    pub held: u64,
    /// Calls that are acquiring now.
    pub waiting: u64,
    /// Holds begun.
    pub acquired: u64,
    /// Holds released while still held.
    pub released: u64,
    /// Holds lost.
    pub lost: u64,
    /// Calls that ended as `Busy`.
    pub busy: u64,
    /// Renewals confirmed.
    pub renewals: u64,
    /// Renewals that failed or timed out.
    pub renewal_failures: u64,
    /// Connections replaced.
    pub reconnects: u64,
}

impl Stats {
    /// Every counter with its name, for bindings and exporters.
    pub fn entries(&self) -> [(&'static str, u64); 9] {
        [
            ("held", self.held),
            ("waiting", self.waiting),
            ("acquired", self.acquired),
            ("released", self.released),
            ("lost", self.lost),
            ("busy", self.busy),
            ("renewals", self.renewals),
            ("renewal_failures", self.renewal_failures),
            ("reconnects", self.reconnects),
        ]
    }
}
