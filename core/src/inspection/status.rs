use std::time::Duration;

use crate::Holder;

/// The state of a name at one moment. It may have changed by the time it is read. In serde, durations are seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Status {
    /// The name.
    pub name: String,
    /// Whether anybody holds it.
    pub locked: bool,
    /// What it is held as.
    pub kind: Option<LockKind>,
    /// The first holder's process, if that is a watchlock client.
    pub holder: Option<Holder>,
    /// Nested holds or permits taken, over all holders.
    pub hold_count: u64,
    /// The first holder's token, if that is a watchlock client.
    pub token: Option<u64>,
    /// Until the key expires; `None` if it is free or has no TTL.
    #[cfg_attr(feature = "serde", serde(with = "crate::options::seconds"))]
    pub time_left: Option<Duration>,
    /// Since the first holder was granted it, going by its token.
    #[cfg_attr(feature = "serde", serde(with = "crate::options::seconds"))]
    pub age: Option<Duration>,
    /// How many watchlock callers are in its queue.
    pub waiters: u64,
    /// A semaphore's permits.
    pub permits: Option<u32>,
    /// Every holder.
    pub holders: Vec<HolderStatus>,
    /// The first 1,000 in its queue, in order.
    pub waiting: Vec<Waiter>,
    /// The deadlocks that its waiters are part of; see [`Listing::deadlocks`].
    pub deadlocks: Vec<Vec<Waiter>>,
}

/// What a name is held as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
pub enum LockKind {
    /// A plain lock, watchlock's or Redisson's.
    Lock,
    /// The read side of a read/write lock.
    Read,
    /// The write side of a read/write lock.
    Write,
    /// A semaphore.
    Semaphore,
    /// A string, which is how redis-py's `Lock` and redlock hold a key.
    Foreign,
}

impl LockKind {
    /// A stable name, the same in every language: `lock`, `read`, `write`, `semaphore` or `foreign`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Read => "read",
            Self::Write => "write",
            Self::Semaphore => "semaphore",
            Self::Foreign => "foreign",
        }
    }
}

/// One holder of a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct HolderStatus {
    /// Tells it from the name's other holders, earlier and later ones too. A thread of Redisson's has the same
    /// id for all its holds.
    pub id: String,
    /// Its process, if it is a watchlock client.
    pub holder: Option<Holder>,
    /// Its nested holds, or its permits.
    pub count: u64,
    /// Its token, if it is a watchlock client.
    pub token: Option<u64>,
    /// Until its lease ends; `None` if it has none.
    #[cfg_attr(feature = "serde", serde(with = "crate::options::seconds"))]
    pub time_left: Option<Duration>,
}

/// A caller that waits for a name or a `once` key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Waiter {
    /// What it waits for.
    pub name: String,
    /// What it wants that as; `None` for a `once` key.
    pub kind: Option<LockKind>,
    /// The label that it gave, if any.
    pub label: Option<String>,
    /// Its process's host name.
    pub host: String,
    /// Its process's id.
    pub pid: u32,
    /// How long it has waited for this name; `None` for a client of version 0.1.0.
    #[cfg_attr(feature = "serde", serde(with = "crate::options::seconds"))]
    pub waited: Option<Duration>,
    /// The names and `once` keys that it keeps held while it waits. They appear within two seconds of waiting.
    pub holds: Vec<String>,
}

/// The record of a `once` key at one moment. In serde, durations are seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct OnceStatus {
    /// The key.
    pub key: String,
    /// How its last run stands.
    pub state: OnceState,
    /// Who made that run.
    pub holder: Option<Holder>,
    /// That run's token.
    pub token: u64,
    /// Which run it is, from 1.
    pub attempt: u32,
    /// Since that run began, going by its token.
    #[cfg_attr(feature = "serde", serde(with = "crate::options::seconds"))]
    pub age: Option<Duration>,
    /// While it runs, until its lease ends. After that, until the record expires.
    #[cfg_attr(feature = "serde", serde(with = "crate::options::seconds"))]
    pub time_left: Option<Duration>,
    /// The type of the error, if it has failed.
    pub error: Option<String>,
    /// The method of its HTTP request, if an adapter ran it.
    pub method: Option<String>,
    /// That request's path.
    pub path: Option<String>,
    /// The callers that hold something while they wait for it, longest first. Redis has no record of the others.
    pub waiting: Vec<Waiter>,
    /// The deadlocks that its waiters are part of; see [`Listing::deadlocks`].
    pub deadlocks: Vec<Vec<Waiter>>,
}

/// How the last run of a `once` key stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
pub enum OnceState {
    /// Its runner's lease has not ended.
    Running,
    /// It was cut short, so its outcome is unknown.
    Crashed,
    /// It raised an error, or answered an HTTP request with one, so its outcome is unknown.
    Failed,
    /// Its result is stored.
    Done,
    /// It returned something that could not be stored, and never runs again.
    Unstorable,
}

impl OnceState {
    /// A stable name, the same in every language: `running`, `crashed`, `failed`, `done` or `unstorable`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Crashed => "crashed",
            Self::Failed => "failed",
            Self::Done => "done",
            Self::Unstorable => "unstorable",
        }
    }
}

/// What matches a pattern. Each name is read at a moment of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Listing {
    /// The names that are held, sorted.
    pub locks: Vec<Status>,
    /// The `once` keys that are running, have crashed or have failed, sorted.
    pub once: Vec<OnceStatus>,
    /// Each group of waiters that wait for each other, and of which one waits for something that matches. In a simple
    /// cycle each waits for the next, and the last for the first.
    pub deadlocks: Vec<Vec<Waiter>>,
}

/// A negative TTL is none.
pub(crate) fn parse_ttl(word: &str) -> Option<Duration> {
    word.parse().ok().map(Duration::from_millis)
}
