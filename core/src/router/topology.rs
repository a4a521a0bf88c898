//! What is known of the servers: which owns a key, and what each has said of itself and of the others.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Instant, slot_of};

/// What a server has said is asked again, when it is next used, once it is this old. At twice that it is stale.
pub(super) const INFO_REFRESH: Duration = Duration::from_secs(1);

/// Names an address within one router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ServerId(pub usize);

pub(super) enum Topology {
    Unknown,
    /// One server, or a proxy that looks like one.
    Single(ServerId),
    /// The view that is believed, and every Sentinel that is known, the seeds first.
    Sentinel(SentinelView, Vec<ServerId>),
    Cluster(Slots),
}

impl Topology {
    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Unknown)
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    pub fn owner_of(&self, key: &str) -> Option<ServerId> {
        match self {
            Self::Unknown => None,
            Self::Single(primary) => Some(*primary),
            Self::Sentinel(view, _) => Some(view.primary),
            Self::Cluster(slots) => slots.owner_of(slot_of(key)),
        }
    }

    /// None are known where a Cluster refuses its slot map.
    pub fn primaries(&self) -> &[ServerId] {
        match self {
            Self::Unknown => &[],
            Self::Single(primary) => std::slice::from_ref(primary),
            Self::Sentinel(view, _) => std::slice::from_ref(&view.primary),
            Self::Cluster(slots) => &slots.primaries,
        }
    }

    pub fn includes(&self, server: ServerId) -> bool {
        match self {
            Self::Unknown => false,
            Self::Single(primary) => *primary == server,
            Self::Sentinel(view, sentinels) => view.primary == server || sentinels.contains(&server),
            Self::Cluster(slots) => slots.nodes.contains(&server),
        }
    }
}

/// What a server has said of itself.
#[derive(Clone)]
pub(super) struct Info {
    pub asked_at: Instant,
    /// How long it took to say so.
    pub round_trip: Duration,
    /// Tells one server process from another. `None` where `INFO` is refused.
    pub run_id: Option<String>,
    /// The replicas that it lists as online, which include any that are frozen or still loading.
    pub replicas: u32,
    /// How often a replica has attached to it.
    pub syncs: u64,
    pub allows_wait: bool,
}

/// What a Sentinel or a Cluster node has said.
pub(super) struct Opinion {
    pub asked_at: Instant,
    pub view: View,
}

pub(super) enum View {
    Sentinel(SentinelView),
    Cluster {
        primaries: Vec<ServerId>,
        /// The node ids of those that it does not suspect, each with when it was last known to be in touch with
        /// another node, if this one will say.
        trusted: Vec<(String, Option<Instant>)>,
    },
}

#[derive(Clone)]
pub(super) struct SentinelView {
    /// The Sentinel's own id, since one may be known under several addresses.
    pub sentinel: String,
    pub primary: ServerId,
    /// The primary's run id, since Sentinels may spell its address differently. Empty until they have reached it.
    pub run_id: String,
    /// Goes up with each failover.
    pub epoch: u64,
    pub health: Health,
    /// When the primary last answered it.
    pub contact: Instant,
    /// The replicas that are not known to be down, any of which a failover may promote.
    pub replicas: u32,
    /// How many Sentinels watch the primary.
    pub sentinels: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Good,
    /// The Sentinel has had no answer from the primary for a while.
    Suspect,
    /// The Sentinel is replacing the primary.
    FailingOver,
}

/// A Cluster's slot map.
#[derive(Default)]
pub(super) struct Slots {
    /// Each range of slots, in order, with its primary.
    pub ranges: Vec<(u16, u16, ServerId)>,
    /// What `MOVED` has said since.
    pub moved: BTreeMap<u16, ServerId>,
    pub primaries: Vec<ServerId>,
    /// The node id of each of `primaries`.
    pub node_ids: Vec<String>,
    pub nodes: Vec<ServerId>,
    /// The highest configuration epoch that its source knew, which each failover raises. Zero if it would not say.
    pub epoch: u64,
}

impl Slots {
    /// A slot that seems to have no owner goes to any node, which knows better or says that it is down.
    fn owner_of(&self, slot: u16) -> Option<ServerId> {
        let range = self.ranges.get(self.ranges.partition_point(|(_, last, _)| *last < slot));
        let listed = range.filter(|(first, ..)| *first <= slot).map(|(.., owner)| owner);
        self.moved.get(&slot).or(listed).or(self.nodes.first()).copied()
    }

    pub fn add_node(&mut self, node: ServerId) {
        if !self.nodes.contains(&node) {
            self.nodes.push(node);
        }
    }

    /// Stops guessing at a node that has failed, which could not redirect to its successor.
    pub fn distrust(&mut self, node: ServerId) {
        self.moved.retain(|_, owner| *owner != node);
        if let Some(index) = self.nodes.iter().position(|other| *other == node) {
            self.nodes[index..].rotate_left(1);
        }
    }
}
