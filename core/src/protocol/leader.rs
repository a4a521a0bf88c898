//! Who leads an election.

use crate::Holder;

/// The leader of an election at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Leader {
    /// What it campaigned with, such as its URL.
    pub value: String,
    /// The fencing token of its hold.
    pub token: u64,
    /// Its process.
    pub holder: Holder,
}

impl Leader {
    /// Reads the reply of `election/leader.lua`, when that names a leader.
    pub(crate) fn parse(reply: &str) -> Option<Self> {
        let (line, value) = reply.strip_prefix("leader ")?.split_once('\n')?;
        let (token, holder) = line.split_once(' ')?;
        Some(Self { value: value.into(), token: token.parse().ok()?, holder: Holder::parse(holder)? })
    }
}

/// What a watcher of an election was last told. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    /// The token of the last leader, or 0.
    pub token: u64,
    /// Whether it has been told since that there is no leader.
    pub is_vacant: bool,
}

impl Seen {
    /// What it has seen once it is told of the leader with this token, or of a vacancy.
    #[must_use]
    pub fn then(self, token: Option<u64>) -> Self {
        Self { token: token.unwrap_or(self.token), is_vacant: token.is_none() }
    }
}
