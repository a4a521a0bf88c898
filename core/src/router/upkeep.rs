//! What the router does as time passes: giving up on silent connections, pinging idle ones, and asking again.

use std::time::Duration;

use super::connection::{Awaited, Purpose, Question, State};
use super::discovery::PAUSE;
use super::driver::{ConnectionId, Driver, Role};
use super::state::{News, Router};
use super::witness::Witness;
use crate::Instant;

/// How often the upkeep runs while anything is owed. A primary that is silent for this long may have been replaced.
pub(super) const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// A listener only ever reads, so even with pings off it would not notice that it had been cut off.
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
        let (now, patience, keep_alive) = (self.now, self.patience(), self.config.keep_alive);
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let (server, purpose, is_own) = (connection.server, connection.purpose, connection.caller.is_some());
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
            return;
        }
        let limit = match purpose {
            _ if is_own => keep_alive.map_or(CALLER_LINGER, |interval| interval / 2),
            Purpose::Listener if !self.channels.is_empty() => keep_alive.unwrap_or(LONGEST_QUIET) / 2,
            _ => match keep_alive {
                Some(interval) => interval / 2,
                None => return,
            },
        };
        let left = connection.heard_at + limit - now;
        if !left.is_zero() {
            return self.look_within(left);
        }
        // Nobody may be reading a caller's connection, so a ping could not keep it.
        if is_own {
            return self.remove(id, &self.silence(server));
        }
        let state = &self.servers[server];
        if purpose == Purpose::Questions && state.role == Role::Data && state.info.is_some() {
            self.ask(server, Question::Info);
        } else {
            self.driver.send(id, &["PING"]);
            connection.expect(Awaited::Nothing, now);
        }
        self.look_within(limit.min(BUSY_INTERVAL));
    }
}
