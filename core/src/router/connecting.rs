//! Opening, logging in on, retiring and closing connections.

use std::time::Duration;

use super::config::{Discovery, Login};
use super::connection::{Awaited, Connection, Purpose, Question, State};
use super::driver::{ConnectionId, Driver, Role, Value};
use super::errors::Refusal;
use super::state::Router;
use super::topology::ServerId;
use crate::host::transport::Fate;
use crate::{CallerId, Cause, Failure, Instant};

/// A server that cannot be reached is not dialled again sooner than this.
const REDIAL: Duration = Duration::from_millis(20);
/// A caller whose own connection has failed gets no other for this long.
const CALLER_REDIAL: Duration = Duration::from_secs(1);
/// Allows for the time between the engine's issuing a request and its being sent.
const DISPATCH_DELAY: Duration = Duration::from_millis(50);
/// Opening a connection takes several round trips, so it has this long however short the command timeout is.
const SHORTEST_DIAL: Duration = Duration::from_secs(1);

impl<D: Driver> Router<D> {
    /// Says that a connection has been made.
    pub fn on_connected(&mut self, id: ConnectionId) {
        self.now = self.driver.now();
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.state = State::Greeting;
        let server = &self.servers[connection.server];
        let (login, database) = match server.role {
            Role::Data => (self.login.as_ref().and_then(|login| login.as_ref().ok()), self.target.database),
            Role::Sentinel => (Some(&self.target.sentinel_login), 0),
        };
        let number = database.to_string();
        let select = (database != 0).then(|| vec!["SELECT", &number]);
        for command in login.and_then(Login::command).into_iter().chain(select) {
            self.driver.send(id, &command);
            connection.expect(Awaited::Greeting, self.now);
        }
        // A name may have come to point at another server, and what is known of one says nothing of another.
        let is_identified = server.info.as_ref().is_some_and(|info| info.run_id.is_some());
        let may_change = server.replicas.were_seen || self.target.discovery != Discovery::Proxy;
        if (connection.purpose.takes_scripts() || connection.purpose == Purpose::Count)
            && is_identified
            && may_change
        {
            self.send_question(id, Question::Identity);
        }
        self.open_if_greeted(id);
    }

    /// Says that a connection has ended, or could not be made.
    pub fn on_closed(&mut self, id: ConnectionId, failure: Failure) {
        self.now = self.driver.now();
        self.break_off(id, &failure);
    }

    /// Gives a rotating login, with which open connections log in again; or, while there is none, the reason.
    pub fn set_login(&mut self, login: Result<Login, String>) {
        self.now = self.driver.now();
        match (&self.login, &login) {
            (Some(Ok(old)), Ok(new)) if old == new => return,
            (Some(Ok(_)), Err(_)) => return,
            _ => self.login = Some(login),
        }
        for id in self.connections_where(|_| true) {
            self.log_in_again(id);
            self.dial_if_due(id);
        }
    }

    /// Closes the connections of a caller that will read no more. Their requests are sent again by the watchdog.
    pub fn drop_caller(&mut self, caller: CallerId) {
        self.now = self.driver.now();
        for id in self.connections_where(|connection| connection.caller == Some(caller)) {
            self.remove(id, &Failure::unanswered("the connection was closed"));
        }
        self.callers.remove(&caller);
    }

    fn log_in_again(&mut self, id: ConnectionId) {
        let (Some(connection), Some(Ok(login))) = (self.connections.get_mut(&id), &self.login) else {
            return;
        };
        if connection.state != State::Open || self.servers[connection.server].role != Role::Data {
            return;
        }
        if connection.purpose == Purpose::Listener {
            // A subscribed connection takes no `AUTH`.
            self.remove(id, &Failure::unanswered("the login has changed"));
            self.look_within(Duration::ZERO);
        } else if let Some(command) = login.command() {
            self.driver.send(id, &command);
            connection.expect(Awaited::Nothing, self.now);
        }
    }

    pub(super) fn connections_where(&self, is_wanted: impl Fn(&Connection) -> bool) -> Vec<ConnectionId> {
        self.connections.iter().filter(|(_, connection)| is_wanted(connection)).map(|(id, _)| *id).collect()
    }

    pub(super) fn find(
        &self,
        server: ServerId,
        purpose: Purpose,
        caller: Option<CallerId>,
    ) -> Option<ConnectionId> {
        let mut connections = self.servers[server].connections.iter();
        connections.find(|each| (each.0, each.1) == (purpose, caller)).map(|each| each.2)
    }

