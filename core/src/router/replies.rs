//! A reply's way back: matching it to what was sent, and following redirections.

use super::cluster::parse_redirect;
use super::connection::{Awaited, Job, Origin, Purpose, Question, Ran, State};
use super::driver::{ConnectionId, Driver, Role, Value};
use super::errors::Refusal;
use super::state::Router;
use super::topology::ServerId;
use crate::inspection::scan;
use crate::{Failure, Instant};

/// After this many redirections and reloads the engine gets the error, and backs off.
const MAX_DETOURS: u8 = 4;

impl<D: Driver> Router<D> {
    /// Takes the next reply or message of a connection.
    pub fn on_value(&mut self, id: ConnectionId, value: Value) {
        self.now = self.driver.now();
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.heard_at = self.now;
        let (server, is_retired) = (connection.server, connection.state == State::Retired);
        let refusal = value.error().map(Refusal::of);
        connection.has_served |=
            connection.has_opened() && !refusal.is_some_and(Refusal::is_about_connection);
        if connection.purpose == Purpose::Listener && connection.has_opened() {
            connection.awaited.clear();
            return self.on_push(id, server, &value);
        }
        if let Some(error) = value.error().filter(|_| refusal == Some(Refusal::Full)) {
            return self.break_off_for(id, server, error);
        }
        match connection.awaited.pop_front() {
            None => self.break_off(id, &Failure::unanswered("unexpected reply")),
            Some(Awaited::Nothing) => {}
            Some(Awaited::Greeting) => self.on_greeting(id, server, &value),
            // The address may lead to another server by now.
            Some(Awaited::Part | Awaited::Answer(..)) if is_retired => {}
            Some(Awaited::Part) => connection.answers.push(value),
            Some(Awaited::Answer(question, asked_at)) => {
                let mut answers = std::mem::take(&mut connection.answers);
                answers.push(value);
                self.on_answer(id, server, question, asked_at, &answers);
            }
            Some(Awaited::Script { job, has_wait }) => {
                connection.unanswered -= 1;
                match value {
                    Value::Text(text) => self.on_script_reply(id, server, job, has_wait, text),
                    Value::Error(error) => self.on_script_error(id, server, job, &error),
                    Value::List(page) if job.request.is_plain_command() && page.len() == 2 => {
                        let keys = page[1].list().unwrap_or_default().iter().filter_map(Value::text);
                        let text = scan::page(page[0].text().unwrap_or("0"), keys);
                        self.on_script_reply(id, server, job, has_wait, text);
                    }
                    _ => self.fail([job], &Failure::unanswered("the reply to a script is not text")),
                }
            }
            Some(Awaited::Shared(count)) => self.on_shared_reply(id, server, count, &value),
            Some(Awaited::Wait(wait)) => self.on_wait_reply(id, wait, &value),
        }
        if is_retired && self.connections.get(&id).is_some_and(|connection| !connection.is_owing()) {
            self.remove(id, &self.silence(server));
        }
    }

