//! What is done to a deployment. Most of it is aimed at the shard that has most of the names.

use super::hosts::{FIRST_CLIENT, HOSTS, Host, SENTINELS};
use super::plan::{Episode, Layout};
use super::{SECOND, World};
use crate::plan::Draw;
use crate::{Checked, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A failover that an operator asks for.
    Switchover,
    Migration,
    ReplicaDies,
    ReplicaFreezes,
    ReplicaLoads,
    ReplicaIsCutOff,
    SentinelDies,
    /// The servers close every connection of one client.
    ConnectionsDrop,
    /// A primary gives no further connection to a client that has one, as at `maxclients`.
    DialsAreRefused,
    /// A busy caller's thread stops just after it has asked for a free lock.
    CallerStalls,
    /// It comes back with all its data.
    PrimaryDies,
    PrimaryFreezes,
    /// Perhaps together with a Sentinel and some clients.
    PrimaryIsCutOff,
    /// From the servers but not from the clients, so that its opinion goes stale.
    SentinelIsCutOff,
    /// Each link of one client is cut or not.
    ClientIsCutOff,
    /// Each link between any two hosts is cut or not.
    LinksAreCut,
    /// It comes back empty, or with a snapshot.
    PrimaryForgets,
    /// A replica is promoted that has heard nothing for a while.
    LaggingFailover,
    /// The primary runs short of memory, and drops a key that is held.
    Eviction,
    /// An operator deletes a key that is held, or flushes them all.
    Deletion,
}

impl Fault {
    /// The ones that matter most are here more than once.
    pub const ALL: [Self; 23] = [
        Self::Switchover,
        Self::Switchover,
        Self::Switchover,
        Self::Migration,
        Self::Migration,
        Self::ReplicaDies,
        Self::ReplicaFreezes,
        Self::ReplicaLoads,
        Self::ReplicaIsCutOff,
        Self::SentinelDies,
        Self::ConnectionsDrop,
        Self::DialsAreRefused,
        Self::CallerStalls,
        Self::PrimaryDies,
        Self::PrimaryFreezes,
        Self::PrimaryIsCutOff,
        Self::PrimaryIsCutOff,
        Self::PrimaryIsCutOff,
        Self::SentinelIsCutOff,
        Self::ClientIsCutOff,
        Self::LinksAreCut,
        Self::PrimaryForgets,
        Self::LaggingFailover,
    ];

    pub const FORGETTING: [Self; 6] = [
        Self::PrimaryForgets,
        Self::PrimaryForgets,
        Self::LaggingFailover,
        Self::LaggingFailover,
        Self::Eviction,
        Self::Deletion,
    ];

    pub fn suits(self, layout: Layout, is_routine: bool) -> bool {
        match self {
            // `MIGRATE` waits for no replica, so with a failover beside it Redis itself forgets keys.
            Self::Migration => is_routine && layout == Layout::Cluster,
            Self::CallerStalls => is_routine,
            Self::SentinelDies => layout == Layout::Sentinel,
            Self::SentinelIsCutOff => !is_routine && layout == Layout::Sentinel,
            Self::PrimaryDies | Self::PrimaryFreezes | Self::PrimaryIsCutOff => !is_routine,
            Self::ClientIsCutOff | Self::LinksAreCut => !is_routine,
            Self::PrimaryForgets | Self::LaggingFailover => !is_routine,
            _ => true,
        }
    }
}

