//! Replicas, and `WAIT`.

use watchlock_core::router::Value;

use super::hosts::Host;
use super::node::error;
use super::plan::Quirk;
use super::{Event, World};
use crate::{MS, Time};

impl World<'_> {
    /// The other nodes of a node's shard.
    pub(super) fn siblings(&self, host: Host) -> impl Iterator<Item = Host> + use<> {
        (self.nodes[host].shard..self.nodes.len())
            .step_by(self.plan.shards())
            .filter(move |other| *other != host)
    }

    /// A primary goes on listing a replica that is frozen, cut off or loading.
    pub(super) fn listed_replicas(&self, host: Host) -> impl Iterator<Item = Host> {
        self.siblings(host).filter(move |replica| {
            self.nodes[*replica].follows == Some(host) && self.nodes[*replica].attached_at <= self.now
        })
    }

    /// From when a node can acknowledge the writes of `primary`.
    pub(super) fn acknowledges_from(&self, replica: Host, primary: Host) -> Time {
        let node = &self.nodes[replica];
        if node.follows != Some(primary) {
            return Time::MAX;
        }
        node.loaded_at.max(self.network.open_at(replica, primary))
    }

    /// Notes that a primary has written, and gives its new offset.
    pub(super) fn write(&mut self, host: Host) -> usize {
        self.serial += 1;
        self.nodes[host].data.writes.push(self.serial as usize);
        for replica in self.siblings(host) {
            let node = &mut self.nodes[replica];
            if node.follows == Some(host) && !std::mem::replace(&mut node.is_catching_up, true) {
                let delay = self.latency() + self.random.u64(..self.plan.lag);
                self.after(delay, Event::Replicate(replica));
            }
        }
        self.nodes[host].data.offset()
    }

    pub(super) fn replicate(&mut self, replica: Host) {
        let Some(primary) = self.nodes[replica].follows else { return };
        let ready_at = self.acknowledges_from(replica, primary);
        if self.now < ready_at {
            return self.at(ready_at, Event::Replicate(replica));
        }
        let data = self.nodes[primary].data.clone();
        self.excuses.note_replicated(primary, data.offset());
        let node = &mut self.nodes[replica];
        (node.acknowledged, node.has_synced, node.is_catching_up) = (data.offset(), true, false);
        node.data = data;
        for index in 0..self.connections.len() {
            let connection = &self.connections[index];
            if connection.host == primary && connection.wait.is_some() {
                self.after(0, Event::Serve(index));
            }
        }
    }

    /// Makes a node a replica that connects after `delay`. With a time for `loading`, it needs a full sync.
    pub(super) fn follow(&mut self, replica: Host, primary: Host, delay: Time, loading: Option<Time>) {
        note!(self, "h{replica} follows h{primary} in {delay} µs, loading {loading:?}");
        let node = &mut self.nodes[replica];
        node.follows = Some(primary);
        node.attached_at = self.network.open_at(replica, primary).max(self.now) + delay;
        node.loaded_at = node.attached_at + loading.unwrap_or(0);
        (node.acknowledged, node.is_catching_up) = (0, true);
        node.has_synced &= loading.is_none();
        let attached_at = node.attached_at;
        self.nodes[primary].syncs.push(attached_at);
        self.after(0, Event::Replicate(replica));
        for index in self.connections_to(replica) {
            if self.connections[index].wait.is_some() {
                self.reply(
                    index,
                    error("UNBLOCKED force unblock from blocking operation, instance state changed"),
                );
                self.kill(index);
            }
        }
    }

    pub(super) fn begin_wait(&mut self, index: usize, replicas: usize, timeout: Time) {
        self.connections[index].wait = Some((replicas, self.now + timeout));
        self.connections[index].waits_since = self.now;
        if !self.end_wait_if_due(index) {
            self.after(timeout, Event::Serve(index));
        }
    }

    /// Says whether the connection is free to go on.
    pub(super) fn end_wait_if_due(&mut self, index: usize) -> bool {
        let connection = &self.connections[index];
        let Some((wanted, deadline)) = connection.wait else { return true };
        let (host, offset) = (connection.host, connection.offset);
        let count =
            self.listed_replicas(host).filter(|each| self.nodes[*each].acknowledged >= offset).count();
        if count < wanted && self.now < deadline {
            return false;
        }
        let until_look = (100 * MS - (self.now - connection.waits_since) % (100 * MS)) % (100 * MS);
        if self.plan.quirk == Some(Quirk::SlowWait) && until_look > 0 && self.now < deadline {
            self.after(until_look, Event::Serve(index));
            return false;
        }
        if self.now < self.network.frozen[host].until {
            self.at(self.network.frozen[host].until, Event::Serve(index));
            return false;
        }
        if wanted > 0 {
            note!(self, "h{host} ends the WAIT on /{index} with {count} of {wanted}");
        }
        if count < wanted {
            self.tally.count("router: WAITs that came up short");
        }
        self.connections[index].wait = None;
        self.reply(index, Value::Integer(count as i64));
        true
    }
}
