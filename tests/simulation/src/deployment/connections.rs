//! TCP connections: in order both ways, late across a cut, and never repeating anything.

use std::collections::VecDeque;

use watchlock_core::router::{Address, ConnectionId, Value};
use watchlock_core::{Failure, Request};

use super::hosts::{FIRST_CLIENT, Host, SENTINELS, SERVICE, look_up};
use super::{Event, SECOND, World};
use crate::{Checked, MS, Time};

/// For how long a kernel goes on sending what a closed socket had left.
const LINGER: Time = 5 * SECOND;

/// All that the router may send.
#[derive(Debug)]
pub enum Command {
    /// The handshake.
    Open,
    /// With its source, or by its digest.
    Script(Box<Request>, bool),
    Wait {
        replicas: usize,
        timeout: Time,
    },
    Ping,
    Asking,
    InfoReplication,
    InfoStats,
    InfoServer,
    InfoMemory,
    ClusterSlots,
    ClusterNodes,
    Time,
    SentinelMaster,
    SentinelAddress,
    SentinelReplicas,
    SentinelPeers,
    SentinelId,
    Subscribe(Channel),
    Unsubscribe(Channel),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Channel {
    pub name: String,
    pub is_sharded: bool,
}

impl Command {
    pub fn parse(words: &[&str]) -> Self {
        let channel = |name: &str| Channel {
            name: name.into(),
            is_sharded: words[0].starts_with("SS") || words[0].starts_with("SUN"),
        };
        match *words {
            ["WAIT", replicas, timeout] => Self::Wait {
                replicas: replicas.parse().expect("a count"),
                timeout: timeout.parse::<std::num::NonZeroU64>().expect("a limit").get() * MS,
            },
            ["PING"] => Self::Ping,
            ["ASKING"] => Self::Asking,
            ["INFO", "replication"] => Self::InfoReplication,
            ["INFO", "stats"] => Self::InfoStats,
            ["INFO", "server"] => Self::InfoServer,
            ["INFO", "memory"] => Self::InfoMemory,
            ["CLUSTER", "SLOTS"] => Self::ClusterSlots,
            ["TIME"] => Self::Time,
            ["CLUSTER", "NODES"] => Self::ClusterNodes,
            ["SENTINEL", "MASTER", _] => Self::SentinelMaster,
            ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", _] => Self::SentinelAddress,
            ["SENTINEL", "REPLICAS", _] => Self::SentinelReplicas,
            ["SENTINEL", "SENTINELS", _] => Self::SentinelPeers,
            ["SENTINEL", "MYID"] => Self::SentinelId,
            ["SUBSCRIBE" | "SSUBSCRIBE", name] => Self::Subscribe(channel(name)),
            ["UNSUBSCRIBE" | "SUNSUBSCRIBE", name] => Self::Unsubscribe(channel(name)),
            _ => panic!("the simulated servers do not know {words:?}"),
        }
    }
}

#[derive(Debug)]
enum Delivery {
    Connected,
    Value(Value),
    Closed(&'static str),
}

/// One direction of a connection. Each item has the time at which it arrives.
struct Stream<T> {
    items: VecDeque<(Time, T)>,
    last_sent: Option<Time>,
    last_due: Time,
}

impl<T> Stream<T> {
    fn new() -> Self {
        Self { items: VecDeque::new(), last_sent: None, last_due: 0 }
    }

    /// What is written at one moment shares a packet. Gives the time of arrival of a new packet.
    fn push(&mut self, now: Time, latency: Time, item: T) -> Option<Time> {
        let is_new = self.last_sent.replace(now) != Some(now);
        if is_new {
            self.last_due = self.last_due.max(now + latency);
        }
        self.items.push_back((self.last_due, item));
        is_new.then_some(self.last_due)
    }

    fn due(&self, now: Time) -> Option<&(Time, T)> {
        self.items.front().filter(|(at, _)| *at <= now)
    }
}

pub struct Connection {
    pub client: usize,
    id: ConnectionId,
    pub host: Host,
    /// The caller that reads it, if the watchdog does not.
    pub reader: Option<usize>,
    commands: Stream<Command>,
    replies: Stream<Delivery>,
    /// The server has it open.
    pub is_accepted: bool,
    pub has_run_script: bool,
    is_closed_by_client: bool,
    /// The `WAIT` that blocks it: for how many replicas, and until when.
    pub wait: Option<(usize, Time)>,
    pub waits_since: Time,
    /// How far a replica has to have got to count for `WAIT`.
    pub offset: usize,
    pub is_asking: bool,
    pub channels: Vec<Channel>,
}

impl World<'_> {
    pub(super) fn latency(&mut self) -> Time {
        self.random.u64(self.plan.latency / 4..=self.plan.latency)
    }

    pub(super) fn dial(&mut self, client: usize, id: ConnectionId, address: &Address) {
        let host =
            if address.host == SERVICE { self.target } else { look_up(&address.host).expect("a host") };
        note!(self, "c{client} dials h{host} as /{}", self.connections.len());
        self.connections.push(Connection {
            client,
            id,
            host,
            reader: None,
            commands: Stream::new(),
            replies: Stream::new(),
            is_accepted: false,
            has_run_script: false,
            is_closed_by_client: false,
            wait: None,
            waits_since: 0,
            offset: 0,
            is_asking: false,
            channels: Vec::new(),
        });
        self.send(self.connections.len() - 1, Command::Open);
    }

