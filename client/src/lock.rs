use std::sync::Arc;
use std::time::Duration;

use watchlock_core::{Command, Context, ForceOptions, Kind, LockOptions, LockSpec, Outcome, distinct_names};
use watchlock_runtime::ClientHandle;

use crate::call::{Call, unexpected};
use crate::hold::{Guard, Scope};
use crate::{Error, Hold, Status};

/// A name with options. It holds nothing itself, and may be cloned and shared freely.
///
/// Bad options are reported as [`Error::InvalidArgument`] when the lock is used, before anything is sent.
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn example(client: watchlock::Client) -> Result<(), watchlock::Error> {
/// let hold = client.lock("report").wait(Duration::from_secs(5)).acquire().await?;
/// println!("writing with token {}", hold.token());
/// hold.release().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Lock {
    handle: ClientHandle,
    kind: Kind,
    /// An error is reported when the lock is used.
    names: Result<Vec<String>, Error>,
    /// For a lock that is adopted. Its kind and names come from this.
    ticket: Option<String>,
    options: LockOptions,
    count: Option<u32>,
    within: Option<Scope>,
}

impl Lock {
    pub(crate) fn new(handle: &ClientHandle, kind: Kind, names: Vec<String>) -> Self {
        Self {
            handle: handle.clone(),
            kind,
            names: Ok(names),
            ticket: None,
            options: LockOptions::default(),
            count: None,
            within: None,
        }
    }

    pub(crate) fn on_all(handle: &ClientHandle, names: impl Iterator<Item = String>) -> Self {
        Self { names: distinct_names(names), ..Self::new(handle, Kind::Lock, Vec::new()) }
    }

    pub(crate) fn adopting(handle: &ClientHandle, ticket: String) -> Self {
        let spec = LockSpec::adopting(handle.config(), &ticket, &LockOptions::default());
        let names = spec.map(|spec| spec.names().map(String::from).collect());
        Self { names, ticket: Some(ticket), ..Self::new(handle, Kind::Lock, Vec::new()) }
    }

    /// The name; of several, the first in sorted order.
    pub fn name(&self) -> &str {
        self.names.iter().flatten().min().map_or("", String::as_str)
    }

    /// The whole budget for acquiring, after which it fails as `Busy`. Default: no limit. Zero makes one attempt.
    pub fn wait(mut self, budget: Duration) -> Self {
        self.options.wait = Some(budget);
        self
    }

