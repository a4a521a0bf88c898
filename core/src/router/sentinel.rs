//! Asking the Sentinels which server is the primary.

use std::time::Duration;

use super::discovery::{OPINION_REFRESH, PAUSE};
use super::driver::{Address, Driver, Role, Value};
use super::state::Router;
use super::topology::{Health, SentinelView, ServerId, Topology, View};
use crate::{Failure, Instant};

/// Sentinels ping every second, so a primary is suspect once one ping has been out for this long...
const LATE_PING_MS: u64 = 750;
/// ...or none has been answered for this long.
const SILENCE_MS: u64 = 2000;

fn text<'a>(entry: &'a Value, name: &str) -> &'a str {
    entry.field(name).and_then(Value::text).unwrap_or_default()
}

fn has_flag(entry: &Value, flag: &str) -> bool {
    text(entry, "flags").split(',').any(|each| each == flag)
}

fn address_of(entry: &Value) -> Option<Address> {
    Some(Address { host: text(entry, "ip").into(), port: entry.field("port")?.number()? })
}

impl SentinelView {
    /// `run_id` is what the other's primary says of itself: a Sentinel has none for a primary that is new to it.
    pub(super) fn agrees_with(&self, other: &Self, run_id: Option<&str>) -> bool {
        let is_same_process = !self.run_id.is_empty() && self.run_id == run_id.unwrap_or(&other.run_id);
        self.epoch == other.epoch && (self.primary == other.primary || is_same_process)
    }
}

impl<D: Driver> Router<D> {
    pub(super) fn on_sentinel_answer(&mut self, server: ServerId, asked_at: Instant, answers: &[Value]) {
        let Some(view) = self.read_view(server, asked_at, answers) else {
            let (address, name) = (&self.servers[server].address, self.target.discovery.primary_name());
            let error = answers.iter().find_map(Value::error).unwrap_or_default();
            let failure =
                Failure::unsent(format!("the Sentinel at {address} names no primary {name:?}: {error}"));
            return self.on_no_opinion(server, failure.finally());
        };
        let peers = answers[3].list().unwrap_or_default().iter();
        self.servers[server].peers =
            peers.filter_map(|peer| Some((address_of(peer)?, text(peer, "runid").into()))).collect();
        self.note_opinion(server, asked_at, View::Sentinel(view));
        self.follow_sentinels();
        self.review_all_writes();
    }

    fn read_view(&mut self, server: ServerId, asked_at: Instant, answers: &[Value]) -> Option<SentinelView> {
        let [master, named, replicas, _, own_id] = answers else { return None };
        let [host, port] = named.list()? else { return None };
        let address = Address { host: host.text()?.into(), port: port.number()? };
        let number = |name| master.field(name).and_then(Value::number::<u64>);
        // From the promotion until the other replicas follow, the entry is still that of the old primary.
        let is_promoted = address_of(master)? != address;
        let silence = number("last-ok-ping-reply").filter(|_| !is_promoted).unwrap_or(0);
        let is_late = number("last-ping-sent") > Some(LATE_PING_MS) || silence > SILENCE_MS;
        let health = match () {
            () if is_promoted => Health::Good,
            () if has_flag(master, "failover_in_progress") => Health::FailingOver,
            () if has_flag(master, "s_down") || is_late => Health::Suspect,
            () => Health::Good,
        };
        let up = replicas.list().unwrap_or_default().iter().filter(|replica| !has_flag(replica, "s_down"));
        Some(SentinelView {
            sentinel: own_id.text().map_or_else(|| self.servers[server].address.to_string(), Into::into),
            primary: self.server_at(&address, Role::Data),
            run_id: if is_promoted { "" } else { text(master, "runid") }.into(),
            epoch: number("config-epoch")?,
            health,
            contact: asked_at.before(Duration::from_millis(silence)),
            replicas: u32::try_from(up.count()).ok()?,
            sentinels: master.field("num-other-sentinels")?.number::<usize>()? + 1,
        })
    }

    /// The views that were asked for at or after `since`, each with its Sentinel.
    pub(super) fn sentinel_views(&self, since: Instant) -> impl Iterator<Item = (ServerId, &SentinelView)> {
        self.server_ids().filter_map(move |id| match self.servers[id].opinion.as_ref()? {
            opinion if opinion.asked_at < since => None,
            opinion => {
                if let View::Sentinel(view) = &opinion.view {
                    Some((id, view))
                } else {
                    None
                }
            }
        })
    }

    /// Of the fresh views, the one with the latest epoch: a Sentinel that is cut off goes on naming the old primary.
    pub(super) fn latest_sentinel_view(&self) -> Option<(ServerId, &SentinelView)> {
        let is_in_use = |view: &SentinelView| self.topology.primaries().contains(&view.primary);
        let views = self.sentinel_views(self.now.before(OPINION_REFRESH * 2));
        // A slow first answer is better than none.
        let views =
            views.chain(self.sentinel_views(Instant::default()).filter(|_| !self.topology.is_known()));
        views.max_by_key(|(_, view)| (view.epoch, is_in_use(view), view.replicas))
    }

    /// Takes up what the Sentinels say, once those that are still to answer have had a moment.
    pub(super) fn follow_sentinels(&mut self) {
        let last_question = self.seeds().filter_map(|seed| self.servers[seed].silent_since).max();
        let is_settled = last_question.is_none_or(|since| self.now - since >= PAUSE);
        let Some((source, view)) = self.latest_sentinel_view() else {
            // With every Sentinel down, the primary that they last named is still the best there is.
            if self.topology.is_known() && self.seeds().all(|seed| self.is_unresponsive(seed)) {
                self.confirm_topology();
            }
            return;
        };
        let is_current = match &self.topology {
            // Going back is believed only once the later primary has gone too, as after the Sentinels were set up anew.
            Topology::Sentinel(known, _) if view.epoch < known.epoch => {
                let primary = &self.servers[known.primary];
                primary.info.is_none() && self.now.before(OPINION_REFRESH) < primary.redial_at
            }
            Topology::Sentinel(..) => true,
            _ => is_settled,
        };
        if is_current {
            let view = view.clone();
            let sentinels = self.sentinels_known_to(source);
            self.servers[view.primary].replicas.were_seen |=
                view.replicas > 0 && self.config.replicas != Some(0);
            // Adopting lets go of the requests that wait for the stragglers, but routing holds them again.
            self.adopt(Topology::Sentinel(view, sentinels));
        }
        if is_settled && self.topology.is_known() {
            self.confirm_topology();
        }
    }

    fn confirm_topology(&mut self) {
        self.confirmed_at = self.discovered_at.unwrap_or_default().max(self.now.before(OPINION_REFRESH));
        self.incoming.append(&mut self.unrouted);
    }

    /// The seeds, and the other Sentinels that one of them knows.
    fn sentinels_known_to(&mut self, source: ServerId) -> Vec<ServerId> {
        let mut sentinels: Vec<_> = self.seeds().collect();
        if !sentinels.contains(&source) {
            sentinels.push(source);
        }
        for (address, own_id) in self.servers[source].peers.clone() {
            let is_seed = |(id, view): (ServerId, &SentinelView)| {
                id.0 < self.target.seeds.len() && view.sentinel == own_id
            };
            if !self.sentinel_views(Instant::default()).any(is_seed) {
                let id = self.server_at(&address, Role::Sentinel);
                sentinels.extend(Some(id).filter(|id| !sentinels.contains(id)));
            }
        }
        sentinels
    }
}
