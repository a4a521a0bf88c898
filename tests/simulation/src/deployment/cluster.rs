//! A Cluster of three shards: slot maps and gossip, elections, and one slot that migrates.

use watchlock_core::router::Value;
use watchlock_core::{Request, slot_of};
use watchlock_model::SlotState;

use super::connections::Channel;
use super::failover::RETRY;
use super::hosts::{Host, PORT, spell};
use super::node::{error, push, text};
use super::plan::{Layout, Quirk};
use super::{Event, World};
use crate::plan::Draw;
use crate::{Checked, MS, Time};

/// The slot of `{a}`, where most names are. It is the one that migrates.
const BUSY_SLOT: u16 = 15495;
/// The first and last slot of each range, with the shard that has it at the start.
const RANGES: [(u16, u16, usize); 5] = [
    (0, 5460, 0),
    (5461, 10922, 1),
    (10923, BUSY_SLOT - 1, 2),
    (BUSY_SLOT, BUSY_SLOT, 2),
    (BUSY_SLOT + 1, 16383, 2),
];

/// What one node believes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct View {
    primaries: [Host; 3],
    /// The shard that has the busy slot.
    busy_shard: usize,
    /// Goes up with each change.
    epoch: u64,
}

impl Default for View {
    fn default() -> Self {
        Self { primaries: [0, 1, 2], busy_shard: 2, epoch: 1 }
    }
}

impl View {
    fn shard_of(&self, slot: u16) -> usize {
        if slot == BUSY_SLOT {
            self.busy_shard
        } else {
            RANGES[RANGES.partition_point(|range| range.1 < slot)].2
        }
    }

    fn owner_of(&self, slot: u16) -> Host {
        self.primaries[self.shard_of(slot)]
    }
}

#[derive(Default)]
pub struct Cluster {
    /// What every node comes to believe.
    latest: View,
    /// The source and the target of the busy slot.
    pub migration: Option<(Host, Host)>,
}

fn endpoint(host: Host) -> String {
    format!("{}:{PORT}", spell(host, false))
}

fn moved(slot: u16, owner: Host) -> String {
    format!("MOVED {slot} {}", endpoint(owner))
}

