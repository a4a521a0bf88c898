//! The engine behind its mutex, as every thread of a client shares it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc;
use watchlock_core::router::Router;
use watchlock_core::{CallerId, ClientConfig, Event, Failure, Identity, Transport};

use crate::credentials::{Credentials, Rotation};
use crate::dial::Dialler;
use crate::driver::{self, Engine, Order, Sockets, Write, Writes};
use crate::endpoint::Endpoint;
use crate::mutex::Mutex;

/// Starts the watchdog's thread, and gives the way to reach it.
pub(crate) type Spawn = fn(Arc<Shared>) -> Result<mpsc::UnboundedSender<Order>, String>;

/// What a thread has yet to do, once it has let go of the engine.
#[must_use]
pub(crate) struct Unsent {
    writes: Writes,
    pub needs_look: bool,
}

pub(crate) struct Shared {
    engine: Mutex<Engine>,
    spawn: Spawn,
    watchdog: OnceLock<Result<mpsc::UnboundedSender<Order>, String>>,
    /// Cheaper than asking for the process id, which a binding would do several times in each call.
    forks: forkguard::Guard,
    callers: AtomicU64,
    /// Tells the clients of a process apart.
    pub serial: u64,
    pub config: ClientConfig,
    pub dialler: Dialler,
    pub rotation: Option<Rotation>,
}

impl Shared {
    pub fn new(
        endpoint: Endpoint,
        config: ClientConfig,
        rotation: Option<Rotation>,
        spawn: Spawn,
    ) -> Arc<Self> {
        let (pid, forks) = (std::process::id(), forkguard::new());
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let uuid = uuid::Uuid::new_v4();
        let (identity, serial) = (Identity { uuid: uuid.to_string(), host, pid }, uuid.as_u64_pair().1);
        let sockets = Sockets::new(endpoint.is_memory());
        let dialler = Dialler::new(endpoint);
        let router = Router::new(sockets, &config, dialler.servers(rotation.is_some()));
        let engine = Mutex::new(Engine::new(router, config.clone(), identity));
        let (watchdog, callers) = (OnceLock::new(), AtomicU64::new(0));
        Arc::new(Self { engine, spawn, watchdog, forks, callers, serial, config, dialler, rotation })
    }

    pub fn is_inherited(&self) -> bool {
        self.forks.clone().detected_fork()
    }

    /// Names a thread or an event loop that will read connections itself. `memory://` has none to read.
    pub fn new_caller(&self) -> Option<CallerId> {
        (!self.dialler.endpoint.is_memory()).then(|| CallerId(self.callers.fetch_add(1, Relaxed)))
    }

    /// Runs `action` under the mutex, and then carries out what the engine asked for.
    pub fn with_engine<R>(self: &Arc<Self>, action: impl FnOnce(&mut Engine) -> R) -> R {
        self.with_engine_as(None, action, |_, result| result)
    }

    /// Like `with_engine`, but on the thread of `caller`, whose requests may take its connections. `after` sees the outcome of that.
    pub fn with_engine_as<A, R>(
        self: &Arc<Self>,
        caller: Option<CallerId>,
        action: impl FnOnce(&mut Engine) -> A,
        after: impl FnOnce(&mut Engine, A) -> R,
    ) -> R {
        let (result, unsent) = self.with_engine_unsent(caller, action, after);
        self.send(unsent);
        result
    }

    /// Like `with_engine_as`, but leaves the system calls to [`send`](Self::send).
    pub fn with_engine_unsent<A, R>(
        self: &Arc<Self>,
        caller: Option<CallerId>,
        action: impl FnOnce(&mut Engine) -> A,
        after: impl FnOnce(&mut Engine, A) -> R,
    ) -> (R, Unsent) {
        let mut engine = self.engine.lock();
        engine.driver().read_clock();
        let was_closed = engine.is_closed();
        let result = action(&mut engine);
        self.settle(&mut engine, caller, was_closed);
        let result = after(&mut engine, result);
        let messages = std::mem::take(&mut engine.driver().messages);
        let writes = std::mem::take(&mut engine.driver().writes);
        let needs_look = std::mem::take(&mut engine.driver().needs_look) && !engine.is_closed();
        drop(engine);
        for (mailbox, message) in messages {
            mailbox.post(message);
        }
        (result, Unsent { writes, needs_look })
    }

    pub fn send(self: &Arc<Self>, Unsent { writes, needs_look }: Unsent) {
        for (id, error) in writes.into_iter().filter_map(Write::run) {
            self.with_engine(|engine| engine.driver().note_write(id, error));
        }
        if needs_look {
            self.wake_watchdog();
        }
    }

    pub fn wake_watchdog(self: &Arc<Self>) {
        _ = self.order(Order::Look);
    }

    /// Orders are queued under the mutex, so that they arrive in the order in which they were given.
    fn settle(self: &Arc<Self>, engine: &mut Engine, caller: Option<CallerId>, was_closed: bool) {
        driver::settle(engine, caller);
        if engine.is_closed() {
            engine.driver().orders.clear();
            if !was_closed {
                self.order_if_running(Order::Look);
            }
        }
        while !engine.driver().orders.is_empty() {
            for order in std::mem::take(&mut engine.driver().orders) {
                if let Err((Order::Connect(id, ..), cause)) = self.order(order) {
                    engine.transport().on_closed(id, Failure::unsent(cause).finally());
                    driver::settle(engine, None);
                }
            }
        }
    }

    pub fn provide_credentials(self: &Arc<Self>, credentials: Result<Credentials, String>) {
        let Some(rotation) = &self.rotation else { return };
        let login = rotation.login(credentials);
        self.with_engine(|engine| {
            if let Err(cause) = &login {
                engine.transport().report(Event::Warning(cause.clone()));
            }
            engine.transport().set_login(login);
        });
    }

    pub fn order_if_running(&self, order: Order) {
        if let Some(Ok(watchdog)) = self.watchdog.get() {
            _ = watchdog.send(order);
        }
    }

    /// Starts the thread on first use. Gives back an order that it cannot take, with the reason.
    fn order(self: &Arc<Self>, order: Order) -> Result<(), (Order, &str)> {
        match self.watchdog.get_or_init(|| (self.spawn)(self.clone())) {
            Ok(watchdog) => {
                watchdog.send(order).map_err(|error| (error.0, "the watchdog thread has stopped"))
            }
            Err(cause) => Err((order, cause)),
        }
    }
}
