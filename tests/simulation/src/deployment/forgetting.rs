//! The ways in which a deployment comes to lack what it has told its clients.

use watchlock_core::slot_of;
use watchlock_model::SlotState;

use super::failover::SHORTEST_DEMOTION;
use super::faults::Fault;
use super::hosts::{Host, SENTINELS};
use super::jobs::Primitive;
use super::plan::{Episode, Layout};
use super::{Event, SECOND, World};
use crate::plan::Draw;
use crate::{Checked, MS, Time};

impl World<'_> {
    /// Plans what has to come before an episode.
    pub(super) fn prepare(&mut self, episode: usize) {
        let Episode { fault, at, length } = self.plan.episodes[episode];
        if self.plan.is_only_forgetful && episode == 0 {
            self.at(SECOND, Event::Ping);
        }
        match fault {
            Fault::PrimaryForgets if self.random.bool() => {
                let age = self.random.u64(..2 * SECOND);
                self.at(at - age, Event::Snapshot);
            }
            Fault::LaggingFailover => self.at(at - length, Event::Lag(episode)),
            _ => {}
        }
    }

    pub(super) fn take_snapshot(&mut self) {
        let primary = self.primaries[self.busy_shard()];
        self.nodes[primary].snapshot = Some(self.nodes[primary].data.clone());
    }

    /// Its replicas copy what it has then, unless one has been promoted first.
    pub(super) fn restart_forgetfully(&mut self, primary: Host, length: Time) {
        self.tally.count("router: restarts with less data");
        self.nodes[primary].data = self.nodes[primary].snapshot.clone().unwrap_or_default();
        self.crash(primary, length);
        self.excuses.note_restart(|node| self.nodes[node].shard == self.nodes[primary].shard);
        self.excuses.note_new_primary(self.now + length);
    }

    fn laggard(&self, primary: Host) -> Option<Host> {
        self.siblings(primary)
            .next()
            .filter(|it| self.nodes[*it].follows == Some(primary) && self.nodes[*it].has_synced)
    }

    pub(super) fn begin_lag(&mut self, episode: Episode) {
        let primary = self.primaries[self.busy_shard()];
        if let Some(replica) = self.laggard(primary) {
            note!(self, "h{replica} falls behind");
            self.network.cut(primary, replica, self.now, episode.at + 300 * MS);
        }
    }

    /// Sentinel is asked to, and leaves the primary running. Elsewhere the primary has died.
    pub(super) fn promote_laggard(&mut self, primary: Host) -> Checked {
        let is_up = |replica: &Host| self.network.open_at(*replica, *replica) <= self.now;
        let Some(replica) = self.laggard(primary).filter(is_up) else { return Ok(()) };
        self.tally.count("router: failovers to a lagging replica");
        if self.plan.layout == Layout::Sentinel {
            let leader = self.random.pick(&SENTINELS);
            self.begin_failover(leader, replica);
            return Ok(());
        }
        self.crash(primary, SHORTEST_DEMOTION);
        self.promote(replica)?;
        match self.plan.layout {
            Layout::Cluster => self.spread_by_gossip(replica),
            _ => {
                self.within(SECOND, Event::Repoint);
                self.siblings(replica).for_each(|node| self.within(SECOND, Event::Reconfigure(node)));
            }
        }
        Ok(())
    }

    /// Removes the key of each name that is held or has run. A flush takes all the others too.
    pub(super) fn remove_keys(&mut self, primary: Host, fault: Fault) -> Checked {
        let (clock, is_flush) =
            (self.nodes[primary].clock(self.now), fault == Fault::Deletion && self.random.bool());
        let mut keys = if is_flush { self.nodes[primary].data.server.keys(clock) } else { Vec::new() };
        for job in 0..self.jobs.len() {
            let name = self.jobs[job].name;
            let is_record = self.names[name].primitive == Primitive::Once && self.jobs[job].token.is_some();
            if (is_flush || is_record || self.is_held(job)?)
                && self.owners_of(&self.names[name].key) == [primary]
            {
                self.names[name].removed_at = Some(self.now);
                keys.push(self.names[name].key.clone());
            }
        }
        let node = &mut self.nodes[primary];
        for key in &keys {
            node.data.server.set_slot(slot_of(key), SlotState::Served);
            node.data.server.call(clock, &["DEL", key]).expect("a key of this node's");
        }
        node.evictions += u64::from(fault == Fault::Eviction);
        self.write(primary);
        Ok(())
    }
}
