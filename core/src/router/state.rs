//! The router's data. The other files add its behaviour, a topic each.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::config::{Discovery, Login, Servers};
use super::connection::{Connection, Job, Purpose};
use super::driver::{Address, ConnectionId, Driver, Role};
use super::forgetting::History;
use super::replicas::Replicas;
use super::topology::{Info, Opinion, ServerId, Topology};
use crate::{CallerId, ClientConfig, Era, Event, Failure, Instant, Reply, Request, RequestId};

/// Decides which connection each request takes, and whether its reply counts. It is the engine's
/// [`Transport`](crate::Transport) for real servers.
///
/// After any call to the engine or the router, the host calls [`dispatch`](crate::Engine::dispatch).
pub struct Router<D> {
    /// The driver.
    pub driver: D,
    pub(super) config: ClientConfig,
    pub(super) target: Servers,
    /// `None` until a rotating login first comes. An error is why there is none.
    pub(super) login: Option<Result<Login, String>>,
    /// Read on entry.
    pub(super) now: Instant,
    pub(super) topology: Topology,
    /// Indexed by [`ServerId`], and so never removed. The seeds come first.
    pub(super) servers: Vec<Server>,
    pub(super) connections: FxHashMap<ConnectionId, Connection>,
    pub(super) last_connection: u64,
    /// Jobs that have yet to be routed.
    pub(super) incoming: Vec<Box<Job>>,
    /// Jobs that wait until it is known where the primaries are.
    pub(super) unrouted: Vec<Box<Job>>,
    /// New connections.
    pub(super) undialled: Vec<ConnectionId>,
    /// Connections that have jobs to send.
    pub(super) ready: Vec<ConnectionId>,
    /// Connections whose jobs wait for the alarm, which is due at once, to share a write.
    pub(super) gathering: Vec<ConnectionId>,
    /// Releases whose server has gone before a replica had them, each with the time until which it matters.
    pub(super) repeats: Vec<(Request, Instant)>,
    pub(super) callers: FxHashMap<CallerId, Activity>,
    pub(super) channels: BTreeMap<String, Channel>,
    /// Some channel may not be subscribed on the server that owns it.
    pub(super) has_stray_channels: bool,
    /// What the engine has yet to be told.
    pub(super) news: VecDeque<News>,
    /// The client is closing, and waits for the replicas to have its releases.
    pub(super) is_flushing: bool,
    pub(super) timers: Timers,
    /// How often the topology has been asked for, which picks the Cluster nodes that are asked next.
    pub(super) discoveries: usize,
    pub(super) discovered_at: Option<Instant>,
    /// A discovery was wanted too soon after the last.
    pub(super) is_discovery_due: bool,
    /// When the Sentinels were last asked, with the result that is in use.
    pub(super) confirmed_at: Instant,
    /// A connection that worked has ended, and no server has answered since.
    pub(super) owes_reconnect: bool,
    pub(super) last_era: Era,
    pub(super) last_request_at: Option<Instant>,
    /// Each is given once.
    warnings: Vec<String>,
}

/// One address, through all its reconnects.
pub(super) struct Server {
    pub address: Address,
    pub role: Role,
    /// Those that take new commands, each with its purpose and the caller that reads it.
    pub connections: Vec<(Purpose, Option<CallerId>, ConnectionId)>,
    /// What it last said of itself on its current connections.
    pub info: Option<Info>,
    /// What it has said while its replicas are still being counted.
    pub partial_info: Option<Info>,
    /// Whether every key leads to the process that `info` is about, once that has been probed.
    pub is_one_server: Option<bool>,
    /// Jobs that wait for its first `info`.
    pub waiting: Vec<Box<Job>>,
    pub replicas: Replicas,
    pub history: History,
    /// What it last said of the topology.
    pub opinion: Option<Opinion>,
    /// Since when it has owed an opinion, over any number of connections.
    pub silent_since: Option<Instant>,
    /// When its last opinion failed to come.
    pub failed_at: Option<Instant>,
    /// The other Sentinels that it knows, each with its id.
    pub peers: Vec<(Address, String)>,
    /// It is not dialled again before then.
    pub redial_at: Instant,
    /// It has refused a connection, so until then the client makes do with those that it has.
    pub short_until: Instant,
}

