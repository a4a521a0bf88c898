//! The primitives, a file each. A primitive is a description that the engine reads, and the engine names none of them.
//!
//! `ticket` and `owner` are further ways into a hold, for every primitive that has [`Transfers`].

pub(crate) mod election;
mod lock;
mod once;
pub(crate) mod owner;
mod read_write;
mod semaphore;
pub(crate) mod ticket;

use std::borrow::Cow;
use std::fmt::Debug;
use std::time::Duration;

pub(crate) use self::once::BareRecord;
pub use self::once::{MAX_RESULT_BYTES, OnCrash, OnceOptions};
use crate::protocol::sharing::Sharing;
use crate::{Ending, Error, Failure, Instant, LockSpec, Outcome, Request, Script};

/// Which primitive a name is used as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The plain reentrant lock.
    Lock,
    /// The shared side of a read/write lock.
    Read,
    /// The exclusive side of a read/write lock.
    Write,
    /// `count` of a semaphore's `permits`.
    Semaphore {
        /// How many there are.
        permits: u32,
        /// How many one hold takes.
        count: u32,
    },
}

impl Kind {
    /// Its primitive, and what the scripts are asked for.
    pub(crate) fn describe(self) -> Result<(&'static Primitive, Cow<'static, str>), Error> {
        Ok(match self {
            Self::Lock => (&lock::LOCK, "lock".into()),
            Self::Read => (&read_write::READ, "read".into()),
            Self::Write => (&read_write::WRITE, "write".into()),
            Self::Semaphore { permits, count } => {
                (&semaphore::SEMAPHORE, semaphore::want(permits, count)?.into())
            }
        })
    }

    pub(crate) fn from_want(want: &str) -> Option<Self> {
        Some(match want {
            "lock" => Self::Lock,
            "read" => Self::Read,
            "write" => Self::Write,
            share => {
                let (count, permits) = share.split_once('/')?;
                Self::Semaphore { permits: permits.parse().ok()?, count: count.parse().ok()? }
            }
        })
    }
}

/// The primitive whose scripts can read what `occupant.lua` has found at a key.
pub(crate) fn reading(occupant: &str) -> Option<&'static Primitive> {
    let all = [&lock::LOCK, &read_write::READ, &semaphore::SEMAPHORE];
    all.into_iter().find(|primitive| primitive.keys.occupants.contains(&occupant))
}

/// All that the engine has to know of one primitive.
#[derive(Debug)]
pub(crate) struct Primitive {
    /// As spans and metrics name it.
    pub name: &'static str,
    /// Whether a holder keeps out every other.
    pub is_exclusive: bool,
    pub keys: Keys,
    pub scripts: Scripts,
    pub shared_scripts: SharedScripts,
    pub waiting: Waiting,
    pub reentry: Reentry,
    pub purpose: Purpose,
}

/// Where it lives in Redis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys {
    /// What `occupant.lua` calls the contents of its key.
    pub occupants: &'static [&'static str],
    /// Begins the roles of its companion keys, to keep those of the primitives apart.
    pub role_prefix: &'static str,
    /// The companions that a hold always has, beside those of the queue and the token.
    pub roles: &'static [&'static str],
    pub holder_field: HolderField,
}

