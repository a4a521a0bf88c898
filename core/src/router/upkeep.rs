//! What the router does as time passes: giving up on silent connections, pinging or closing idle ones, and asking again.

use std::time::Duration;

use super::connection::{Awaited, Connection, Purpose, State};
use super::discovery::PAUSE;
use super::driver::{ConnectionId, Driver};
use super::state::{News, Router};
use super::witness::Witness;
use crate::Instant;

/// How often the upkeep runs while anything is owed. A primary that is silent for this long may have been replaced.
pub(super) const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// Stands in for `keep_alive` while that is off, since a connection that is not needed still has to be closed, and a
/// listener, which only ever reads, would not notice that it had been cut off.
const LONGEST_QUIET: Duration = Duration::from_secs(15);
/// With pings off, a caller's idle connection is closed after this long.
const CALLER_LINGER: Duration = Duration::from_secs(1);
/// A channel may be heard on a node that gets no requests, so nothing else would show that it has failed.
const OLDEST_TOPOLOGY: Duration = Duration::from_secs(5);
/// An upkeep this late means that the process itself was not running, which is not held against the servers.
const LATE: Duration = Duration::from_millis(500);

impl<D: Driver> Router<D> {
    pub(super) fn do_upkeep(&mut self) {
        let was_paused = self.now - std::mem::replace(&mut self.timers.upkeep, Instant::NEVER) > LATE;
        for id in self.connections_where(|_| true) {
            self.tend(id, was_paused);
        }
        if self.is_discovery_due {
            self.rediscover();
        }
        if !self.channels.is_empty() {
            self.rediscover_if_older_than(OLDEST_TOPOLOGY);
            self.look_within(OLDEST_TOPOLOGY);
        }
        if self.has_stray_channels {
            self.place_channels();
        }
        if !self.unrouted.is_empty() {
            self.follow_sentinels();
            self.look_within(PAUSE);
        }
        self.look_for_successors();
        self.send_repeats();
        for server in self.server_ids() {
            self.review_writes(server);
            self.confirm_releases(server);
        }
        if self.is_flushing {
            self.news.push_back(News::Flushed);
            self.look_within(PAUSE / 5);
        }
    }

    fn tend(&mut self, id: ConnectionId, was_paused: bool) {
        self.dial_if_due(id);
        let (now, patience) = (self.now, self.patience());
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let server = connection.server;
        if connection.is_owing() {
            if was_paused {
                connection.heard_at = connection.heard_at.max(now.before(patience / 2));
            }
            let silence = now - connection.heard_at;
            let is_suspect = silence >= BUSY_INTERVAL && connection.state != State::Retired;
            self.look_within(BUSY_INTERVAL);
            if silence >= patience {
                self.break_off(id, &self.silence(server));
            } else if is_suspect && self.topology.primaries().contains(&server) {
                self.rediscover();
                // A plain address may lead to a new primary by now, while its old connections stay open and silent.
                if self.witness_for(server, false) == Witness::Redial {
                    self.consult(server, Witness::Redial);
                }
            }
        } else if connection.caller.is_some() || !connection.has_jobs() {
            self.tend_idle(id);
        }
    }

    /// Pings a connection that has been idle for long, if it is still needed, and otherwise closes it.
    fn tend_idle(&mut self, id: ConnectionId) {
        let Some(&Connection { server, purpose, caller, heard_at, .. }) = self.connections.get(&id) else {
            return;
        };
        let (keep_alive, primaries) = (self.config.keep_alive, self.topology.primaries());
        let quiet = keep_alive.unwrap_or(LONGEST_QUIET);
        let was_only_asked_the_way = self.topology.is_cluster()
            && !primaries.is_empty()
            && !primaries.contains(&server)
            && self.servers[server].connections.len() == 1;
        let is_for_speed = (caller.is_some() || purpose == Purpose::Scripts) && !self.is_in_use(id);
        let (limit, is_needed) = match purpose {
            _ if is_for_speed && self.is_short_of_connections(server) => (Duration::ZERO, false),
            _ if caller.is_some() => (keep_alive.map_or(CALLER_LINGER, |interval| interval / 2), false),
            Purpose::Listener if self.channels.values().any(|it| it.listener == Some(id)) => {
                (quiet / 2, true)
            }
            Purpose::Main if !was_only_asked_the_way => (keep_alive.unwrap_or(Duration::MAX), true),
            _ => (quiet, false),
        };
        if self.now < heard_at + limit {
            self.timers.upkeep = self.timers.upkeep.min(heard_at + limit);
        } else if let Some(connection) = self.connections.get_mut(&id).filter(|_| is_needed) {
            self.driver.send(id, &["PING"]);
            connection.expect(Awaited::Nothing, self.now);
            self.look_within(limit.min(BUSY_INTERVAL));
        } else {
            self.remove(id, &self.silence(server));
            if purpose == Purpose::Main {
                self.servers[server].info = None;
            }
        }
    }
}
