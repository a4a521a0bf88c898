//! A request's way out: to a server, onto a connection, and to the driver.

use std::time::Duration;

use super::connection::{Awaited, Connection, Job, Origin, State};
use super::driver::{ConnectionId, Driver};
use super::state::{News, Router};
use super::upkeep::BUSY_INTERVAL;
use crate::{CallerId, Failure, Lane};

/// A caller's requests wait for its flush only up to this many. With one write for all, client and server would
/// take turns instead of overlapping.
const EARLY_WRITE: usize = 24;
/// Each `WAIT` blocks those behind it, so further requests gather to share one.
const MAX_WAITS: usize = 2;

impl<D: Driver> Router<D> {
    /// Routes the new jobs. `running` is the caller whose thread this is.
    pub(super) fn route_incoming(&mut self, running: Option<CallerId>) {
        if self.incoming.is_empty() {
            return;
        }
        self.last_request_at = Some(self.now);
        self.look_within(BUSY_INTERVAL);
        if let Some(since) = self.incoming.iter().filter_map(|job| job.request.unanswered_since).max() {
            self.replace_silent_connections(since);
            self.rediscover();
        }
        let mut jobs = std::mem::take(&mut self.incoming);
        for mut job in jobs.drain(..) {
            job.request.unanswered_since = None;
            self.route(job, running);
        }
        if self.incoming.is_empty() {
            self.incoming = jobs;
        }
    }

    fn route(&mut self, job: Box<Job>, running: Option<CallerId>) {
        // A write that has to count, or that is remembered, comes to no harm on a former primary.
        let is_guarded = job.request.ack.is_some() || !job.request.repeat_for.is_zero();
        let is_routable = self.refresh_topology() || is_guarded;
        let server = job.server.or_else(|| self.topology.owner_of(job.request.key()));
        let Some(server) = server.filter(|_| is_routable) else { return self.unrouted.push(job) };
        if !job.request.is_check() || self.servers[server].info.is_none() {
            self.refresh_info(server);
        }
        if self.servers[server].info.is_none() {
            return self.servers[server].waiting.push(job);
        }
        let Some(mut job) = self.admit(server, job) else { return };
        job.waits = job.request.ack.is_some() && self.prepare_write(server, &job);
        let id = self.connection_for(server, &job, running);
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.push_job(job);
        if !self.ready.contains(&id) {
            self.ready.push(id);
        }
    }

    /// Sends the jobs that need not wait. `lingering` is a caller that will flush soon, so that its requests may
    /// gather while the server has others to get on with.
    pub(super) fn send_ready(&mut self, lingering: Option<CallerId>) {
        while let Some(id) = self.undialled.pop() {
            self.dial_if_due(id);
        }
        let mut ready = std::mem::take(&mut self.ready);
        for id in ready.drain(..) {
            let may_gather = |each: &&Connection| lingering.is_some() && each.queue.len() < EARLY_WRITE;
            match self.connections.get(&id).filter(may_gather) {
                Some(own) if own.caller == lingering && own.is_owing() => {}
                Some(shared) if self.is_crowded(shared) => {
                    if !self.gathering.contains(&id) {
                        self.gathering.push(id);
                    }
                }
                _ => self.send_queue(id),
            }
        }
        self.ready = ready;
    }

    /// Whether many threads share a connection, so that the watchdog had better write for them all.
    fn is_crowded(&self, connection: &Connection) -> bool {
        connection.lane == Lane::Caller
            && connection.caller.is_none()
            && (connection.unanswered > connection.queue.len()
                || connection.waits > 0
                || self.has_many_callers())
    }

    /// Whether a caller has requests that wait for its [`flush_caller`](Self::flush_caller).
    pub fn has_unsent(&self, connection: ConnectionId) -> bool {
        self.connections.get(&connection).is_some_and(|each| !each.queue.is_empty() && !self.is_blocked(each))
    }