    /// A fixed lease of at least 10 ms, never renewed; the hold is lost when it runs out. Default: renewed.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.options.lease = Some(lease);
        self
    }

    /// Overrides the client's watchdog timeout.
    pub fn watchdog_timeout(mut self, timeout: Duration) -> Self {
        self.options.watchdog_timeout = Some(timeout);
        self
    }

    /// Keeps the lock taken at least this long, even if it is released or its holder dies. Default: zero.
    pub fn min_hold(mut self, time: Duration) -> Self {
        self.options.min_hold = Some(time);
        self
    }

    /// Ends the hold after this long, for holders that may hang. Default: never.
    pub fn max_hold(mut self, time: Duration) -> Self {
        self.options.max_hold = Some(time);
        self
    }

    /// Whether taking the name inside its own scope re-enters. Default: the client's setting, which is true.
    /// False, on the holder or the caller, leaves only [`within`](Self::within) and [`Hold::reenter`].
    pub fn reentrant(mut self, reentrant: bool) -> Self {
        self.options.reentrant = Some(reentrant);
        self
    }

    /// Tells others who holds or waits, such as by a request id. Up to 256 bytes; default: none.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.options.label = Some(label.into());
        self
    }

    /// Gives the hold to this name in place of this process, so that any caller who knows it shares the lock. It needs a
    /// [`lease`](Self::lease), and dropping its hold does not release it. Default: none.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.options.owner = Some(owner.into());
        self
    }

    /// How many of a semaphore's permits a hold takes. Default 1.
    pub fn count(mut self, count: u32) -> Self {
        self.count = Some(count);
        self
    }

    /// Acts as if inside that hold's scope, for as long as it lasts. This is how a spawned task re-enters,
    /// and how the holder of a write side takes the read side.
    pub fn within(mut self, hold: &Hold) -> Self {
        self.within = Some(hold.scope());
        self
    }

    /// Waits for the lock. Dropping the future cancels the wait, and leaves nothing behind.
    pub async fn acquire(&self) -> Result<Hold, Error> {
        self.take(self.spec()?, false, false).await
    }

    /// Makes one attempt, and gives `None` if the lock is busy. Dropping the future leaves nothing behind.
    pub async fn try_acquire(&self) -> Result<Option<Hold>, Error> {
        self.try_take(self.spec()?).await
    }

    /// Gives the hold that this lock's [`owner`](Self::owner) has, with its lease as it is, or else `None`. It never takes
    /// a free lock. Dropping the future changes nothing.
    pub async fn resume(&self) -> Result<Option<Hold>, Error> {
        self.try_take(self.spec()?.resuming()?).await
    }

    /// Runs `body` under the lock. Inside it, taking the same name again re-enters. Write it as `async |hold| ..`
    /// or as `|hold| async move { .. }`.
    ///
    /// The body is not stopped if the lock is lost, but the result is then `LockLost`; race it against
    /// [`Hold::lost`] to stop early. Dropping the future drops the body and releases in the background.
    pub async fn run<F: Future>(&self, body: impl FnOnce(Hold) -> F) -> Result<F::Output, Error> {
        self.try_run(|hold| async { Ok(body(hold).await) }).await
    }

    /// Like [`run`](Self::run), for a body that can fail. Its own error comes before a loss.
    pub async fn try_run<T, E, F>(&self, body: impl FnOnce(Hold) -> F) -> Result<T, E>
    where
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
    {
        Guard(self.take(self.spec()?, true, false).await?).run_and_release(body).await
    }

    /// Like [`run`](Self::run), but makes one attempt, and gives `None` without running `body` if the lock is busy.
    pub async fn run_if_free<F: Future>(
        &self,
        body: impl FnOnce(Hold) -> F,
    ) -> Result<Option<F::Output>, Error> {
        match self.take(self.spec()?, true, true).await {
            Err(Error::Busy(_)) => Ok(None),
            hold => Guard(hold?).run_and_release(|hold| async { Ok(Some(body(hold).await)) }).await,
        }
    }

    /// Who holds the name, and who waits. Of several names, the first in sorted order.
    pub async fn status(&self) -> Result<Status, Error> {
        match Call::outcome(&self.handle, Command::Status(self.spec()?)).await? {
            Outcome::Status(status) => Ok(*status),
            other => Err(unexpected(&other)),
        }
    }

    /// Frees the name whoever holds it or, given a token, only that hold; says whether it freed anything.
    ///
    /// The holder is told at once, but works on until it heeds that, so there may be two for that long.
    /// A string at the key may be data, and is refused. If the future is dropped, the lock may or may not be freed.
    pub async fn force_release(&self, token: Option<u64>) -> Result<bool, Error> {
        self.force_release_with(ForceOptions { token, ..ForceOptions::default() }).await
    }

    /// Like [`force_release`](Self::force_release), with options that can also free another library's lock.
    pub async fn force_release_with(&self, options: ForceOptions) -> Result<bool, Error> {
        let outcome = Call::outcome(&self.handle, Command::ForceRelease(self.spec()?, options)).await?;
        Ok(outcome == Outcome::Freed(true))
    }

    fn spec(&self) -> Result<Arc<LockSpec>, Error> {
        let kind = match (self.kind, self.count) {
            (kind, None) => kind,
            (Kind::Semaphore { permits, .. }, Some(count)) => Kind::Semaphore { permits, count },
            (_, Some(count)) => {
                return Err(Error::InvalidArgument(format!("count ({count}) is for a semaphore")));
            }
        };
        if let Some(ticket) = &self.ticket {
            return LockSpec::adopting(self.handle.config(), ticket, &self.options);
        }
        LockSpec::new(self.handle.config(), kind, self.names.as_ref().map_err(Error::clone)?, &self.options)
    }

    async fn try_take(&self, spec: Arc<LockSpec>) -> Result<Option<Hold>, Error> {
        match self.take(spec, false, true).await {
            Err(Error::Busy(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn take(&self, spec: Arc<LockSpec>, is_scope: bool, try_once: bool) -> Result<Hold, Error> {
        let handle = &self.handle;
        let (scopes, within) = (Scope::current(handle), self.within.and_then(|scope| scope.id_in(handle)));
        let command = |watcher| {
            Command::Acquire(
                spec.clone(),
                Context { scopes, within, is_scope, try_once, ..Context::new(watcher) },
            )
        };
        Hold::take(handle, spec.clone(), command).await
    }
}

/// A name that many may read or one may write.
///
/// A writer may take the read side, in its scope or by [`Lock::within`], and then release the write side.
/// The reverse would deadlock, and is refused.
#[derive(Clone, Debug)]
#[must_use]
pub struct RwLock(pub(crate) Lock);

/// Options of a lock, set for both sides.
macro_rules! for_both_sides {
    ($($name:ident($argument:ident: $kind:ty),)*) => {$(
        #[doc = concat!("Sets [`Lock::", stringify!($name), "`] for both sides. A side's own goes over it.")]
        pub fn $name(self, $argument: $kind) -> Self {
            Self(self.0.$name($argument))
        }
    )*};
}

impl RwLock {
    /// The name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    for_both_sides! {
        wait(budget: Duration),
        lease(lease: Duration),
        watchdog_timeout(timeout: Duration),
        min_hold(time: Duration),
        max_hold(time: Duration),
        reentrant(reentrant: bool),
        label(label: impl Into<String>),
        owner(owner: impl Into<String>),
    }

    /// The shared side. A waiting writer holds back later readers.
    pub fn read(&self) -> Lock {
        Lock { kind: Kind::Read, ..self.0.clone() }
    }

    /// The exclusive side.
    pub fn write(&self) -> Lock {
        Lock { kind: Kind::Write, ..self.0.clone() }
    }
}
