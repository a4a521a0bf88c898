//! `memory://`: the real engine and scripts on a model of Redis inside this process, for unit tests.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use watchlock_core::Request;
use watchlock_core::router::Value as Reply;
use watchlock_model::{Server, Value};

use crate::driver::{self, Engine, MemoryRequest, Order};
use crate::mutex::Mutex;
use crate::shared::Shared;

/// The holder that [`Testing::hold`](crate::Testing::hold) writes.
pub(crate) const TEST_OWNER: &str = "00000000-0000-0000-0000-000000000000:1";

/// By process and name, so that a forked child never touches its parent's. Like a real one, a server outlives
/// its clients.
static SERVERS: Mutex<Servers> = Mutex::new(BTreeMap::new());

type Servers = BTreeMap<(u32, String), Arc<Mutex<Memory>>>;

/// Its mutex is taken before any engine's, and held until the engines have been told what happened. So whoever has
/// it can bring the server and all its clients to rest.
pub(crate) struct Memory {
    pub server: Server,
    /// The wall clock is read once, so that setting it does not end leases.
    started: (Duration, boot_time::Instant),
    /// How far the server's clock has been moved ahead.
    skipped: Duration,
    pub is_down: bool,
    /// For each key that a test's hold keeps busy, the key of the lock that it has written.
    pub held: HashMap<String, String>,
    clients: BTreeMap<u64, Subscriber>,
}

struct Subscriber {
    shared: Weak<Shared>,
    channels: HashSet<String>,
}

impl Memory {
    /// The server of a client, unless that has a real URL.
    pub fn of(shared: &Shared) -> Option<Arc<Mutex<Self>>> {
        let new = || Self {
            server: Server::default(),
            started: (
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
                boot_time::Instant::now(),
            ),
            skipped: Duration::ZERO,
            is_down: false,
            held: HashMap::new(),
            clients: BTreeMap::new(),
        };
        let key = (std::process::id(), shared.dialler.endpoint.memory.clone()?);
        Some(SERVERS.lock().entry(key).or_insert_with(|| Arc::new(Mutex::new(new()))).clone())
    }

    pub fn add_client(&mut self, shared: &Arc<Shared>) {
        self.clients.retain(|_, client| client.shared.strong_count() > 0);
        let subscriber = Subscriber { shared: Arc::downgrade(shared), channels: HashSet::new() };
        self.clients.insert(shared.serial, subscriber);
    }

    /// In microseconds since the epoch.
    pub fn now(&self) -> u64 {
        (self.started.0 + self.started.1.elapsed() + self.skipped).as_micros() as u64
    }

    pub fn tell_all(&self, tell: impl Fn(&mut Engine, &HashSet<String>)) {
        for client in self.clients.values() {
            if let Some(shared) = client.shared.upgrade() {
                shared.with_engine(|engine| tell(engine, &client.channels));
            }
        }
    }

    /// Moves every clock ahead, stopping at each client's timers, so that all happens that would in that time.
    /// At the end no request is unanswered.
    pub fn advance(&mut self, mut left: Duration) {
        let clients: Vec<_> = self.clients.values().filter_map(|client| client.shared.upgrade()).collect();
        loop {
            while clients.iter().filter(|client| self.serve(client)).count() > 0 {}
            if left.is_zero() {
                break;
            }
            let until_alarm =
                |engine: &mut Engine| (!engine.is_closed()).then(|| engine.driver().until_alarm());
            let alarms = clients.iter().filter_map(|client| client.with_engine(until_alarm));
            let step = alarms.fold(left, Duration::min);
            (left, self.skipped) = (left - step, self.skipped + step);
            for client in &clients {
                client.with_engine(|engine| engine.driver().skipped += step);
            }
        }
        clients.iter().for_each(|client| client.order_if_running(Order::Look));
    }

    /// Does what is due in a client, and answers the requests that it has. Says whether it had any, and so may have
    /// more. Its watchdog is not woken for what comes of this.
    pub fn serve(&mut self, client: &Arc<Shared>) -> bool {
        let requests = act(client, |engine| {
            driver::ring_if_due(engine);
            driver::settle(engine, None);
            let requests = std::mem::take(&mut engine.driver().to_memory);
            if engine.is_closed() { Vec::new() } else { requests }
        });
        let has_any = !requests.is_empty();
        for (id, request) in requests {
            let reply = match request {
                MemoryRequest::Connect => None,
                MemoryRequest::Script(request) => Some(self.run(&request)),
                MemoryRequest::Command(words) => Some(self.answer(client, &words)),
            };
            act(client, |engine| match reply {
                Some(reply) => engine.transport().on_value(id, reply),
                None => engine.transport().on_connected(id),
            });
            self.publish();
        }
        has_any
    }

    fn publish(&mut self) {
        for message in self.server.take_messages() {
            let listeners = self.clients.values().filter(|client| client.channels.contains(&message.channel));
            for shared in listeners.filter_map(|client| client.shared.upgrade()) {
                shared.with_engine(|engine| engine.on_message(&message.channel, &message.payload));
            }
        }
    }

    fn run(&mut self, request: &Request) -> Reply {
        if self.is_down {
            return Reply::Error("LOADING a simulated outage of memory://".into());
        }
        let script = request.script;
        // A test's hold is written as a plain lock, which the other primitives would take for a mistake or not see.
        let is_other_acquire = ["rw acquire", "semaphore acquire", "once acquire"].contains(&script.name());
        if is_other_acquire && self.is_held_by_test(request.key()) {
            return Reply::Text("refused -1".into());
        }
        self.server.load(script.sha1(), script.source());
        let reply = self.server.eval(self.now(), script.sha1(), request.key_count(), request.words());
        reply.map_or_else(Reply::Error, reply_of)
    }

    /// A forced release or a loss may have ended the hold.
    pub fn is_held_by_test(&mut self, key: &str) -> bool {
        let (now, lock) = (self.now(), self.held.get(key));
        lock.is_some_and(|lock| {
            self.server.call(now, &["HEXISTS", lock, TEST_OWNER]) == Ok(Value::Integer(1))
        })
    }

    /// Apart from scripts, the server knows only subscriptions and `SCAN`.
    fn answer(&mut self, client: &Shared, words: &[String]) -> Reply {
        match (words, self.clients.get_mut(&client.serial)) {
            ([verb, channel], Some(client)) if verb == "SUBSCRIBE" => {
                client.channels.insert(channel.clone());
                Reply::List(vec![Reply::Text("subscribe".into()), Reply::Text(channel.clone()), Reply::Nil])
            }
            ([verb, channel], Some(client)) if verb == "UNSUBSCRIBE" => {
                client.channels.remove(channel);
                Reply::Nil
            }
            ([verb, ..], _) if verb == "SCAN" => {
                let words: Vec<_> = words.iter().map(String::as_str).collect();
                self.server.call(self.now(), &words).map_or_else(Reply::Error, reply_of)
            }
            _ => Reply::Error("ERR unknown command".into()),
        }
    }
}

fn reply_of(value: Value) -> Reply {
    match value {
        Value::Text(text) => Reply::Text(text),
        Value::List(items) => Reply::List(items.into_iter().map(reply_of).collect()),
        _ => Reply::Nil,
    }
}

/// Acts on a client's engine without waking its watchdog, whose orders would pile up while it waits for the server.
fn act<R>(client: &Arc<Shared>, action: impl FnOnce(&mut Engine) -> R) -> R {
    client.with_engine(|engine| {
        let result = action(engine);
        driver::settle(engine, None);
        engine.driver().orders.retain(|order| !matches!(order, Order::Look));
        result
    })
}
