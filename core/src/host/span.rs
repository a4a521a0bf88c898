//! How the span of a wait or of a hold ends, which is the same in every language.

use std::str::FromStr;

use crate::{Ending, Error};

/// What a call that ends a span comes to, if nothing goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// A wait gives a hold.
    Acquired,
    /// A wait gives the stored result of a `once`.
    Replayed,
    /// A hold is let go of.
    Released,
    /// A hold is left to another process.
    Detached,
    /// A `once` stores its result.
    Stored,
    /// A `once` frees its key for another run.
    Retryable,
    /// A `once` ends with no result.
    Failed,
}

/// The last attributes of a span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpanEnd {
    /// Its `watchlock.outcome`.
    pub outcome: String,
    /// Whether it is marked as an error.
    pub is_error: bool,
}

impl Aim {
    const ALL: [Self; 7] = [
        Self::Acquired,
        Self::Replayed,
        Self::Released,
        Self::Detached,
        Self::Stored,
        Self::Retryable,
        Self::Failed,
    ];

    /// Stands for an error's code where the caller has left.
    pub const CANCELLED: &str = "CANCELLED";

    /// That of a release with this ending.
    pub fn of(ending: &Ending) -> Self {
        match ending {
            Ending::Interrupted => Self::Released,
            Ending::Returned(_) => Self::Stored,
            Ending::Retryable => Self::Retryable,
            _ => Self::Failed,
        }
    }

    /// A stable name, which is also the span's outcome if nothing goes wrong.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Acquired => "acquired",
            Self::Replayed => "replayed",
            Self::Released => "released",
            Self::Detached => "detached",
            Self::Stored => "stored",
            Self::Retryable => "retryable",
            Self::Failed => "failed",
        }
    }

    /// How the span ends, for a [kind](crate::LockSpec::kind_name) of primitive and the [code](Error::code) of the
    /// call's error. `None` means that the call was refused and the hold goes on.
    pub fn span_end(self, kind: &str, code: Option<&str>) -> Option<SpanEnd> {
        let (outcome, is_error) = match (self, code) {
            (Self::Acquired | Self::Replayed, Some(code)) => {
                (code, !["BUSY", Self::CANCELLED].contains(&code))
            }
            (Self::Detached, Some("INVALID_ARGUMENT")) => return None,
            (_, Some("LOCK_LOST")) => ("lost", true),
            (Self::Failed, _) | (_, Some(_)) => ("failed", true),
            // It was cut short.
            (Self::Released, None) if kind == "once" => ("failed", true),
            (_, None) => (self.as_str(), false),
        };
        Some(SpanEnd { outcome: outcome.to_ascii_lowercase(), is_error })
    }
}

impl FromStr for Aim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|aim| aim.as_str() == text);
        found.ok_or_else(|| Error::InvalidArgument(format!("no span ends as {text:?}")))
    }
}
