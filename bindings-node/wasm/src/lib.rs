//! The WebAssembly module: the engine, with JavaScript as its transport. `src/wasm/glue.d.ts` declares the same.
//!
//! After any call the host takes the [`orders`](Engine::orders), and collects if there are messages.
//! A refused argument is thrown as a string.

mod outbox;

use wasm_bindgen::prelude::wasm_bindgen;
use watchlock_core::{Acknowledged, Error, Failure, Id, Identity, PrimaryId, Reply, RequestId};
use watchlock_js_bridge::{self as bridge, Output, Settings, millis};

use self::outbox::{Clock, Message, Outbox};

/// One client. Calls and results are JSON, as `watchlock-js-bridge` defines them.
#[wasm_bindgen]
pub struct Engine(watchlock_core::Engine<Outbox>);

/// For the API.
#[wasm_bindgen]
impl Engine {
    /// Checks the settings.
    #[wasm_bindgen(constructor)]
    pub fn new(
        settings: &str,
        uuid: String,
        host: String,
        pid: u32,
        is_cluster: bool,
        clock: Clock,
    ) -> Result<Engine, String> {
        let config = Settings::parse(settings).and_then(|settings| settings.into_options().check());
        let identity = Identity { uuid, host, pid };
        let mut engine = watchlock_core::Engine::new(Outbox::new(clock), config.map_err(refusal)?, identity);
        engine.set_cluster(is_cluster);
        Ok(Self(engine))
    }

    /// Checks a spec, and sorts its names if it has several.
    pub fn names(&self, spec: &str) -> Result<Option<String>, String> {
        bridge::names(spec, self.0.config()).map_err(refusal)
    }

    /// Begins a call, and gives its id.
    pub fn start(&mut self, call: &str) -> Result<f64, String> {
        let command = bridge::command(call, self.0.config(), || ()).map_err(refusal)?;
        Ok(self.0.start(command, ()) as f64)
    }

    /// Whether there is something to collect.
    #[wasm_bindgen(js_name = hasMessages)]
    pub fn has_messages(&mut self) -> bool {
        !self.0.transport().messages.is_empty()
    }

    /// Takes all that has come, as one batch.
    pub fn collect(&mut self) -> String {
        let messages = std::mem::take(&mut self.0.transport().messages);
        let batch = messages.into_iter().filter_map(|message| match message {
            Message::Notice(notice) => self.0.accept(notice).map(Output::notice),
            Message::Event(event) => Output::event(event),
        });
        bridge::to_json(&batch.collect::<Vec<_>>())
    }

    /// Cancels a call.
    pub fn abandon(&mut self, call: f64) {
        self.0.abandon(call as Id);
    }

    /// The error of a hold that is not held.
    pub fn check(&mut self, hold: f64) -> Option<String> {
        self.0.check(hold as Id).err().as_ref().map(bridge::error_json)
    }

    /// Says that a hold was collected unreleased.
    pub fn forsake(&mut self, hold: f64) {
        self.0.forsake(hold as Id);
    }

    /// The counters.
    pub fn stats(&self) -> String {
        bridge::stats_json(&self.0.stats())
    }

    /// Whether each acquire and release is an event.
    #[wasm_bindgen(js_name = reportHolds)]
    pub fn report_holds(&mut self, enabled: bool) {
        self.0.report_holds(enabled);
    }

    /// Whether it has no hold and no waiter.
    #[wasm_bindgen(js_name = isUnused)]
    pub fn is_unused(&self) -> bool {
        self.0.stats().held + self.0.stats().waiting == 0
    }

    /// Whether closing has finished.
    #[wasm_bindgen(js_name = isClosed)]
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// For the transport.
#[wasm_bindgen]
impl Engine {
    /// The command timeout, the replica timeout and the keep-alive interval, with their defaults filled in.
    pub fn timeouts(&self) -> String {
        let config = self.0.config();
        let keep_alive = config.keep_alive.map(millis);
        bridge::to_json(&(millis(config.command_timeout), millis(config.replica_timeout), keep_alive))
    }

    /// Takes what the engine wants done.
    pub fn orders(&mut self) -> String {
        bridge::to_json(&std::mem::take(&mut self.0.transport().orders))
    }

    /// The text of a request's script.
    pub fn source(&mut self, request: f64) -> String {
        let sent = self.0.transport().in_flight.get(&(request as RequestId));
        sent.map(|(script, _)| script.source().into()).unwrap_or_default()
    }

    /// How many replicas must acknowledge a request, on a primary that has `replicas`.
    pub fn required(&mut self, request: f64, primary: u32, replicas: u32) -> u32 {
        let ack = self.0.transport().in_flight.get(&(request as RequestId)).and_then(|(_, ack)| *ack);
        ack.map_or(0, |ack| ack.required(primary.into(), replicas))
    }

    /// Gives a script's reply and, if any replicas were `required`, the `count` that `WAIT` gave.
    pub fn reply(&mut self, request: f64, text: String, primary: u32, required: u32, count: u32) {
        let primary = PrimaryId::from(primary);
        let acknowledged = (required > 0).then_some(Acknowledged { primary, required, count });
        self.finish(request, Ok(Reply { text, acknowledged }));
    }

    /// Says why a request has no reply. Its `fate` is `unsent`, `unanswered`, `refused` or `hopeless`.
    pub fn fail(&mut self, request: f64, fate: &str, cause: String) {
        let failure = match fate {
            // A refused handshake is a server's error too, and a wrong password is final.
            "unsent" => Failure::from_server(cause).did_not_run(),
            "refused" => Failure::from_server(cause),
            "hopeless" => Failure::from_server(cause).finally(),
            _ => Failure::unanswered(cause),
        };
        self.finish(request, Err(failure));
    }

    /// Does all that is due.
    #[wasm_bindgen(js_name = onTimer)]
    pub fn on_timer(&mut self) {
        self.0.on_timer();
    }

    /// Says that a connection was replaced.
    #[wasm_bindgen(js_name = onReconnect)]
    pub fn on_reconnect(&mut self) {
        self.0.on_reconnect();
    }

    /// Says that a subscription has taken effect.
    #[wasm_bindgen(js_name = onSubscribed)]
    pub fn on_subscribed(&mut self, channel: &str) {
        self.0.on_subscribed(channel);
    }

    /// Takes a published message.
    #[wasm_bindgen(js_name = onMessage)]
    pub fn on_message(&mut self, channel: &str, payload: &str) {
        self.0.on_message(channel, payload);
    }

    fn finish(&mut self, request: f64, result: Result<Reply, Failure>) {
        self.0.transport().in_flight.remove(&(request as RequestId));
        self.0.on_reply(request as RequestId, result);
    }
}

/// The Cluster slot of a key.
#[wasm_bindgen(js_name = slotOf)]
pub fn slot_of(key: &str) -> u16 {
    watchlock_core::slot_of(key)
}

fn refusal(error: Error) -> String {
    error.message().into()
}
