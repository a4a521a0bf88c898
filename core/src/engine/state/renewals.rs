//! The renewals that are due, put off or on their way.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap as Map;
use smallvec::SmallVec;

use super::ids::OwnerId;
use crate::RequestId;

/// The owners in one request, each with the TTL that it sets.
pub(crate) type Members = SmallVec<[(OwnerId, Duration); 1]>;

/// A grant that has been released may still be listed in any of these.
#[derive(Default)]
pub(crate) struct Renewals {
    /// They are sent, or put off, before the engine returns.
    pub due: Vec<OwnerId>,
    /// Due, but put off; oldest first.
    pub backlog: VecDeque<OwnerId>,
    pub in_flight: Map<RequestId, Members>,
}
