//! What a server says of itself: who it is, and whether it has replicas.

use std::time::Duration;

use super::config::Discovery;
use super::connection::{Purpose, Question, State};
use super::driver::{ConnectionId, Driver, Value};
use super::errors::Refusal;
use super::state::{News, Router};
use super::topology::{INFO_REFRESH, Info, ServerId};
use super::witness::Witness;
use crate::{Failure, Instant};

/// While a replica is missing it is stale after this long: the last step of a rolling restart is to promote that
/// replica as soon as it is back, and a witness's earlier word would go on confirming writes on the old primary.
const INFO_LIFE_WITHOUT_REPLICA: Duration = Duration::from_millis(100);

/// Whether a server that gives this as its `redis_version` is too old to serve locks: before 6.2.
pub fn is_too_old(version: &str) -> bool {
    version.split('.').map(|part| part.parse().unwrap_or(0)).lt([6_u32, 2])
}

/// A field of any of these answers to `INFO`.
pub(super) fn field<'a>(answers: &'a [Value], name: &str) -> Option<&'a str> {
    let mut lines = answers.iter().filter_map(Value::text).flat_map(str::lines);
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

/// How many replicas the answer to `INFO replication` shows, and whether that can be believed. Some services give only
/// their number, some say nothing, and some list one with no address whether or not there is any.
fn listed_replicas(answers: &[Value]) -> (u32, bool) {
    let lines = answers.first().and_then(Value::text).unwrap_or_default().lines();
    let is_replica =
        |name: &str| name.strip_prefix("slave").is_some_and(|index| index.parse::<u32>().is_ok());
    let listed: Vec<_> =
        lines.filter_map(|line| line.split_once(':')).filter(|(name, _)| is_replica(name)).collect();
    if listed.is_empty() {
        let count = field(answers, "connected_slaves").and_then(|count| count.parse().ok());
        return (count.unwrap_or(0), count.is_some());
    }
    let has = |details: &str, any: &[&str]| details.split(',').any(|detail| any.contains(&detail));
    let online = listed.iter().filter(|(_, details)| has(details, &["state=online"]));
    let lacks_address = online.clone().any(|(_, details)| has(details, &["ip=0.0.0.0", "ip=", "port=0"]));
    (u32::try_from(online.count()).unwrap_or(u32::MAX), !lacks_address)
}

/// Whether the answer to `WAIT` is that of a replica.
fn is_replica(wait: &Value) -> bool {
    wait.error().is_some_and(|error| Refusal::of(error) == Refusal::Demoted)
}

impl<D: Driver> Router<D> {
    pub(super) fn refresh_info(&mut self, server: ServerId) {
        let refresh = INFO_REFRESH.min(self.info_life(server));
        let is_old =
            self.servers[server].info.as_ref().is_none_or(|info| self.now - info.asked_at >= refresh);
        if is_old && self.servers[server].partial_info.is_none() {
            // Some proxies close the connection at any command without a key, and nothing here is needed.
            if self.target.discovery == Discovery::Proxy && self.config.replicas == Some(0) {
                return self.learn(
                    server,
                    Info {
                        asked_at: Instant::NEVER,
                        round_trip: Duration::ZERO,
                        run_id: None,
                        replicas: 0,
                        syncs: 0,
                        allows_wait: false,
                    },
                );
            }
            self.ask(server, Question::Info);
        }
    }

    /// How long what a server has said of its replicas is believed.
    pub(super) fn info_life(&self, server: ServerId) -> Duration {
        let (replicas, info) = (&self.servers[server].replicas, &self.servers[server].info);
        let is_missing = replicas.were_seen
            && !replicas.were_only_listed
            && replicas.available() < self.expected_acks(server)
            && info.as_ref().is_some_and(|info| info.allows_wait);
        if is_missing { INFO_LIFE_WITHOUT_REPLICA } else { INFO_REFRESH * 2 }
    }

