use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use watchlock_core::{ClientOptions, Command, DEFAULT_GRACE, Kind, LockSpec, OnceOptions, Outcome};
use watchlock_runtime::{ClientHandle, DEFAULT_CREDENTIALS_REFRESH};

use crate::call::{Call, unexpected};
use crate::hold::Scope;
use crate::observer::{CredentialsSource, Hook, Observer};
use crate::{
    Credentials, Election, Error, Event, Hold, Listing, Lock, NoRecovery, NoRetry, Once, OnceStatus, RwLock,
    SettleOptions, Stats, json,
};

/// A connection to Redis and a watchdog. Clones share both, so make one for the process.
///
/// Call [`close`](Self::close) before the process ends: holds that were dropped are released in the background,
/// and an exit does not wait for that.
#[derive(Clone)]
pub struct Client {
    pub(crate) handle: ClientHandle,
}

impl Client {
    /// Makes a client with the default options. It does no I/O, so only a malformed URL is an error.
    ///
    /// ```
    /// assert!(watchlock::Client::new("redis://127.0.0.1:6379").is_ok());
    /// assert_eq!(watchlock::Client::new("127.0.0.1").unwrap_err().code(), "INVALID_ARGUMENT");
    /// ```
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::builder(url).build()
    }

    /// Makes a client with options.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let client = watchlock::Client::builder("redis://127.0.0.1:6379")
    ///     .watchdog_timeout(Duration::from_secs(10))
    ///     .prefix("billing:")
    ///     .build()?;
    /// # Ok::<(), watchlock::Error>(())
    /// ```
    pub fn builder(url: &str) -> ClientBuilder {
        ClientBuilder {
            url: url.into(),
            // A scope is task-local, so nothing inherits it but the futures that its own task polls.
            options: ClientOptions { reentrant: Some(true), ..ClientOptions::default() },
            hook: None,
            credentials: None,
            credentials_refresh: DEFAULT_CREDENTIALS_REFRESH,
        }
    }

    /// A reentrant lock. The name, of 1 to 1,024 bytes, is checked when the lock is used.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        Lock::new(&self.handle, Kind::Lock, vec![name.into()])
    }

    /// A lock on up to 1,000 names: all or none, in any order, with duplicates ignored.
    pub fn lock_all(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Lock {
        Lock::on_all(&self.handle, names.into_iter().map(Into::into))
    }

    /// A read/write lock. Options that are set on it go for both sides.
    pub fn rw_lock(&self, name: impl Into<String>) -> RwLock {
        RwLock(self.lock(name))
    }

    /// A semaphore with this many permits. Each hold takes one, or [`count`](Lock::count).
    pub fn semaphore(&self, name: impl Into<String>, permits: u32) -> Lock {
        Lock::new(&self.handle, Kind::Semaphore { permits, count: 1 }, vec![name.into()])
    }

    /// The lock that takes over a hold that was [detached](Hold::detach), in any process or language.
    ///
    /// Acquiring it never waits. One taker gets the hold, with a higher token; every other, and one that comes too
    /// late, gets `LockLost`. A malformed ticket is reported as `InvalidArgument` when the lock is used.
    pub fn adopt(&self, ticket: impl Into<String>) -> Lock {
        Lock::adopting(&self.handle, ticket.into())
    }

    /// The election with this name, which no lock should share.
    pub fn election(&self, name: impl Into<String>) -> Election {
        Election::new(&self.handle, name.into())
    }

    /// The hold of this client's innermost scope around the running code, if there is one.
    pub fn current_hold(&self) -> Option<Hold> {
        Scope::innermost(&self.handle)
    }

    /// Like [`current_hold`](Self::current_hold), among the scopes that have this name or `once` key.
    pub fn current_hold_of(&self, name: &str) -> Option<Hold> {
        Scope::innermost_named(&self.handle, name)
    }

    /// An operation that runs a single time for this key.
    pub fn once(&self, key: impl Into<String>) -> Once {
        Once {
            handle: self.handle.clone(),
            key: key.into(),
            options: OnceOptions::default(),
            retry_on: NoRetry,
            recover: NoRecovery,
        }
    }

    /// Stores `result` as what really became of a `once` key whose outcome is unknown, and says whether it did.
    /// The fingerprint stays. If the future is dropped, the result may or may not be stored.
    pub async fn resolve(&self, key: &str, result: &impl Serialize) -> Result<bool, Error> {
        self.resolve_with(key, result, SettleOptions::default()).await
    }

    /// Like [`resolve`](Self::resolve), but only for the run with a given token, or whatever its state.
    pub async fn resolve_with(
        &self,
        key: &str,
        result: &impl Serialize,
        options: SettleOptions,
    ) -> Result<bool, Error> {
        let json = json::write(result).map_err(|why| {
            Error::InvalidArgument(format!("the result for key {key:?} cannot be stored: {why}"))
        })?;
        self.settle(key, Some(json), options).await
    }

    /// Clears a `once` key whose outcome is unknown, so that it runs again, and says whether it did.
    /// If the future is dropped, the record may or may not be cleared.
    pub async fn forget(&self, key: &str) -> Result<bool, Error> {
        self.forget_with(key, SettleOptions::default()).await
    }

    /// Like [`forget`](Self::forget), but only for the run with a given token, or whatever its state.
    pub async fn forget_with(&self, key: &str, options: SettleOptions) -> Result<bool, Error> {
        self.settle(key, None, options).await
    }

    /// For the `watchlock` command, which has a result that is JSON already.
    #[doc(hidden)]
    pub async fn settle(
        &self,
        key: &str,
        json: Option<String>,
        options: SettleOptions,
    ) -> Result<bool, Error> {
        let spec = LockSpec::once(self.handle.config(), key, &OnceOptions::default())?;
        Ok(Call::outcome(&self.handle, Command::Settle(spec, json, options)).await? == Outcome::Freed(true))
    }

    /// How the last run of a `once` key stands, or `None` if it has no record. Safe to drop.
    pub async fn once_status(&self, key: &str) -> Result<Option<OnceStatus>, Error> {
        let spec = LockSpec::once(self.handle.config(), key, &OnceOptions::default())?;
        match Call::outcome(&self.handle, Command::Status(spec)).await? {
            Outcome::OnceStatus(status) => Ok(status.map(|status| *status)),
            other => Err(unexpected(&other)),
        }
    }

    /// The held names and the unfinished `once` keys that match a Redis glob such as `order:*`, and their deadlocks.
    /// It scans every primary, so it is for people and not for each request. Dropping the future stops the scan.
    pub async fn list(&self, pattern: &str) -> Result<Listing, Error> {
        match Call::outcome(&self.handle, Command::List(pattern.into())).await? {
            Outcome::Listing(listing) => Ok(*listing),
            other => Err(unexpected(&other)),
        }
    }

    /// Checks that Redis can be reached and runs scripts. A refused connection fails at once.
    pub async fn ping(&self) -> Result<(), Error> {
        Call::outcome(&self.handle, Command::Ping).await.map(drop)
    }

    /// For the `watchlock` command.
    #[doc(hidden)]
    pub fn handle(&self) -> &ClientHandle {
        &self.handle
    }

    /// The client's counters.
    pub fn stats(&self) -> Stats {
        self.handle.stats()
    }

    /// What a unit test can make happen on a `memory://` server. With any other URL this fails as `InvalidArgument`.
    #[cfg(feature = "memory")]
    pub fn testing(&self) -> Result<crate::Testing, Error> {
        self.handle.testing()
    }

    /// Closes with a grace of 10 s; see [`close_with_grace`](Self::close_with_grace).
    pub async fn close(&self) {
        self.close_with_grace(DEFAULT_GRACE).await;
    }

    /// Fails waiters with `Closed`, and gives every hold `grace` to be released; its work may take further locks
    /// meanwhile. After that holders are told of their loss, and each key is freed when its holder lets go.
    /// Closing goes on if the future is dropped.
    pub async fn close_with_grace(&self, grace: Duration) {
        _ = Call::outcome(&self.handle, Command::Close(grace)).await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Client").field(self.handle.config()).finish()
    }
}

