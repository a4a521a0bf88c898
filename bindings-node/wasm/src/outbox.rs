//! A transport that only writes down what the engine wants, so that JavaScript never re-enters the engine.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;
use wasm_bindgen::prelude::wasm_bindgen;
use watchlock_core::{Ack, Event, Instant, Lane, Notice, Request, RequestId, Script, Transport};
use watchlock_js_bridge::millis;

#[wasm_bindgen]
extern "C" {
    /// The host's monotonic clock.
    pub type Clock;

    /// In milliseconds.
    #[wasm_bindgen(method)]
    fn now(clock: &Clock) -> f64;
}

/// Work for the host's connections and timer.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(crate) enum Order {
    Send {
        id: RequestId,
        sha1: &'static str,
        key_count: usize,
        words: Vec<String>,
        is_watchdog: bool,
        needs_replicas: bool,
        unanswered_since: Option<f64>,
    },
    Subscribe {
        channel: String,
    },
    Unsubscribe {
        channel: String,
    },
    WakeAt {
        at: f64,
    },
}

pub(crate) enum Message {
    Notice(Notice),
    Event(Event),
}

pub(crate) struct Outbox {
    clock: Clock,
    pub orders: Vec<Order>,
    pub messages: Vec<Message>,
    pub in_flight: FxHashMap<RequestId, (&'static Script, Option<Ack>)>,
}

impl Outbox {
    pub fn new(clock: Clock) -> Self {
        Self { clock, orders: Vec::new(), messages: Vec::new(), in_flight: FxHashMap::default() }
    }
}

impl Transport for Outbox {
    type Mailbox = ();

    const HAS_OWN_THREAD: bool = false;

    fn now(&self) -> Instant {
        Instant((self.clock.now() * 1000.0) as u64)
    }

    fn send(&mut self, request: Request) {
        self.in_flight.insert(request.id, (request.script, request.ack));
        self.orders.push(Order::Send {
            id: request.id,
            sha1: request.script.sha1(),
            key_count: request.key_count(),
            words: request.words().map(String::from).collect(),
            is_watchdog: request.lane == Lane::Watchdog,
            needs_replicas: request.ack.is_some(),
            unanswered_since: request.unanswered_since.map(on_clock),
        });
    }

    fn subscribe(&mut self, channel: &str, _sharded: bool) {
        self.orders.push(Order::Subscribe { channel: channel.into() });
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.orders.push(Order::Unsubscribe { channel: channel.into() });
    }

    fn wake_at(&mut self, at: Instant) {
        self.orders.push(Order::WakeAt { at: on_clock(at) });
    }

    fn deliver(&mut self, (): &(), notice: Notice) {
        self.messages.push(Message::Notice(notice));
    }

    fn report(&mut self, event: Event) {
        self.messages.push(Message::Event(event));
    }
}

fn on_clock(instant: Instant) -> f64 {
    millis(Duration::from_micros(instant.0))
}
