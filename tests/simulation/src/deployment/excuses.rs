//! The one excuse for a broken promise: Redis has forgotten a write that counted by the rule, and its client could not
//! put that back in time.
//!
//! This keeps its own account of what each client was told by the witnesses, and never looks inside a router.

use watchlock_core::Request;

use super::client::Client;
use super::faults::Fault;
use super::hosts::{FIRST_CLIENT, Host};
use super::jobs::{Job, Primitive, State};
use super::plan::{Episode, Layout};
use super::{SECOND, World};
use crate::{MS, Time};

/// A client may take this long to find that a replica can acknowledge again.
const NOTICE: Time = 2100 * MS;
/// Votes that make a majority lie within this time of each other.
const BALLOT: Time = SECOND;
/// A witness's word covers writes for this long, a hand-off to a waiter among them.
const FRESH: Time = 2300 * MS;
/// A new primary is found, and what it lacks is put back, within this time.
const RESTORING: Time = 3 * SECOND;

struct Write {
    serial: usize,
    node: Host,
    name: usize,
    at: Time,
    is_replicated: bool,
    /// Its node had been replaced already, and its client had yet to learn of that.
    is_on_former_primary: bool,
    /// Its node has since restarted with less than it had.
    was_in_memory: bool,
}

/// Somebody has told `client` that `node` is a primary, while a replica of it could not acknowledge.
#[derive(Clone, Copy)]
struct Vote {
    client: usize,
    voter: Host,
    node: Host,
    at: Time,
}

#[derive(Default)]
pub struct Excuses {
    writes: Vec<Write>,
    /// The latest of each voter.
    votes: Vec<Vote>,
    /// The votes that completed a majority.
    confirmations: Vec<Vote>,
    /// When each was promoted, or came back with less than it had.
    new_primaries: Vec<Time>,
}

impl Excuses {
    pub fn note_new_primary(&mut self, at: Time) {
        self.new_primaries.push(at);
    }

    pub fn has_new_primary(&self) -> bool {
        !self.new_primaries.is_empty()
    }

    pub fn note_restart(&mut self, is_in_its_shard: impl Fn(Host) -> bool) {
        self.writes.iter_mut().for_each(|write| write.was_in_memory |= is_in_its_shard(write.node));
    }

    pub fn note_replicated(&mut self, node: Host, offset: usize) {
        for write in self.writes.iter_mut().filter(|write| write.node == node) {
            write.is_replicated |= write.serial <= offset;
        }
    }
}

