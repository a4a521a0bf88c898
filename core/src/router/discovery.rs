//! Finding the primaries, and finding them again when they may have changed.

use std::time::Duration;

use super::config::Discovery;
use super::connection::Question;
use super::driver::{Address, Driver, Role};
use super::state::{News, Router};
use super::topology::{Opinion, ServerId, Topology, View};
use crate::{Failure, Instant};

/// The least time between two discoveries.
pub(super) const PAUSE: Duration = Duration::from_millis(50);
/// An opinion that is in use is asked for again once it is this old. At twice that it is stale.
pub(super) const OPINION_REFRESH: Duration = Duration::from_millis(500);
/// How many Cluster nodes are asked at once, so that a silent one costs nothing.
pub(super) const NODES_ASKED: usize = 3;

/// How the servers are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// One server, or a proxy that looks like one.
    Single,
    /// A primary that Sentinels name.
    Sentinel,
    /// A Cluster.
    Cluster,
}

impl<D: Driver> Router<D> {
    /// How the servers are arranged and where the primaries are, once any request has been routed.
    pub fn primaries(&self) -> Option<(Arrangement, Vec<Address>)> {
        let arrangement = match self.topology {
            Topology::Unknown => return None,
            Topology::Single(_) => Arrangement::Single,
            Topology::Sentinel(..) => Arrangement::Sentinel,
            Topology::Cluster(_) => Arrangement::Cluster,
        };
        Some((
            arrangement,
            self.topology.primaries().iter().map(|id| self.servers[*id].address.clone()).collect(),
        ))
    }

    pub(super) fn may_be_cluster(&self) -> bool {
        matches!(self.target.discovery, Discovery::Automatic | Discovery::Cluster)
    }

    /// Keeps the topology fresh while it is in use, and says whether it is fit to use as it is. A former primary
    /// redirects on a Cluster, but under Sentinel it goes on taking writes.
    pub(super) fn refresh_topology(&mut self) -> bool {
        match self.topology {
            Topology::Unknown => {
                self.rediscover();
                false
            }
            Topology::Sentinel(..) => {
                self.rediscover_if_older_than(OPINION_REFRESH);
                self.now - self.confirmed_at < OPINION_REFRESH * 2
            }
            Topology::Single(_) | Topology::Cluster(_) => true,
        }
    }

    pub(super) fn rediscover_if_older_than(&mut self, age: Duration) {
        if self.discovered_at.is_none_or(|at| self.now - at >= age) {
            self.rediscover();
        }
    }

    /// Asks where the primaries are, in the background, unless there is only the one server.
    pub(super) fn rediscover(&mut self) {
        let pause = self.discovered_at.map_or(Duration::ZERO, |at| at + PAUSE - self.now);
        self.is_discovery_due = !pause.is_zero() && !matches!(self.topology, Topology::Single(_));
        if self.is_discovery_due {
            return self.look_within(pause);
        }
        let mut asked: Vec<_> = self.seeds().collect();
        match &self.topology {
            Topology::Single(_) => return,
            Topology::Unknown => {}
            Topology::Sentinel(_, sentinels) => {
                if asked.iter().all(|seed| self.is_unresponsive(*seed)) {
                    asked.clone_from(sentinels);
                }
            }
            Topology::Cluster(slots) => {
                asked.extend(slots.nodes.iter().filter(|node| node.0 >= self.target.seeds.len()));
                // While the primaries answer, the client needs no connection to any other node.
                let are_enough = slots.primaries.len() >= NODES_ASKED
                    && !slots.primaries.iter().any(|primary| self.is_unresponsive(*primary));
                if are_enough {
                    asked.clone_from(&slots.primaries);
                }
                let first = self.discoveries * NODES_ASKED % asked.len();
                asked.rotate_left(first);
                asked.truncate(NODES_ASKED);
            }
        }
        self.discoveries += 1;
        self.discovered_at = Some(self.now);
        for &server in &asked {
            self.ask_opinion(server);
        }
        // One round trip sooner, should this be the only server. It is asked last, since a Cluster node that is
        // loading gives its slot map but refuses this.
        if !self.topology.is_known() && self.target.discovery == Discovery::Automatic && asked.len() == 1 {
            self.refresh_info(asked[0]);
        }
    }

    pub(super) fn ask_opinion(&mut self, id: ServerId) {
        let server = &mut self.servers[id];
        server.silent_since.get_or_insert(self.now);
        let question = if server.role == Role::Sentinel { Question::Primary } else { Question::Slots };
        self.ask(id, question);
        self.look_within(PAUSE);
    }

    /// How long an opinion is waited for while there are others to go by.
    pub(super) fn opinion_timeout(&self) -> Duration {
        self.config.command_timeout / 4
    }

    pub(super) fn is_unresponsive(&self, server: ServerId) -> bool {
        self.is_unresponsive_since(server, Instant::default())
    }

    /// One that failed before `since` may be back.
    pub(super) fn is_unresponsive_since(&self, server: ServerId, since: Instant) -> bool {
        let server = &self.servers[server];
        server.failed_at >= Some(since)
            || server.silent_since.is_some_and(|asked_at| self.now - asked_at >= self.opinion_timeout())
    }

    pub(super) fn note_opinion(&mut self, server: ServerId, asked_at: Instant, view: View) {
        let server = &mut self.servers[server];
        (server.opinion, server.silent_since, server.failed_at) =
            (Some(Opinion { asked_at, view }), None, None);
    }

    pub(super) fn on_no_opinion(&mut self, id: ServerId, failure: Failure) {
        let server = &mut self.servers[id];
        (server.silent_since, server.failed_at) = (None, Some(self.now));
        if let Topology::Cluster(slots) = &mut self.topology {
            slots.distrust(id);
        }
        let is_asking = self.seeds().any(|seed| self.servers[seed].silent_since.is_some());
        if !is_asking && !self.topology.is_known() && self.latest_sentinel_view().is_none() {
            let jobs = std::mem::take(&mut self.unrouted);
            self.fail(jobs, &failure);
        }
    }

    pub(super) fn adopt(&mut self, topology: Topology) {
        let former = std::mem::replace(&mut self.topology, topology);
        self.news.push_back(News::IsCluster(self.topology.is_cluster()));
        self.incoming.append(&mut self.unrouted);
        if self.topology.is_cluster() || former.primaries() != self.topology.primaries() {
            self.note_stray_channels();
        }
        for id in self.server_ids() {
            let is_primary = self.topology.primaries().contains(&id);
            let is_deposed = former.primaries().contains(&id) && !is_primary;
            self.servers[id].history.is_original |= is_primary && !former.is_known();
            if is_deposed {
                self.servers[id].history.depose(self.last_era);
            }
            let is_gone =
                former.includes(id) && !self.topology.includes(id) && id.0 >= self.target.seeds.len();
            if is_deposed || is_gone {
                // A frozen primary closes no connection and redirects nobody.
                let address = &self.servers[id].address;
                self.disconnect(id, &Failure::unanswered(format!("{address} is no longer a primary")));
            }
        }
        // So that holds are verified on a new primary now, and not at their next renewal.
        let has_deposed = former.primaries().iter().any(|id| !self.topology.primaries().contains(id));
        for id in self.topology.primaries().to_vec() {
            if former.is_known() && !former.primaries().contains(&id) {
                self.servers[id].history.has_replaced |= has_deposed;
                self.ask(id, Question::Info);
            }
        }
    }
}
