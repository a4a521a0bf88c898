//! Who had a name when Redis last refused it.

use std::sync::Arc;

use crate::{Holder, Instant};

/// The text is read only when a call gives up or has waited long.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub at: Instant,
    /// The holder as Redis stores it. It is empty unless that is a watchlock client.
    stored: Arc<str>,
    is_own_client: bool,
}

impl Sighting {
    pub fn new(at: Instant, stored: &str, is_own_client: bool) -> Self {
        Self { at, stored: stored.into(), is_own_client }
    }

    pub fn holder(&self) -> Option<Holder> {
        Holder::parse(&self.stored)
    }

    /// The holder, for a message. `process` is the caller's own, as Redis stores it.
    pub fn describe(&self, process: &str) -> String {
        let Some(holder) = self.holder() else { return "somebody else".into() };
        let relation = match () {
            () if self.is_own_client => ", which is this same client",
            () if self.stored.lines().next() == Some(process) => {
                ", which is another client in this same process"
            }
            () => "",
        };
        format!("{holder}{relation}")
    }
}
