//! Whether a server is still the primary, for the writes that no replica can acknowledge.
//!
//! | Topology | Witness |
//! |---|---|
//! | Sentinel | a majority of all the Sentinels that watch it, and none with a failover under way |
//! | Cluster | a majority of the primaries list it as one, and do not suspect it |
//! | A plain address | dialled again, it still leads to this server, as a primary |
//!
//! Only what was asked after the replicas came into doubt counts, since a promotion may be the reason. And a
//! replica that falls silent may only be the first sign that the primary is cut off, which the witnesses take many
//! seconds to suspect. So they also have to have been in touch with the primary since.

use std::time::Duration;

use super::connection::Question;
use super::discovery::OPINION_REFRESH;
use super::driver::Driver;
use super::state::Router;
use super::topology::{Health, INFO_REFRESH, SentinelView, ServerId, Slots, Topology, View};
use crate::Instant;

/// A Sentinel that reports a failover and then falls silent is believed for this long.
const FAILOVER_MEMORY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    /// A plain address that has shown no replica, so nothing can take its place.
    Unneeded,
    Redial,
    Sentinels,
    Primaries,
}

impl Witness {
    /// What a write lacks without it.
    pub fn absence(self) -> &'static str {
        match self {
            Self::Unneeded => "the server has not said whether it has replicas",
            Self::Redial => "a new connection has not confirmed that it is still the primary",
            Self::Sentinels => "most Sentinels have not confirmed that it is still the primary",
            Self::Primaries => "most of the Cluster has not confirmed that it is still the primary",
        }
    }
}

impl<D: Driver> Router<D> {
    /// A node that is importing its first slot is in no slot map, but the slot's owner has sent the client there.
    pub(super) fn witness_for(&self, server: ServerId, follows_ask: bool) -> Witness {
        match &self.topology {
            Topology::Sentinel(..) => Witness::Sentinels,
            Topology::Cluster(slots) if slots.primaries.contains(&server) => Witness::Primaries,
            Topology::Cluster(slots) if !slots.primaries.is_empty() && !follows_ask => Witness::Primaries,
            _ if self.servers[server].replicas.were_seen => Witness::Redial,
            _ => Witness::Unneeded,
        }
    }

    pub(super) fn is_witnessed(&self, server: ServerId, witness: Witness) -> bool {
        let replicas = &self.servers[server].replicas;
        let is_fresh = |at: Option<Instant>, refresh| {
            at.is_some_and(|at| replicas.doubted_at <= at && self.now - at < refresh * 2)
        };
        match witness {
            Witness::Unneeded => true,
            Witness::Redial => is_fresh(replicas.redialled_at, INFO_REFRESH),
            Witness::Sentinels | Witness::Primaries => is_fresh(replicas.elected_at, OPINION_REFRESH),
        }
    }

    /// Asks those whose word is getting old; if writes wait for it, more often.
    pub(super) fn consult(&mut self, server: ServerId, witness: Witness) {
        let is_urgent = !self.is_witnessed(server, witness);
        let refresh = if witness == Witness::Redial { INFO_REFRESH } else { OPINION_REFRESH };
        let interval = if is_urgent { refresh / 5 } else { refresh };
        let replicas = &mut self.servers[server].replicas;
        if replicas.consulted_at.is_some_and(|at| replicas.doubted_at <= at && self.now - at < interval) {
            return;
        }
        let was_in_vain = is_urgent && replicas.consulted_at.is_some_and(|at| self.now - at < refresh);
        replicas.consulted_at = Some(self.now);
        let voters = match (witness, &self.topology) {
            (Witness::Redial, _) => return self.ask(server, Question::Identity),
            (Witness::Sentinels, Topology::Sentinel(_, sentinels)) => sentinels.clone(),
            (Witness::Primaries, topology) if was_in_vain => topology.primaries().to_vec(),
            (Witness::Primaries, _) => self.missing_votes(server),
            _ => return,
        };
        for voter in voters {
            self.ask_opinion(voter);
        }
        self.count_votes(server);
    }

