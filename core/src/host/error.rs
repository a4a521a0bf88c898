use std::fmt;
use std::time::Duration;

use crate::Holder;

/// Why a call failed. Every variant carries a message that names the lock or the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The lock was held for the whole wait.
    Busy(Box<Busy>),
    /// The hold ended before it was released, so others may have got in.
    LockLost(LossReason, String),
    /// Redis did not answer in time, or refused the client.
    Unavailable(Unavailable),
    /// A name, an option or what the key holds makes the call impossible.
    InvalidArgument(String),
    /// The client is closed.
    Closed(String),
    /// A `once` key was used before with another fingerprint.
    Mismatch(String),
    /// The run of a `once` key raised an error or was cut short, so nobody knows whether its effect happened.
    OutcomeUnknown(String),
}

impl Error {
    /// A stable name for the variant, the same in every language: `BUSY`, `LOCK_LOST` and so on.
    pub fn code(&self) -> &'static str {
        self.parts().0
    }

    /// The message, as `Display` prints it.
    pub fn message(&self) -> &str {
        self.parts().1
    }

    /// Why the lock was lost, for [`Error::LockLost`].
    pub fn loss_reason(&self) -> Option<LossReason> {
        match self {
            Self::LockLost(reason, _) => Some(*reason),
            _ => None,
        }
    }

    /// What kind of failure it was, for [`Error::Unavailable`].
    pub fn unavailable_cause(&self) -> Option<Cause> {
        match self {
            Self::Unavailable(details) => Some(details.cause),
            _ => None,
        }
    }

    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Busy(busy) => ("BUSY", &busy.message),
            Self::LockLost(_, message) => ("LOCK_LOST", message),
            Self::Unavailable(Unavailable { message, .. }) => ("UNAVAILABLE", message),
            Self::InvalidArgument(message) => ("INVALID_ARGUMENT", message),
            Self::Closed(message) => ("CLOSED", message),
            Self::Mismatch(message) => ("MISMATCH", message),
            Self::OutcomeUnknown(message) => ("OUTCOME_UNKNOWN", message),
        }
    }

    /// The error of a call that Redis did not serve.
    pub fn unavailable(cause: Cause, message: impl Into<String>) -> Self {
        Self::Unavailable(Unavailable { cause, message: message.into() })
    }

    /// The error of a call on a closed client.
    pub fn closed() -> Self {
        Self::Closed("the client is closed".into())
    }

    /// The error of using a hold that has been released.
    pub fn released() -> Self {
        Self::LockLost(LossReason::Released, "the hold has been released".into())
    }

    pub(crate) fn lost(name: &str, reason: LossReason) -> Self {
        let why = match reason {
            LossReason::Expired => "it could not be renewed in time",
            LossReason::Lease => "its lease ran out",
            LossReason::MaxHold => "it was held for max_hold",
            LossReason::Removed => "it was removed from Redis, or taken over",
            LossReason::Closed => "the client was closed",
            LossReason::Released => "it was released",
        };
        Self::LockLost(reason, format!("lock {name:?} was lost: {why}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl std::error::Error for Error {}

/// The fields of [`Error::Busy`]. It prints as its message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Busy {
    /// The name or `once` key; of several names, the one that was busy.
    pub name: String,
    /// One of its holders when Redis last refused it, if that was a watchlock client.
    pub holder: Option<Holder>,
    /// How long the call took.
    pub waited: Duration,
    /// Whether the name was held by a scope around the call, or by a hold that may be the caller's own.
    pub waited_for_itself: bool,
    /// All of that in words, with control characters escaped.
    pub message: String,
}

impl fmt::Display for Busy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// The fields of [`Error::Unavailable`]. It prints as its message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unavailable {
    /// What kind of failure it was.
    pub cause: Cause,
    /// What went wrong.
    pub message: String,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// Why Redis did not serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The user or the password is wrong or missing.
    Login,
    /// The user may not touch the key.
    KeyDenied,
    /// The server refuses the command.
    Denied,
    /// Neither a replica nor a witness confirmed the write.
    Replication,
    /// Anything else, such as a server that cannot be reached.
    Other,
}

/// Why a hold is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReason {
    /// No renewal was confirmed within the watchdog timeout.
    Expired,
    /// Its fixed lease ran out.
    Lease,
    /// It reached `max_hold`.
    MaxHold,
    /// Redis no longer has it: it was forced open, evicted, flushed or taken over.
    Removed,
    /// The client was closed.
    Closed,
    /// Its holder released it. Only a check or a re-entry after the release reports this.
    Released,
}

impl LossReason {
    /// A stable name, the same in every language: `expired`, `lease`, `max_hold` and so on.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Lease => "lease",
            Self::MaxHold => "max_hold",
            Self::Removed => "removed",
            Self::Closed => "closed",
            Self::Released => "released",
        }
    }
}
