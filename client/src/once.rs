use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use watchlock_core::{Command, Context, Ending, LockSpec, OnceOptions, Outcome};

use crate::call::Call;
use crate::{Client, Error, Hold, OnCrash};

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
pub struct Once {
    pub(crate) client: Client,
    pub(crate) key: String,
    pub(crate) options: OnceOptions,
}

impl Once {
    /// Identifies the request. The same key with another fingerprint, or none, fails as `Mismatch`.
    pub fn fingerprint(mut self, fingerprint: impl Into<Vec<u8>>) -> Self {
        self.options.fingerprint = Some(fingerprint.into());
        self
    }

    /// How long the result is kept. Default 24 h.
    pub fn keep(mut self, time: Duration) -> Self {
        self.options.keep = Some(time);
        self
    }

    /// How long to wait for a run in progress before failing as `Busy`. Default: no limit.
    pub fn wait(mut self, budget: Duration) -> Self {
        self.options.wait = Some(budget);
        self
    }

    /// What to do when an earlier runner died. Default: fail as `OutcomeUnknown`.
    pub fn on_crash(mut self, policy: OnCrash) -> Self {
        self.options.on_crash = policy;
        self
    }

    /// Overrides the client's watchdog timeout.
    pub fn watchdog_timeout(mut self, timeout: Duration) -> Self {
        self.options.watchdog_timeout = Some(timeout);
        self
    }

    /// Runs `operation` under the watchdog and stores its result, or gives the result that is stored.
    /// Either way the value has been through JSON, of at most 1 MiB.
    ///
    /// If the operation fails, nothing is stored and the next caller runs it. If it panics, or the future is
    /// dropped while it runs, that counts as a crash.
    pub async fn run<T, E>(&self, operation: impl AsyncFnOnce(&Hold) -> Result<T, E>) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let host = &self.client.host;
        let spec = LockSpec::once(host.config(), &self.key, &self.options)?;
        let command =
            |watcher| Command::Acquire(spec.clone(), Context { is_scope: true, ..Context::new(watcher) });
        let hold = match Call::start(host, command).finish().await? {
            (Outcome::Replayed(json), ..) => return Ok(self.parse(&json)?),
            finished => Hold::new(host, spec, finished)?,
        };
        let json = match operation(&hold).await {
            Ok(value) => serde_json::to_string(&value),
            Err(error) => {
                _ = hold.end(Ending::Raised).await;
                return Err(error);
            }
        };
        let ending = match &json {
            Ok(json) => Ending::Returned(json.clone()),
            Err(error) => Ending::Unstorable(error.to_string()),
        };
        hold.end(ending).await?;
        Ok(self.parse(&json.unwrap_or_default())?)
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