    pub(super) fn on_info(&mut self, server: ServerId, asked_at: Instant, answers: &[Value]) {
        let wait = &answers[1];
        // A waiter's scripts may only read, and so never be told that the server has been demoted.
        if is_replica(wait) && self.servers[server].info.is_some() {
            let address = &self.servers[server].address;
            self.reset(server, &Failure::unanswered(format!("{address} is a replica")));
            return self.rediscover();
        }
        if let Some(flaw) = self.flaw_of(answers) {
            let cause = format!("{} runs {flaw}", self.servers[server].address);
            return self.reset(server, &Failure::unsent(cause).finally());
        }
        let (replicas, is_count_known) = listed_replicas(answers);
        let known_id = self.servers[server].info.as_ref().and_then(|info| info.run_id.clone());
        let mut info = Info {
            asked_at,
            round_trip: self.now - asked_at,
            run_id: known_id.or_else(|| field(answers, "run_id").map(Into::into)),
            replicas,
            syncs: ["sync_full", "sync_partial_ok"]
                .iter()
                .filter_map(|name| field(answers, name)?.parse().ok())
                .fold(0, u64::wrapping_add),
            allows_wait: is_replica(wait) || wait.error().is_none(),
        };
        self.note_process(server, answers, info.run_id.clone(), is_replica(wait));
        self.note_eviction(server, answers);
        if let Some(fixed) = self.config.replicas {
            info.replicas = fixed;
        } else if is_replica(wait) {
            // It takes no write until it is promoted, and what is known now says nothing of its replicas then.
            info.replicas = 1;
        } else if !info.allows_wait && std::mem::take(&mut info.replicas) > 0 {
            self.warn_once(
                "Redis has replicas but refuses WAIT, so a failover may lose a held lock; \
                 allow WAIT, or set replicas to 0 to accept that"
                    .into(),
            );
        } else if info.allows_wait && !is_count_known {
            if info.replicas > 0 {
                self.servers[server].replicas.note_unproved_replica();
            }
            self.servers[server].partial_info = Some(info);
            return self.ask(server, Question::ReplicaCount);
        }
        self.learn(server, info);
    }

    /// Why a server cannot keep locks, going by its answer to `INFO server`.
    fn flaw_of(&self, answers: &[Value]) -> Option<String> {
        if let Some(version) =
            field(answers, "garnet_version").filter(|_| !self.target.has_lua_transaction_mode)
        {
            return Some(format!(
                "Garnet {version}, whose scripts are not atomic by default, so two callers could get one lock; \
                 start it with --lua-transaction-mode, and say so by lua_transaction_mode=true in the URL"
            ));
        }
        let version = field(answers, "redis_version").filter(|version| is_too_old(version))?;
        Some(format!("Redis {version}, and watchlock needs 6.2 or later"))
    }

    pub(super) fn on_replica_count(&mut self, server: ServerId, asked_at: Instant, answer: &Value) {
        if let Some(info) = self.servers[server].partial_info.take() {
            self.learn(server, Info { asked_at, replicas: answer.number().unwrap_or(0), ..info });
        }
    }

    fn learn(&mut self, id: ServerId, info: Info) {
        // What is still to come from a former primary could end a hold that its successor has renewed.
        if !self.servers[id].replicas.is_about(&info) {
            for retired in self.connections_where(|each| each.server == id && each.state == State::Retired) {
                self.remove(retired, &self.silence(id));
            }
        }
        let server = &mut self.servers[id];
        server.replicas.note_info(&info, self.now);
        let is_first = server.info.replace(info).is_none();
        self.incoming.append(&mut server.waiting);
        if is_first && std::mem::take(&mut self.owes_reconnect) {
            self.news.push_back(News::Reconnected);
        }
        // A former primary lists no replica, and would refuse a waiter until the old hold had run out there.
        if !is_first
            && self.servers[id].replicas.listed == 0
            && self.witness_for(id, false) == Witness::Redial
        {
            self.consult(id, Witness::Redial);
        }
        self.review_writes(id);
    }

    /// A new connection says where the address leads now.
    pub(super) fn on_identity(
        &mut self,
        id: ConnectionId,
        server: ServerId,
        asked_at: Instant,
        answers: &[Value],
    ) {
        let known = self.servers[server].info.as_ref().map(|info| info.run_id.as_deref());
        let address = &self.servers[server].address;
        if known.is_some_and(|known| known != field(answers, "run_id")) {
            let failure = Failure::unanswered(format!("{address} leads to another server now"));
            return self.disconnect(server, &failure);
        }
        if self.find(server, Purpose::Witness, None) != Some(id) {
            return self.open_if_greeted(id);
        }
        if known.is_some() && !is_replica(&answers[1]) {
            self.servers[server].replicas.redialled_at = Some(asked_at);
        }
        self.remove(id, &self.silence(server));
        self.review_writes(server);
    }
}