    /// Whether a connection has requests that are not answered yet, sent or not.
    pub fn is_in_use(&self, connection: ConnectionId) -> bool {
        self.connections.get(&connection).is_some_and(|each| each.is_owing() || !each.queue.is_empty())
    }

    /// Sends the requests that have gathered on a caller's own connections.
    pub fn flush_caller(&mut self, caller: CallerId) {
        self.now = self.driver.now();
        for id in self.connections_where(|each| each.caller == Some(caller) && !each.queue.is_empty()) {
            self.send_queue(id);
        }
    }

    /// While a replica is in doubt each `WAIT` may take its whole time, and the one that is out may be the last needed.
    /// Looks would never catch up with a stream of further writes.
    fn is_blocked(&self, connection: &Connection) -> bool {
        let replicas = &self.servers[connection.server].replicas;
        connection.waits >= if replicas.is_in_doubt() || replicas.looking.is_on() { 1 } else { MAX_WAITS }
    }

    fn send_queue(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get(&id) else { return };
        if connection.state != State::Open || connection.queue.is_empty() || self.is_blocked(connection) {
            return;
        }
        let has_barrier = connection.queue.iter().any(|job| job.origin == Origin::Barrier);
        let waits = connection.queue.iter().any(|job| job.waits);
        let server = connection.server;
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let mut jobs = std::mem::take(&mut connection.queue);
        let timeout = jobs
            .iter()
            .filter_map(|job| Some(job.request.ack?.timeout))
            .fold(self.config.replica_timeout, Duration::min);
        let wait = waits.then(|| self.plan_wait(server, has_barrier, timeout)).flatten();
        let groups = self.take_groups(server, &mut jobs);

        let Some(connection) = self.connections.get_mut(&id) else { return };
        let sent = |mut job: Box<Job>| {
            job.sent_at = self.now;
            Awaited::Script { has_wait: job.waits && wait.is_some(), job }
        };
        for job in jobs.drain(..) {
            if job.follows_ask() {
                self.driver.send(id, &["ASKING"]);
                connection.expect(Awaited::Nothing, self.now);
            }
            if job.request.is_plain_command() {
                self.driver.send(id, &job.request.words().skip(1).collect::<Vec<_>>());
            } else {
                self.driver.send_script(id, &job.request, job.with_source);
            }
            connection.expect(sent(job), self.now);
        }
        for group in groups {
            let requests = group.iter().map(|job| &job.request);
            let Some(shared) = group[0].request.sharing.and_then(|sharing| sharing.combine(requests)) else {
                continue;
            };
            self.driver.send_script(id, &shared, group.iter().any(|job| job.with_source));
            connection.expect(Awaited::Shared(group.len()), self.now);
            connection.awaited.extend(group.into_iter().map(sent));
        }
        connection.queue = jobs;
        if let Some(wait) = wait {
            self.send_wait(id, wait);
        }
    }

    pub(super) fn fail(&mut self, jobs: impl IntoIterator<Item = Box<Job>>, failure: &Failure) {
        for job in jobs {
            match job.origin {
                Origin::Engine => self.news.push_back(News::Reply(job.request.id, Err(failure.clone()))),
                Origin::Repeat(_) if failure.is_final => {}
                Origin::Repeat(until) => self.repeat_later(job.request, until),
                Origin::Barrier => self.end_barrier(&job),
            }
        }
    }

    /// The most requests of the watchdog's that may stand before one server that is answering.
    pub(super) fn longest_queue(&self) -> usize {
        let (now, silence) = (self.driver.now(), BUSY_INTERVAL.min(self.config.command_timeout));
        let queues = self.connections.values().filter(|connection| {
            (connection.lane == Lane::Watchdog || now < self.servers[connection.server].short_until)
                && (!connection.is_owing() || now - connection.heard_at < silence)
        });
        queues.map(|connection| connection.unanswered).max().unwrap_or(0) + self.incoming.len()
    }
}
