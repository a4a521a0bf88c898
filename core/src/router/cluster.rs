//! Cluster's slot map, and telling a Cluster from a single server.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::config::Discovery;
use super::discovery::{NODES_ASKED, OPINION_REFRESH};
use super::driver::{Address, Driver, Role, Value};
use super::state::Router;
use super::topology::{ServerId, Slots, Topology, View};
use crate::{Failure, Instant};

/// A node that gives no host means the one by which it was reached. `?` is a name that it was meant to give but
/// lacks, which is no way to reach it.
fn node_address(host: &str, port: u16, asked: &Address) -> Option<Address> {
    match host {
        "?" => None,
        "" => Some(Address { host: asked.host.clone(), port }),
        _ => Some(Address { host: host.trim_matches(['[', ']']).into(), port }),
    }
}

/// A node in a slot map that lacks the name it was meant to give still lists its IP address, after its id.
fn announced_host<'a>(host: &'a Value, details: &'a [Value]) -> &'a str {
    let host = host.text().unwrap_or_default();
    let mut pairs = details.get(1).and_then(Value::list).unwrap_or_default().chunks_exact(2);
    let ip = pairs.find(|pair| pair[0].text() == Some("ip")).and_then(|pair| pair[1].text());
    ip.filter(|_| host == "?").unwrap_or(host)
}

/// The slot and the address in a `MOVED` or `ASK` error.
pub(super) fn parse_redirect(error: &str, asked: &Address) -> Option<(u16, Address)> {
    let (slot, address) = error.split_once(' ')?.1.split_once(' ')?;
    let (host, port) = address.rsplit_once(':')?;
    Some((slot.parse().ok()?, node_address(host, port.parse().ok()?, asked)?))
}

/// A line of the answer to `CLUSTER NODES`.
struct Node<'a> {
    id: &'a str,
    is_myself: bool,
    /// It is failing or out of touch.
    is_suspect: bool,
    /// When it last answered a ping, in ms on the clock of the node that was asked. Some servers always give 0,
    /// which is no time.
    pong: Option<u64>,
    epoch: u64,
}

impl<'a> Node<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let words: Vec<_> = line.split(' ').take(8).collect();
        let [id, _, flags, _, _, pong, epoch, link] = words[..] else { return None };
        let has_flag = |flag| flags.split(',').any(|each| each == flag);
        let is_suspect = has_flag("fail") || has_flag("fail?") || link == "disconnected";
        Some(Self {
            id,
            is_myself: has_flag("myself"),
            is_suspect,
            pong: pong.parse().ok().filter(|pong| *pong > 0),
            epoch: epoch.parse().ok()?,
        })
    }

    /// The last pong that has passed between it and any other node, as far as the lines of `all` tell.
    fn last_pong(&self, all: &[Self]) -> Option<u64> {
        let others = all.iter().filter(|node| !node.is_myself);
        if self.is_myself { others.filter_map(|node| node.pong).max() } else { self.pong }
    }
}

/// The answer to `TIME`, in ms.
fn server_time(answer: &Value) -> Option<u64> {
    let [seconds, micros] = answer.list()? else { return None };
    seconds.number::<u64>()?.checked_mul(1000)?.checked_add(micros.number::<u64>()? / 1000)
}

impl<D: Driver> Router<D> {
    pub(super) fn on_slots(&mut self, server: ServerId, asked_at: Instant, answers: &[Value]) {
        let address = self.servers[server].address.clone();
        let is_cluster = self.topology.is_cluster() || self.target.discovery == Discovery::Cluster;
        let failure = match (self.read_slots(&answers[0], &address), answers[0].error()) {
            (Some(slots), _) => return self.on_slot_map(server, asked_at, slots, answers),
            (None, None) => Failure::unsent(format!("{address} knows of no slots that can be reached")),
            (None, Some(error)) if is_cluster => Failure::unsent(error),
            // Clients that each took whichever server answered first would not exclude each other.
            (None, Some(error)) if self.target.seeds.len() > 1 => Failure::unsent(format!(
                "the URL has addr but no master_name, yet {address} does not answer as a Cluster node: {error}"
            ))
            .finally(),
            // If this is a Cluster that only refuses to say so, its redirections will.
            (None, Some(_)) => {
                self.servers[server].silent_since = None;
                return self.adopt(Topology::Single(server));
            }
        };
        self.on_no_opinion(server, failure);
    }

