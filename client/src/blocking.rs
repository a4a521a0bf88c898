//! The same API for programs without an async runtime. Each call blocks its thread until it has its answer.
//!
//! ```no_run
//! let client = watchlock::blocking::Client::new("redis://127.0.0.1:6379")?;
//! let lock = client.lock("order:42").wait(std::time::Duration::from_secs(5));
//! lock.run(|hold| println!("charging with token {}", hold.token()))?;
//! client.close();
//! # Ok::<(), watchlock::Error>(())
//! ```
//!
//! A scope belongs to the thread that runs its body. A wait cannot be cancelled, except by closing the client.

use std::future::{Ready, ready};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::call::block_on;
use crate::{
    Error, ForceOptions, Leader, Listing, NoRecovery, NoRetry, OnCrash, OnceStatus, Recover, Recovered,
    RetryOn, SettleOptions, Stats, Status,
};

/// Methods that do what those of the async type `$of` do. `$wrap` makes the result out of theirs.
macro_rules! forward {
    ($of:ident, $wrap:expr; $(fn $name:ident(&self $(, $argument:ident: $kind:ty)*) -> $result:ty;)*) => {$(
        #[doc = concat!("See [`watchlock::", stringify!($of), "::", stringify!($name), "`](crate::", stringify!($of), "::", stringify!($name), ").")]
        pub fn $name(&self $(, $argument: $kind)*) -> $result {
            $wrap(self.0.$name($($argument),*))
        }
    )*};
    ($of:ident; $(fn $name:ident(self, $argument:ident: $kind:ty);)*) => {$(
        #[doc = concat!("See [`watchlock::", stringify!($of), "::", stringify!($name), "`](crate::", stringify!($of), "::", stringify!($name), ").")]
        pub fn $name(self, $argument: $kind) -> Self {
            Self(self.0.$name($argument))
        }
    )*};
}

/// A connection to Redis and a watchdog. For options, convert what [`Client::builder`](crate::Client::builder) builds.
#[derive(Clone, Debug)]
pub struct Client(crate::Client);

impl From<crate::Client> for Client {
    fn from(client: crate::Client) -> Self {
        Self(client)
    }
}

impl Client {
    /// Makes a client with the default options. It does no I/O, so only a malformed URL is an error.
    pub fn new(url: &str) -> Result<Self, Error> {
        crate::Client::new(url).map(Self)
    }

    forward! { Client, Lock;
        fn lock(&self, name: impl Into<String>) -> Lock;
        fn lock_all(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Lock;
        fn semaphore(&self, name: impl Into<String>, permits: u32) -> Lock;
        fn adopt(&self, ticket: impl Into<String>) -> Lock;
    }
    forward! { Client, Election; fn election(&self, name: impl Into<String>) -> Election; }
    forward! { Client, |hold: Option<_>| hold.map(Hold);
        fn current_hold(&self) -> Option<Hold>;
        fn current_hold_of(&self, name: &str) -> Option<Hold>;
    }
    forward! { Client, RwLock; fn rw_lock(&self, name: impl Into<String>) -> RwLock; }
    forward! { Client, Once; fn once(&self, key: impl Into<String>) -> Once; }
    forward! { Client, std::convert::identity; fn stats(&self) -> Stats; }
    #[cfg(feature = "memory")]
    forward! { Client, std::convert::identity; fn testing(&self) -> Result<crate::Testing, Error>; }
    forward! { Client, block_on;
        fn forget(&self, key: &str) -> Result<bool, Error>;
        fn forget_with(&self, key: &str, options: SettleOptions) -> Result<bool, Error>;
        fn resolve(&self, key: &str, result: &impl Serialize) -> Result<bool, Error>;
        fn resolve_with(&self, key: &str, result: &impl Serialize, options: SettleOptions) -> Result<bool, Error>;
        fn once_status(&self, key: &str) -> Result<Option<OnceStatus>, Error>;
        fn list(&self, pattern: &str) -> Result<Listing, Error>;
        fn ping(&self) -> Result<(), Error>;
        fn close(&self) -> ();
        fn close_with_grace(&self, grace: Duration) -> ();
    }
}

/// A name with options. It holds nothing itself, and may be cloned and shared freely.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lock(crate::Lock);

impl Lock {
    forward! { Lock;
        fn wait(self, budget: Duration);
        fn lease(self, lease: Duration);
        fn watchdog_timeout(self, timeout: Duration);
        fn min_hold(self, time: Duration);
        fn max_hold(self, time: Duration);
        fn reentrant(self, reentrant: bool);
        fn label(self, label: impl Into<String>);
        fn owner(self, owner: impl Into<String>);
        fn count(self, count: u32);
    }
    forward! { Lock, std::convert::identity; fn name(&self) -> &str; }
    forward! { Lock, block_on;
        fn status(&self) -> Result<Status, Error>;
        fn force_release(&self, token: Option<u64>) -> Result<bool, Error>;
        fn force_release_with(&self, options: ForceOptions) -> Result<bool, Error>;
    }

