//! A data node, and its answers to commands.

use fastrand::Rng;
use watchlock_core::Request;
use watchlock_core::router::Value;
use watchlock_model::{Message, Server};

use super::cluster::View;
use super::connections::{Channel, Command};
use super::faults::Fault;
use super::hosts::{Host, PORT, spell};
use super::plan::{Layout, Plan, Quirk};
use super::{SECOND, World};
use crate::{Checked, MS, Time, scripts};

/// The servers' clocks at the start of a run.
const ORIGIN: u64 = 1_800_000_000_000_000;

const LOADING: &str = "LOADING Redis is loading the dataset in memory";

/// What replication copies.
#[derive(Clone, Default)]
pub struct Data {
    pub server: Server,
    /// The serial numbers of the writes that it has, which rise through a run.
    pub writes: Vec<usize>,
}

impl Data {
    pub fn offset(&self) -> usize {
        self.writes.last().copied().unwrap_or(0)
    }
}

pub struct Node {
    pub shard: usize,
    pub data: Data,
    /// Goes up with each restart.
    pub restarts: u32,
    /// When it last came back, if it has not been up for days.
    pub started_at: Option<Time>,
    /// Stands for `master_replid2`: it changes with each promotion, and is 0 after a start.
    pub predecessor: u64,
    pub snapshot: Option<Data>,
    /// How many keys it has evicted.
    pub evictions: u64,
    /// How far its clock is ahead.
    skew: Time,
    /// Scripts wait until then, as in a failover that the primary takes part in.
    pub paused_until: Time,
    /// Until then it refuses a further connection to a client that it serves.
    pub full_until: Time,
    /// What it knows of a Cluster.
    pub view: View,

    /// The primary that it replicates.
    pub follows: Option<Host>,
    /// From then on its primary lists it as online.
    pub attached_at: Time,
    /// It acknowledges nothing before then.
    pub loaded_at: Time,
    /// The offset that it last acknowledged.
    pub acknowledged: usize,
    /// It has had a whole copy of its primary's data, and so may be promoted.
    pub has_synced: bool,
    /// When replicas have attached to it, or will.
    pub syncs: Vec<Time>,
    pub is_catching_up: bool,
}

impl Node {
    pub fn new(host: Host, plan: &Plan, random: &mut Rng) -> Self {
        let shard = host % plan.shards();
        Self {
            shard,
            data: Data::default(),
            restarts: 0,
            started_at: None,
            predecessor: 0,
            snapshot: None,
            evictions: 0,
            skew: random.u64(..10 * MS),
            paused_until: 0,
            full_until: 0,
            view: View::default(),
            follows: (host != shard).then_some(shard),
            attached_at: 0,
            loaded_at: 0,
            acknowledged: 0,
            has_synced: true,
            syncs: Vec::new(),
            is_catching_up: false,
        }
    }

    pub fn clock(&self, now: Time) -> u64 {
        ORIGIN + now + self.skew
    }

    pub fn is_loading(&self, now: Time) -> bool {
        (self.attached_at..self.loaded_at).contains(&now)
    }
}

pub fn text(text: impl Into<String>) -> Value {
    Value::Text(text.into())
}

pub fn error(error: impl Into<String>) -> Value {
    Value::Error(error.into())
}

pub fn push(kind: &str, channel: &str, last: Value) -> Value {
    Value::List(vec![text(kind), text(channel), last])
}

