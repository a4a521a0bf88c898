//! The native addon: one [`Port`] for each client. `src/native/addon.ts` declares the same methods.

#![allow(missing_docs, reason = "the macro adds public items of its own")]

mod exit;
pub mod idempotency;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use napi::bindgen_prelude::Function;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi::{Env, Result, Status};
use napi_derive::napi;
use watchlock_js_bridge::{self as bridge, Output, Prepared};
use watchlock_runtime::core::router::ConnectionId;
use watchlock_runtime::core::{Error, Id, duration_from_millis};
use watchlock_runtime::{ClientHandle, Credentials, DEFAULT_CREDENTIALS_REFRESH, Message, Mutex, Port};

/// One client. Calls and results are as `watchlock-js-bridge` defines them.
#[napi]
pub struct NativeClient {
    handle: ClientHandle,
    port: Rc<RefCell<Port>>,
    wake: Arc<Mutex<Option<Wake>>>,
    prepared: RefCell<Prepared>,
}

type Wake = Box<dyn Fn() + Send>;

#[napi]
impl NativeClient {
    /// `wake` is called on the event loop when there is something to collect, and does not keep that alive.
    #[napi(constructor, catch_unwind)]
    pub fn new(
        env: Env,
        url: String,
        settings: String,
        has_credentials: bool,
        watches_sockets: bool,
        wake: Function<'_, (), ()>,
    ) -> Result<Self> {
        let options = bridge::client_options(&settings).map_err(refusal)?;
        let refresh =
            options.refresh_interval(has_credentials, DEFAULT_CREDENTIALS_REFRESH).map_err(refusal)?;
        let handle = ClientHandle::new(&url, options, refresh).map_err(refusal)?;

        let wake = wake.build_threadsafe_function::<()>().weak::<true>().build()?;
        let wake: Wake = Box::new(move || _ = wake.call((), ThreadsafeFunctionCallMode::NonBlocking));
        let wake = Arc::new(Mutex::new(Some(wake)));
        let own_wake = wake.clone();
        let call_wake = move || own_wake.lock().iter().for_each(|wake| wake());
        let port = Rc::new(RefCell::new(Port::new(handle.clone(), watches_sockets, call_wake)));
        exit::register(&env, &port)?;
        let client = Self { handle, port, wake, prepared: RefCell::default() };
        client.report_holds(false);
        Ok(client)
    }

    /// Checks a spec for the acquires that follow, and sorts its names if it has several.
    #[napi(catch_unwind)]
    pub fn prepare(&self, spec: String, is_name: bool) -> Result<Option<String>> {
        self.prepared.borrow_mut().set(&spec, is_name, self.handle.config()).map_err(refusal)
    }

    /// Begins to acquire the prepared spec, and gives the call's id.
    #[napi(catch_unwind)]
    pub fn acquire(&self, verb: u32, scopes: Option<Vec<f64>>, within: Option<f64>) -> Result<f64> {
        let mut port = self.port.borrow_mut();
        let command =
            self.prepared.borrow().acquire(verb, scopes, within, port.mailbox()).map_err(refusal)?;
        Ok(port.start(command).0 as f64)
    }

    /// Begins to release a hold, and gives the call's id.
    #[napi(catch_unwind)]
    pub fn release(&self, hold: f64) -> f64 {
        self.port.borrow_mut().start(bridge::release(hold)).0 as f64
    }

    /// What a call, or the acquire of a spec, means for the spans, if anything.
    #[napi(catch_unwind)]
    pub fn describe(&self, json: String, is_spec: bool) -> Option<String> {
        bridge::describe(&json, is_spec, self.handle.config())
    }

    /// Whether the URL asks for TLS.
    #[napi(catch_unwind)]
    pub fn uses_tls(&self) -> bool {
        self.handle.uses_tls()
    }

    /// Begins any other call, and gives its id.
    #[napi(catch_unwind)]
    pub fn start(&self, call: String) -> Result<f64> {
        let mut port = self.port.borrow_mut();
        let command = bridge::command(&call, self.handle.config(), || port.mailbox()).map_err(refusal)?;
        Ok(port.start(command).0 as f64)
    }

    /// Takes all that has come, as one batch.
    #[napi(catch_unwind)]
    pub fn collect(&self) -> String {
        let messages = self.port.borrow_mut().collect();
        let batch = messages.into_iter().filter_map(|message| match message {
            Message::Notice(notice) => Some(Output::notice(notice)),
            Message::Event(event) => Output::event(event),
            Message::CredentialsWanted => Some(Output::CREDENTIALS_WANTED),
        });
        bridge::to_json(&batch.collect::<Vec<_>>())
    }

    /// Cancels a call.
    #[napi(catch_unwind)]
    pub fn cancel(&self, call: f64) {
        self.handle.cancel(Id(call as u64));
    }

    /// The error of a hold that is not held.
    #[napi(catch_unwind)]
    pub fn check(&self, hold: f64) -> Option<String> {
        self.handle.check(Id(hold as u64)).err().as_ref().map(bridge::error_json)
    }

