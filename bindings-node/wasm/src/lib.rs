//! The WebAssembly module: the engine and the router, with JavaScript to move their commands. `src/wasm/glue.d.ts` declares the same.
//!
//! After any call the host takes the [`orders`](WasmClient::orders), and collects if there are messages.
//! A refused argument is thrown as a string.

mod driver;

use wasm_bindgen::prelude::wasm_bindgen;
use watchlock_core::router::{Address, ConnectionId, Discovery, Login, Router, Servers, Value};
use watchlock_core::{ClientOptions, Engine, Error, Failure, Id, Identity};
use watchlock_js_bridge::{self as bridge, Output, Prepared};

use self::driver::{Clock, Message, Outbox};

/// One client. Calls and results are as `watchlock-js-bridge` defines them.
#[wasm_bindgen]
pub struct WasmClient(Engine<Router<Outbox>>, Vec<Value>, Prepared);

/// For the API.
#[wasm_bindgen]
impl WasmClient {
    /// Checks the settings.
    #[wasm_bindgen(constructor)]
    pub fn new(
        settings: &str,
        uuid: String,
        host: String,
        pid: u32,
        servers: Seeds,
        clock: Clock,
    ) -> Result<WasmClient, String> {
        let config = bridge::client_options(settings).and_then(ClientOptions::check).map_err(refusal)?;
        let router = Router::new(Outbox::new(clock), &config, servers.0);
        Ok(Self(Engine::new(router, config, Identity { uuid, host, pid }), Vec::new(), Prepared::default()))
    }

    /// Checks a spec for the acquires that follow, and sorts its names if it has several.
    pub fn prepare(&mut self, spec: &str, is_name: bool) -> Result<Option<String>, String> {
        self.2.set(spec, is_name, self.0.config()).map_err(refusal)
    }

    /// Begins to acquire the prepared spec, and gives the call's id.
    pub fn acquire(
        &mut self,
        verb: u32,
        scopes: Option<Vec<f64>>,
        within: Option<f64>,
    ) -> Result<f64, String> {
        let command = self.2.acquire(verb, scopes, within, ()).map_err(refusal)?;
        Ok(self.0.start(command, ()).0 as f64)
    }

    /// Begins to release a hold, and gives the call's id.
    pub fn release(&mut self, hold: f64) -> f64 {
        self.0.start(bridge::release(hold), ()).0 as f64
    }

    /// What a call, or the acquire of a spec, means for the spans, if anything.
    pub fn describe(&self, json: &str, is_spec: bool) -> Option<String> {
        bridge::describe(json, is_spec, self.0.config())
    }

    /// Begins any other call, and gives its id.
    pub fn start(&mut self, call: &str) -> Result<f64, String> {
        let command = bridge::command(call, self.0.config(), || ()).map_err(refusal)?;
        Ok(self.0.start(command, ()).0 as f64)
    }

    /// Whether there is something to collect.
    #[wasm_bindgen(js_name = hasMessages)]
    pub fn has_messages(&mut self) -> bool {
        !self.0.driver().messages.is_empty()
    }

    /// Takes all that has come, as one batch.
    pub fn collect(&mut self) -> String {
        let messages = std::mem::take(&mut self.0.driver().messages);
        let batch = messages.into_iter().filter_map(|message| match message {
            Message::Notice(notice) => self.0.accept(notice).map(Output::notice),
            Message::Event(event) => Output::event(event),
        });
        bridge::to_json(&batch.collect::<Vec<_>>())
    }

    /// Cancels a call.
    pub fn cancel(&mut self, call: f64) {
        self.0.cancel(Id(call as u64));
    }

    /// The error of a hold that is not held.
    pub fn check(&mut self, hold: f64) -> Option<String> {
        self.0.check(Id(hold as u64)).err().as_ref().map(bridge::error_json)
    }

    /// The statements that fence a transaction with a hold.
    pub fn fence(
        &self,
        hold: f64,
        tokens: Vec<f64>,
        dialect: &str,
        wants_question: bool,
    ) -> Result<String, String> {
        self.0
            .spec_of(Id(hold as u64))
            .and_then(|spec| bridge::sql::fence(&spec, &tokens, dialect, wants_question))
            .map_err(refusal)
    }

    /// The error that the answer to one of those means, if any.
    #[wasm_bindgen(js_name = judgeFence)]
    pub fn judge_fence(&self, name: &str, answer: &str, is_outside: bool) -> Option<String> {
        bridge::sql::judge(name, answer, is_outside)
    }

