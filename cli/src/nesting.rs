//! A `run` within the job of another `run` on the same name re-enters its hold.
//!
//! Each run adds itself to a variable that its job inherits. That alone proves nothing, since an environment can be
//! copied and kept: the run must also be an ancestor of this process, and its hold must be in Redis.

use std::process::{self, Command};
use std::time::Duration;
use std::{env, fmt};

use watchlock::{Error, HolderStatus, Lock, LockKind, Status};

use crate::arguments::Job;
use crate::child::is_ancestor;
use crate::exit::Stop;

const VARIABLE: &str = "WATCHLOCK_RUNS";

/// A run, and the hold that its job is under.
#[derive(Clone, Copy)]
pub struct Invocation {
    token: u64,
    /// The process that has the hold, which is the outermost run.
    holder: u32,
    process: u32,
    is_shared: bool,
}

impl Invocation {
    /// This run, which has got a hold with this token: the name itself, or its turn within `enclosing`.
    pub fn this(job: &Job, token: u64, enclosing: Option<Self>) -> Self {
        let (token, holder) = enclosing.map_or((token, process::id()), |outer| (outer.token, outer.holder));
        Self { token, holder, process: process::id(), is_shared: job.shared }
    }

    /// The innermost run around this one that is under `lock`.
    pub async fn enclosing(job: &Job, lock: &Lock) -> Result<Option<Self>, Stop> {
        let runs = env::var(VARIABLE).unwrap_or_default();
        let runs: Vec<_> =
            runs.split(' ').filter_map(Self::parse).filter(|run| is_ancestor(run.process)).collect();
        if runs.is_empty() {
            return Ok(None);
        }
        let status = lock.status().await?;
        let is_holder = |run: &Self| status.holders.iter().any(|held| run.has(held));
        match runs.into_iter().rfind(is_holder).filter(|_| is_same_kind(job, &status)) {
            Some(outer) if outer.is_shared && job.exclusive => {
                let problem =
                    "is held --shared by the run around this one, so --exclusive would wait for ever";
                Err(Error::InvalidArgument(format!("{:?} {problem}", job.name)).into())
            }
            outer => Ok(outer),
        }
    }

    /// The lock by which the runs directly within this one take turns, as they would for the name itself.
    pub fn turns(&self) -> String {
        format!("watchlock:nested:{}:{}", self.token, self.process)
    }

    /// Waits until the run has ended and left this process behind, as with `--command-only`.
    pub async fn ended(self) {
        while is_ancestor(self.process) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Tells the job of its token and of this run.
    pub fn pass_to(&self, command: &mut Command) {
        let runs = env::var(VARIABLE).map_or_else(|_| self.to_string(), |outer| format!("{outer} {self}"));
        command.env("WATCHLOCK_TOKEN", self.token.to_string()).env(VARIABLE, runs);
    }

    fn has(&self, held: &HolderStatus) -> bool {
        held.token == Some(self.token) && held.holder.as_ref().is_some_and(|holder| holder.pid == self.holder)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(':');
        Some(Self {
            token: words.next()?.parse().ok()?,
            holder: words.next()?.parse().ok()?,
            process: words.next()?.parse().ok()?,
            is_shared: words.next()? == "shared",
        })
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.is_shared { "shared" } else { "exclusive" };
        write!(formatter, "{}:{}:{}:{side}", self.token, self.holder, self.process)
    }
}

/// A run that asks for another kind goes on to acquire, which refuses it and says why.
fn is_same_kind(job: &Job, status: &Status) -> bool {
    let is_read_write = matches!(status.kind, Some(LockKind::Read | LockKind::Write));
    job.permits == status.permits && (job.shared || job.exclusive) == is_read_write
}
