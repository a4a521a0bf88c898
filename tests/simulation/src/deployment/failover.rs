//! Replacing a primary: what all layouts share, and what an operator does for a plain address.

use super::hosts::{Host, OPERATOR, SENTINELS};
use super::plan::Layout;
use super::{Event, SECOND, World};
use crate::plan::Draw;
use crate::{Checked, MS, Time};

/// Sentinel leaves a former primary alone for four hello periods, and demotes it at its next `INFO`.
pub const SHORTEST_DEMOTION: Time = 8 * SECOND;
pub const LONGEST_DEMOTION: Time = 10 * SECOND;
/// How soon something that a fault has held up is tried again.
pub const RETRY: Time = 500 * MS;

/// One of Sentinel's.
#[derive(Clone, Copy)]
pub struct Failover {
    pub from: Host,
    pub to: Host,
    pub leader: Host,
    pub began_at: Time,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Only the leader knows of it.
    Promoting,
    /// The leader has seen the promotion, and is repointing the other replicas.
    Announced,
    Ended,
}

impl World<'_> {
    /// The replica with the most data, of those that `chooser` can reach.
    pub(super) fn best_replica(&mut self, primary: Host, chooser: Option<Host>) -> Option<Host> {
        let is_fit = |replica: &Host| {
            let node = &self.nodes[*replica];
            let is_up = self.network.open_at(chooser.unwrap_or(*replica), *replica) <= self.now;
            node.follows == Some(primary) && node.has_synced && is_up
        };
        let mut fit: Vec<_> = self.siblings(primary).filter(is_fit).collect();
        self.random.shuffle(&mut fit);
        fit.into_iter().max_by_key(|replica| self.nodes[*replica].data.offset())
    }

    pub(super) fn promote(&mut self, replica: Host) -> Checked {
        note!(self, "h{replica} is promoted");
        self.tally.count("router: promotions");
        let node = &mut self.nodes[replica];
        (node.follows, node.attached_at, node.loaded_at) = (None, 0, 0);
        node.predecessor = self.now;
        node.data.server.flush_scripts();
        self.primaries[node.shard] = replica;
        self.excuses.note_new_primary(self.now);
        self.check_all_holds_are_stored()
    }

    /// Has the failure of a shard's primary noticed in time, should it last.
    pub(super) fn expect_failure(&mut self, shard: usize) {
        let delay = self.plan.down_after + self.random.u64(100 * MS..1500 * MS);
        self.after(delay, Event::Detect(shard));
    }

    pub(super) fn has_failed(&self, primary: Host, watcher: Host) -> bool {
        self.network.open_at(watcher, watcher) <= self.now
            && self.network.silence(watcher, primary, self.now) > self.plan.down_after
    }

    pub(super) fn detect(&mut self, shard: usize) -> Checked {
        let primary = self.primaries[shard];
        match self.plan.layout {
            Layout::Sentinel => self.elect_leader(),
            Layout::Cluster => self.hold_election(primary)?,
            Layout::Address => {
                let replica = self.best_replica(primary, Some(OPERATOR));
                if let Some(replica) = replica.filter(|_| self.has_failed(primary, OPERATOR)) {
                    self.promote(replica)?;
                    self.within(SECOND, Event::Repoint);
                    self.within(LONGEST_DEMOTION, Event::Reconfigure(primary));
                }
            }
        }
        Ok(())
    }

    /// A failover that an operator asks for, which needs a replica in good health.
    pub(super) fn switch_over(&mut self, primary: Host) -> Checked {
        let is_healthy = |replica: &Host| {
            self.nodes[*replica].has_synced && self.acknowledges_from(*replica, primary) <= self.now
        };
        let healthy: Vec<_> = self.siblings(primary).filter(is_healthy).collect();
        let Some(replica) = self.random.choice(healthy) else { return Ok(()) };
        match self.plan.layout {
            Layout::Sentinel => {
                let leader = self.random.pick(&SENTINELS);
                self.begin_failover(leader, replica);
            }
            Layout::Cluster => {
                self.hand_over(primary, replica)?;
                self.spread_by_gossip(replica);
                self.nodes[primary].view = self.nodes[replica].view;
                self.drop_sharded_channels(primary);
            }
            // The old primary becomes a replica at once, is shut down, or goes on taking writes.
            Layout::Address => {
                let ending = self.random.u32(..3);
                if ending == 0 {
                    self.hand_over(primary, replica)?;
                } else {
                    self.promote(replica)?;
                    self.after(SHORTEST_DEMOTION, Event::Reconfigure(primary));
                }
                if ending == 1 {
                    self.crash(primary, SHORTEST_DEMOTION);
                }
                self.repoint();
            }
        }
        Ok(())
    }

    /// `FAILOVER` and `CLUSTER FAILOVER` hold the primary's writes back until the replica has all the earlier ones.
    fn hand_over(&mut self, primary: Host, replica: Host) -> Checked {
        self.replicate(replica);
        for index in self.connections_to(primary) {
            self.end_wait_if_due(index);
        }
        self.promote(replica)?;
        let pause = self.random.u64(..200 * MS);
        self.nodes[primary].paused_until = self.now + pause;
        self.follow(primary, replica, pause, None);
        Ok(())
    }

    pub(super) fn repoint(&mut self) {
        self.target = self.primaries[0];
        note!(self, "the address leads to h{}", self.target);
    }

    pub(super) fn reconfigure(&mut self, host: Host) {
        let primary = self.primaries[self.nodes[host].shard];
        if host == primary || self.nodes[host].follows == Some(primary) {
            return;
        }
        let is_reached = match self.plan.layout {
            Layout::Sentinel => {
                self.informed_sentinels().any(|each| self.network.open_at(each, host) <= self.now)
            }
            _ => self.network.open_at(OPERATOR, host) <= self.now,
        };
        if !is_reached {
            return self.after(RETRY, Event::Reconfigure(host));
        }
        if self.plan.layout == Layout::Sentinel {
            self.kill_all(host);
        }
        self.resync(host, primary);
    }

    /// A node whose history may have parted from the primary's needs a full sync.
    pub(super) fn resync(&mut self, host: Host, primary: Host) {
        let has_parted = self.nodes[host].follows.is_none()
            || self.nodes[host]
                .data
                .writes
                .iter()
                .any(|write| !self.nodes[primary].data.writes.contains(write));
        let (delay, loading) = (self.random.u64(..SECOND), self.random.span(SECOND));
        self.follow(host, primary, delay, has_parted.then_some(loading));
    }
}
