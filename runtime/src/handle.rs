//! One client: the engine with its watchdog thread.

use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use watchlock_core::{ClientConfig, ClientOptions, Command, Error, Id, Notice, Stats};

use crate::credentials::{Credentials, Rotation};
use crate::driver::Order;
use crate::endpoint::Endpoint;
use crate::mailbox::{Mailbox, Message, Recipient};
use crate::shared::Shared;
use crate::tasks::Runtimes;
use crate::watchdog;

/// One client. Clones share it; once all are dropped and its last hold has ended, it closes by itself.
#[derive(Clone)]
pub struct ClientHandle(Arc<Owner>);

struct Owner(Arc<Shared>, Runtimes);

impl Drop for Owner {
    fn drop(&mut self) {
        if self.0.is_inherited() {
            // The parent's thread, which does not exist here, may have held any lock in it.
            std::mem::forget(self.0.clone());
        } else {
            self.0.order_if_running(Order::CloseWhenUnused);
        }
    }
}

impl std::fmt::Debug for ClientHandle {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("ClientHandle").field(self.config()).finish()
    }
}

impl ClientHandle {
    /// Checks the URL and the options. No I/O is done, and no thread started, until the first call.
    ///
    /// `credentials_refresh` is set if the host has a credentials callback, and says how often to ask it.
    pub fn new(
        url: &str,
        options: ClientOptions,
        credentials_refresh: Option<Duration>,
    ) -> Result<Self, Error> {
        let endpoint = Endpoint::parse(url)?;
        let options = ClientOptions { prefix: endpoint.prefix_with(options.prefix)?, ..options };
        let rotation = credentials_refresh
            .map(|refresh| Rotation::new(&endpoint, refresh, options.spelling))
            .transpose()?;
        let mut config = options.check()?;
        if endpoint.is_memory() {
            // `memory://` has no connection to keep and tells of each removal, so these would only slow a test that
            // skips time.
            (config.keep_alive, config.check_interval) = (None, None);
        }
        let shared = Shared::new(endpoint, config, rotation, watchdog::spawn);
        #[cfg(feature = "memory")]
        crate::memory::Memory::of(&shared).inspect(|memory| memory.lock().add_client(&shared));
        Ok(Self(Arc::new(Owner(shared, Runtimes::default()))))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// Tells the clients of a process apart.
    pub fn serial(&self) -> u64 {
        self.shared().serial
    }

    /// The checked options, which a [`LockSpec`](watchlock_core::LockSpec) needs.
    pub fn config(&self) -> &ClientConfig {
        &self.shared().config
    }

    /// Whether the URL asks for TLS.
    pub fn uses_tls(&self) -> bool {
        self.shared().dialler.endpoint.tls.is_some()
    }

    /// Whether this process is a fork of the one that made the client. If so, call nothing else on it or its
    /// ports: drop them, which is safe and sends nothing, and make a new one.
    pub fn is_inherited(&self) -> bool {
        self.shared().is_inherited()
    }

    /// Sets the mailbox for events and credential requests; with `with_holds`, also for each acquire and release.
    pub fn observe(&self, observer: Mailbox, with_holds: bool) {
        self.shared().with_engine(|engine| {
            engine.report_holds(with_holds);
            engine.driver().observer = Some(observer);
        });
    }

    /// Answers [`Message::CredentialsWanted`]. After an error, which must hold no secret, the last ones stay in use.
    pub fn provide_credentials(&self, credentials: Result<Credentials, String>) {
        self.shared().provide_credentials(credentials);
    }

    /// Begins a call whose replies the watchdog's thread reads. [`Port::start`](crate::Port::start) is faster.
    pub fn start(&self, command: Command<Mailbox>, mailbox: Mailbox) -> Id {
        self.shared().with_engine(|engine| engine.start(command, mailbox))
    }

    /// Begins a call from async Rust. On a Tokio runtime, that runtime reads its replies.
    pub fn start_from_task(&self, command: Command<Mailbox>, mailbox: Mailbox) -> Id {
        self.0.1.start(self.shared(), command, mailbox)
    }

    /// See [`Port::start_or_put_off`](crate::Port::start_or_put_off).
    pub fn wake_watchdog(&self) {
        self.shared().wake_watchdog();
    }

    /// See [`Engine::accept`](watchlock_core::Engine::accept). A [`Port`](crate::Port) does this itself.
    pub fn accept(&self, notice: Notice) -> Option<Notice> {
        self.shared().with_engine(|engine| engine.accept(notice))
    }

    /// See [`Engine::cancel`](watchlock_core::Engine::cancel).
    pub fn cancel(&self, call: Id) {
        self.shared().with_engine(|engine| engine.cancel(call));
    }

    /// See [`Engine::check`](watchlock_core::Engine::check).
    pub fn check(&self, hold: Id) -> Result<(), Error> {
        self.shared().with_engine(|engine| engine.check(hold))
    }

    /// See [`Engine::spec_of`](watchlock_core::Engine::spec_of).
    pub fn spec_of(&self, hold: Id) -> Result<Arc<watchlock_core::LockSpec>, Error> {
        self.shared().with_engine(|engine| engine.spec_of(hold))
    }

    /// See [`Engine::mark_leaked`](watchlock_core::Engine::mark_leaked).
    pub fn mark_leaked(&self, hold: Id) {
        self.shared().with_engine(|engine| engine.mark_leaked(hold));
    }

    /// The client's counters.
    pub fn stats(&self) -> Stats {
        self.shared().with_engine(|engine| engine.stats())
    }

    /// What a test can make happen on a `memory://` server. With any other URL this fails as `InvalidArgument`.
    #[cfg(feature = "memory")]
    pub fn testing(&self) -> Result<crate::Testing, Error> {
        crate::Testing::new(self.shared())
    }

    /// A handle for exit hooks, which does not keep the client open.
    pub fn closer(&self) -> Closer {
        Closer(Arc::downgrade(self.shared()))
    }
}

/// Closes a client whose host is going away, even one that was dropped with holds outstanding.
#[derive(Clone)]
pub struct Closer(Weak<Shared>);

impl Closer {
    /// Whether the client has gone, so that this can be dropped.
    pub fn is_spent(&self) -> bool {
        self.0.strong_count() == 0
    }

    /// See [`ClientHandle::provide_credentials`].
    pub fn provide_credentials(&self, credentials: Result<Credentials, String>) {
        self.0.upgrade().inspect(|shared| shared.provide_credentials(credentials));
    }

    /// Closes with no grace, frees bare holds, and blocks for that: 2 s at most. Does nothing in a forked child.
    pub fn close_now(&self) {
        struct Signal(mpsc::Sender<()>);

        impl Recipient for Signal {
            fn post(&self, _: Message) {
                _ = self.0.send(());
            }
        }

        let Some(shared) = self.0.upgrade().filter(|shared| !shared.is_inherited()) else { return };
        let (signal, closed) = mpsc::channel();
        shared.with_engine(|engine| engine.start(Command::Exit, Arc::new(Signal(signal))));
        _ = closed.recv_timeout(Duration::from_secs(3));
    }
}
