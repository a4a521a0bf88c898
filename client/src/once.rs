use std::future::{Ready, ready};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use watchlock_core::{Command, Context, Ending, LockSpec, OnceOptions, Outcome};
use watchlock_runtime::ClientHandle;

use crate::call::unexpected;
use crate::hold::{Guard, Scope};
use crate::{Error, Hold, OnCrash, json};

/// An operation that runs a single time for its key, however often it is asked for.
///
/// ```no_run
/// # async fn charge(_: u32) -> Result<String, watchlock::Error> { Ok(String::new()) }
/// # async fn example(client: watchlock::Client) -> Result<(), watchlock::Error> {
/// let payment = client.once("payment:42").fingerprint("amount=10");
/// let receipt: String = payment.run(async |_hold| charge(10).await).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Once<R = NoRetry, L = NoRecovery> {
    pub(crate) handle: ClientHandle,
    pub(crate) key: String,
    pub(crate) options: OnceOptions,
    pub(crate) retry_on: R,
    pub(crate) recover: L,
}

/// What [`Once::run_detailed`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OnceResult<T> {
    /// The result, as read back from JSON.
    pub value: T,
    /// Whether another call ran the operation, and this one got what that stored or what `recover` found.
    pub replayed: bool,
}

/// Says which errors of an operation are safe to run again. Any `Fn(&E) -> bool` does.
pub trait RetryOn<E> {
    /// Whether this error shows that the operation had no effect.
    fn is_retryable(&self, error: &E) -> bool;
}

/// The default of [`Once::retry_on`]: no error is safe to run again.
#[derive(Clone, Copy, Debug)]
pub struct NoRetry;

impl<E> RetryOn<E> for NoRetry {
    fn is_retryable(&self, _: &E) -> bool {
        false
    }
}

impl<E, F: Fn(&E) -> bool> RetryOn<E> for F {
    fn is_retryable(&self, error: &E) -> bool {
        self(error)
    }
}

/// What became of a run whose outcome was unknown; see [`Once::recover`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recovered<T> {
    /// It had its effect, and this is the result to store.
    Done(T),
    /// It had no effect and never will, so the operation may run.
    NotDone,
    /// There is no telling yet.
    Unknown,
}

/// Finds out what became of a run. Any `Fn(Hold)` does whose future gives a `Result<Recovered<T>, E>`.
pub trait Recover<T, E> {
    /// The search.
    type Future: Future<Output = Result<Recovered<T>, E>>;

    /// Begins it, under the new hold.
    fn look_up(&self, hold: Hold) -> Self::Future;
}

/// The default of [`Once::recover`]: nothing is looked up.
#[derive(Clone, Copy, Debug)]
pub struct NoRecovery;

impl<T, E> Recover<T, E> for NoRecovery {
    type Future = Ready<Result<Recovered<T>, E>>;

    fn look_up(&self, _: Hold) -> Self::Future {
        ready(Ok(Recovered::Unknown))
    }
}

impl<T, E, F: Future<Output = Result<Recovered<T>, E>>, L: Fn(Hold) -> F> Recover<T, E> for L {
    type Future = F;

    fn look_up(&self, hold: Hold) -> F {
        self(hold)
    }
}

impl<R, L> Once<R, L> {
    /// Identifies the request. The same key with another fingerprint, or none, fails as `Mismatch`.
    pub fn fingerprint(mut self, fingerprint: impl Into<Vec<u8>>) -> Self {
        self.options.fingerprint = Some(fingerprint.into());
        self
    }

    /// How long the key is remembered. Default: 24 h for a result, and 7 days for an unknown outcome.
    pub fn keep(mut self, time: Duration) -> Self {
        self.options.keep = Some(time);
        self
    }

    /// How long to wait for a run in progress before failing as `Busy`. Default: no limit.
    pub fn wait(mut self, budget: Duration) -> Self {
        self.options.wait = Some(budget);
        self
    }