impl World<'_> {
    pub(super) fn note_write(&mut self, client: usize, node: Host, request: &Request) {
        let (serial, at) = (self.nodes[node].data.offset(), self.now);
        for key in request.words().take(request.key_count()) {
            if let Some(name) = self.names.iter().position(|name| name.key == key) {
                self.excuses.writes.push(Write {
                    serial,
                    node,
                    name,
                    at,
                    is_replicated: false,
                    is_on_former_primary: !self.primaries.contains(&node),
                    was_in_memory: false,
                });
            }
        }
        // A plain address that has shown no replica needs no witness.
        if self.plan.layout == Layout::Address && !self.clients[client].has_seen_replica {
            self.note_vote(client, node, node);
        }
    }

    pub(super) fn note_vote(&mut self, client: usize, voter: Host, node: Host) {
        let now = self.now;
        if self
            .siblings(node)
            .all(|replica| self.acknowledges_from(replica, node).saturating_add(NOTICE) <= now)
        {
            return;
        }
        let (vote, votes) = (Vote { client, voter, node, at: now }, &mut self.excuses.votes);
        votes.retain(|old| {
            now <= old.at + BALLOT && (old.client, old.voter, old.node) != (client, voter, node)
        });
        votes.push(vote);
        let count = votes.iter().filter(|each| (each.client, each.node) == (client, node)).count();
        if (count >= 2 || self.plan.layout == Layout::Address) && !self.could_know_of_failover(client, node) {
            self.excuses.confirmations.push(vote);
        }
    }

    /// Whether a Sentinel has begun to replace the node, and the client could have asked that Sentinel all along.
    fn could_know_of_failover(&self, client: usize, node: Host) -> bool {
        self.failovers.last().is_some_and(|failover| {
            failover.from == node
                && self.network.open_at(FIRST_CLIENT + client, failover.leader) + SECOND < failover.began_at
        })
    }

    /// Whether the name's primary lacks a write to it that some caller had the right to rely on.
    fn is_forgotten(&self, name: usize) -> bool {
        let owners = self.owners_of(&self.names[name].key);
        let is_lost = |write: &&Write| {
            write.name == name
                && !owners.iter().any(|owner| self.nodes[*owner].data.writes.contains(&write.serial))
        };
        let was_witnessed = |write: &Write| {
            let callers = || self.jobs.iter().filter(|job| job.name == name && job.started_at <= write.at);
            self.excuses.confirmations.iter().any(|vote| {
                vote.node == write.node
                    && write.at <= vote.at + FRESH
                    && callers().any(|job| job.client == vote.client)
            })
        };
        // One replica has it and another was promoted, which maintenance alone must not bring about.
        let was_acknowledged =
            |write: &Write| write.is_replicated && self.plan.replicas > 1 && !self.plan.is_routine;
        let mut lost = self.excuses.writes.iter().filter(is_lost);
        lost.any(|write| write.was_in_memory || was_witnessed(write) || was_acknowledged(write))
    }

    /// Whether its holder may not yet have had the time to put a name back.
    pub(super) fn is_being_restored(&self, name: usize) -> bool {
        let is_recent = |at: Time| self.now < at + RESTORING;
        self.names[name].removed_at.is_some_and(is_recent)
            || (self.excuses.new_primaries.iter().any(|at| is_recent(*at)) && self.is_forgotten(name))
    }

    /// Whether a client could not do its part when a primary took over: it was cut off or had closed, or it had yet to
    /// make its first call and so saw no change.
    fn was_hindered(&self, client: usize) -> bool {
        let Client { origin, closed_at, .. } = self.clients[client];
        self.excuses.new_primaries.iter().any(|&at| {
            self.network.last_cut(FIRST_CLIENT + client) >= at
                || closed_at < at + RESTORING
                || origin.is_some_and(|origin| at < origin + SECOND)
        })
    }

    /// A plain address that has shown a client no replica gives it no sign that it leads elsewhere now.
    pub(super) fn cannot_know_of_failover(&self, client: usize) -> bool {
        self.plan.layout == Layout::Address
            && self.excuses.has_new_primary()
            && !self.clients[client].has_seen_replica
    }

    /// A client that closes just then does not sit out the pause to repeat a release, so that hold is left to expire.
    pub(super) fn was_closed_in_failover(&self, name: usize) -> bool {
        let is_near =
            |closed_at: Time| self.excuses.new_primaries.iter().any(|at| at.abs_diff(closed_at) < SECOND);
        self.jobs_on(name).any(|(_, job)| is_near(self.clients[job.client].closed_at))
    }

    /// Whether a second fault may have kept clients from the new primary, or from those who could name it.
    fn was_hidden(&self) -> bool {
        let is_near = |episode: &&Episode| {
            let is_during =
                |at: &Time| episode.at < at + RESTORING && *at < episode.at + episode.length + RESTORING;
            self.excuses.new_primaries.iter().any(is_during)
        };
        self.plan.episodes.iter().filter(is_near).count() > 1
    }

    /// Whether the name has been in use on both sides of a failover, which only the witnesses can prevent.
    fn was_split(&self, name: usize) -> bool {
        self.excuses.writes.iter().any(|write| write.name == name && write.is_on_former_primary)
    }

    pub(super) fn is_excused(&mut self, name: usize) -> bool {
        let is_excused = match self.names[name].removed_at {
            Some(_) if self.plan.has(Fault::Deletion) => true,
            // Nothing holds others back after an eviction, and the last token has to be the holder's own.
            Some(at) => {
                let has_record = self.names[name].primitive == Primitive::Once;
                let is_holder = |job: &&Job| job.started_at <= at && (has_record || at <= job.released_at);
                let jobs = || self.jobs_on(name).map(|(_, job)| job);
                let first = jobs().filter(is_holder).filter_map(|job| job.token).min();
                // One that is still asking, or has given up since, may have had a grant that it never used.
                let has_asked =
                    |job: &Job| job.state != State::New && job.token.is_none() && at <= job.ended_at;
                let is_rival = |job: &Job| {
                    job.started_at < at + RESTORING
                        && (first.is_some() || at <= job.released_at)
                        && (job.token > first || has_asked(job))
                };
                jobs().any(is_rival)
            }
            None => {
                !self.plan.is_only_forgetful
                    && self.is_forgotten(name)
                    && (self.was_hidden()
                        || self.was_split(name)
                        || self.jobs_on(name).any(|(_, job)| self.was_hindered(job.client)))
            }
        };
        if is_excused {
            self.tally.count("router: breaches within the stated limits");
        }
        is_excused
    }
}
