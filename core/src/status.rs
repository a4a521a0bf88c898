use std::time::Duration;

use crate::Holder;
use crate::holder::{LABEL_CELL, LABEL_LINE};

/// The state of a name at one moment. It may have changed by the time it is read. In serde, durations are seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Status {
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
    #[cfg_attr(feature = "serde", serde(with = "crate::seconds"))]
    pub time_left: Option<Duration>,
    /// Since the first holder was granted it, going by its token.
    #[cfg_attr(feature = "serde", serde(with = "crate::seconds"))]
    pub age: Option<Duration>,
    /// The watchlock callers in its queue.
    pub waiters: u64,
    /// A semaphore's permits.
    pub permits: Option<u32>,
    /// Every holder.
    pub holders: Vec<HolderStatus>,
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
    #[cfg_attr(feature = "serde", serde(with = "crate::seconds"))]
    pub time_left: Option<Duration>,
}

impl Status {
    /// Reads the reply of `status.lua`.
    pub(crate) fn parse(reply: &str) -> Option<Self> {
        use LockKind::{Foreign, Lock, Read, Semaphore, Write};

        let reply = reply.replace(LABEL_LINE, LABEL_CELL);
        let mut lines = reply.lines();
        let mut words = lines.next()?.split(' ');
        let label = words.next()?;
        let kinds = [Lock, Read, Write, Semaphore, Foreign];
        let kind = kinds.into_iter().find(|kind| kind.as_str() == label);
        let time_left = parse_ttl(words.next()?);
        let waiters = words.next()?.parse().ok()?;
        let permits = words.next()?.parse().ok();
        let now_micros: u64 = words.next()?.parse().ok()?;

        let holders: Vec<_> = lines.filter_map(HolderStatus::parse).collect();
        let token = holders.first().and_then(|first| first.token);
        Some(Self {
            locked: kind.is_some(),
            kind,
            holder: holders.first().and_then(|first| first.holder.clone()),
            hold_count: (holders.iter()).fold(0, |sum, holder| holder.count.saturating_add(sum)),
            token,
            time_left,
            age: token.map(|token| Duration::from_micros(now_micros.saturating_sub(token))),
            waiters,
            permits,
            holders,
        })
    }
}

impl HolderStatus {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.splitn(5, ' ');
        Some(Self {
            id: words.next()?.into(),
            count: words.next()?.parse().ok()?,
            token: words.next()?.parse().ok(),
            time_left: parse_ttl(words.next()?),
            holder: words.next().and_then(Holder::parse),
        })
    }
}

/// A negative TTL is none.
pub(crate) fn parse_ttl(word: &str) -> Option<Duration> {
    word.parse().ok().map(Duration::from_millis)
}