    /// Says that a hold was collected unreleased.
    #[wasm_bindgen(js_name = markLeaked)]
    pub fn mark_leaked(&mut self, hold: f64) {
        self.0.mark_leaked(Id(hold as u64));
    }

    /// The counters.
    pub fn stats(&self) -> String {
        bridge::to_json(&self.0.stats())
    }

    /// Whether each acquire and release is an event.
    #[wasm_bindgen(js_name = reportHolds)]
    pub fn report_holds(&mut self, enabled: bool) {
        self.0.report_holds(enabled);
    }

    /// Whether it has no hold and no waiter.
    #[wasm_bindgen(js_name = isUnused)]
    pub fn is_unused(&self) -> bool {
        self.0.is_unused()
    }

    /// Whether closing has finished.
    #[wasm_bindgen(js_name = isClosed)]
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// For the connections. A reply is built on a stack, a list after its items, and then given to `on_value`.
#[wasm_bindgen]
impl WasmClient {
    /// Takes what the router wants done.
    pub fn orders(&mut self) -> String {
        self.0.dispatch(None);
        if self.0.is_closed() {
            self.0.driver().note_closed();
        }
        bridge::to_json(&std::mem::take(&mut self.0.driver().orders))
    }

    /// Does all that is due.
    #[wasm_bindgen(js_name = onAlarm)]
    pub fn on_alarm(&mut self) {
        self.0.on_alarm();
    }

    /// Says that a connection has been made.
    #[wasm_bindgen(js_name = onConnected)]
    pub fn on_connected(&mut self, id: f64) {
        self.0.transport().on_connected(ConnectionId(id as u64));
    }

    /// Says that a connection has ended, or could not be made.
    #[wasm_bindgen(js_name = onClosed)]
    pub fn on_closed(&mut self, id: f64, cause: String, was_open: bool) {
        // The host's library logs in, so a server's refusal may be why it could not connect.
        let failure =
            if was_open { Failure::unanswered(cause) } else { Failure::from_server(cause).did_not_run() };
        self.0.transport().on_closed(ConnectionId(id as u64), failure);
    }

    /// Takes what is on the stack as a connection's next reply or message.
    #[wasm_bindgen(js_name = onValue)]
    pub fn on_value(&mut self, id: f64) {
        self.0.transport().on_value(ConnectionId(id as u64), self.1.pop().unwrap_or(Value::Nil));
    }

    /// Puts a string on the stack.
    #[wasm_bindgen(js_name = pushText)]
    pub fn push_text(&mut self, text: String) {
        self.1.push(Value::Text(text));
    }

    /// Puts an error on the stack.
    #[wasm_bindgen(js_name = pushError)]
    pub fn push_error(&mut self, error: String) {
        self.1.push(Value::Error(error));
    }

    /// Puts an integer on the stack.
    #[wasm_bindgen(js_name = pushInteger)]
    pub fn push_integer(&mut self, number: f64) {
        self.1.push(Value::Integer(number as i64));
    }

    /// Puts a missing value on the stack.
    #[wasm_bindgen(js_name = pushNil)]
    pub fn push_nil(&mut self) {
        self.1.push(Value::Nil);
    }

    /// Replaces the last `length` values on the stack with a list of them.
    #[wasm_bindgen(js_name = pushList)]
    pub fn push_list(&mut self, length: usize) {
        let items = self.1.split_off(self.1.len().saturating_sub(length));
        self.1.push(Value::List(items));
    }
}

/// Where the router starts. The host's library does the logging in.
#[wasm_bindgen]
pub struct Seeds(Servers);

#[wasm_bindgen]
impl Seeds {
    /// With a `primary_name`, the Sentinels are added next. Otherwise the host knows the address.
    #[wasm_bindgen(constructor)]
    pub fn new(is_cluster: bool, primary_name: Option<String>) -> Seeds {
        let (discovery, seeds) = match primary_name {
            Some(name) => (Discovery::Sentinel(name), Vec::new()),
            None if is_cluster => (Discovery::Cluster, vec![Address::default()]),
            None => (Discovery::Direct, vec![Address::default()]),
        };
        Self(Servers { seeds, discovery, login: Some(Login::default()), ..Servers::default() })
    }

    /// Adds a Sentinel.
    pub fn add(&mut self, host: String, port: u16) {
        self.0.seeds.push(Address { host, port });
    }
}

/// Applies one of the core's rules that need no client.
#[wasm_bindgen(js_name = applyRule)]
pub fn apply_rule(rule: &str) -> Result<String, String> {
    bridge::apply_rule(rule).map_err(refusal)
}

fn refusal(error: Error) -> String {
    error.message().into()
}