    /// Names the errors that show that the operation had no effect, so that the next caller runs it. Default: none.
    ///
    /// ```no_run
    /// # use watchlock::Error;
    /// # async fn example(client: watchlock::Client) -> Result<(), Error> {
    /// let export = client.once("export:42").retry_on(|error: &Error| matches!(error, Error::Busy(_)));
    /// let lock = client.lock("exports").wait(std::time::Duration::ZERO);
    /// let rows: u32 = export.run(async |_| lock.run(async |_| 42).await).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn retry_on<E, F: Fn(&E) -> bool>(self, is_retryable: F) -> Once<F, L> {
        Once {
            handle: self.handle,
            key: self.key,
            options: self.options,
            retry_on: is_retryable,
            recover: self.recover,
        }
    }

    /// When the last outcome is unknown, one caller runs `look_up` under a new hold while the others wait. It is never
    /// called for a new key, and goes before [`on_crash`](Self::on_crash). Default: none.
    ///
    /// After [`Recovered::Unknown`] the call fails as `OutcomeUnknown`, and after an error with that error. Either
    /// way the record stays as it was.
    ///
    /// ```no_run
    /// # use watchlock::{Error, Recovered};
    /// # async fn charge() -> Result<String, Error> { Ok(String::new()) }
    /// # async fn find_charge() -> Result<Option<String>, Error> { Ok(None) }
    /// # async fn example(client: watchlock::Client) -> Result<(), Error> {
    /// let look_up = async |_| Ok(find_charge().await?.map_or(Recovered::NotDone, Recovered::Done));
    /// let receipt = client.once("payment:42").recover(look_up).run(async |_| charge().await).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn recover<T, E, F, G>(self, look_up: G) -> Once<R, G>
    where
        F: Future<Output = Result<Recovered<T>, E>>,
        G: Fn(Hold) -> F,
    {
        self.recover_by(look_up)
    }

    pub(crate) fn recover_by<G>(self, recover: G) -> Once<R, G> {
        let options = OnceOptions { recovers: Some(true), ..self.options };
        Once { handle: self.handle, key: self.key, options, retry_on: self.retry_on, recover }
    }

    /// What to do when an earlier run failed or was cut short. Default: fail as `OutcomeUnknown`.
    pub fn on_crash(mut self, policy: OnCrash) -> Self {
        self.options.on_crash = policy;
        self
    }

    /// Ends the hold after this long, for operations that may hang. That counts as a crash. Default: never.
    pub fn max_hold(mut self, time: Duration) -> Self {
        self.options.max_hold = Some(time);
        self
    }

    /// Overrides the client's watchdog timeout.
    pub fn watchdog_timeout(mut self, timeout: Duration) -> Self {
        self.options.watchdog_timeout = Some(timeout);
        self
    }

    /// Tells others who runs it, such as by a request id. Up to 256 bytes; default: none.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.options.label = Some(label.into());
        self
    }

    /// Runs `operation` under the watchdog and stores its result, or gives the result that is stored.
    /// Either way the value has been through JSON, of at most 1 MiB.
    ///
    /// An error may come after the effect, so later callers get `OutcomeUnknown`, unless
    /// [`retry_on`](Self::retry_on) names it. So they do after a panic, or if the future is dropped while it runs.
    pub async fn run<T, E, F>(&self, operation: impl FnOnce(Hold) -> F) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
        R: RetryOn<E>,
        L: Recover<T, E>,
    {
        Ok(self.run_detailed(operation).await?.value)
    }

    /// Like [`run`](Self::run), but also says whether the value is a replay.
    pub async fn run_detailed<T, E, F>(&self, operation: impl FnOnce(Hold) -> F) -> Result<OnceResult<T>, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
        R: RetryOn<E>,
        L: Recover<T, E>,
    {
        let guard = match begin(&self.handle, &self.key, &self.options).await? {
            Begun::Replayed(json) => return Ok(OnceResult { value: self.parse(&json)?, replayed: true }),
            Begun::Running(guard) => guard,
        };
        if self.options.recovers == Some(true) && guard.0.attempt() > 1 {
            match self.look_up(&guard).await {
                Ok(None) => {}
                Ok(Some(json)) => {
                    guard.end(Ending::Returned(json.clone())).await?;
                    return Ok(OnceResult { value: self.parse(&json)?, replayed: true });
                }
                Err(error) => {
                    _ = guard.end(Ending::Unused).await;
                    return Err(error);
                }
            }
        }
        let json = match guard.run(operation).await {
            Ok(value) => json::write(&value),
            Err(error) => {
                let ending = match self.retry_on.is_retryable(&error) {
                    true => Ending::Retryable,
                    false => Ending::Failed(std::any::type_name::<E>().into()),
                };
                _ = guard.end(ending).await;
                return Err(error);
            }
        };
        let ending = match &json {
            Ok(json) => Ending::Returned(json.clone()),
            Err(error) => Ending::Unstorable(error.to_string()),
        };
        guard.end(ending).await?;
        Ok(OnceResult { value: self.parse(&json.unwrap_or_default())?, replayed: false })
    }

    /// Gives the result of the earlier run as JSON, or `None` if the operation is to run.
    async fn look_up<T: Serialize, E: From<Error>>(&self, guard: &Guard) -> Result<Option<String>, E>
    where
        L: Recover<T, E>,
    {
        let why = match guard.run(|hold| self.recover.look_up(hold)).await? {
            // Without the hold, another caller may be running the operation by now.
            Recovered::NotDone => return Ok(guard.0.check().map(|()| None)?),
            Recovered::Done(value) => match json::write(&value) {
                Ok(json) => return Ok(Some(json)),
                Err(error) => format!("what recover gave cannot be stored: {error}"),
            },
            Recovered::Unknown => "recover gave nothing".into(),
        };
        Err(Error::OutcomeUnknown(format!("the outcome of key {:?} is still unknown: {why}", self.key))
            .into())
    }

    fn parse<T: DeserializeOwned>(&self, json: &str) -> Result<T, Error> {
        serde_json::from_str(json).map_err(|error| {
            Error::InvalidArgument(format!(
                "the result of key {:?} does not fit the type asked for: {error}",
                self.key
            ))
        })
    }
}

pub(crate) enum Begun {
    /// The stored result.
    Replayed(String),
    Running(Guard),
}

pub(crate) async fn begin(handle: &ClientHandle, key: &str, options: &OnceOptions) -> Result<Begun, Error> {
    let spec = LockSpec::once(handle.config(), key, options)?;
    let scopes = Scope::current(handle);
    let command =
        |watcher| Command::Acquire(spec.clone(), Context { scopes, is_scope: true, ..Context::new(watcher) });
    match Hold::take_or(handle, spec.clone(), true, command).await? {
        Ok(hold) => Ok(Begun::Running(Guard(hold))),
        Err(Outcome::Replayed(json)) => Ok(Begun::Replayed(json)),
        Err(other) => Err(unexpected(&other)),
    }
}