    /// Acts as if inside that hold's scope, for as long as it lasts. This is how another thread re-enters.
    pub fn within(self, hold: &Hold) -> Self {
        Self(self.0.within(&hold.0))
    }

    /// Waits for the lock.
    pub fn acquire(&self) -> Result<Hold, Error> {
        block_on(self.0.acquire()).map(Hold)
    }

    /// Makes one attempt, and gives `None` if the lock is busy.
    pub fn try_acquire(&self) -> Result<Option<Hold>, Error> {
        Ok(block_on(self.0.try_acquire())?.map(Hold))
    }

    /// Gives the hold that this lock's owner has, or else `None`. It never takes a free lock.
    pub fn resume(&self) -> Result<Option<Hold>, Error> {
        Ok(block_on(self.0.resume())?.map(Hold))
    }

    /// Runs `body` under the lock. It is not stopped if the lock is lost, but the result is then `LockLost`.
    pub fn run<T>(&self, body: impl FnOnce(Hold) -> T) -> Result<T, Error> {
        self.try_run(|hold| Ok(body(hold)))
    }

    /// Like [`run`](Self::run), for a body that can fail. Its own error comes before a loss.
    pub fn try_run<T, E: From<Error>>(&self, body: impl FnOnce(Hold) -> Result<T, E>) -> Result<T, E> {
        block_on(self.0.try_run(async |hold| body(Hold(hold))))
    }

    /// Like [`run`](Self::run), but makes one attempt, and gives `None` without running `body` if the lock is busy.
    pub fn run_if_free<T>(&self, body: impl FnOnce(Hold) -> T) -> Result<Option<T>, Error> {
        block_on(self.0.run_if_free(async |hold| body(Hold(hold))))
    }
}

/// A name that one process at a time leads.
#[derive(Clone, Debug)]
#[must_use]
pub struct Election(crate::Election);

impl Election {
    forward! { Election;
        fn label(self, label: impl Into<String>);
        fn value(self, value: impl Into<String>);
        fn watchdog_timeout(self, timeout: Duration);
    }
    forward! { Election, std::convert::identity; fn name(&self) -> &str; }
    forward! { Election, block_on; fn leader(&self) -> Result<Option<Leader>, Error>; }

    /// Runs `body` whenever this process leads; see [`watchlock::Election::run`](crate::Election::run).
    pub fn run<T>(&self, mut body: impl FnMut(Hold) -> T) -> Result<Option<T>, Error> {
        block_on(self.0.run(|hold| std::future::ready(body(Hold(hold)))))
    }