    pub(super) fn send(&mut self, index: usize, command: Command) {
        let latency = self.latency();
        if let Some(due) = self.connections[index].commands.push(self.now, latency, command) {
            self.at(due, Event::Serve(index));
        }
    }

    pub(super) fn reply(&mut self, index: usize, value: Value) {
        self.deliver(index, Delivery::Value(value));
    }

    fn deliver(&mut self, index: usize, delivery: Delivery) {
        let (latency, connection) = (self.latency(), &mut self.connections[index]);
        if !connection.is_closed_by_client
            && let Some(due) = connection.replies.push(self.now, latency, delivery)
        {
            self.at(due, Event::Read(index));
        }
    }

    /// The client closes a connection. What it has already written may still run.
    pub(super) fn hang_up(&mut self, index: usize) {
        note!(self, "c{} closes /{index}", self.connections[index].client);
        let connection = &mut self.connections[index];
        connection.is_closed_by_client = true;
        connection.replies.items.clear();
        connection.channels.clear();
        if connection.wait.take().is_some() || self.random.bool() {
            connection.commands.items.clear();
        }
    }

    /// The server ends a connection.
    pub(super) fn kill(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        if std::mem::take(&mut connection.is_accepted) {
            connection.wait = None;
            connection.channels.clear();
            self.deliver(index, Delivery::Closed("connection reset"));
        }
    }

    pub(super) fn kill_all(&mut self, host: Host) {
        for index in self.connections_to(host) {
            self.kill(index);
        }
    }

    pub(super) fn connections_to(&self, host: Host) -> Vec<usize> {
        let is_open = |each: &Connection| each.host == host && each.is_accepted && !each.is_closed_by_client;
        (0..self.connections.len()).filter(|index| is_open(&self.connections[*index])).collect()
    }

    /// Puts an event off until a cut has healed and TCP has tried again, and says so.
    fn is_cut(&mut self, index: usize, event: Event) -> bool {
        let Connection { client, host, .. } = self.connections[index];
        let healed_at = self.network.healed_at(FIRST_CLIENT + client, host);
        if self.now < healed_at {
            let backoff = self.random.u64(..=(healed_at - self.now).min(SECOND));
            self.at(healed_at + backoff, event);
        }
        self.now < healed_at
    }

    fn is_full_for(&self, index: usize) -> bool {
        let Connection { client, host, .. } = self.connections[index];
        let is_served = |other: usize| {
            let other = &self.connections[other];
            other.client == client && other.reader.is_none() && other.has_run_script
        };
        self.nodes.get(host).is_some_and(|node| self.now < node.full_until)
            && self.connections_to(host).into_iter().any(is_served)
    }

    pub(super) fn serve(&mut self, index: usize) -> Checked {
        let (host, event) = (self.connections[index].host, Event::Serve(index));
        while self.end_wait_if_due(index) {
            let Some((sent, command)) = self.connections[index].commands.due(self.now) else { break };
            let is_lost = self.connections[index].is_closed_by_client && sent + LINGER < self.now;
            let runs_at = match command {
                Command::Open => 0,
                Command::Script(..) => self.network.frozen[host].until.max(self.nodes[host].paused_until),
                _ => self.network.frozen[host].until,
            };
            if self.is_cut(index, event) {
                break;
            }
            if self.now < runs_at {
                self.at(runs_at, event);
                break;
            }
            let Some((_, command)) = self.connections[index].commands.items.pop_front() else { break };
            match command {
                Command::Open if self.now < self.network.down[host].until => {
                    self.deliver(index, Delivery::Closed("connection refused"));
                }
                Command::Open if self.is_full_for(index) => {
                    self.tally.count("router: dials refused");
                    self.deliver(index, Delivery::Connected);
                    // The reset may overtake the error.
                    if self.random.bool() {
                        self.reply(index, Value::Error("ERR max number of clients reached".into()));
                    }
                    self.deliver(index, Delivery::Closed("connection reset"));
                }
                Command::Open => {
                    self.connections[index].is_accepted = true;
                    self.deliver(index, Delivery::Connected);
                }
                _ if is_lost
                    || !self.connections[index].is_accepted
                    || self.now < self.network.down[host].until => {}
                command if SENTINELS.contains(&host) => self.answer_as_sentinel(index, &command),
                command => self.answer_as_node(index, command)?,
            }
        }
        Ok(())
    }

    pub(super) fn read(&mut self, index: usize) -> Checked {
        let (Connection { client, id, .. }, event) = (&self.connections[index], Event::Read(index));
        let (client, id) = (*client, *id);
        while self.connections[index].replies.due(self.now).is_some() && !self.is_cut(index, event) {
            let reader = self.connections[index].reader;
            if reader.is_some_and(|caller| self.is_put_off(client, caller, event)) {
                break;
            }
            let Some((_, delivery)) = self.connections[index].replies.items.pop_front() else { break };
            if let Delivery::Value(Value::Text(text)) = &delivery {
                self.clients[client].has_seen_replica |= text
                    .strip_prefix("role:master\r\nconnected_slaves:")
                    .is_some_and(|count| !count.starts_with('0'));
            }
            self.act(client, reader, |engine| match delivery {
                Delivery::Connected => engine.transport().on_connected(id),
                Delivery::Value(value) => engine.transport().on_value(id, value),
                Delivery::Closed(cause) => engine.transport().on_closed(id, Failure::unanswered(cause)),
            })?;
        }
        Ok(())
    }
}