/// How busy a caller is, which decides whether it gets connections of its own.
#[derive(Default)]
pub(super) struct Activity {
    /// Its requests in a row that each came soon after the last.
    pub streak: u32,
    pub last_request: Instant,
    /// No connection is opened for it before then.
    pub barred_until: Instant,
}

pub(super) struct Channel {
    pub is_sharded: bool,
    /// Where it has been subscribed.
    pub listener: Option<ConnectionId>,
}

pub(super) enum News {
    Reply(RequestId, Result<Reply, Failure>),
    Subscribed(String),
    Message(String, String),
    Reconnected,
    NewServer,
    IsCluster(bool),
    /// Something that closing may have been waiting for has ended.
    Flushed,
}

/// The engine and the router share the driver's one alarm.
pub(super) struct Timers {
    pub engine: Instant,
    pub upkeep: Instant,
    pub armed: Instant,
}

impl<D: Driver> Router<D> {
    /// Makes a router, with no I/O.
    pub fn new(driver: D, config: &ClientConfig, target: Servers) -> Self {
        let mut router = Self {
            now: driver.now(),
            driver,
            config: config.clone(),
            login: target.login.clone().map(Ok),
            target,
            topology: Topology::Unknown,
            servers: Vec::new(),
            connections: FxHashMap::default(),
            last_connection: 0,
            incoming: Vec::new(),
            unrouted: Vec::new(),
            undialled: Vec::new(),
            ready: Vec::new(),
            gathering: Vec::new(),
            repeats: Vec::new(),
            callers: FxHashMap::default(),
            channels: BTreeMap::new(),
            has_stray_channels: false,
            news: VecDeque::new(),
            is_flushing: false,
            timers: Timers { engine: Instant::NEVER, upkeep: Instant::NEVER, armed: Instant::NEVER },
            discoveries: 0,
            discovered_at: None,
            is_discovery_due: false,
            confirmed_at: Instant::default(),
            owes_reconnect: false,
            last_era: Era::default(),
            last_request_at: None,
            warnings: Vec::new(),
        };
        let is_sentinel = matches!(router.target.discovery, Discovery::Sentinel(_));
        for seed in std::mem::take(&mut router.target.seeds) {
            let id = router.server_at(&seed, if is_sentinel { Role::Sentinel } else { Role::Data });
            // A seed that is listed twice is asked once.
            if id.0 == router.target.seeds.len() {
                router.target.seeds.push(seed);
            }
        }
        if matches!(router.target.discovery, Discovery::Direct | Discovery::Proxy) {
            router.adopt(Topology::Single(ServerId(0)));
        }
        router
    }

    pub(super) fn server_at(&mut self, address: &Address, role: Role) -> ServerId {
        let known = self.servers.iter().position(|server| server.address == *address && server.role == role);
        ServerId(known.unwrap_or_else(|| {
            self.servers.push(Server {
                address: address.clone(),
                role,
                connections: Vec::new(),
                info: None,
                partial_info: None,
                is_one_server: None,
                waiting: Vec::new(),
                replicas: Replicas::default(),
                history: History::default(),
                opinion: None,
                silent_since: None,
                failed_at: None,
                peers: Vec::new(),
                redial_at: Instant::default(),
                short_until: Instant::default(),
            });
            self.servers.len() - 1
        }))
    }

    pub(super) fn seeds(&self) -> impl Iterator<Item = ServerId> + use<D> {
        (0..self.target.seeds.len()).map(ServerId)
    }

    pub(super) fn server_ids(&self) -> impl Iterator<Item = ServerId> + use<D> {
        (0..self.servers.len()).map(ServerId)
    }

    /// How long a connection or a reply is waited for. The engine has long since tried again by then.
    pub(super) fn patience(&self) -> Duration {
        (self.config.command_timeout.max(self.config.replica_timeout) * 4).max(Duration::from_secs(5))
    }

    /// Has the upkeep run within this time.
    pub(super) fn look_within(&mut self, delay: Duration) {
        self.timers.upkeep = self.timers.upkeep.min(self.now + delay);
    }

    pub(super) fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning.clone());
            self.driver.report(Event::Warning(warning));
        }
    }
}

impl std::ops::Index<ServerId> for Vec<Server> {
    type Output = Server;

    fn index(&self, id: ServerId) -> &Server {
        &self[id.0]
    }
}

impl std::ops::IndexMut<ServerId> for Vec<Server> {
    fn index_mut(&mut self, id: ServerId) -> &mut Server {
        &mut self[id.0]
    }
}
