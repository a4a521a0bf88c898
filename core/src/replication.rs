//! How many replicas must have a write before it counts.

use std::time::Duration;

use crate::Failure;

/// Tells primaries apart within one transport. A promoted replica has another id than the primary it replaces.
pub type PrimaryId = u64;

/// Asks a transport to follow a script with `WAIT`, on the same connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// The limit to give `WAIT`.
    pub timeout: Duration,
    pub(crate) fixed: Option<u32>,
    /// What the hold's last write needed.
    pub(crate) earlier: Option<Acknowledged>,
}

impl Ack {
    /// How many replicas to wait for on `primary`, which is known to have `replicas`. With 0, send no `WAIT`.
    ///
    /// On one primary the number never falls during a hold, so a primary that is cut off from its replicas
    /// cannot go on renewing. A newly promoted one starts afresh.
    pub fn required(&self, primary: PrimaryId, replicas: u32) -> u32 {
        let earlier = self.earlier.filter(|earlier| earlier.primary == primary);
        let floor = earlier.map_or(0, |earlier| earlier.required);
        self.fixed.unwrap_or(replicas.min(1).max(floor))
    }

    /// Whether no `WAIT` is needed on any primary that has no replicas.
    pub fn is_optional(&self) -> bool {
        self.fixed.is_none() && self.earlier.is_none()
    }
}

/// What `WAIT` said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acknowledged {
    /// The primary that ran the script.
    pub primary: PrimaryId,
    /// What [`Ack::required`] asked for.
    pub required: u32,
    /// How many replicas acknowledged.
    pub count: u32,
}

/// Why a write does not count, if too few replicas have it.
pub(crate) fn shortfall(acknowledged: Option<Acknowledged>) -> Option<Failure> {
    let Acknowledged { required, count, .. } = acknowledged?;
    (count < required).then(|| {
        Failure::answered(format!(
            "replication failed: {count} of {required} required replicas acknowledged the write"
        ))
    })
}
