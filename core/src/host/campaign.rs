//! The loop of an election's `run`. A host acquires, runs the leader's work in a scope, and asks here what comes next.

/// What happened in one round of that loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Term<'a> {
    /// Whether the campaign gave a hold, so that the work began.
    pub has_led: bool,
    /// Whether the work returned. An error after that comes from the release.
    pub has_returned: bool,
    /// Whether the hold was lost, or told to resign, by the time that the work ended.
    pub is_lost: bool,
    /// The [code](crate::Error::code) of the error that ended the round, or any other text for one of the host's.
    pub error: Option<&'a str>,
}

/// What an election's `run` does after a [`Term`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterTerm {
    /// It campaigns again.
    Campaign,
    /// It gives what the work returned.
    Return,
    /// It gives nothing, since the client is closing.
    Stop,
    /// It passes the error on.
    Raise,
}

impl Term<'_> {
    /// What comes next. Only work that led to its end has a result that counts.
    pub fn next(self) -> AfterTerm {
        match self.error {
            Some("CLOSED") if !self.has_led => AfterTerm::Stop,
            // Work that still leads may raise these for another lock or client.
            Some("LOCK_LOST" | "CLOSED") if self.is_lost || self.has_returned => AfterTerm::Campaign,
            Some(_) => AfterTerm::Raise,
            None if self.is_lost => AfterTerm::Campaign,
            None => AfterTerm::Return,
        }
    }
}

impl AfterTerm {
    /// A stable name, for a binding.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Campaign => "campaign",
            Self::Return => "return",
            Self::Stop => "stop",
            Self::Raise => "raise",
        }
    }
}
