//! What a host asks of the engine.

use std::sync::Arc;
use std::time::Duration;

use crate::{LockSpec, Seen};

/// Names a call within one engine, from 1 up. The hold that an acquire yields has the id of that call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u64);

/// A call, which ends with one [`Notice::Finished`](crate::Notice::Finished) unless it is cancelled.
/// `M` is the transport's mailbox.
#[derive(Clone, Debug)]
pub enum Command<M> {
    /// Takes a lock, or begins a `once`. Yields `Held` (see [`Engine::accept`](crate::Engine::accept)),
    /// or `Replayed` for a `once` that has already run.
    Acquire(Arc<LockSpec>, Context<M>),
    /// Nests a hold in another, at once and with the same tokens. Yields `Held`.
    Reenter(Id, Context<M>),
    /// Ends a hold; doing so twice is harmless. Yields `Done`, or `LockLost` if it had been lost.
    Release(Id, Ending),
    /// Ends a hold and leaves its lock taken for this long, by default a minute, for [`LockSpec::adopting`].
    /// Yields `Ticket`. After `InvalidArgument` the hold is as it was; after any other error, or a cancellation, it
    /// has been released.
    Detach(Id, Option<Duration>),
    /// Makes a hold's lease or `max_hold` end no sooner than this long from now. Yields `Done`.
    Extend(Id, Duration),
    /// Yields the `Leader` of an election. Given what a watcher has seen, it waits until that has changed, through
    /// any outage, or until the client begins to close.
    Leader(Arc<LockSpec>, Option<Seen>),
    /// Yields the `Status` of the first name, or the `OnceStatus` of a `once` key.
    Status(Arc<LockSpec>),
    /// Yields the `Listing` of the names and `once` keys that match a Redis glob.
    List(String),
    /// Frees the holds that the options choose, on every name. Yields `Freed`.
    ForceRelease(Arc<LockSpec>, ForceOptions),
    /// Stores this JSON as the result of a `once` key or, given none, forgets its record. Yields `Freed`, which says
    /// whether the record was one that the options choose.
    Settle(Arc<LockSpec>, Option<String>, SettleOptions),
    /// Checks that Redis can be reached and runs scripts. Yields `Done`.
    Ping,
    /// Closes the client, giving every hold this long to be released. Yields `Done`.
    Close(Duration),
    /// Closes the client with no grace and frees its bare holds, since the process is ending. Yields `Done`.
    Exit,
}

/// Which holds a forced release ends. The default is all of them, unless the key is a string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ForceOptions {
    /// Only the hold with this token.
    pub token: Option<u64>,
    /// Only the holder with this [id](crate::HolderStatus::id), for those that have no token.
    pub holder_id: Option<String>,
    /// Deletes a string at the key, which may be another library's lock or may be data. Without this, a string
    /// is refused as `InvalidArgument`.
    pub foreign: bool,
}

/// Which record of a `once` key may be resolved or forgotten. The default is any whose outcome is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SettleOptions {
    /// Only if its last run is still the one with this [token](crate::OnceStatus::token).
    pub token: Option<u64>,
    /// Even if it is running or has finished. A run in progress then loses its hold.
    pub force: bool,
}

/// Who is acquiring, and from where.
#[derive(Clone, Debug)]
pub struct Context<M> {
    /// The holds whose scopes the caller is inside or has inherited, outermost first. Ended ones are ignored.
    pub scopes: Vec<Id>,
    /// The hold that the caller has asked to re-enter.
    pub within: Option<Id>,
    /// Identifies the thread or task, which re-enters its own scopes. 0 where that is not known.
    pub task: u64,
    /// Whether the hold will guard a scope, which an exit never frees.
    pub is_scope: bool,
    /// Makes one attempt, whatever the lock's `wait`.
    pub try_once: bool,
    /// Gets the [`Notice::Lost`](crate::Notice::Lost) of the hold.
    pub watcher: M,
}

impl<M> Context<M> {
    /// A bare hold, taken outside any scope.
    pub fn new(watcher: M) -> Self {
        Self { scopes: Vec::new(), within: None, task: 0, is_scope: false, try_once: false, watcher }
    }
}

/// How the work under a hold ended. Only `once` tells these apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// It was cut short, or the hold is not a `once`. Later callers of the key see a crash.
    #[default]
    Interrupted,
    /// It returned this JSON text.
    Returned(String),
    /// It returned something that is not JSON, for this reason. The key never runs again.
    Unstorable(String),
    /// It raised an error of this type, perhaps after its effect. Later callers see an unknown outcome.
    Failed(String),
    /// It is known to have had no effect, so the next caller runs it; unless the hold had been lost, which
    /// counts as a crash. Under [`recovers`](crate::OnceOptions::recovers) that goes for the earlier runs too.
    Retryable,
    /// It has an answer that does not say whether its effect happened, such as a 504. The outcome is unknown, and
    /// later callers get the answer unless they [recover](crate::OnceOptions::recovers).
    Provisional {
        /// The answer, as JSON text.
        result: String,
        /// What a status shows as its error.
        error: String,
    },
    /// The operation never began, as after a `recover` that found nothing out. The record is put back as it was.
    Unused,
}

impl Ending {
    pub(crate) fn result_bytes(&self) -> usize {
        if let Self::Returned(json) | Self::Provisional { result: json, .. } = self { json.len() } else { 0 }
    }

    pub(crate) fn has_result(&self) -> bool {
        matches!(self, Self::Returned(_) | Self::Unstorable(_) | Self::Provisional { .. })
    }
}
