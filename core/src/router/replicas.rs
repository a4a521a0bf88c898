//! What is known of one primary's replicas. None of it is ever applied to another server.

use std::collections::VecDeque;
use std::time::Duration;

use super::connection::{Ran, ReplicaWait};
use super::topology::Info;
use super::waits::Looking;
use crate::{Instant, Request};

#[derive(Default)]
pub(super) struct Replicas {
    /// The server process that the rest is about.
    run_id: Option<String>,
    /// How many the primary last listed as online.
    pub listed: u32,
    /// How often one had attached by then.
    syncs: u64,
    /// Whether this address has ever been seen with one.
    pub were_seen: bool,
    /// The only one that was seen had no address, and has never acknowledged anything, so it may not exist.
    pub were_only_listed: bool,
    /// Set while fewer than are listed can acknowledge, as when one is frozen, cut off or still loading.
    pub acknowledging: Option<u32>,
    /// When a `WAIT` first came up short, if none has succeeded since.
    short_since: Option<Instant>,
    /// When one last did.
    short_at: Instant,
    /// When a replica that is still listed was found to have fallen silent, which may be the primary's being cut off.
    pub silent_since: Option<Instant>,
    /// When a replica was last found to be missing.
    pub doubted_at: Instant,
    pub looking: Looking,

    /// When the witness was last asked.
    pub consulted_at: Option<Instant>,
    /// When a majority of the Sentinels or of the Cluster's primaries were asked, who then confirmed this primary.
    pub elected_at: Option<Instant>,
    /// When a new connection last led to this primary.
    pub redialled_at: Option<Instant>,

    /// How many scripts the primary has answered.
    pub sequence: u64,
    /// The replicas are known to have this many of them.
    pub replicated: u64,
    /// Replies that do not count yet.
    pub pending: Vec<Pending>,
    /// Releases that the replicas may lack, oldest first.
    pub releases: VecDeque<Release>,
    /// When the last barrier was sent.
    pub barrier_at: Option<Instant>,
    pub has_barrier: bool,
}

pub(super) struct Pending {
    pub ran: Ran,
    /// How many replicas acknowledged it.
    pub count: u32,
    pub deadline: Instant,
}

pub(super) struct Release {
    pub request: Request,
    pub sequence: u64,
    pub answered_at: Instant,
    /// By then what it removed would have expired.
    pub until: Instant,
}

impl Replicas {
    pub fn count_reply(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// How many can acknowledge a write now.
    pub fn available(&self) -> u32 {
        self.listed.min(self.acknowledging.unwrap_or(u32::MAX))
    }

    /// Whether one `WAIT` has come up short, and the next will settle what that means.
    pub fn is_in_doubt(&self) -> bool {
        self.short_since.is_some()
    }

    pub fn is_about(&self, info: &Info) -> bool {
        self.run_id == info.run_id
    }

    pub fn note_info(&mut self, info: &Info, now: Instant) {
        let is_same_server = self.is_about(info);
        // One that has come and gone between two answers may have been promoted too.
        if !is_same_server || info.replicas < self.listed || info.syncs != self.syncs {
            self.doubted_at = now;
        }
        if !is_same_server || info.replicas == 0 {
            (self.acknowledging, self.short_since) = (None, None);
        }
        // While the client was idle, a replica may have attached and been promoted.
        self.were_seen |= is_same_server && info.syncs != self.syncs;
        self.run_id.clone_from(&info.run_id);
        (self.listed, self.syncs) = (info.replicas, info.syncs);
        self.were_seen |= info.replicas > 0;
        self.were_only_listed &= info.replicas == 0;
    }

    /// A replica with no address that does not acknowledge may be a real one that is cut off, and about to be promoted.
    /// So it is not waited for, but writes need a witness.
    pub fn note_unproved_replica(&mut self) {
        self.were_only_listed |= !std::mem::replace(&mut self.were_seen, true);
    }

    /// A replica may have recovered while the client was idle. One more `WAIT` shows whether it has.
    pub fn forget_shortage_before(&mut self, limit: Instant) {
        if self.short_at < limit && self.acknowledging.take().is_some() {
            (self.short_since, self.silent_since) = (Some(self.short_at), None);
        }
    }

    /// Takes the result of a `WAIT` that followed a write. One that comes up short may be a hiccup, but a second
    /// in a row means that a replica cannot acknowledge.
    pub fn note_wait(&mut self, wait: ReplicaWait, count: u32, timeout: Duration, now: Instant) {
        if count >= wait.expected {
            self.replicated = self.replicated.max(wait.sequence);
            while self.releases.front().is_some_and(|release| release.sequence <= self.replicated) {
                self.releases.pop_front();
            }
        }
        if count < wait.wanted {
            self.short_at = now;
        }
        if count >= wait.wanted {
            self.short_since = None;
            self.acknowledging = self
                .acknowledging
                .map(|known| known.max(count))
                .filter(|known| *known < self.listed.min(wait.expected));
        } else if count < self.available() {
            if self.short_since.is_none() || self.silent_since.is_none() {
                self.silent_since = Some(now.before(timeout / 2));
            }
            // Two that end together are one hiccup. A longer gap would have writes wait for a third.
            let is_second = self.short_since.is_some_and(|since| now - since >= timeout / 4);
            if is_second {
                self.acknowledging = Some(count);
            }
            if is_second || self.short_since.is_none() {
                self.short_since = (!is_second).then_some(now);
                self.doubted_at = now;
            }
        }
    }
}