    /// The watchdog's connection for this purpose, which may only now begin to open.
    pub(super) fn find_or_open(&mut self, server: ServerId, purpose: Purpose) -> ConnectionId {
        self.find(server, purpose, None).unwrap_or_else(|| self.open(server, purpose, None))
    }

    pub(super) fn open(
        &mut self,
        server: ServerId,
        purpose: Purpose,
        caller: Option<CallerId>,
    ) -> ConnectionId {
        self.last_connection += 1;
        let id = ConnectionId(self.last_connection);
        self.connections.insert(id, Connection::new(server, purpose, caller, self.now));
        self.servers[server].connections.push((purpose, caller, id));
        // Not from here, since a dial may fail at once and the connection has yet to be given its work.
        self.undialled.push(id);
        id
    }

    pub(super) fn dial_if_due(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id).filter(|each| each.state == State::Due) else {
            return;
        };
        let server = &self.servers[connection.server];
        let pause = server.redial_at - self.now;
        match &self.login {
            _ if !pause.is_zero() => self.look_within(pause),
            None if server.role == Role::Data => {}
            Some(Err(cause)) if server.role == Role::Data => {
                let failure = Failure::unsent(cause).because(Cause::Login);
                self.driver.refresh_login();
                self.break_off(id, &failure);
            }
            _ => {
                connection.state = State::Dialling;
                self.driver.connect(id, &server.address, server.role);
            }
        }
    }

    pub(super) fn on_greeting(&mut self, id: ConnectionId, server: ServerId, reply: &Value) {
        match reply.error() {
            Some(error) => self.break_off_for(id, server, error),
            None => self.open_if_greeted(id),
        }
    }

    pub(super) fn open_if_greeted(&mut self, id: ConnectionId) {
        let is_greeted = |each: &&mut Connection| each.state == State::Greeting && each.awaited.is_empty();
        let Some(connection) = self.connections.get_mut(&id).filter(is_greeted) else { return };
        connection.state = State::Open;
        connection.heard_at = self.now;
        let (purpose, questions) = (connection.purpose, std::mem::take(&mut connection.questions));
        if let Some(caller) = connection.caller {
            self.driver.hand_over(id, caller);
        }
        self.ready.push(id);
        for question in questions {
            self.send_question(id, question);
        }
        if purpose == Purpose::Listener {
            self.place_channels();
        }
    }

    /// Ends a connection on which the server has refused the client, as opposed to a command.
    pub(super) fn break_off_for(&mut self, id: ConnectionId, server: ServerId, error: &str) {
        let (address, role) = (&self.servers[server].address, self.servers[server].role);
        let refusal = Refusal::of(error);
        let mut failure = Failure::from_server(error).did_not_run();
        failure.cause = match refusal {
            Refusal::Login => {
                format!("authentication at {address} failed: wrong username or password, or none")
            }
            Refusal::Database => {
                format!("{address} has no database {}: {}", self.target.database, failure.cause)
            }
            _ => format!("cannot connect to {address}: {}", failure.cause),
        };
        // A fixed password that is wrong stays wrong; a rotating one is asked for again.
        if refusal == Refusal::Login && role == Role::Data && self.target.login.is_none() {
            failure.is_final = false;
            self.driver.refresh_login();
        }
        self.break_off(id, &failure);
    }

    /// Ends a connection that has failed. If it had been carrying the watchdog's work, the server's others go too.
    pub(super) fn break_off(&mut self, id: ConnectionId, failure: &Failure) {
        let Some(&Connection { server, state, purpose, caller, .. }) = self.connections.get(&id) else {
            return;
        };
        // Some proxies close a connection that subscribes.
        let is_cut_listener = purpose == Purpose::Listener && failure.fate != Fate::NeverRan;
        if !is_cut_listener && self.note_refused_dial(id) {
            self.remove(id, &Failure { is_final: false, ..failure.clone() });
        } else if let Some(caller) = caller {
            self.callers.entry(caller).or_default().barred_until = self.now + CALLER_REDIAL;
            return self.remove(id, failure);
        } else {
            self.remove(id, failure);
            if state == State::Open && purpose.takes_scripts() {
                self.reset(server, failure);
            }
        }
        self.servers[server].redial_at = self.now + REDIAL;
        self.note_failure(server);
        if self.servers[server].role == Role::Data && self.topology.is_known() {
            self.rediscover();
        }
    }

    /// Gives up a server's connections and what was learnt on them. Replies that are on their way still count.
    pub(super) fn reset(&mut self, server: ServerId, failure: &Failure) {
        for (.., id) in self.servers[server].connections.clone() {
            self.retire(id, failure);
        }
        let state = &mut self.servers[server];
        (state.is_one_server, state.short_until) = (None, Instant::default());
        self.owes_reconnect |= state.info.take().is_some();
        self.give_up_on_replicas(server, failure);
    }

    /// Sends nothing more on a connection, and closes it once its scripts have been answered.
    fn retire(&mut self, id: ConnectionId, failure: &Failure) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let (server, unsent) = (connection.server, connection.take_queue());
        if connection.has_jobs() {
            connection.state = State::Retired;
            self.unlist(server, id, failure);
        } else {
            self.remove(id, failure);
        }
        self.fail(unsent, &failure.clone().did_not_run());
    }

    /// Takes a connection off its server's list, and gives up on whatever relied on it.
    fn unlist(&mut self, server: ServerId, id: ConnectionId, failure: &Failure) {
        let state = &mut self.servers[server];
        let Some(index) = state.connections.iter().position(|each| each.2 == id) else { return };
        match state.connections.remove(index).0 {
            Purpose::Listener => self.note_stray_channels(),
            Purpose::Count => state.partial_info = None,
            Purpose::Main => {
                state.partial_info = None;
                let (waiting, unsent) = (std::mem::take(&mut state.waiting), failure.clone().did_not_run());
                self.fail(waiting, &unsent);
                if self.servers[server].silent_since.is_some() {
                    self.on_no_opinion(server, unsent);
                }
            }
            Purpose::Scripts | Purpose::Waits | Purpose::Witness => {}
        }
    }

    /// Like `reset`, but with no wait for replies.
    pub(super) fn disconnect(&mut self, server: ServerId, failure: &Failure) {
        self.reset(server, failure);
        for id in self.connections_where(|connection| connection.server == server) {
            self.remove(id, failure);
        }
    }

    /// Closes one connection, and fails all that was on it.
    pub(super) fn remove(&mut self, id: ConnectionId, failure: &Failure) {
        let Some(connection) = self.connections.remove(&id) else { return };
        if connection.state != State::Due {
            self.driver.close(id);
        }
        self.unlist(connection.server, id, failure);
        let sent = connection.awaited.into_iter().filter_map(|awaited| match awaited {
            Awaited::Script { job, .. } => Some(job),
            _ => None,
        });
        let sent: Vec<_> = connection.replies.into_iter().map(|ran| ran.job).chain(sent).collect();
        self.fail(sent, &failure.clone().may_have_run());
        self.fail(connection.queue, &failure.clone().did_not_run());
    }

    /// Replaces the connections that have owed a reply since about `since`, and said nothing.
    pub(super) fn replace_silent_connections(&mut self, since: Instant) {
        let (now, longest_wait) = (self.now, self.config.replica_timeout * 3 / 2);
        let is_silent = |connection: &Connection| match connection.state {
            // A waiter asks again at each heartbeat, which may be sooner than `WAIT` gives up.
            State::Open if connection.is_in_wait() && now - connection.heard_at < longest_wait => false,
            State::Open => connection.is_owing() && connection.heard_at <= since + DISPATCH_DELAY,
            State::Retired => false,
            _ => connection.heard_at <= since + DISPATCH_DELAY && now - connection.heard_at >= SHORTEST_DIAL,
        };
        for id in self.connections_where(is_silent) {
            let Some(&Connection { server, state, purpose, caller, .. }) = self.connections.get(&id) else {
                continue;
            };
            let failure = self.silence(server);
            match state {
                State::Retired => {}
                // A caller's own connection is also silent when the caller has stalled, which says nothing of the server.
                _ if caller.is_some() => self.remove(id, &failure),
                _ if purpose.takes_scripts() && self.note_refused_dial(id) => self.retire(id, &failure),
                State::Open => self.reset(server, &failure),
                _ => self.remove(id, &failure),
            }
        }
    }

    pub(super) fn silence(&self, server: ServerId) -> Failure {
        Failure::unanswered(format!("no reply from {}", self.servers[server].address))
    }
}