    /// The present leader and then each change, where `None` is a vacancy. It ends when the client begins to close.
    pub fn watch(&self) -> impl Iterator<Item = Result<Option<Leader>, Error>> + use<> {
        let mut watch = self.0.watch();
        std::iter::repeat_with(move || block_on(watch.changed()))
            .take_while(|change| !matches!(change, Err(Error::Closed(_))))
    }
}

/// A name that many may read or one may write.
#[derive(Clone, Debug)]
#[must_use]
pub struct RwLock(crate::RwLock);

impl RwLock {
    forward! { RwLock;
        fn wait(self, budget: Duration);
        fn lease(self, lease: Duration);
        fn watchdog_timeout(self, timeout: Duration);
        fn min_hold(self, time: Duration);
        fn max_hold(self, time: Duration);
        fn reentrant(self, reentrant: bool);
        fn label(self, label: impl Into<String>);
        fn owner(self, owner: impl Into<String>);
    }
    forward! { RwLock, std::convert::identity; fn name(&self) -> &str; }
    forward! { RwLock, Lock;
        fn read(&self) -> Lock;
        fn write(&self) -> Lock;
    }
}

/// A lock that is held. Clones share it, and dropping the last of them waits for its release.
#[derive(Clone, Debug)]
#[must_use = "dropping a hold releases the lock"]
pub struct Hold(crate::Hold);

impl Hold {
    forward! { Hold, std::convert::identity;
        fn name(&self) -> &str;
        fn token(&self) -> u64;
        fn tokens(&self) -> impl ExactSizeIterator<Item = (&str, u64)>;
        fn attempt(&self) -> u32;
        fn held(&self) -> bool;
        fn check(&self) -> Result<(), Error>;
    }
    forward! { Hold, block_on;
        fn lost(&self) -> Error;
        fn extend(&self, duration: Duration) -> Result<(), Error>;
        fn detach(&self, keep: impl Into<Option<Duration>>) -> Result<String, Error>;
    }

    /// A nested hold with the same token and lease. Redis is released when the last of them ends.
    pub fn reenter(&self) -> Result<Self, Error> {
        block_on(self.0.reenter()).map(Self)
    }

    /// Releases the lock, for every clone, and fails with `LockLost` if it had been lost.
    pub fn release(self) -> Result<(), Error> {
        block_on(self.0.clone().release())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Such a program often ends straight afterwards, and would not wait for a release in the background.
        if self.0.is_released_by_drop() {
            _ = block_on(self.0.clone().release());
        }
    }
}

/// An operation that runs a single time for its key, however often it is asked for.
#[derive(Clone, Debug)]
#[must_use]
pub struct Once<R = NoRetry, L = NoRecovery>(crate::Once<R, L>);

/// The function that [`Once::recover`] was given.
#[derive(Clone, Debug)]
pub struct LookUp<F>(F);

impl<T, E, F: Fn(Hold) -> Result<Recovered<T>, E>> Recover<T, E> for LookUp<F> {
    type Future = Ready<Result<Recovered<T>, E>>;

    fn look_up(&self, hold: crate::Hold) -> Self::Future {
        ready(self.0(Hold(hold)))
    }
}

impl<R, L> Once<R, L> {
    forward! { Once;
        fn fingerprint(self, fingerprint: impl Into<Vec<u8>>);
        fn label(self, label: impl Into<String>);
        fn keep(self, time: Duration);
        fn max_hold(self, time: Duration);
        fn wait(self, budget: Duration);
        fn on_crash(self, policy: OnCrash);
        fn watchdog_timeout(self, timeout: Duration);
    }

    /// Names the errors that show that the operation had no effect, so that the next caller runs it. Default: none.
    pub fn retry_on<E, F: Fn(&E) -> bool>(self, is_retryable: F) -> Once<F, L> {
        Once(self.0.retry_on(is_retryable))
    }

    /// Finds out what became of a run whose outcome is unknown; see [`watchlock::Once::recover`](crate::Once::recover).
    pub fn recover<T, E, F: Fn(Hold) -> Result<Recovered<T>, E>>(self, look_up: F) -> Once<R, LookUp<F>> {
        Once(self.0.recover_by(LookUp(look_up)))
    }

    /// Runs `operation` and stores its result, or gives the stored one; see [`watchlock::Once::run`](crate::Once::run).
    pub fn run<T, E>(&self, operation: impl FnOnce(Hold) -> Result<T, E>) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        R: RetryOn<E>,
        L: Recover<T, E>,
    {
        block_on(self.0.run(async |hold| operation(Hold(hold))))
    }

    /// Like [`run`](Self::run), but also says whether the value is a replay.
    pub fn run_detailed<T, E>(
        &self,
        operation: impl FnOnce(Hold) -> Result<T, E>,
    ) -> Result<crate::OnceResult<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        R: RetryOn<E>,
        L: Recover<T, E>,
    {
        block_on(self.0.run_detailed(async |hold| operation(Hold(hold))))
    }
}