    pub(super) fn on_script_reply(
        &mut self,
        id: ConnectionId,
        server: ServerId,
        job: Box<Job>,
        has_wait: bool,
        text: String,
    ) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let ran = Ran { job, text, sequence: self.servers[server].replicas.count_reply() };
        let is_retired = connection.state == State::Retired;
        if has_wait { connection.replies.push(ran) } else { self.on_ran(server, ran, is_retired) }
    }

    pub(super) fn on_script_error(
        &mut self,
        id: ConnectionId,
        server: ServerId,
        mut job: Box<Job>,
        error: &str,
    ) {
        let (refusal, failure) = (Refusal::of(error), Failure::from_server(error));
        let redirect = parse_redirect(error, &self.servers[server].address);
        job.detours += 1;
        match (refusal, redirect) {
            _ if job.detours > MAX_DETOURS => return self.fail([job], &failure),
            (Refusal::NoScript, _) => job.with_source = true,
            // A barrier is about one server.
            (Refusal::Moved | Refusal::Ask, _) if job.origin == Origin::Barrier => {
                return self.fail([job], &failure);
            }
            (Refusal::Moved | Refusal::Ask, _) if !self.may_be_cluster() => {
                return self.fail([job], &failure.finally());
            }
            (Refusal::Ask, Some((_, node))) => job.server = Some(self.server_at(&node, Role::Data)),
            (Refusal::Moved, Some((slot, node))) => {
                job.server = None;
                self.note_moved(slot, server, &node);
            }
            // As when a token has expired: a new connection logs in with the next one.
            (Refusal::Login, _) => {
                self.break_off_for(id, server, error);
                let is_final = self.target.login.is_some() && !self.is_short_of_connections(server);
                return self.fail([job], &Failure { is_final, ..failure });
            }
            _ => {
                if refusal == Refusal::Demoted
                    && self.servers[server].connections.iter().any(|each| each.2 == id)
                {
                    self.reset(server, &failure);
                }
                if matches!(refusal, Refusal::Demoted | Refusal::TryAgain | Refusal::Moved) {
                    self.rediscover();
                }
                return self.fail([job], &failure);
            }
        }
        self.incoming.push(job);
    }

    /// Asks a question, unless it is already out.
    pub(super) fn ask(&mut self, server: ServerId, question: Question) {
        let has_run_scripts = self.servers[server].info.is_some();
        let purpose = match question {
            Question::Identity => Purpose::Witness,
            Question::ReplicaCount if has_run_scripts && !self.is_short_of_connections(server) => {
                Purpose::Count
            }
            _ => Purpose::Main,
        };
        let id = self.find_or_open(server, purpose);
        let Some(connection) = self.connections.get_mut(&id).filter(|each| !each.is_asking(question)) else {
            return;
        };
        if connection.has_opened() {
            self.send_question(id, question)
        } else {
            connection.questions.push(question)
        }
    }

    pub(super) fn send_question(&mut self, id: ConnectionId, question: Question) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let name = self.target.discovery.primary_name();
        let is_first = self.servers[connection.server].info.is_none();
        let commands: &[&[&str]] = match question {
            Question::Info if is_first => &[
                &["INFO", "replication"],
                &["WAIT", "0", "1"],
                &["INFO", "stats"],
                &["INFO", "server"],
                &["INFO", "memory"],
            ],
            Question::Info => {
                &[&["INFO", "replication"], &["WAIT", "0", "1"], &["INFO", "stats"], &["INFO", "memory"]]
            }
            Question::Probes => return self.send_probes(id),
            Question::ReplicaCount => &[&["WAIT", "1", "20"]],
            Question::Identity => &[&["INFO", "server"], &["WAIT", "0", "1"]],
            Question::Slots if self.topology.is_cluster() => {
                &[&["CLUSTER", "SLOTS"], &["CLUSTER", "NODES"], &["TIME"]]
            }
            Question::Slots => &[&["CLUSTER", "SLOTS"]],
            // The epoch before the address: a switch between the two must not give the old primary the new epoch.
            Question::Primary => &[
                &["SENTINEL", "MASTER", name],
                &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name],
                &["SENTINEL", "REPLICAS", name],
                &["SENTINEL", "SENTINELS", name],
                &["SENTINEL", "MYID"],
            ],
        };
        for (index, command) in commands.iter().enumerate() {
            self.driver.send(id, command);
            let is_last = index + 1 == commands.len();
            connection
                .expect(if is_last { Awaited::Answer(question, self.now) } else { Awaited::Part }, self.now);
        }
    }

    /// Any command of a question may have been refused.
    fn on_answer(
        &mut self,
        id: ConnectionId,
        server: ServerId,
        question: Question,
        asked_at: Instant,
        answers: &[Value],
    ) {
        let mut errors = answers.iter().filter_map(Value::error);
        if let Some(error) = errors.find(|error| Refusal::of(error).is_about_connection()) {
            return self.break_off_for(id, server, error);
        }
        match question {
            Question::Info => self.on_info(server, asked_at, answers),
            Question::ReplicaCount => self.on_replica_count(server, asked_at, &answers[0]),
            Question::Identity => self.on_identity(id, server, asked_at, answers),
            Question::Probes => self.on_probes(server, answers),
            Question::Slots => self.on_slots(server, asked_at, answers),
            Question::Primary => self.on_sentinel_answer(server, asked_at, answers),
        }
    }
}