    fn on_slot_map(&mut self, server: ServerId, asked_at: Instant, mut slots: Slots, answers: &[Value]) {
        let lines = answers.get(1).and_then(Value::text).unwrap_or_default().lines();
        let nodes: Vec<_> = lines.filter_map(Node::parse).collect();
        let by_id: FxHashMap<_, _> = nodes.iter().map(|node| (node.id, node)).collect();
        let time = answers.get(2).and_then(server_time).filter(|_| !nodes.is_empty());
        let trust = |id: &String| {
            let node = by_id.get(id.as_str());
            let pong = node.and_then(|node| node.last_pong(&nodes));
            let contact = time
                .zip(pong)
                .map(|(time, pong)| asked_at.before(Duration::from_millis(time.saturating_sub(pong))));
            node.is_none_or(|node| !node.is_suspect).then(|| (id.clone(), contact))
        };
        let trusted = slots.node_ids.iter().filter_map(trust).collect();
        self.note_opinion(server, asked_at, View::Cluster { primaries: slots.primaries.clone(), trusted });
        // A node that is cut off goes on naming the old primaries, so the more common map wins. One from before the
        // last failover needs most of the nodes that are asked, as it has after the Cluster was set up anew.
        slots.epoch = nodes.iter().map(|node| node.epoch).max().unwrap_or(0);
        let is_older = matches!(&self.topology, Topology::Cluster(known) if slots.epoch < known.epoch);
        let majority = if is_older { slots.primaries.len().min(NODES_ASKED) / 2 + 1 } else { 0 };
        if self.support_for(&slots.primaries) >= self.support_for(self.topology.primaries()).max(majority) {
            self.adopt(Topology::Cluster(slots));
        }
        self.review_all_writes();
    }

    /// How many nodes have lately named just these primaries.
    fn support_for(&self, primaries: &[ServerId]) -> usize {
        let opinions = self.servers.iter().filter_map(|server| server.opinion.as_ref());
        let fresh = opinions.filter(|opinion| self.now - opinion.asked_at < OPINION_REFRESH);
        let is_same =
            |named: &[_]| named.len() == primaries.len() && named.iter().all(|each| primaries.contains(each));
        fresh
            .filter(|opinion| matches!(&opinion.view, View::Cluster { primaries, .. } if is_same(primaries)))
            .count()
    }

    /// Reads the answer to `CLUSTER SLOTS`.
    fn read_slots(&mut self, answer: &Value, asked: &Address) -> Option<Slots> {
        let mut slots = Slots::default();
        for range in answer.list()? {
            let [first, last, nodes @ ..] = range.list()? else { return None };
            for (index, node) in nodes.iter().enumerate() {
                let [host, port, details @ ..] = node.list()? else { return None };
                let Some(address) = node_address(announced_host(host, details), port.number()?, asked) else {
                    continue;
                };
                let id = self.server_at(&address, Role::Data);
                slots.add_node(id);
                if index > 0 {
                    continue;
                }
                let first = first.number()?;
                slots.ranges.insert(
                    slots.ranges.partition_point(|other| other.0 < first),
                    (first, last.number()?, id),
                );
                if !slots.primaries.contains(&id) {
                    slots.primaries.push(id);
                    slots
                        .node_ids
                        .push(details.first().and_then(Value::text).map_or(address.to_string(), Into::into));
                }
            }
        }
        (!slots.ranges.is_empty()).then_some(slots)
    }

    /// Also brings the slot map up to date, for the next time.
    pub(super) fn slot_of_each_primary(&mut self) -> Vec<u16> {
        let Topology::Cluster(slots) = &self.topology else { return vec![0] };
        let first_of = |primary: &ServerId| {
            let ranges = slots.ranges.iter().filter(|(.., owner)| owner == primary);
            ranges.flat_map(|(first, last, _)| *first..=*last).find(|slot| !slots.moved.contains_key(slot))
        };
        let found = slots.primaries.iter().filter_map(first_of).collect();
        self.rediscover_if_older_than(OPINION_REFRESH);
        found
    }

    pub(super) fn note_moved(&mut self, slot: u16, from: ServerId, to: &Address) {
        let owner = self.server_at(to, Role::Data);
        if !self.topology.is_cluster() {
            // Not through `adopt`, as the server that was taken for the only one is still a primary.
            self.topology = Topology::Unknown;
            self.adopt(Topology::Cluster(Slots { nodes: vec![from], ..Slots::default() }));
        }
        if let Topology::Cluster(slots) = &mut self.topology {
            slots.add_node(owner);
            slots.moved.insert(slot, owner);
        }
        self.note_stray_channels();
        self.rediscover();
    }
}
