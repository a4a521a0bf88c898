//! What happened, for logs and metrics.

use std::time::{Duration, SystemTime};

use crate::LossReason;

/// Something that happened, for logs and metrics.
///
/// The methods give what most kinds have in common, so a hook need only match on the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A hold began.
    Acquired {
        /// The lock's name.
        name: String,
        /// How long the call took.
        waited: Duration,
        /// Whose it is, and when.
        details: Details,
    },
    /// A call to acquire ended with neither a hold nor a stored result.
    GaveUp {
        /// The lock's name.
        name: String,
        /// How long the call took.
        waited: Duration,
        /// The error's [code](crate::Error::code) in lower case, such as `busy`, or else `cancelled`.
        reason: String,
        /// Whose it was, and when.
        details: Details,
    },
    /// A hold was released.
    Released {
        /// The lock's name.
        name: String,
        /// How long it lasted.
        held: Duration,
        /// Whose it was, and when.
        details: Details,
    },
    /// A hold was lost.
    Lost {
        /// The lock's name.
        name: String,
        /// Why.
        reason: LossReason,
        /// Whose it was, and when.
        details: Details,
    },
    /// A renewal failed and is being tried again. Reported once for each run of failures.
    RenewalFailed {
        /// The lock's name.
        name: String,
        /// What went wrong.
        cause: String,
        /// Whose it is, and when.
        details: Details,
    },
    /// A `once` key has run, but the client has had to give up storing its result.
    Unstored {
        /// The key.
        name: String,
        /// What went wrong.
        cause: String,
        /// Whose it was, and when.
        details: Details,
    },
    /// Redis had forgotten some of what the client had written, and the client has put that back.
    Restored {
        /// What.
        counts: Restored,
        /// When.
        details: Details,
    },
    /// A connection was replaced.
    Reconnected {
        /// When.
        details: Details,
    },
    /// Something that the program's author or operator should put right.
    Warning(String),
}

/// How much has been put back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// Names that are held, and `once` keys that are running.
    pub holds: u64,
    /// `once` keys whose runs have ended.
    pub results: u64,
    /// Holds that had come back after their release, and were released again.
    pub releases: u64,
}

/// What every event but a warning carries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Details {
    /// When it happened, by this machine's clock. A hook may be told later.
    pub time: SystemTime,
    /// The fencing token of the event's name, if that was granted.
    pub token: Option<u64>,
    /// The caller's label, if it gave one.
    pub label: Option<String>,
}

impl Event {
    /// A stable name, the same in every language, such as `acquired` or `gave_up`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Acquired { .. } => "acquired",
            Self::GaveUp { .. } => "gave_up",
            Self::Released { .. } => "released",
            Self::Lost { .. } => "lost",
            Self::RenewalFailed { .. } => "renewal_failed",
            Self::Unstored { .. } => "unstored",
            Self::Restored { .. } => "restored",
            Self::Reconnected { .. } => "reconnected",
            Self::Warning(_) => "warning",
        }
    }

    /// The name of the lock or the `once` key that it is about.
    pub fn name(&self) -> Option<&str> {
        self.parts().0.map(String::as_str)
    }

    /// Its time, token and label. A warning has none.
    pub fn details(&self) -> Option<&Details> {
        self.parts().1
    }

    fn parts(&self) -> (Option<&String>, Option<&Details>) {
        match self {
            Self::Acquired { name, details, .. }
            | Self::GaveUp { name, details, .. }
            | Self::Released { name, details, .. }
            | Self::Lost { name, details, .. }
            | Self::RenewalFailed { name, details, .. }
            | Self::Unstored { name, details, .. } => (Some(name), Some(details)),
            Self::Restored { details, .. } | Self::Reconnected { details } => (None, Some(details)),
            Self::Warning(_) => (None, None),
        }
    }
}