impl World<'_> {
    pub(super) fn run_id(&self, host: Host) -> String {
        format!("run-{host}-{}", self.nodes[host].restarts)
    }

    pub(super) fn answer_as_node(&mut self, index: usize, command: Command) -> Checked {
        let (client, host) = (self.connections[index].client, self.connections[index].host);
        let (node, is_cluster) = (&self.nodes[host], self.plan.layout == Layout::Cluster);
        let is_asking = std::mem::take(&mut self.connections[index].is_asking);
        let reply = match command {
            Command::Script(..) | Command::Wait { .. } | Command::Ping if node.is_loading(self.now) => {
                error(LOADING)
            }
            Command::Script(request, with_source) => {
                self.run_script(index, &request, with_source, is_asking)?
            }
            Command::Wait { .. } if node.follows.is_some() => {
                error("ERR WAIT cannot be used with replica instances.")
            }
            Command::Wait { replicas, timeout } => {
                self.begin_wait(index, replicas, timeout);
                return Ok(());
            }
            Command::Ping if self.connections[index].channels.is_empty() => text("PONG"),
            Command::Ping => Value::List(vec![text("pong"), text("")]),
            Command::Asking => {
                self.connections[index].is_asking = true;
                text("OK")
            }
            Command::InfoReplication => text(self.describe_replication(host)),
            Command::InfoServer => {
                note!(self, "h{host} tells c{client} who it is");
                if self.plan.layout == Layout::Address {
                    self.note_vote(client, host, host);
                }
                text(self.describe_server(host))
            }
            Command::InfoStats => {
                let syncs = self.nodes[host].syncs.iter().filter(|at| **at <= self.now).count();
                text(format!("sync_full:{syncs}\r\nevicted_keys:{}\r\n", node.evictions))
            }
            Command::InfoMemory if self.plan.has(Fault::Eviction) || self.plan.has(Fault::Deletion) => {
                let used = if node.evictions > 0 { 999 } else { 500 };
                text(format!("used_memory:{used}\r\nmaxmemory:1000\r\nmaxmemory_policy:allkeys-lru\r\n"))
            }
            Command::InfoMemory => text("maxmemory_policy:noeviction\r\n"),
            Command::ClusterSlots if is_cluster => self.describe_slots(host),
            Command::ClusterNodes if is_cluster => self.describe_nodes(client, host),
            Command::ClusterSlots | Command::ClusterNodes => {
                error("ERR This instance has cluster support disabled")
            }
            Command::Time => {
                let clock = node.clock(self.now);
                Value::List([clock / 1_000_000, clock % 1_000_000].map(|part| text(part.to_string())).into())
            }
            Command::Subscribe(channel) => self.subscribe(index, channel),
            Command::Unsubscribe(channel) => {
                self.connections[index].channels.retain(|other| *other != channel);
                let kind = if channel.is_sharded { "sunsubscribe" } else { "unsubscribe" };
                push(kind, &channel.name, Value::Integer(0))
            }
            other => panic!("a data node was sent {other:?}"),
        };
        if self.plan.is_old_redis {
            self.connections[index].offset = self.nodes[host].data.offset();
        }
        self.reply(index, reply);
        Ok(())
    }

    /// The uptime is the difference of two readings of the clock, each in whole seconds.
    fn describe_server(&self, host: Host) -> String {
        let (node, run_id) = (&self.nodes[host], self.run_id(host));
        let clock = node.clock(self.now);
        let uptime =
            node.started_at.map_or(1_000_000, |at| (clock / SECOND).saturating_sub(node.clock(at) / SECOND));
        format!(
            "redis_version:8.0.0\r\nrun_id:{run_id}\r\nserver_time_usec:{clock}\r\nuptime_in_seconds:{uptime}\r\n"
        )
    }

    fn describe_replication(&self, host: Host) -> String {
        let predecessor = format!("master_replid2:{:040x}\r\n", self.nodes[host].predecessor);
        if self.nodes[host].follows.is_some() {
            return format!("role:slave\r\n{predecessor}");
        }
        let count = self.listed_replicas(host).count();
        let line = |(number, replica)| {
            format!("slave{number}:ip={},port={PORT},state=online\r\n", spell(replica, false))
        };
        let lines = match self.plan.quirk {
            Some(Quirk::NoReplicaLines) => String::new(),
            Some(Quirk::NamelessReplica) => "slave0:ip=0.0.0.0,port=0,state=online\r\n".into(),
            _ => self.listed_replicas(host).enumerate().map(line).collect(),
        };
        format!("role:master\r\nconnected_slaves:{count}\r\n{lines}{predecessor}")
    }

    fn subscribe(&mut self, index: usize, channel: Channel) -> Value {
        let host = self.connections[index].host;
        if let Some(moved) = self.redirect_subscriber(host, &channel) {
            return moved;
        }
        let kind = if channel.is_sharded { "ssubscribe" } else { "subscribe" };
        let reply = push(kind, &channel.name, Value::Integer(1));
        if !self.connections[index].channels.contains(&channel) {
            self.connections[index].channels.push(channel);
        }
        reply
    }

    fn run_script(
        &mut self,
        index: usize,
        request: &Request,
        with_source: bool,
        is_asking: bool,
    ) -> Checked<Value> {
        let (client, host) = (self.connections[index].client, self.connections[index].host);
        self.connections[index].has_run_script = true;
        let result = match self.admit_to_cluster(host, request, is_asking)? {
            Some(refusal) => Err(refusal),
            None => self.eval(index, request, with_source),
        };
        note!(
            self,
            "h{host} runs c{client}/{index} {:?} {:?}: {result:?}",
            request.script,
            request.words().take(1).chain(request.words().skip(request.key_count())).collect::<Vec<_>>()
        );
        Ok(match result {
            Ok(watchlock_model::Value::Text(reply)) => Value::Text(reply),
            other => Value::Error(self.check_refusal(request, other)?),
        })
    }

    fn eval(&mut self, index: usize, request: &Request, with_source: bool) -> watchlock_model::Reply {
        let (client, host) = (self.connections[index].client, self.connections[index].host);
        match request.script.name().split_once(' ') {
            Some((_, "probe")) => return Ok(watchlock_model::Value::Text(self.run_id(host))),
            Some((_, "acquire-many" | "release-many" | "acquire-each" | "release-each")) => {
                self.tally.count("router: scripts shared between names")
            }
            Some((_, "heartbeats" | "ask-many")) => {
                self.tally.count("router: scripts shared between waiters")
            }
            _ => {}
        }
        let (node, script) = (&mut self.nodes[host], request.script);
        let clock = node.clock(self.now);
        if with_source {
            scripts::load(&mut node.data.server, script);
        }
        // A replica runs a script as far as its first write.
        let mut copy = node.follows.map(|_| node.data.server.clone());
        let server = copy.as_mut().unwrap_or(&mut node.data.server);
        let result = server.eval(clock, script.sha1(), request.key_count(), request.words());
        let (has_written, messages) = (server.last_script_wrote(), server.take_messages());
        if copy.is_some_and(|replica| replica.last_script_tried_to_write()) {
            return Err("READONLY You can't write against a read only replica.".into());
        }
        self.tally.count("router: scripts sent");
        if has_written {
            self.connections[index].offset = self.write(host);
            self.note_write(client, host, request);
        }
        self.publish(host, &messages);
        if matches!(&result, Ok(watchlock_model::Value::Text(reply)) if reply.contains(" restored")) {
            self.tally.count("router: writes restored");
        }
        result
    }

    /// Messages reach the replicas with the writes, and every node of a Cluster by its bus.
    fn publish(&mut self, from: Host, messages: &[Message]) {
        for Message { channel, payload } in messages {
            for index in 0..self.connections.len() {
                let connection = &self.connections[index];
                let host = connection.host;
                if connection.channels.iter().any(|each| !each.is_sharded && each.name == *channel)
                    && (host == from
                        || self.plan.layout == Layout::Cluster
                        || self.nodes[host].follows == Some(from))
                    && self.network.open_at(from, host) <= self.now
                {
                    self.reply(index, push("message", channel, text(payload)));
                }
            }
        }
    }
}