/// The options of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    url: String,
    options: ClientOptions,
    hook: Option<Hook>,
    credentials: Option<CredentialsSource>,
    credentials_refresh: Duration,
}

impl ClientBuilder {
    /// The lease of a renewed lock, which is renewed every third of it. Default 30 s, at least 100 ms.
    pub fn watchdog_timeout(mut self, timeout: Duration) -> Self {
        self.options.watchdog_timeout = Some(timeout);
        self
    }

    /// How long a call goes without an answer before it fails as `Unavailable`. Default 10 s; `None` for never.
    pub fn unavailable_after(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.options.unavailable_after = Some(limit.into().unwrap_or(Duration::MAX));
        self
    }

    /// Put before every key. Empty by default, as in Redisson.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.options.prefix = prefix.into();
        self
    }

    /// The silence after which a request is sent again. Default 2 s, or a quarter of the watchdog timeout if less.
    pub fn command_timeout(mut self, timeout: Duration) -> Self {
        self.options.command_timeout = Some(timeout);
        self
    }

    /// How often idle connections are pinged. Default 15 s; `None` for never.
    pub fn keep_alive(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.options.keep_alive = Some(interval.into().unwrap_or(Duration::MAX));
        self
    }

    /// How often Redis is asked whether it still has the holds that are at least that old. Default 1 s; `None` for never.
    pub fn check_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.options.check_interval = Some(interval.into().unwrap_or(Duration::MAX));
        self
    }

    /// How long a new primary grants nothing, so that holders can put back what it lacks. Default 2 s, or the watchdog
    /// timeout if less, which is also the most.
    pub fn restore_pause(mut self, pause: Duration) -> Self {
        self.options.restore_pause = Some(pause);
        self
    }

    /// Whether `once` may begin new keys on a server that is evicting such records. Default: it refuses.
    pub fn allow_eviction(mut self, is_allowed: bool) -> Self {
        self.options.allow_eviction = Some(is_allowed);
        self
    }

    /// On a Cluster, tells every node of each release, and not only while somebody listens on the lock's own. Default false.
    pub fn broadcast_releases(mut self, enabled: bool) -> Self {
        self.options.broadcast_releases = Some(enabled);
        self
    }

    /// How many replicas must acknowledge a grant or a renewal; 0 for none. Default: one, where there are any.
    pub fn replicas(mut self, count: u32) -> Self {
        self.options.replicas = Some(count);
        self
    }

    /// How long replicas have to acknowledge. Default: half the command timeout.
    pub fn replica_timeout(mut self, timeout: Duration) -> Self {
        self.options.replica_timeout = Some(timeout);
        self
    }

    /// The default of [`Lock::reentrant`]. Default true.
    pub fn reentrant(mut self, reentrant: bool) -> Self {
        self.options.reentrant = Some(reentrant);
        self
    }

    /// Supplies a rotating password. It is called on a thread of its own, where it may block: at first use, every
    /// [`credentials_refresh`](Self::credentials_refresh), and after a rejected login. An error is logged by its
    /// type alone, since its text may quote the secret.
    pub fn credentials<E>(
        mut self,
        source: impl Fn() -> Result<Credentials, E> + Send + Sync + 'static,
    ) -> Self {
        self.credentials = Some(Arc::new(move || source().map_err(|_| std::any::type_name::<E>().into())));
        self
    }

    /// How often the credentials are fetched. Default 60 s.
    pub fn credentials_refresh(mut self, interval: Duration) -> Self {
        self.credentials_refresh = interval;
        self
    }

    /// Is told of every event, on a thread of its own. If it falls 10,000 events behind, later ones are dropped.
    pub fn on_event(mut self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }

    /// Checks the URL and the options, with no I/O.
    pub fn build(self) -> Result<Client, Error> {
        let refresh = self.credentials.is_some().then_some(self.credentials_refresh);
        let handle = ClientHandle::new(&self.url, self.options, refresh)?;
        let has_hook = self.hook.is_some();
        let observer = Observer {
            client: handle.closer(),
            hook: self.hook,
            credentials: self.credentials,
            events: OnceLock::new(),
            credential_requests: OnceLock::new(),
        };
        handle.observe(Arc::new(observer), has_hook);
        Ok(Client { handle })
    }
}