    /// The fewest primaries that could confirm a server. They are the same for every shard, so that one's answer serves
    /// for all, and those that have just given one are left out.
    fn missing_votes(&self, server: ServerId) -> Vec<ServerId> {
        let mut voters = self.topology.primaries().to_vec();
        let majority = voters.len() / 2 + 1;
        voters.retain(|voter| !self.is_unresponsive(*voter));
        voters.truncate(majority);
        let since = self.now.before(OPINION_REFRESH / 2).max(self.servers[server].replicas.doubted_at);
        voters.retain(|voter| self.servers[*voter].opinion.as_ref().is_none_or(|it| it.asked_at < since));
        voters
    }

    /// Counts the votes, and notes when the oldest that a majority needs was asked for.
    pub(super) fn count_votes(&mut self, server: ServerId) {
        let since = self.now.before(OPINION_REFRESH * 2).max(self.servers[server].replicas.doubted_at);
        let (voters, total) = match &self.topology {
            Topology::Sentinel(view, sentinels) if view.primary == server => {
                self.sentinel_votes(view, sentinels, since)
            }
            Topology::Cluster(slots) => (self.cluster_votes(slots, server, since), slots.primaries.len()),
            _ => (Vec::new(), 1),
        };
        let times =
            || voters.iter().filter_map(|voter| Some(self.servers[*voter].opinion.as_ref()?.asked_at));
        let elected_at = times().filter(|at| times().filter(|other| other >= at).count() > total / 2).max();
        self.servers[server].replicas.elected_at = elected_at;
    }

    fn sentinel_votes(
        &self,
        believed: &SentinelView,
        sentinels: &[ServerId],
        since: Instant,
    ) -> (Vec<ServerId>, usize) {
        // A manual failover is known at first only to the Sentinel that carries it out, so each has a veto, and one
        // that is merely slow is waited for.
        let has_veto =
            |view: &SentinelView| view.epoch >= believed.epoch && view.health == Health::FailingOver;
        let is_vetoed = self.sentinel_views(self.now.before(FAILOVER_MEMORY)).any(|(_, view)| has_veto(view));
        let answered_since =
            self.servers[believed.primary].replicas.doubted_at.max(self.now.before(OPINION_REFRESH * 4));
        let has_answered =
            |sentinel: ServerId| self.sentinel_views(answered_since).any(|(id, _)| id == sentinel);
        let is_waiting = sentinels.iter().any(|sentinel| {
            !has_answered(*sentinel) && !self.is_unresponsive_since(*sentinel, answered_since)
        });

        let run_id = self.servers[believed.primary].info.as_ref().and_then(|info| info.run_id.as_deref());
        let (mut voters, mut heard, mut total) = (Vec::new(), Vec::new(), believed.sentinels);
        for (id, view) in self.sentinel_views(since) {
            if !heard.contains(&&view.sentinel) {
                heard.push(&view.sentinel);
                total = total.max(view.sentinels).max(heard.len());
                let is_in_touch = Some(view.contact) >= self.servers[believed.primary].replicas.silent_since;
                let is_in_favour = view.agrees_with(believed, run_id) && view.health == Health::Good;
                voters.extend((is_in_favour && is_in_touch).then_some(id));
            }
        }
        (if is_vetoed || is_waiting { Vec::new() } else { voters }, total)
    }

    fn cluster_votes(&self, slots: &Slots, server: ServerId, since: Instant) -> Vec<ServerId> {
        let Some(index) = slots.primaries.iter().position(|primary| *primary == server) else {
            return Vec::new();
        };
        let (mut voters, mut contact) = (Vec::new(), None);
        for &voter in &slots.primaries {
            let opinion = self.servers[voter].opinion.as_ref().filter(|opinion| opinion.asked_at >= since);
            if let Some(View::Cluster { trusted, .. }) = opinion.map(|opinion| &opinion.view)
                && let Some((_, heard_at)) = trusted.iter().find(|(id, _)| *id == slots.node_ids[index])
            {
                voters.push(voter);
                contact = contact.max(*heard_at);
            }
        }
        // Two nodes may not ping each other for half the node timeout, so any one's word will do. A single shard may
        // have nobody else to be in touch with, and has nobody to elect a replica.
        let is_in_touch = contact.is_none() || contact >= self.servers[server].replicas.silent_since;
        if is_in_touch || slots.primaries.len() == 1 { voters } else { Vec::new() }
    }
}