    /// The statements that fence a transaction with a hold.
    #[napi(catch_unwind)]
    pub fn fence(
        &self,
        hold: f64,
        tokens: Vec<f64>,
        dialect: String,
        wants_question: bool,
    ) -> Result<String> {
        self.handle
            .spec_of(Id(hold as u64))
            .and_then(|spec| bridge::sql::fence(&spec, &tokens, &dialect, wants_question))
            .map_err(refusal)
    }

    /// The error that the answer to one of those means, if any.
    #[napi(catch_unwind)]
    pub fn judge_fence(&self, name: String, answer: String, is_outside: bool) -> Option<String> {
        bridge::sql::judge(&name, &answer, is_outside)
    }

    /// Says that a hold was collected unreleased.
    #[napi(catch_unwind)]
    pub fn mark_leaked(&self, hold: f64) {
        self.handle.mark_leaked(Id(hold as u64));
    }

    /// The counters.
    #[napi(catch_unwind)]
    pub fn stats(&self) -> String {
        bridge::to_json(&self.handle.stats())
    }

    /// Whether each acquire and release is an event.
    #[napi(catch_unwind)]
    pub fn report_holds(&self, enabled: bool) {
        self.handle.observe(self.port.borrow().mailbox(), enabled);
    }

    /// Gives what the credentials callback returned.
    #[napi(catch_unwind)]
    pub fn provide_credentials(&self, username: Option<String>, password: String) {
        self.handle.provide_credentials(Ok(Credentials { username, password }));
    }

    /// Says why the credentials callback gave nothing.
    #[napi(catch_unwind)]
    pub fn fail_credentials(&self, cause: String) {
        self.handle.provide_credentials(Err(cause));
    }

    /// Lets go of `wake`, which test runners take for a leak. From now on the host has to collect unasked.
    #[napi(catch_unwind)]
    pub fn stop_waking(&self) {
        self.wake.lock().take();
    }

    /// Makes a name busy, on `memory://`.
    #[napi(catch_unwind)]
    pub fn hold_name(&self, name: String) -> Result<()> {
        self.handle.testing().and_then(|testing| testing.hold(&name)).map_err(refusal)
    }

    /// Ends what `hold_name` began.
    #[napi(catch_unwind)]
    pub fn release_name(&self, name: String) -> Result<()> {
        self.handle.testing().and_then(|testing| testing.release(&name)).map_err(refusal)
    }

    /// Moves time ahead, on `memory://`.
    #[napi(catch_unwind)]
    pub fn advance(&self, millis: f64) -> Result<()> {
        let duration = duration_from_millis("duration", millis, millis).map_err(refusal)?;
        self.handle.testing().and_then(|testing| testing.advance(duration)).map_err(refusal)
    }

    /// Takes a lock away from its holders, on `memory://`.
    #[napi(catch_unwind)]
    pub fn lose(&self, name: String) -> Result<()> {
        self.handle.testing().and_then(|testing| testing.lose(&name)).map_err(refusal)
    }

    /// Begins or ends an outage, on `memory://`.
    #[napi(catch_unwind)]
    pub fn set_outage(&self, is_down: bool) -> Result<()> {
        self.handle.testing().map(|testing| testing.set_outage(is_down)).map_err(refusal)
    }

    /// Sends the requests that have gathered, and gives a number that changes whenever the sockets do.
    #[napi(catch_unwind)]
    pub fn send(&self) -> f64 {
        let mut port = self.port.borrow_mut();
        port.flush();
        port.generation() as f64
    }

    /// The connections that the event loop has to read.
    #[napi(catch_unwind)]
    pub fn connections(&self) -> Vec<f64> {
        self.port.borrow().sockets().iter().map(|(id, _)| id.0 as f64).collect()
    }

    /// A new descriptor for a connection's socket, which the caller has to close.
    #[napi(catch_unwind)]
    pub fn duplicate_socket(&self, connection: f64) -> Option<i32> {
        let port = self.port.borrow();
        let (_, _stream) = port.sockets().iter().find(|(id, _)| id.0 == connection as u64)?;
        #[cfg(unix)]
        return _stream.try_clone().ok().map(std::os::fd::IntoRawFd::into_raw_fd);
        #[cfg(not(unix))]
        None
    }

    /// Takes the first `length` of the bytes that were read from a connection. None means that it has ended.
    #[napi(catch_unwind)]
    pub fn feed(&self, connection: f64, bytes: &[u8], length: u32) {
        let bytes = bytes.get(..length as usize).unwrap_or_default();
        self.port.borrow_mut().feed(ConnectionId(connection as u64), Ok(bytes));
    }
}

/// Closes every client of this thread with no grace, and blocks for their last releases.
#[napi(catch_unwind)]
pub fn close_all() {
    exit::close_all();
}

/// Applies one of the core's rules that need no client.
#[napi(catch_unwind)]
pub fn apply_rule(rule: String) -> Result<String> {
    bridge::apply_rule(&rule).map_err(refusal)
}

/// Trusts the authorities in some PEM text, beside the system's.
#[napi(catch_unwind)]
pub fn trust_authorities(pem: String) {
    watchlock_runtime::trust_authorities(&pem);
}

fn refusal(error: Error) -> napi::Error {
    napi::Error::new(Status::InvalidArg, error.message())
}
