//! Which connection to its server a request takes.
//!
//! A busy caller's requests take one connection that it reads itself. The watchdog reads all the others. One of those
//! serves for everything while requests come one at a time, and a second for the scripts that `WAIT` follows. But
//! callers and the watchdog never share one at the same moment, so that neither can starve the other: whichever comes
//! second gets a spare.
//!
//! All that is only for speed. Once a server has refused a new connection, as at `maxclients` or after its password
//! has changed, every request takes one that is open, and the client closes those that it can do without.

use std::time::Duration;

use super::connection::{Connection, Job, Purpose, State};
use super::driver::{ConnectionId, Driver};
use super::state::Router;
use super::topology::ServerId;
use crate::{CallerId, Lane};

/// A caller gets a connection of its own once it has made this many requests, each within `BUSY_GAP` of the last.
const BUSY_REQUESTS: u32 = 3;
const BUSY_GAP: Duration = Duration::from_secs(1);
/// How many callers may each have a connection to one server.
const MAX_CALLERS: usize = 8;
/// A `WAIT` that has been silent for this long may take its whole time, so what needs none goes round it.
const STALLED: Duration = Duration::from_millis(20);
/// For how long after a refused dial the client makes do with the connections that it has.
const SHORTAGE: Duration = Duration::from_secs(30);

impl<D: Driver> Router<D> {
    /// `running` is the caller whose thread this is. Any other is asleep, and would not know that it has a reply to read.
    pub(super) fn connection_for(
        &mut self,
        server: ServerId,
        job: &Job,
        running: Option<CallerId>,
    ) -> ConnectionId {
        let (purpose, lane) = (if job.waits { Purpose::Waits } else { Purpose::Scripts }, job.request.lane);
        let is_short = self.is_short_of_connections(server);
        let reader = job.request.caller.filter(|caller| running == Some(*caller) && lane == Lane::Caller);
        let own = reader.filter(|_| !is_short).and_then(|caller| self.own_connection(server, caller));
        let is_stalled = |own: &Connection| own.waits > 0 && self.now - own.heard_at >= STALLED;
        own.filter(|id| job.waits || !self.connections.get(id).is_some_and(is_stalled))
            .unwrap_or_else(|| self.shared_connection(server, purpose, lane, is_short))
    }

    fn shared_connection(
        &mut self,
        server: ServerId,
        purpose: Purpose,
        lane: Lane,
        is_short: bool,
    ) -> ConnectionId {
        let rank = |(id, each): (ConnectionId, &Connection)| {
            let suits =
                each.purpose == purpose || (each.purpose, purpose) == (Purpose::Main, Purpose::Scripts);
            let is_taken = each.has_jobs() && each.lane != lane;
            let is_usable = if is_short { each.is_working() } else { suits && !is_taken };
            is_usable.then_some((!suits, is_taken, !each.has_jobs(), each.purpose != Purpose::Main, id))
        };
        match self.shared_connections(server).filter_map(rank).min() {
            Some((.., id)) => id,
            None if purpose == Purpose::Scripts && self.find(server, Purpose::Main, None).is_none() => {
                self.open(server, Purpose::Main, None)
            }
            None => self.open(server, purpose, None),
        }
    }

    /// Those that take scripts, and that the watchdog reads.
    fn shared_connections(&self, server: ServerId) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        let listed = self.servers[server].connections.iter();
        let shared = listed.filter(|(purpose, caller, _)| purpose.takes_scripts() && caller.is_none());
        shared.filter_map(|(.., id)| Some((*id, self.connections.get(id)?)))
    }

    /// Whether there are more busy callers than may have a connection of their own.
    pub(super) fn has_many_callers(&self) -> bool {
        self.callers.len() > MAX_CALLERS
    }

    /// A busy caller's own connection, once that is open.
    fn own_connection(&mut self, server: ServerId, caller: CallerId) -> Option<ConnectionId> {
        // With many callers, a few writes for all cost less than one for each.
        let serves_callers = |(_, each): (_, &Connection)| each.lane == Lane::Caller && each.has_jobs();
        if self.has_many_callers()
            && self.server_ids().any(|id| self.shared_connections(id).any(serves_callers))
        {
            return None;
        }
        if let Some(id) = self.find(server, Purpose::Scripts, Some(caller)) {
            return self.connections.get(&id).is_some_and(Connection::has_opened).then_some(id);
        }
        let activity = self.callers.entry(caller).or_default();
        activity.streak =
            if self.now - activity.last_request < BUSY_GAP { activity.streak.saturating_add(1) } else { 1 };
        activity.last_request = self.now;
        let others = self.servers[server].connections.iter().filter(|each| each.1.is_some());
        if activity.streak >= BUSY_REQUESTS
            && activity.barred_until <= self.now
            && others.count() < MAX_CALLERS
        {
            self.open(server, Purpose::Scripts, Some(caller));
        }
        None
    }

    /// Whether a server has lately refused a connection, and still serves another.
    pub(super) fn is_short_of_connections(&self, server: ServerId) -> bool {
        self.now < self.servers[server].short_until && self.has_working_connection(server)
    }

    fn has_working_connection(&self, server: ServerId) -> bool {
        self.shared_connections(server).any(|(_, each)| each.is_working())
    }

    /// Takes note of a connection that has failed, if that was a new one to a server that serves others, and says so.
    /// The jobs that it has not sent then go to those.
    pub(super) fn note_refused_dial(&mut self, id: ConnectionId) -> bool {
        let is_new = |each: &&Connection| !each.has_served && each.state != State::Retired;
        let server = self.connections.get(&id).filter(is_new).map(|connection| connection.server);
        let Some(server) = server.filter(|server| self.has_working_connection(*server)) else { return false };
        self.servers[server].short_until = self.now + SHORTAGE;
        self.incoming.extend(self.connections.get_mut(&id).into_iter().flat_map(Connection::take_queue));
        self.look_within(Duration::ZERO);
        true
    }
}
