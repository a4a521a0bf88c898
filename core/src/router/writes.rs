//! When a write counts.
//!
//! A write that grants, renews or stores a result counts once a replica has acknowledged it on that same primary.
//! Where none can, it counts while a [witness](super::witness) says that the server is still the primary. Until one
//! or the other is known, its reply is kept from the engine. An explicit number of replicas accepts no witness.

use std::time::Duration;

use super::connection::{Job, Origin, Question, Ran, ReplicaWait};
use super::discovery::PAUSE;
use super::driver::{Driver, Value};
use super::errors::Refusal;
use super::replicas::Pending;
use super::state::{News, Router};
use super::topology::{INFO_REFRESH, ServerId, Topology};
use super::witness::Witness;
use crate::protocol::keys::Target;
use crate::protocol::reply::is_write;
use crate::protocol::scripts;
use crate::{Ack, Cause, Failure, Lane, Reply, Request};

/// However short the replica timeout, a witness has this long to answer.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);

impl<D: Driver> Router<D> {
    /// How many acknowledgements make a write count with no witness. A failover that an operator asks Sentinel for
    /// may promote any replica while the others still follow the old primary, so there it takes them all.
    pub(super) fn expected_acks(&self, server: ServerId) -> u32 {
        match (self.config.replicas, &self.topology) {
            (Some(fixed), _) => fixed,
            (None, Topology::Sentinel(view, _)) if view.primary == server => view.replicas.max(1),
            (None, _) => 1,
        }
    }

    /// Whether this many acknowledgements make a write count. While a client is idle a replica may come up, which
    /// Sentinel could promote in place of the one that acknowledged.
    fn is_enough(&self, server: ServerId, count: u32) -> bool {
        let is_count_fresh = || {
            !matches!(self.topology, Topology::Sentinel(..))
                || self.latest_sentinel_view().is_some()
                || self.seeds().all(|seed| self.is_unresponsive(seed))
        };
        count >= self.expected_acks(server) && (self.config.replicas.is_some() || is_count_fresh())
    }

    pub(super) fn wanted_acks(&self, server: ServerId) -> u32 {
        let available = self.servers[server].replicas.available();
        self.config.replicas.unwrap_or_else(|| available.min(self.expected_acks(server)))
    }

    /// Sets going whatever a write will need in order to count, and says whether `WAIT` has to follow it.
    pub(super) fn prepare_write(&mut self, server: ServerId, job: &Job) -> bool {
        if job.origin == Origin::Barrier {
            return true;
        }
        let limit = self.now.before(self.config.replica_timeout.max(INFO_REFRESH) * 2);
        self.servers[server].replicas.forget_shortage_before(limit);
        let wanted = self.wanted_acks(server);
        if wanted < self.expected_acks(server) {
            self.consult(server, self.witness_for(server, job.follows_ask()));
            // Finds out when a replica that could not acknowledge is back.
            if self.servers[server].replicas.acknowledging.is_some() {
                self.send_barrier(server, &job.request, self.config.replica_timeout);
            }
        }
        wanted > 0
    }

    pub(super) fn plan_wait(
        &self,
        server: ServerId,
        has_barrier: bool,
        timeout: Duration,
    ) -> Option<ReplicaWait> {
        let (replicas, expected) = (&self.servers[server].replicas, self.expected_acks(server));
        let all = if has_barrier { replicas.listed.min(expected) } else { 0 };
        let wanted = self.wanted_acks(server).max(all);
        let (sequence, looks) = (replicas.sequence, replicas.looking.looks());
        (wanted > 0).then_some(ReplicaWait { wanted, expected, sequence, timeout, looks, sent_at: self.now })
    }