/// Where its hash names a holder.
#[derive(Clone, Copy, Debug)]
pub(crate) enum HolderField {
    /// In a field that is the owner id and then this.
    IdThen(&'static str),
    /// In the value of this field.
    ValueOf(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scripts {
    pub acquire: &'static Script,
    pub renew: Renew,
    pub release: &'static Script,
    pub restore: &'static Script,
    pub force: &'static Script,
    pub status: &'static Script,
    /// `None` if its holds cannot pass to another process.
    pub transfers: Option<Transfers>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Renew {
    /// A script for one hold, which takes the arguments of `common`.
    Alone(&'static Script),
    /// A script for any number of holds, and a cheaper one for those that are held once and set the same lease.
    Together { any: &'static Script, alike: &'static Script },
}

/// The scripts of tickets and of named owners.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfers {
    pub detach: &'static Script,
    pub adopt: &'static Script,
    pub acquire_as_owner: &'static Script,
    pub renew_as_owner: &'static Script,
    pub release_as_owner: &'static Script,
}

/// Which of its requests may share a script.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedScripts {
    pub first_claims: Option<&'static Sharing>,
    pub later_claims: Option<&'static Sharing>,
    pub heartbeats: Option<&'static Sharing>,
    pub releases: Option<&'static Sharing>,
    pub restores: Option<&'static Sharing>,
    /// The statuses of a listing.
    pub listings: Option<&'static Sharing>,
}

impl SharedScripts {
    pub const NONE: Self = Self {
        first_claims: None,
        later_claims: None,
        heartbeats: None,
        releases: None,
        restores: None,
        listings: None,
    };
}

/// How a caller that was refused comes to ask again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    /// It has a place in the queue of `queue.lua`, and is handed the lock in its turn.
    InQueue {
        /// How the channel begins on which Redisson announces a release.
        redisson_channel: Option<&'static str>,
        /// Whether a hand-off's message is enough. If not, the waiter claims the lock by a request.
        takes_hand_offs: bool,
    },
    /// Redis has no record of it. It listens on the channel that is named like the key.
    OnChannel,
}

/// What a hold entitles the callers inside its scope to. They are matched to it by name and want.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reentry {
    pub nesting: Nesting,
    /// The want of a scope on whose strength Redis lets it in.
    pub enters_under: Option<&'static str>,
    /// Whether another primitive enters under it.
    pub admits_others: bool,
    /// The want of a scope inside which it could never be granted, and what to do about that.
    pub refused_under: Option<(&'static str, &'static str)>,
    /// For a call that waits for a scope around it.
    pub advice: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nesting {
    Never,
    /// Only by the hold's own `reenter`.
    OnRequest,
    /// Callers re-enter, and those that run side by side take turns.
    InTurn,
    /// Callers re-enter, side by side too.
    Together,
}

impl Nesting {
    /// Whether a caller may get in by acquiring.
    pub fn is_by_acquiring(self) -> bool {
        matches!(self, Self::InTurn | Self::Together)
    }
}

/// What a hold is for, which decides how long it is waited for and what closing does to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Work that ends by itself. A long wait is reported, an outage fails it, and closing gives its holder time.
    Work,
    /// A role that is kept for as long as the process runs. It is waited for through anything, and closing asks its
    /// holder to resign.
    Role,
}

/// For a primitive that stores how its work ended: one caller's terms for that record.
pub(crate) trait Record: Debug + Send + Sync {
    /// Adds to the arguments of an acquire, after the lease.
    fn push_for_acquire(&self, request: &mut Request);

    /// Adds to the arguments of a release, after the tombstone.
    fn push_for_release(&self, request: &mut Request, ending: &Ending);

    /// What is stored for work that has ended so.
    fn ending(&self, ending: Ending, is_lost: bool) -> Ending;

    /// The call's result, for a reply to an acquire that is neither a grant nor a refusal.
    fn answer(&self, reply: &str, key: &str) -> Option<Result<Outcome, Error>>;

    /// Refuses a result that an operator cannot store.
    fn check_result(&self, key: &str, json: &str) -> Result<(), Error>;

    /// How long it outlasts its holder's lease, at most.
    fn lifetime(&self) -> Duration;

    /// The least that is needed to write it again with an unknown outcome.
    fn bare(&self, spec: &LockSpec) -> BareRecord;

    /// The same, with a token and an attempt, from what `force` has said of a result that it has stored.
    fn settled(&self, key: &str, receipt: &str) -> Option<(BareRecord, u64, u32)>;
}

/// Something that a primitive can be asked about one name, by a script that takes only the key.
pub(crate) trait Question: Send {
    fn script(&self) -> &'static Script;

    /// Whether it is asked again and again until the answer has changed: through any outage, and whenever there is a
    /// message on the channel that is named like the key.
    fn is_watch(&self) -> bool;

    fn read(&mut self, reply: &str, now: Instant) -> Result<Reading, Failure>;
}

pub(crate) enum Reading {
    Answer(Outcome),
    /// A watch has nothing to tell yet, and looks again at this time.
    Unchanged(Instant),
}
