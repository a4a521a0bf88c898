//! Who had a name when Redis last refused it.

use std::sync::Arc;

use super::requests::RequestBuilder;
use crate::protocol::reply::LASTING_STRING;
use crate::{Holder, Instant};

/// The text is read only when a call gives up or has waited long.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub at: Instant,
    /// The holder as Redis stores it. It is empty unless that is a watchlock client.
    stored: Arc<str>,
    blocker: Blocker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Blocker {
    OwnClient,
    /// A string with no TTL.
    MaybeData,
    Other,
}

impl Sighting {
    /// `id` is the blocker as a refusal names it.
    pub fn new(at: Instant, stored: &str, id: &str, requests: &RequestBuilder) -> Self {
        let blocker = match id {
            LASTING_STRING => Blocker::MaybeData,
            _ if requests.own_id(id).is_some() => Blocker::OwnClient,
            _ => Blocker::Other,
        };
        Self { at, stored: stored.into(), blocker }
    }

    pub fn of_own_hold(at: Instant, stored: &str) -> Self {
        Self { at, stored: stored.into(), blocker: Blocker::OwnClient }
    }

    pub fn may_be_data(&self) -> bool {
        self.blocker == Blocker::MaybeData
    }

    pub fn holder(&self) -> Option<Holder> {
        Holder::parse(&self.stored)
    }

    /// The holder, for a message. `process` is the caller's own, as Redis stores it.
    pub fn describe(&self, process: &str) -> String {
        let Some(holder) = self.holder() else { return "somebody else".into() };
        let relation = match self.blocker {
            Blocker::OwnClient => ", which is this same client",
            _ if self.stored.lines().next() == Some(process) => {
                ", which is another client in this same process"
            }
            _ => "",
        };
        format!("{holder}{relation}")
    }
}