    /// Writes beside the key of another request and waits for the replicas, unless that was begun within `interval`.
    pub(super) fn send_barrier(&mut self, server: ServerId, beside: &Request, interval: Duration) {
        let replicas = &mut self.servers[server].replicas;
        let is_recent = replicas.barrier_at.is_some_and(|at| self.now - at < interval);
        if replicas.has_barrier || is_recent || replicas.listed == 0 {
            return;
        }
        (replicas.has_barrier, replicas.barrier_at) = (true, Some(self.now));
        let (prefix, key) = (&self.config.prefix, beside.key());
        let mut request = Request::new(scripts::BARRIER, Lane::Watchdog);
        request.push_key(&Target::lock(prefix, &key[prefix.len()..]).companion(prefix, ["", "barrier"]));
        request.ack = beside.ack.or(Some(Ack { timeout: self.config.replica_timeout }));
        let mut job = Job::new(request, Origin::Barrier);
        (job.server, job.with_source) = (Some(server), true);
        self.incoming.push(job);
    }

    pub(super) fn end_barrier(&mut self, job: &Job) {
        if let Some(server) = job.server {
            self.servers[server].replicas.has_barrier = false;
        }
    }

    /// Takes the reply to a script that no `WAIT` followed.
    pub(super) fn on_ran(&mut self, server: ServerId, ran: Ran, is_retired: bool) {
        if ran.job.request.ack.is_some() {
            return self.judge(server, Pending { ran, count: 0, deadline: self.now }, is_retired);
        }
        let Ran { job, text, sequence } = ran;
        if job.origin == Origin::Engine {
            self.news.push_back(News::Reply(job.request.id, Ok(self.servers[server].history.reply(text))));
        }
        self.remember_release(server, job, sequence, is_retired);
    }

    pub(super) fn on_wait(
        &mut self,
        server: ServerId,
        wait: ReplicaWait,
        replies: Vec<Ran>,
        answer: &Value,
        is_retired: bool,
    ) {
        let Some(count) = answer.number::<u32>() else {
            let error = answer.error().unwrap_or_default();
            let mut failure =
                Failure::answered(format!("replicas cannot be checked, as WAIT failed: {error}"));
            // A demotion ends a `WAIT` too, and passes.
            let is_demoted = Refusal::of(error) == Refusal::Demoted;
            failure.is_final = !is_demoted && self.config.replicas.is_some();
            if is_demoted && !is_retired {
                // A script that only reads gets no `READONLY`, so this may be the only sign.
                self.reset(server, &failure);
                self.rediscover();
            } else if !is_retired {
                self.ask(server, Question::Info);
            }
            return self.fail(replies.into_iter().map(|ran| ran.job), &failure.because(Cause::Replication));
        };
        // `WAIT` covers only its own connection's writes, so after a script that wrote nothing its success shows nothing.
        let is_telling = count < wait.wanted || replies.iter().any(|ran| is_write(&ran.text));
        if is_telling && !is_retired {
            let timeouts = replies.iter().filter_map(|ran| Some(ran.job.request.ack?.timeout));
            let timeout = timeouts.min().unwrap_or(self.config.replica_timeout);
            self.servers[server].replicas.note_wait(wait, count, timeout, self.now);
        }
        let is_acknowledged = count >= wait.expected && self.is_enough(server, count);
        for ran in replies {
            match self.config.replicas {
                _ if is_acknowledged => self.pass_on(server, ran, true, None),
                Some(fixed) => {
                    let cause = format!(
                        "replication failed: {count} of {fixed} required replicas acknowledged the write"
                    );
                    self.pass_on(server, ran, true, Some(cause));
                }
                None => self.judge(server, Pending { ran, count, deadline: self.now }, is_retired),
            }
        }
        if count < wait.wanted && !is_retired {
            self.ask(server, Question::Info);
            self.rediscover();
        }
        if !self.servers[server].replicas.pending.is_empty() || self.is_flushing {
            self.review_writes(server);
        }
    }

