//! A driver that only writes down what the router wants, so that JavaScript never re-enters the engine.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use wasm_bindgen::prelude::wasm_bindgen;
use watchlock_core::router::{Address, ConnectionId, Driver, Role};
use watchlock_core::{Event, Instant, Notice, OpenClients};
use watchlock_js_bridge::millis;

#[wasm_bindgen]
extern "C" {
    /// The host's monotonic clock.
    pub type Clock;

    /// In milliseconds.
    #[wasm_bindgen(method)]
    fn now(clock: &Clock) -> f64;

    /// The wall clock, in milliseconds since the epoch.
    #[wasm_bindgen(js_namespace = Date, js_name = now)]
    fn date_now() -> f64;
}

/// Work for the host's connections and timer.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(crate) enum Order {
    Connect { id: u64, host: String, port: u16, is_sentinel: bool },
    Send { id: u64, command: Vec<String> },
    Close { id: u64 },
    WakeAt { at: f64 },
}

pub(crate) enum Message {
    Notice(Notice),
    Event(Event),
}

static OPEN_CLIENTS: OpenClients = OpenClients::new();

pub(crate) struct Outbox {
    clock: Clock,
    /// Whether it is among the open clients.
    is_counted: bool,
    pub orders: Vec<Order>,
    pub messages: Vec<Message>,
}

impl Outbox {
    pub fn new(clock: Clock) -> Self {
        Self { clock, is_counted: false, orders: Vec::new(), messages: Vec::new() }
    }

    pub fn note_closed(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            OPEN_CLIENTS.remove();
        }
    }
}

impl Driver for Outbox {
    type Mailbox = ();

    const HAS_OWN_THREAD: bool = false;

    fn now(&self) -> Instant {
        Instant((self.clock.now() * 1000.0) as u64)
    }

    fn system_time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(date_now() as u64)
    }

    fn connect(&mut self, ConnectionId(id): ConnectionId, address: &Address, role: Role) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.messages.extend(OPEN_CLIENTS.add(0).map(Message::Event));
        }
        let Address { host, port } = address.clone();
        self.orders.push(Order::Connect { id, host, port, is_sentinel: role == Role::Sentinel });
    }

    fn send(&mut self, ConnectionId(id): ConnectionId, command: &[&str]) {
        self.orders
            .push(Order::Send { id, command: command.iter().map(|word| String::from(*word)).collect() });
    }

    fn close(&mut self, ConnectionId(id): ConnectionId) {
        self.orders.push(Order::Close { id });
    }

    fn wake_at(&mut self, at: Instant) {
        self.orders.push(Order::WakeAt { at: millis(Duration::from_micros(at.0)) });
    }

    fn deliver(&mut self, (): &(), notice: Notice) {
        self.messages.push(Message::Notice(notice));
    }

    fn report(&mut self, event: Event) {
        self.messages.push(Message::Event(event));
    }
}