impl World<'_> {
    pub(super) fn inflict(&mut self, Episode { fault, length, .. }: Episode) -> Checked {
        let (now, until, shard) = (self.now, self.now + length, self.busy_shard());
        let primary = self.primaries[shard];
        let siblings: Vec<_> = self.siblings(primary).collect();
        let (replica, sentinel) =
            (self.random.choice(siblings).unwrap_or(primary), self.random.pick(&SENTINELS));
        let client = self.random.usize(..self.clients.len());
        note!(
            self,
            "{fault:?} for {length} µs (primary h{primary}, replica h{replica}, h{sentinel}, c{client})"
        );
        self.disturb(0);
        match fault {
            Fault::Switchover => self.switch_over(primary)?,
            Fault::Migration => self.begin_migration(length),
            Fault::ReplicaDies => self.crash(replica, length),
            Fault::ReplicaFreezes => self.network.frozen[replica].extend(now, until),
            Fault::ReplicaLoads if self.nodes[replica].follows == Some(primary) => {
                self.follow(replica, primary, 0, Some(length));
            }
            Fault::ReplicaIsCutOff => self.network.cut(primary, replica, now, until),
            Fault::SentinelDies => self.crash(sentinel, length),
            Fault::ConnectionsDrop => self.drop_connections(client),
            Fault::DialsAreRefused => self.nodes[primary].full_until = until,
            Fault::ReplicaLoads | Fault::CallerStalls => {}
            Fault::PrimaryDies => self.crash(primary, length),
            Fault::PrimaryFreezes => self.network.frozen[primary].extend(now, until),
            Fault::PrimaryIsCutOff => self.cut_off(primary, until),
            Fault::SentinelIsCutOff => {
                self.cut_links(until, 100, |one, other| one == sentinel && other < FIRST_CLIENT)
            }
            Fault::ClientIsCutOff => self.cut_links(until, 60, |one, _| one == FIRST_CLIENT + client),
            Fault::LinksAreCut => self.cut_links(until, 30, |one, other| one < other),
            Fault::PrimaryForgets => self.restart_forgetfully(primary, length),
            Fault::LaggingFailover => self.promote_laggard(primary)?,
            Fault::Eviction | Fault::Deletion => self.remove_keys(primary, fault)?,
        }
        if !self.plan.is_routine {
            (0..self.primaries.len()).for_each(|shard| self.expect_failure(shard));
        }
        Ok(())
    }

    /// Puts off the time from which progress is owed.
    pub(super) fn disturb(&mut self, length: Time) {
        self.disturbed_at = self.disturbed_at.max(self.now + length);
    }

    pub(super) fn crash(&mut self, host: Host, length: Time) {
        self.network.down[host].extend(self.now, self.now + length);
        self.kill_all(host);
        if SENTINELS.contains(&host) {
            return;
        }
        self.nodes[host].restarts += 1;
        (self.nodes[host].started_at, self.nodes[host].predecessor) = (Some(self.now + length), 0);
        self.nodes[host].data.server.flush_scripts();
        for node in self.siblings(host).chain([host]) {
            if let Some(primary) = self.nodes[node].follows.filter(|primary| [node, *primary].contains(&host))
            {
                let delay = self.random.u64(..SECOND / 2);
                self.follow(node, primary, delay, None);
            }
        }
    }

    fn drop_connections(&mut self, client: usize) {
        self.cut_links(self.now, 100, |one, _| one == FIRST_CLIENT + client);
        for index in 0..self.connections.len() {
            if self.connections[index].client == client {
                self.kill(index);
            }
        }
    }

    fn cut_links(&mut self, until: Time, chance: u32, is_at_risk: impl Fn(Host, Host) -> bool) {
        for (one, other) in (0..HOSTS).flat_map(|one| (0..HOSTS).map(move |other| (one, other))) {
            if one != other && is_at_risk(one, other) && self.random.percent(chance) {
                self.network.cut(one, other, self.now, until);
            }
        }
    }

    /// Each client is on the primary's side, on the other, or hears both.
    fn cut_off(&mut self, primary: Host, until: Time) {
        let mut sides = [Some(false); HOSTS];
        sides[primary] = Some(true);
        sides[self.random.pick(&SENTINELS[1..])] = Some(self.random.percent(70));
        for side in &mut sides[FIRST_CLIENT..] {
            *side = self.random.pick(&[Some(true), Some(true), Some(false), None]);
        }
        note!(self, "sides: {sides:?}");
        self.cut_links(until, 100, |one, other| sides[one] == Some(true) && sides[other] == Some(false));
    }
}