    /// Passes on or keeps a reply that too few replicas have acknowledged.
    fn judge(&mut self, server: ServerId, mut write: Pending, is_retired: bool) {
        let has_replicas = self.servers[server].replicas.were_seen;
        if has_replicas && is_write(&write.ran.text) {
            self.servers[server].history.unreplicated_at = Some(self.now);
        }
        let matters = is_write(&write.ran.text) || !has_replicas;
        // A retired connection may lead to another server than the one that the witnesses speak of.
        let is_alone = self.witness_for(server, write.ran.job.follows_ask()) == Witness::Unneeded;
        let counts = if is_retired { is_alone } else { self.counts(server, &write) };
        if counts || !matters || write.ran.job.origin == Origin::Barrier {
            return self.pass_on(server, write.ran, has_replicas, None);
        }
        if is_retired {
            return self.fail([write.ran.job], &self.silence(server));
        }
        // Long enough for a second `WAIT` to come up short, and then for the witness.
        write.deadline = self.now + (self.config.replica_timeout * 3 / 2).max(SHORTEST_PATIENCE);
        self.seek_confirmation(server, &write);
        self.servers[server].replicas.pending.push(write);
    }

    fn counts(&self, server: ServerId, Pending { ran, count, .. }: &Pending) -> bool {
        if ran.sequence <= self.servers[server].replicas.replicated || self.is_enough(server, *count) {
            return true;
        }
        // A replica may have attached while the client was idle.
        let info = self.servers[server].info.as_ref();
        let is_informed = info.is_some_and(|info| ran.job.sent_at - info.asked_at < self.info_life(server));
        is_informed
            && *count >= self.wanted_acks(server)
            && self.is_witnessed(server, self.witness_for(server, ran.job.follows_ask()))
    }

    fn seek_confirmation(&mut self, server: ServerId, write: &Pending) {
        let job = &write.ran.job;
        self.refresh_info(server);
        self.consult(server, self.witness_for(server, job.follows_ask()));
        if write.count < self.wanted_acks(server) {
            self.send_barrier(server, &job.request, self.config.replica_timeout.min(PAUSE));
        }
        self.look_within(PAUSE);
    }

    pub(super) fn review_all_writes(&mut self) {
        for server in self.topology.primaries().to_vec() {
            self.review_writes(server);
        }
    }

    /// Looks again at the replies that are being kept, now that more is known or time has passed.
    pub(super) fn review_writes(&mut self, server: ServerId) {
        if self.servers[server].replicas.consulted_at.is_some() {
            self.count_votes(server);
        }
        let has_replicas = self.servers[server].replicas.were_seen;
        for write in std::mem::take(&mut self.servers[server].replicas.pending) {
            if self.counts(server, &write) {
                self.pass_on(server, write.ran, has_replicas, None);
            } else if write.deadline <= self.now {
                let absence = self.witness_for(server, write.ran.job.follows_ask()).absence();
                let address = &self.servers[server].address;
                let cause = format!(
                    "replication failed: no replica of {address} acknowledged the write, and {absence}"
                );
                self.pass_on(server, write.ran, true, Some(cause));
            } else {
                self.seek_confirmation(server, &write);
                self.servers[server].replicas.pending.push(write);
            }
        }
        if self.is_flushing {
            self.news.push_back(News::Flushed);
        }
    }

    /// Follows the end of a server's connections: the address may lead to another server next time.
    pub(super) fn give_up_on_replicas(&mut self, server: ServerId, failure: &Failure) {
        let replicas = &mut self.servers[server].replicas;
        (replicas.doubted_at, replicas.elected_at, replicas.redialled_at) = (self.now, None, None);
        let (pending, releases) =
            (std::mem::take(&mut replicas.pending), std::mem::take(&mut replicas.releases));
        self.fail(pending.into_iter().map(|write| write.ran.job), &failure.clone().may_have_run());
        for release in releases {
            self.repeat_later(release.request, release.until);
        }
    }

    fn pass_on(
        &mut self,
        server: ServerId,
        Ran { job, text, .. }: Ran,
        has_replicas: bool,
        shortfall: Option<String>,
    ) {
        if job.origin == Origin::Barrier {
            return self.end_barrier(&job);
        }
        let shortfall = shortfall.map(|cause| Failure::answered(cause).because(Cause::Replication));
        self.news.push_back(News::Reply(
            job.request.id,
            Ok(Reply { has_replicas, shortfall, ..self.servers[server].history.reply(text) }),
        ));
    }
}