impl World<'_> {
    pub(super) fn busy_shard(&self) -> usize {
        if self.plan.layout == Layout::Cluster { self.cluster.latest.busy_shard } else { 0 }
    }

    /// The nodes whose word on a key counts: two while it migrates.
    pub(super) fn owners_of(&self, key: &str) -> Vec<Host> {
        match (self.plan.layout, slot_of(key), self.cluster.migration) {
            (Layout::Cluster, BUSY_SLOT, Some((source, target))) => vec![source, target],
            (Layout::Cluster, slot, _) => vec![self.primaries[self.cluster.latest.shard_of(slot)]],
            _ => vec![self.primaries[0]],
        }
    }

    /// Tells the model where a script's slot is, or gives the error with which the script is refused.
    pub(super) fn admit_to_cluster(
        &mut self,
        host: Host,
        request: &Request,
        is_asking: bool,
    ) -> Checked<Option<String>> {
        if self.plan.layout != Layout::Cluster {
            return Ok(None);
        }
        let (slot, view) = (slot_of(request.key()), self.nodes[host].view);
        let is_in_one_slot = request.words().take(request.key_count()).all(|key| slot_of(key) == slot);
        require!(is_in_one_slot, Contract, "{:?} crosses slots", request.script);
        // A primary that has lost its data has only just been started, and waits 2 s before it takes keys.
        let is_starting = self.plan.is_only_forgetful
            && self.nodes[host].follows.is_none()
            && self.nodes[host].started_at.is_some_and(|at| self.now < at + 2 * super::SECOND);
        if is_starting
            || view.primaries.iter().filter(|primary| self.has_failed(**primary, host)).count() >= 2
        {
            return Ok(Some("CLUSTERDOWN The cluster is down".into()));
        }
        let state = match self.cluster.migration.filter(|_| slot == BUSY_SLOT) {
            Some((source, target)) if host == source => SlotState::Migrating(endpoint(target)),
            Some((source, target)) if host == target => SlotState::Importing(endpoint(source)),
            _ if view.owner_of(slot) == host => SlotState::Served,
            _ => return Ok(Some(moved(slot, view.owner_of(slot)))),
        };
        let server = &mut self.nodes[host].data.server;
        server.set_slot(slot, state);
        if is_asking {
            server.asking();
        }
        Ok(None)
    }

    /// Any node of the shard serves a sharded channel.
    pub(super) fn redirect_subscriber(&self, host: Host, channel: &Channel) -> Option<Value> {
        let (slot, node) = (slot_of(&channel.name), &self.nodes[host]);
        (channel.is_sharded && node.view.shard_of(slot) != node.shard)
            .then(|| error(moved(slot, node.view.owner_of(slot))))
    }

    pub(super) fn drop_sharded_channels(&mut self, host: Host) {
        for index in self.connections_to(host) {
            for channel in std::mem::take(&mut self.connections[index].channels) {
                if self.redirect_subscriber(host, &channel).is_some() {
                    self.reply(index, push("sunsubscribe", &channel.name, Value::Integer(0)));
                } else {
                    self.connections[index].channels.push(channel);
                }
            }
        }
    }

    /// `CLUSTER SLOTS` leaves out the replicas that have failed.
    pub(super) fn describe_slots(&self, host: Host) -> Value {
        let view = self.nodes[host].view;
        let describe = |node| {
            Value::List(vec![text(spell(node, false)), Value::Integer(PORT.into()), text(spell(node, true))])
        };
        let mut ranges: Vec<(u16, u16, Host)> = Vec::new();
        for (first, last, _) in RANGES {
            match ranges.last_mut() {
                Some(range) if range.2 == view.owner_of(first) => range.1 = last,
                _ => ranges.push((first, last, view.owner_of(first))),
            }
        }
        let ranges = ranges.into_iter().map(|(first, last, owner)| {
            let is_listed =
                |replica: &Host| self.nodes[*replica].follows.is_some() && !self.has_failed(*replica, host);
            let nodes = [owner].into_iter().chain(self.siblings(owner).filter(is_listed)).map(describe);
            Value::List(
                [first, last].map(|slot| Value::Integer(slot.into())).into_iter().chain(nodes).collect(),
            )
        });
        Value::List(ranges.collect())
    }

    /// The lines of `CLUSTER NODES` for the primaries.
    pub(super) fn describe_nodes(&mut self, client: usize, host: Host) -> Value {
        let (view, mut lines) = (self.nodes[host].view, String::with_capacity(192));
        for primary in view.primaries {
            let is_suspect = self.has_failed(primary, host);
            let myself = if primary == host { " myself," } else { " " };
            let flags = if is_suspect { "master,fail? - 0 " } else { "master - 0 " };
            // Each pair pings every two seconds, and at a time of its own.
            let heard_at = self.now.saturating_sub(self.network.silence(host, primary, self.now));
            let age = (heard_at + (host + 2 * primary) as Time * 650 * MS) % (2000 * MS);
            let is_told = self.plan.quirk != Some(Quirk::NoPongs);
            let pong = if is_told { (self.nodes[host].clock(heard_at) - age) / MS } else { 0 }.to_string();
            let link =
                if self.now < self.network.down[primary].until { "disconnected\n" } else { "connected\n" };
            lines.extend([spell(primary, true), " ", spell(primary, false), ":6379@16379", myself, flags]);
            lines.extend([&pong, " ", &view.epoch.to_string(), " ", link]);
            if !is_suspect && view.primaries.contains(&host) {
                self.note_vote(client, host, primary);
            }
        }
        note!(self, "h{host} names {:?} to c{client}", view.primaries);
        text(lines)
    }

    /// A replica takes over with the votes of both other primaries.
    pub(super) fn hold_election(&mut self, primary: Host) -> Checked {
        let Some(replica) = self.best_replica(primary, None) else { return Ok(()) };
        let votes = |voter: &&Host| {
            self.has_failed(primary, **voter) && self.network.open_at(replica, **voter) <= self.now
        };
        if self.primaries.iter().filter(votes).count() >= 2 {
            self.promote(replica)?;
            self.spread_by_gossip(replica);
        }
        Ok(())
    }

    /// The node that has gained slots tells all that it can reach.
    pub(super) fn spread_by_gossip(&mut self, from: Host) {
        self.cluster.latest.primaries.copy_from_slice(&self.primaries);
        self.cluster.latest.epoch += 1;
        self.nodes[from].view = self.cluster.latest;
        for node in 0..self.nodes.len() {
            let delay = self.latency() + self.random.span(100 * MS);
            self.after(delay, Event::Learn(node));
        }
    }

    pub(super) fn hear_gossip(&mut self, host: Host) {
        let latest = self.cluster.latest;
        let can_tell =
            |other: Host| self.nodes[other].view == latest && self.network.open_at(other, host) <= self.now;
        if !(0..self.nodes.len()).any(can_tell) {
            return self.after(RETRY, Event::Learn(host));
        }
        self.nodes[host].view = latest;
        let primary = latest.primaries[self.nodes[host].shard];
        if host != primary && self.nodes[host].follows != Some(primary) {
            self.resync(host, primary);
        }
        self.drop_sharded_channels(host);
    }

    /// Marks the busy slot as migrating. Its keys begin to move after `delay`.
    pub(super) fn begin_migration(&mut self, delay: Time) {
        let shard = self.cluster.latest.busy_shard;
        self.cluster.migration = Some((self.primaries[shard], self.primaries[2 - shard]));
        self.after(delay, Event::MoveKeys);
    }

    /// Moves one key or all, and ends the migration once none is left.
    pub(super) fn move_keys(&mut self) {
        let Some((source, target)) = self.cluster.migration else { return };
        let clock = self.nodes[source].clock(self.now);
        let [from, to] = self.nodes.get_disjoint_mut([source, target]).expect("two nodes");
        let mut keys = from.data.server.keys_in_slot(clock, BUSY_SLOT);
        let is_done = keys.is_empty();
        self.random.shuffle(&mut keys);
        for key in keys.iter().take(self.random.pick(&[1, 2, usize::MAX])) {
            from.data.server.migrate(clock, key, &mut to.data.server);
        }
        if is_done {
            to.data.writes.extend(&from.data.writes);
        }
        self.write(source);
        self.write(target);
        self.disturb(0);
        if !is_done {
            return self.within(20 * MS, Event::MoveKeys);
        }
        note!(self, "the slot has moved to h{target}");
        (self.cluster.migration, self.cluster.latest.busy_shard) = (None, self.nodes[target].shard);
        self.spread_by_gossip(target);
        self.hear_gossip(source);
    }
}
