use std::sync::Arc;
use std::time::Duration;

use watchlock_core::{AfterTerm, Command, Context, Ending, Error, Leader, LockSpec, Outcome, Seen, Term};
use watchlock_runtime::ClientHandle;

use crate::call::{Call, unexpected};
use crate::hold::{Guard, Hold, Scope};

/// A name that one process at a time leads. It is a plain lock whose holder also publishes a value.
///
/// ```no_run
/// # async fn schedule(_: u64) {}
/// # async fn example(client: watchlock::Client) -> Result<(), watchlock::Error> {
/// let election = client.election("scheduler").value("http://10.0.0.7:8080");
/// election
///     .run(async |hold| {
///         tokio::select! {
///             () = schedule(hold.token()) => {}
///             _ = hold.lost() => {}
///         }
///     })
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Election {
    handle: ClientHandle,
    name: String,
    value: String,
    watchdog_timeout: Option<Duration>,
    label: Option<String>,
}

impl Election {
    pub(crate) fn new(handle: &ClientHandle, name: String) -> Self {
        Self { handle: handle.clone(), name, value: String::new(), watchdog_timeout: None, label: None }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What others are told while this process leads, such as its URL. Up to 4 KiB; default: empty.
    pub fn value(mut self, value: impl Into<String>) -> Self {
        self.value = value.into();
        self
    }

    /// Overrides the client's watchdog timeout, which is how long a dead leader goes unreplaced.
    pub fn watchdog_timeout(mut self, timeout: Duration) -> Self {
        self.watchdog_timeout = Some(timeout);
        self
    }

    /// Tells others who leads or campaigns. Up to 256 bytes; default: none.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Campaigns, runs `body` while leading, and campaigns again if the lead was lost by the time that ended.
    /// Gives what `body` returned while it still led, or `None` once the client closes. An outage is waited out.
    ///
    /// The body has to stop when [`Hold::lost`] completes, as it does the moment that the client begins to close.
    /// The lock is not released before then. Dropping the future drops the body and releases in the background.
    pub async fn run<F: Future>(&self, mut body: impl FnMut(Hold) -> F) -> Result<Option<F::Output>, Error> {
        let spec = self.spec()?;
        loop {
            let scopes = Scope::current(&self.handle);
            let campaign = |watcher| {
                Command::Acquire(spec.clone(), Context { scopes, is_scope: true, ..Context::new(watcher) })
            };
            let (output, is_lost, ended) = match Hold::take(&self.handle, spec.clone(), campaign)
                .await
                .map(Guard)
            {
                Ok(guard) => {
                    (Some(guard.run(&mut body).await), guard.0.is_lost(), guard.end(Ending::default()).await)
                }
                Err(error) => (None, false, Err(error)),
            };
            let (has_led, error) = (output.is_some(), ended.as_ref().err().map(Error::code));
            match (Term { has_led, has_returned: has_led, is_lost, error }).next() {
                AfterTerm::Campaign => {}
                AfterTerm::Stop => return Ok(None),
                AfterTerm::Return | AfterTerm::Raise => return ended.map(|()| output),
            }
        }
    }

    /// Asks Redis who leads, if anybody.
    pub async fn leader(&self) -> Result<Option<Leader>, Error> {
        self.ask(None).await
    }

    /// Follows who leads.
    pub fn watch(&self) -> Watch {
        Watch { election: self.clone(), seen: Seen::default() }
    }

    async fn ask(&self, seen: Option<Seen>) -> Result<Option<Leader>, Error> {
        match Call::outcome(&self.handle, Command::Leader(self.spec()?, seen)).await? {
            Outcome::Leader(leader) => Ok(leader.map(|leader| *leader)),
            other => Err(unexpected(&other)),
        }
    }

    fn spec(&self) -> Result<Arc<LockSpec>, Error> {
        LockSpec::election(
            self.handle.config(),
            &self.name,
            &self.value,
            self.watchdog_timeout,
            self.label.clone(),
        )
    }
}

/// The changes of an election's leader, in order. A slow reader skips to the latest.
#[derive(Clone, Debug)]
#[must_use]
pub struct Watch {
    election: Election,
    seen: Seen,
}

impl Watch {
    /// Gives the present leader first, and after that waits for the next change. `None` is a vacancy.
    ///
    /// It waits through outages, and fails with `Closed` once the client begins to close. Dropping the future
    /// misses nothing.
    pub async fn changed(&mut self) -> Result<Option<Leader>, Error> {
        let leader = self.election.ask(Some(self.seen)).await?;
        self.seen = self.seen.then(leader.as_ref().map(|leader| leader.token));
        Ok(leader)
    }
}
